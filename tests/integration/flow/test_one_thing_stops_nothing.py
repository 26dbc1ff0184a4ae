"""Rollbacks, odd keys, odd records and a frozen sender, each with real workers on Apache Kafka."""

import json
import signal

import pytest

from schemas.single_object import header_of
from tests.support.mishaps import SHORT_RETRIES, SHORT_SESSION
from tests.support.samples import avro_body, avro_long, writer_schema
from tests.support.servers.proxy import KafkaProxy


def states(replica):
    return dict(replica.store("SELECT state, count(*) FROM restock_waiting GROUP BY state"))


def test_a_version_that_was_rolled_back_writes_nothing_and_an_impossible_id_waits_for_nothing(system, postgres_url):
    system.add_items([1])
    replica = system.replica(store_url=postgres_url)
    replica.start()
    written = replica.store("SELECT xmin::text, applied_at FROM restock_objects")

    system.announce({"id": 1, "op": "update", "version": 2}, {"id": "one", "op": "create"})

    replica.until(lambda: replica.store("SELECT 1 FROM restock_waiting WHERE id = '1' AND looks >= 5"))
    assert replica.store("SELECT xmin::text, applied_at FROM restock_objects") == written
    [letter] = replica.until(lambda: replica.json("dlq", "list"))
    assert (letter["id"], letter["attempts"]) == ("one", 1)


@pytest.mark.long
def test_200_000_changes_that_were_rolled_back_end_their_round_by_the_clock(system):
    """A round of 200 loads each would take over an hour at the default rate."""
    replica = system.replica(retry={"attempts": 0})
    replica.start()
    system.announce(*({"ids": list(range(at, at + 10_000)), "op": "create"} for at in range(0, 200_000, 10_000)))
    replica.until(lambda: states(replica) == {"dead": 200_000}, 200)


def test_a_citext_key_off_the_search_path_is_filled_whole(new_system):
    system = new_system("postgresql")
    system.source("CREATE SCHEMA apart; CREATE EXTENSION citext SCHEMA apart")
    system.source("CREATE TABLE word (id apart.citext PRIMARY KEY)")
    system.source("INSERT INTO word SELECT substr('aBcD', n % 4 + 1, 1) || n FROM generate_series(1, 5000) n")
    replica = system.replica(types={"word": {"table": "word"}})
    replica.start()
    assert replica.objects("word").keys() == {id_ for (id_,) in system.source("SELECT id::text FROM word")}
    assert replica.json("verify")["checked"] == 5000


def test_a_record_whose_ignored_field_holds_an_impossible_time_is_applied(system, tmp_path):
    schema = writer_schema(extra=[{"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}}])
    (tmp_path / "writer.avsc").write_text(json.dumps(schema))
    replica = system.replica(kafka={"schema_dir": str(tmp_path)})
    replica.start()
    system.add_items([1])
    fields = {"type": "item", "op": "create", "ids": ["1"], "versions": [], "committed": True}

    system.produce((None, header_of(schema) + avro_body(writer_schema(), fields) + avro_long(2**63 - 1)))

    replica.wait()
    assert (replica.objects(), system.records("dead-letters")) == (system.items(), [])


@pytest.mark.long
def test_a_letter_that_a_frozen_worker_sends_after_its_closing_is_closed_again(system, postgres_url):
    def records():
        return [record.value() is not None for record in system.records("dead-letters")]

    kafka = {"partitions": 1, "client": SHORT_SESSION}
    replica = system.replica(store_url=postgres_url, kafka=kafka, **SHORT_RETRIES)
    replica.start("batcher", "retrier", "applier").stop()
    replica.start("batcher", "retrier")
    with KafkaProxy(system.bootstrap_servers) as link:
        frozen = replica.start("applier", env={"RESTOCK_KAFKA__BOOTSTRAP_SERVERS": link.bootstrap_servers})
        replica.run("config", "set", "load.attempts", 1_000_000)
        system.announce({"id": 1, "op": "create"})
        replica.until(lambda: states(replica) == {"looking": 1})
        replica.run("config", "set", "retry.attempts", 0)
        frozen.logged("'retry.attempts': 0")
        link.hang()
        replica.store("UPDATE restock_waiting SET looks = 1000000")
        # Its sender has read the record, which the link now holds.
        replica.until(lambda: "broker_down" in frozen.http("/healthz")[1] and states(replica) == {"dead": 1})
        frozen.signal(signal.SIGSTOP)

        replica.start("applier")
        system.add_items([1])
        system.announce({"id": 1})
        replica.until(lambda: records() == [True, False])
        link.restore()
        frozen.signal(signal.SIGCONT)

        replica.until(lambda: len(records()) > 2 and not records()[-1])
    assert replica.json("dlq", "list", "--all-replicas") == []
