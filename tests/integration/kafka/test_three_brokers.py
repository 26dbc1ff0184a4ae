"""A cluster as it is deployed: topics have copies, and one broker's end is soon forgotten."""

import os
import signal

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tests.conftest import own_server
from tests.support.mishaps import admin, assert_follows, finish, troubles
from tests.support.servers import KafkaCluster
from tests.support.waiting import eventually

QUEUES = ["cache-messages", "batches", "retry", "dead-letters", "control"]


@pytest.fixture(scope="module")
def cluster():
    with own_server(KafkaCluster) as cluster:
        yield cluster


@pytest.fixture
def system(new_system, cluster):
    cluster.start()
    system = new_system(bootstrap_servers=cluster.bootstrap_servers)
    system.add_items(range(1, 21))
    return system


def findings(replica):
    return {one["cause"]: one for one in replica.json("status", code=None)["findings"]}


def test_topics_get_three_copies_and_two_in_sync(system):
    replica = system.replica()
    assert replica.json("topics", "create")["differences"] == []

    for name in map(system.topic, QUEUES):
        partitions = admin(system).list_topics(name, timeout=30).topics[name].partitions
        assert {len(one.replicas) for one in partitions.values()} == {3}
        [config] = finish(admin(system).describe_configs([ConfigResource("topic", name)]))
        assert config["min.insync.replicas"].value == "2"


def test_topics_with_too_few_copies_work_and_are_named(system):
    batches, retry = system.topic("batches"), system.topic("retry")
    finish(admin(system).create_topics([NewTopic(batches, 2, 1), NewTopic(retry, 2, 3)]))
    replica = system.replica()
    replica.start()
    assert_follows(system, replica)

    differences = replica.json("topics", "plan", code=1)["differences"]
    assert [(one["topic"], one["setting"], one["wanted"], one["found"]) for one in differences] == [
        (batches, "replication.factor", "3", "1"),
        (retry, "min.insync.replicas", "2", "1"),
    ]
    assert "kafka-reassign-partitions.sh" in replica.run("status").stdout
    assert "topics_at_risk" in findings(replica)

    replica.configure(kafka={"replication_factor": 1})
    assert "as planned" in replica.run("topics", "plan").stdout
    assert "topics_at_risk" not in findings(replica)


@pytest.mark.long
@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
@pytest.mark.parametrize("number", range(3))
def test_a_broker_that_is_gone_is_soon_forgotten(system, cluster, number, end):
    replica, broker = system.replica(), cluster.brokers[number]
    worker = replica.start()
    assert_follows(system, replica)

    broker.kill() if end == signal.SIGKILL else os.kill(broker.pid, end)
    try:
        eventually(lambda: broker.node_id not in live_brokers(cluster.brokers[number - 1]))
        system._producer, system.bootstrap_servers = None, cluster.brokers[number - 1].address
        assert_follows(system, replica)

        def is_well():
            return not (troubles(worker) or findings(replica).keys() & {"broker_down", "broker_slow", "topics_at_risk"})

        # librdkafka's defaults take up to five minutes. Each request picks a broker, so one answer proves little.
        eventually(lambda: all(is_well() for _ in range(5)), 60, lambda: worker.log)
        assert "gap" not in worker.log
    finally:
        broker.kill()


def live_brokers(asked):
    return AdminClient({"bootstrap.servers": asked.address, "log_level": 0}).list_topics(timeout=30).brokers
