"""Workers freeze, die, join and leave, and no object goes back or is lost."""

import signal

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from schemas.single_object import RETRY_MESSAGE
from tests.support.mishaps import (
    CREATE_GATE,
    GATED,
    SHORT_RETRIES,
    SHORT_SESSION,
    WAITING_AT_GATE,
    admin,
    assert_catches_up,
    assert_follows,
    assert_no_attempt_was_spent,
    assert_stops_in_time,
    finish,
    members,
    throughout,
    until_troubled,
    writing,
)

# Reading the log again would remove a row that came back, so looking at the store afterwards is not enough.
NOTE_INSERTS = """CREATE TABLE inserted (id text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO inserted VALUES (NEW.id); RETURN NULL; END';
    CREATE TRIGGER note AFTER INSERT ON restock_objects FOR EACH ROW EXECUTE FUNCTION note()"""


def test_a_worker_that_saw_a_row_and_froze_does_not_bring_it_back(new_system, postgres_url):
    system = new_system("postgresql")
    system.source(CREATE_GATE)
    system.add_items([1])
    types = {"item": {"query": GATED, "key": "id", "version": "version"}}
    replica = system.replica(store_url=postgres_url, types=types, kafka={"partitions": 1, "client": SHORT_SESSION})
    frozen = replica.start()
    replica.store(NOTE_INSERTS)
    system.add_items([4])
    with system.source.transaction() as gate:
        gate("SELECT pg_advisory_xact_lock(4)")
        system.announce({"id": 4, "op": "create"})
        replica.until(lambda: system.source(WAITING_AT_GATE))
        frozen.signal(signal.SIGSTOP)
    replica.until(lambda: not system.source(WAITING_AT_GATE))

    system.source("DELETE FROM item WHERE id = 4")
    system.announce({"id": 4, "op": "delete"})
    successor = replica.start()
    assert_catches_up(system, replica)
    assert successor.stop() == 0
    frozen.signal(signal.SIGCONT)
    system.announce({"id": 1})
    replica.wait()
    assert replica.store("SELECT * FROM inserted") == []

    system.add_items([4], name="again")
    system.announce({"id": 4, "op": "create"})
    assert_catches_up(system, replica)


def test_a_batcher_that_froze_sends_an_old_create_after_the_delete_has_settled(system):
    replica = system.replica(**SHORT_RETRIES)
    replica.start()
    system.add_items([1])
    system.announce({"id": 1, "op": "create", "version": 1})
    replica.wait()
    [old] = system.records("batches")
    system.source("DELETE FROM item")
    system.announce({"id": 1, "op": "delete"})
    replica.wait()

    system.produce((old.key(), old.value()), queue="batches", partition=old.partition())
    assert_catches_up(system, replica)
    replica.until(lambda: not replica.store("SELECT 1 FROM restock_waiting"))
    assert_no_attempt_was_spent(system)


def limit_retry_records(system, size):
    limit = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", system.topic("retry"), incremental_configs=[limit])
    finish(admin(system).incremental_alter_configs([topic]))


def test_the_write_and_the_retry_record_both_fail_on_the_fifth_of_nine(system):
    replica = system.replica(retry={"interval_ms": 200}, kafka={"client": SHORT_SESSION})
    worker = replica.start()
    replica.cancel_second_scan()
    limit_retry_records(system, 20)
    replica.store(
        "CREATE TRIGGER refuse BEFORE INSERT ON restock_objects WHEN NEW.id = '5' BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    system.add_items(range(1, 10))
    system.announce(*({"id": id_, "op": "create"} for id_ in range(1, 10)))
    until_troubled(worker, "broker_down")
    replica.until(lambda: len(replica.objects()) == 8)
    worker.kill()

    replica.store("DROP TRIGGER refuse")
    limit_retry_records(system, 1_000_000)
    worker = replica.start()
    assert_catches_up(system, replica)
    worker.logged("Retry round starts")


def test_a_thousand_parked_ids_cause_no_rebalance_and_hold_nothing_up(system):
    system.add_items([1, 2])
    replica = system.replica(load={"attempts": 3}, retry={"interval_ms": 60_000}, kafka={"client": SHORT_SESSION})
    replica.start()
    groups = ["batcher", "applier.default", "retrier.default"]
    replica.until(lambda: all(members(system, group) for group in groups))
    before = [members(system, group).keys() for group in groups]

    def parked():
        return [RETRY_MESSAGE.decode(record.value()).ids for record in system.records("retry")]

    system.announce({"ids": list(range(1000, 2000)), "op": "create"})
    replica.until(lambda: sum(map(len, parked())) == 1000)
    # A record holds changes whose last load was the same one.
    assert len(parked()) <= 10

    def healthy_changes_flow():
        system.source("UPDATE item SET version = version + 1")
        system.announce({"ids": [1, 2], "op": "update"})
        replica.until(lambda: replica.objects() == system.items(), timeout=20)

    throughout(SHORT_SESSION["max.poll.interval.ms"] / 1000 + 1, healthy_changes_flow)
    assert [members(system, group).keys() for group in groups] == before


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_second_worker_joins_and_leaves_under_writes(system, protocol):
    system.add_items(range(1, 11))
    replica = system.replica(kafka={"client": {"group.protocol": protocol}})
    first = replica.start()
    with writing(system):
        second = replica.start()
        replica.until(lambda: list(members(system, "applier.default").values()) == [1, 1])
        second.logged("Batch applied")
        assert_stops_in_time(first)
        replica.until(lambda: list(members(system, "applier.default").values()) == [2])
    assert_follows(system, replica)
    assert "gap" not in first.log + second.log
