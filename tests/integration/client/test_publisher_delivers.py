import logging
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from restock_client import DeliveryError, Publisher, PublishError, QueueFullError
from tests.integration.client.examples import run
from tests.integration.client.wire import Topic, decode
from tests.support.waiting import eventually


def publisher_on(topic, **settings):
    return Publisher(topic.servers, prefix=topic.prefix, **settings)


def ids_in(changes):
    return sorted(int(change.id) for change in changes)


def test_changes_are_packed_two_hundred_to_a_message_and_counted(topic):
    with publisher_on(topic, linger_ms=30_000) as publisher:
        for id in range(1000):
            publisher.publish("track", id, "update", version=id - 1)
        assert (publisher.stats().depth, publisher.stats().delivered) == (1000, 0)
        assert publisher.stats().oldest_ms > 0
        publisher.flush()
        stats = publisher.stats()

    messages = [decode(record.value()) for record in topic.records()]
    sizes = sorted(len(message["ids"]) for message in messages)
    assert (sum(sizes), sizes[3:]) == (1000, [200, 200, 200])
    assert all([int(id) - 1 for id in message["ids"]] == message["versions"] for message in messages)
    assert (stats.depth, stats.published, stats.delivered, stats.messages) == (0, 1000, 1000, 6)


def test_a_change_goes_out_with_no_flush(topic):
    with publisher_on(topic) as publisher:
        publisher.resync("track")
        assert eventually(topic.changes) == [("track", None, "resync", None, True)]


@pytest.mark.parametrize(("for_publisher", "for_call"), [(True, None), (False, True)])
def test_a_synchronous_call_returns_once_the_broker_has_it(topic, for_publisher, for_call):
    with publisher_on(topic, sync=for_publisher, linger_ms=50_000, queue_size=4) as publisher:
        publisher.publish("track", 0, "create", sync=False)
        publisher.publish_many("track", range(10), "delete", sync=for_call)
        assert publisher.stats().delivered == 11
    assert [change.op for change in topic.changes() if change.id == "0"] == ["create", "delete"]


def test_threads_that_share_a_small_queue_keep_their_order(topic):
    def write(id):
        for version in range(200):
            publisher.publish("track", id, ("create", "delete")[version % 2], version=version)

    with publisher_on(topic, queue_size=50) as publisher, ThreadPoolExecutor() as pool:
        list(pool.map(write, range(4)))

    changes = topic.changes()
    for id in "0123":
        assert [change.version for change in changes if change.id == id] == list(range(200))


def test_the_longest_ids_are_split_into_records_that_kafka_takes(topic):
    ids = [f"{number:04}" + "\U0001f600" * 508 for number in range(2000)]
    with publisher_on(topic, message_size=10_000) as publisher:
        publisher.publish_many("track", ids, versions=[-(2**63)] * len(ids))

    records = topic.records()
    assert 900_000 < max(len(record.key()) + len(record.value()) for record in records) < 1_000_000
    assert sorted(id for record in records for id in decode(record.value())["ids"]) == ids


def test_a_full_queue_raises_and_takes_no_part_of_the_call(absent_topic):
    with publisher_on(absent_topic, queue_size=3, on_full="raise") as publisher:
        publisher.publish_many("track", [1, 2])
        with pytest.raises(QueueFullError) as full:
            publisher.publish_many("track", [3, 4])
        with pytest.raises(TimeoutError):
            publisher.flush(timeout_ms=10)
        assert (ids_in(full.value.changes), publisher.stats().rejected) == ([3, 4], 2)
        absent_topic.create()
    assert ids_in(absent_topic.changes()) == [1, 2]


def test_a_full_queue_blocks_until_kafka_takes_changes(absent_topic):
    with publisher_on(absent_topic, queue_size=3) as publisher, ThreadPoolExecutor() as pool:
        call = pool.submit(publisher.publish_many, "track", range(10))
        eventually(lambda: publisher.stats().depth == 3)
        assert not call.done()
        absent_topic.create()
        call.result()
    assert ids_in(absent_topic.changes()) == list(range(10))


def test_closing_with_kafka_away_accounts_for_every_change(closed_port):
    publisher = Publisher(f"127.0.0.1:{closed_port}", queue_size=3, close_timeout_ms=10)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(publisher.publish_many, "track", range(5))
        eventually(lambda: publisher.stats().depth == 3)
        with pytest.raises(DeliveryError, match="closed before Kafka answered") as queued:
            publisher.close()
    assert (ids_in(queued.value.changes), ids_in(call.exception().changes)) == ([0, 1, 2], [3, 4])
    with pytest.raises(PublishError, match="is closed"):
        publisher.publish("track", 1)


