import sqlite3
import tomllib
from contextlib import closing

from restock_client import Publisher
from tests.integration.client.examples import SHOP, run_java_producer, run_shop


def test_the_shop_announces_its_commits_under_the_types_of_its_settings(topic, tmp_path):
    run_shop(tmp_path, topic.servers, topic.prefix, "--tables-only")
    assert topic.changes() == []

    assert "Saved invoice 1" in run_shop(tmp_path, topic.servers, topic.prefix)

    changes = topic.changes()
    assert sorted(changes) == [
        ("customer", "1", "create", None, True),
        ("invoice", "1", "create", None, True),
        ("invoice", "1", "update", None, True),
    ]
    assert {c.type for c in changes} == set(tomllib.loads((SHOP / "restock.toml").read_text())["types"])
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        assert shop.execute("SELECT item FROM invoice_line").fetchall() == [("Tea",), ("Teapot",)]


def test_java_and_python_send_the_same_bytes_to_the_same_partitions(topic):
    def sent():
        return sorted((record.partition(), record.key(), record.value()) for record in topic.records())

    ids = [*range(30), '["1","3402"]']
    run_java_producer(topic.servers, topic.prefix, "track", "update", *ids)
    from_java = sent()

    with Publisher(topic.servers, prefix=topic.prefix, message_size=1) as publisher:
        publisher.publish_many("track", ids, "update", committed=True)

    assert {partition for partition, _, _ in from_java} == {0, 1, 2}
    assert sent() == from_java
