"""What counts as drift, as a restore and as lost capture, on SQLite with no worker."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.monitors.capture import CaptureMonitor
from agents.monitors.source import HistoryMonitor
from agents.reconcile.compare import Reconciler
from agents.runtime.context import Context
from agents.runtime.health import Health
from db.source import Source
from db.source.inspector import SourceInspector
from pipeline.config.settings import Settings
from schemas.clock import now_ms
from schemas.errors import Cancelled, Outage, Refused
from schemas.waiting import Checkpoint, ExpectedChange, Scan, Waiting
from tests.support.harness import Sql
from tests.support.stores import found, open_store


@pytest.fixture
def replica(tmp_path):
    sql = Sql(f"sqlite:///{tmp_path}/source.db")
    sql("CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT)")
    sql("INSERT INTO item VALUES (:id, 'new')", [{"id": n} for n in range(100, 200)])
    settings = Settings(source={"url": sql.url}, types={"item": {"table": "item"}})
    with (
        closing(Source(settings.source, settings.types)) as source,
        closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store,
    ):
        found(store)
        store.partitions.commit(store.partitions.fences(), [source.scan("item", None, 100).loaded])
        yield SimpleNamespace(sql=sql, settings=settings, source=source, store=store)


def started_monitor(replica, await_changes=lambda: True):
    """On SQLite, each start but the first calls for a spot check."""
    inspector = SourceInspector(replica.source.database, replica.settings.types)
    context, arrivals = Context(replica.settings, ["applier"]), SimpleNamespace(await_changes=await_changes)
    monitor = HistoryMonitor(context, replica.source, inspector, replica.store, arrivals)
    monitor.follow()
    return monitor


def note_load(monitor, number):
    monitor._note_loads_at = 0
    monitor.note_loads([monitor.source.load("item", [str(number)])])


@pytest.mark.parametrize(
    ("state", "code", "is_drift"),
    [("parked", "not_shown", False), ("parked", "failed", True), ("dead", "not_shown", True)],
)
def test_a_change_that_waits_for_its_commit_explains_a_difference(replica, state, code, is_drift):
    one = Waiting("item", "150", ExpectedChange("delete"), state, 0, None, 0, code=code)
    replica.store.partitions.commit(replica.store.partitions.fences(), [], [Checkpoint(0, 1, {}, [one])])
    replica.sql("DELETE FROM item WHERE id = 150")
    reconciler = Reconciler(replica.source, replica.store)
    assert reconciler.recheck(next(reconciler.extras("item"))).extras == ["150"] * is_drift


def test_a_restart_during_a_long_backlog_is_no_restore(replica):
    note_load(started_monitor(replica), 150)
    replica.sql("UPDATE item SET name = 'on its way' WHERE id = 150")
    monitor = started_monitor(replica, await_changes=lambda: False)
    with pytest.raises(Cancelled):
        monitor.spot_check()
    assert monitor.owes_spot_check()

    replica.store.partitions.commit(replica.store.partitions.fences(), [replica.source.load("item", ["150"])])
    monitor.spot_check()
    assert not monitor.owes_spot_check() and replica.store.source_memory.record().change is None


def test_loads_after_a_restore_do_not_push_out_the_objects_that_show_it(replica):
    note_load(started_monitor(replica), 199)
    replica.sql("UPDATE item SET name = 'old' WHERE id = 199")
    monitor = started_monitor(replica)
    for number in range(100, 180):
        note_load(monitor, number)
    assert len(replica.store.source_memory.record().recent) == 48
    monitor.spot_check()
    assert "as after a restore" in replica.store.source_memory.record().change.detail


@pytest.mark.parametrize(("resume_at", "scans_left"), [("150", ["item"]), (None, [])])
def test_a_scan_that_was_under_way_at_a_restart_is_followed_by_a_whole_one(replica, resume_at, scans_left):
    started_monitor(replica)
    pending = replica.store.pending
    pending.order(scan=[Scan("item", "a resync", 0)])
    [due] = pending.due_scans(now_ms())
    pending.note_progress(due.serials[0], resume_at)
    started_monitor(replica).spot_check()
    pending.finish_scan(due.serials)
    assert [one.type for one in pending.due_scans(now_ms()) if one.resume_at is None] == scans_left


@pytest.mark.parametrize("refusal", [Outage("source", "permission denied"), Refused("no schema")])
def test_an_applier_that_may_not_inspect_triggers_says_nothing(refusal):
    def inspect(_types):
        raise refusal

    monitor = CaptureMonitor(SimpleNamespace(inspect=inspect), {}, Health())
    monitor.report()
    assert (monitor.health.troubles, monitor.seconds_between_checks) == ([], 15)