def test_a_refused_record_is_logged_counted_handed_over_and_raised_once(absent_topic, caplog):
    def on_failure(error):
        heard.extend(error.changes)
        publisher.flush()  # Refused, and logged: it would wait for this very call.

    heard = []
    absent_topic.create(**{"max.message.bytes": "200"})
    with publisher_on(absent_topic, on_failure=on_failure) as publisher:
        publisher.publish("track", "x" * 500, "delete", version=3)
        with pytest.raises(DeliveryError, match="too large") as failure:
            publisher.flush()
        publisher.publish("track", 1)

    assert heard == failure.value.changes == [("track", "x" * 500, "delete", 3, False)]
    assert (publisher.stats().failed, publisher.stats().delivered) == (1, 1)
    assert "1 change(s) failed" in caplog.text
    assert "would wait for itself" in caplog.text


def test_a_missing_topic_is_named_and_on_failure_may_publish_again(absent_topic):
    def again(error):
        errors.append(error)
        publisher.publish_many("track", [change.id for change in error.changes])

    errors = []
    publisher = publisher_on(absent_topic, timeout_ms=300, queue_size=1, on_failure=again)
    publisher.publish("track", 1)
    eventually(lambda: any("does not exist" in str(error) for error in errors))
    absent_topic.create()
    eventually(lambda: publisher.stats().delivered)
    with pytest.raises(DeliveryError, match=absent_topic.name):
        publisher.close()
    assert set(ids_in(absent_topic.changes())) == {1}


def test_a_frozen_broker_delays_changes_and_fails_those_that_cannot_wait(own_kafka, prefix):
    topic = Topic(own_kafka.bootstrap_servers, prefix).create()
    patient, hasty = publisher_on(topic), publisher_on(topic, close_timeout_ms=50)
    for publisher in (patient, hasty):
        publisher.publish("track", 0, sync=True)

    os.kill(own_kafka.pid, signal.SIGSTOP)
    try:
        patient.publish_many("track", range(1, 100))
        hasty.publish("track", 0)
        with pytest.raises(DeliveryError, match="closed before Kafka answered"):
            hasty.close()
        assert patient.stats().depth == 99
    finally:
        os.kill(own_kafka.pid, signal.SIGCONT)
    patient.close()

    assert set(ids_in(topic.changes())) == set(range(100))
    topic.close()


def test_a_producer_with_a_fatal_error_is_replaced(topic, monkeypatch):
    class Doomed(Producer):
        """As in confluent-kafka, one poll raises the fatal error, and then every produce fails."""

        polls_since_death = None

        def poll(self, timeout):
            if self.polls_since_death is not None:
                self.polls_since_death += 1
                if self.polls_since_death == 1:
                    raise KafkaException(KafkaError(KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, fatal=True))
            return super().poll(timeout)

        def produce(self, *arguments, **options):
            if self.polls_since_death is not None:
                raise KafkaException(KafkaError(KafkaError._FATAL))
            super().produce(*arguments, **options)

    monkeypatch.setattr("restock_client._sender.Producer", Doomed)
    with publisher_on(topic, sync=True) as publisher:
        publisher.publish("track", 1)
        first = publisher._sender._producer
        first.polls_since_death = 0
        eventually(lambda: first.polls_since_death > 1)
        publisher.publish("track", 2)
    assert ids_in(topic.changes()) == [1, 2]


def test_sasl_over_tls_works_and_a_wrong_password_is_explained_but_not_shown(kafka, topic, caplog):
    def publish(password, **settings):
        properties = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": kafka.ssl_ca_location,
            "sasl.mechanism": "PLAIN",
            "sasl.username": kafka.sasl_username,
            "sasl.password": password,
        }
        servers = kafka.sasl_ssl_bootstrap_servers
        with Publisher(servers, prefix=topic.prefix, kafka=properties, **settings) as publisher:
            publisher.publish("track", 1, sync=True)

    caplog.set_level(logging.DEBUG)
    publish(kafka.sasl_password)
    with pytest.raises(DeliveryError, match="Authentication failed") as failure:
        publish("hunter2", timeout_ms=5000)

    assert ids_in(topic.changes()) == [1]
    assert "hunter2" not in str(failure.value) + caplog.text


FORKING_APPLICATION = """
import gc, multiprocessing, os, sys
from restock_client import Publisher

def new_publisher():
    return Publisher(sys.argv[1], prefix=sys.argv[2], linger_ms=50_000)

publisher = new_publisher()
publisher.publish("track", 1, sync=True)
publisher.publish("track", 2)  # Queued during both forks, and the parent's to send.
if os.fork() == 0:
    gc.collect()
    publisher.publish("track", 3)
    assert publisher.stats().published == 1
    sys.exit()
assert os.wait()[1] == 0
worker = multiprocessing.get_context("fork").Process(target=publisher.publish, args=("track", 4))
worker.start()
worker.join()
assert worker.exitcode == 0
new_publisher().publish("track", 5)  # Nothing refers to this one at exit.
gc.collect()
"""


def test_each_process_of_a_forking_application_sends_its_own_changes_on_exit(topic):
    run(sys.executable, "-c", FORKING_APPLICATION, topic.servers, topic.prefix)
    assert ids_in(topic.changes()) == [1, 2, 3, 4, 5]
