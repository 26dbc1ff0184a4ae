from tests.support.harness import CREATE_ITEM
from tests.support.samples import as_bytes, event

TOPIC = "public.item"


def test_a_placeholder_gives_the_true_value_and_an_id_in_the_record_key_deletes(system):
    system.create_topic(TOPIC, 1)
    system.add_items([1, 2, 3])
    replica = system.replica(kafka={"extra_topics": [system.topic(TOPIC)]})
    replica.start()

    system.source("UPDATE item SET version = 2 WHERE id = 1")
    system.source("DELETE FROM item WHERE id IN (2, 3)")
    update = event("u", "item", after={"id": 1, "version": 2, "name": "__debezium_unavailable_value"})
    system.produce(
        (b'{"id":1}', as_bytes(update)),
        (b'{"id":2}', as_bytes(event("d", "item"))),
        (b'{"id":2}', None),
        # All that compaction leaves of a delete.
        (b'{"id":3}', None),
        queue=TOPIC,
    )
    replica.wait()

    assert replica.objects() == {"1": {"id": 1, "version": 2, "name": "item 1"}}
    assert system.records("dead-letters") == []


def send(system, sent, key=None):
    system.produce((as_bytes(key), as_bytes(sent)))


def test_an_event_that_names_a_new_partition_and_has_no_record_key_is_applied(new_system, postgres_url):
    system = new_system(source_url=postgres_url)
    system.source(f"{CREATE_ITEM} PARTITION BY RANGE (id)")
    replica = system.replica()
    replica.start()
    for number in (1, 2):
        system.source(f"CREATE TABLE item_{number} PARTITION OF item FOR VALUES FROM ({number}) TO ({number + 1})")
        system.add_items([number])
        send(system, event("c", f"item_{number}", after={"id": number}))
        replica.wait()
        assert replica.objects() == system.items()
    assert system.records("dead-letters") == []


def test_an_unsigned_key_that_comes_as_a_negative_number_is_applied(new_system, mariadb_url):
    system = new_system(source_url=mariadb_url)
    system.source(CREATE_ITEM.replace("id INTEGER", "id BIGINT UNSIGNED"))
    replica = system.replica()
    replica.start()
    system.add_items([2**63 + 5])
    key, source = {"id": 5 - 2**63}, {"connector": "mysql", "db": mariadb_url.rpartition("/")[2], "table": "item"}
    send(system, {"op": "c", "source": source, "after": key}, key)
    replica.wait()
    assert list(replica.objects()) == [str(2**63 + 5)]


def test_an_event_that_comes_before_its_transaction_is_visible_is_applied_once_it_is(new_system):
    system = new_system("postgresql")
    system.add_items([1, 2])
    replica = system.replica()
    worker = replica.start()

    with system.source.transaction() as unseen:
        for id_, run in ((1, unseen), (2, system.source)):
            [(number,)] = run(f"UPDATE item SET name = 'new' WHERE id = {id_} RETURNING txid_current()")
            send(system, event("u", "item", after={"id": id_}, txId=number), {"id": id_})
        replica.until(lambda: replica.objects()["2"]["name"] == "new")
        replica.until(lambda: replica.store("SELECT id FROM restock_waiting WHERE reason <> ''") == [("1",)])
        # What it waits for is in the store.
        worker.stop()
        replica.start()
        waited = replica.run("wait", "--timeout", 2, code=1)
        assert "is not visible" in waited.stdout + waited.stderr
    replica.wait()

    assert replica.objects() == system.items()
    assert replica.store("SELECT id FROM restock_waiting") == []
    assert system.records("dead-letters") == []


def test_an_early_event_with_nothing_to_compare_is_found_by_a_watch(new_system):
    system = new_system("mariadb")
    system.add_items([1])
    replica = system.replica()
    replica.start()

    with system.source.transaction() as unseen:
        unseen("UPDATE item SET name = 'new'")
        send(system, event("u", "item", after={"id": 1}, schema=None), {"id": 1})
        replica.until(lambda: replica.store("SELECT state FROM restock_waiting") == [("watched",)])
    replica.until(lambda: replica.objects() == system.items())
