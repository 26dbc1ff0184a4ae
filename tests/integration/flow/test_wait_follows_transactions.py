"""An application announces its changes in Kafka transactions."""

import json

from confluent_kafka import Producer


def test_wait_passes_markers_and_waits_for_what_an_open_transaction_holds_back(system):
    replica = system.replica(kafka={"partitions": 1})
    replica.start()
    system.add_items([1, 2, 3])
    producer = Producer({"bootstrap.servers": system.bootstrap_servers, "transactional.id": system.prefix})
    producer.init_transactions(60)

    def begin_with(id_):
        producer.begin_transaction()
        producer.produce(system.topic("cache-messages"), json.dumps({"type": "item", "id": id_}))
        assert producer.flush(60) == 0

    # The log then ends in a marker, which no consumer is given.
    begin_with(1)
    producer.commit_transaction(60)
    replica.wait()
    assert replica.objects().keys() == {"1"}

    begin_with(2)
    system.announce({"id": 3})
    assert "not batched" in replica.json("wait", "--timeout", 1, code=1)["waiting_for"]
    producer.abort_transaction(60)
    replica.wait()
    assert replica.objects().keys() == {"1", "3"}


def test_publish_waits_for_its_own_changes_and_no_others(system, database_url):
    replica = system.replica(store_url=database_url)
    replica.start()
    system.add_items([1])

    never = replica.run("publish", "--type", "item", "--id", 2, "--op", "create", "--wait", "--timeout", 8, code=1)
    assert "Waiting: " in never.stderr
    replica.until(lambda: "item 2 is waiting" in replica.run("wait", "--timeout", 1, code=1).stderr)

    replica.run("publish", "--type", "item", "--id", 1, "--wait")
    assert replica.objects() == system.items()
    assert replica.store("SELECT id FROM restock_waiting") == [("2",)]
