"""A new replica skips the log and reads the source instead."""

from tests.support.mishaps import (
    CREATE_GATE,
    GATED,
    SHORT_SESSION,
    WAITING_AT_GATE,
    assert_catches_up,
    delete_topic,
)


def test_a_create_is_announced_and_skipped_missed_by_the_scan_and_then_committed(system):
    system.add_items([1])
    replica = system.replica(load={"attempts": 25}, retry={"attempts": 1, "interval_ms": 1000})
    replica.start("batcher")
    with system.source.transaction() as run:
        run("INSERT INTO item VALUES (2, 1, 'late')")
        system.announce({"id": 2, "op": "create"})
        replica.until(lambda: system.records("batches"))
        worker = replica.start("applier")
        assert replica.objects().keys() == {"1"}
    replica.until(lambda: replica.objects() == system.items())
    assert "second scan" in worker.log
    assert "Batch applied" not in worker.log


def test_a_fill_is_killed_and_the_log_is_lost_before_it_goes_on(new_system):
    system = new_system("postgresql")
    system.source(CREATE_GATE)
    system.add_items(range(1, 1001))
    replica = system.replica(types={"item": {"query": GATED, "key": "id"}}, kafka={"client": SHORT_SESSION})
    with system.source.transaction() as gate:
        gate("SELECT pg_advisory_xact_lock(900)")
        worker = replica.spawn()
        replica.until(lambda: system.source(WAITING_AT_GATE))
        assert 0 < len(replica.objects()) < 1000
        assert worker.http("/readyz")[0] == 503
        worker.kill()
    system.source("DELETE FROM item WHERE id = 1")
    system.source("UPDATE item SET name = 'new' WHERE id = 2")
    delete_topic(system, "batches")

    replica.start()
    assert_catches_up(system, replica)
