"""Notices another database, a restore, a failover and a standby that lags, and orders the repair."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock

import structlog
from msgspec.structs import replace

from agents.reconcile.arrival import Arrivals
from agents.reconcile.gaps import repair_gap
from agents.reconcile.source_barrier import UNNOTICED_LAG_MS
from agents.reconcile.spot_check import SpotCheck
from agents.rules.retry import repair
from agents.runtime.context import Context
from db.source import Source
from db.source.inspector import SourceInspector
from db.source.inspector.history import History, Standby
from db.store import Store
from db.store.source_memory import SourceChange, SourceRecord, StandbyLag
from schemas.clock import now_ms
from schemas.control import Heartbeat, Trouble
from schemas.errors import BadData, Conflict, Outage
from schemas.objects import LoadResult
from schemas.waiting import Key, Scan

log = structlog.get_logger()

POLL_SECONDS = 2.0
_NOTE_LOADS_SECONDS = 0.5
_RECENT_OBJECTS = 24
_RECENT_OF_A_LOAD = 4
# A standby takes a moment to replay what it receives.
_REPLAY_MS = 1_500
# A repair can be over sooner than anyone looks.
_SHOWN_AFTER_REPAIR_MS = 10_000


@dataclass
class HistoryMonitor:
    """Follows which database the source is, where its history stands, and how far a standby lags."""

    context: Context
    source: Source
    inspector: SourceInspector
    store: Store
    arrivals: Arrivals
    _record: SourceRecord | None = None
    _following: Lock = field(default_factory=Lock)
    _note_loads_at: float = 0

    @property
    def is_standby(self) -> bool:
        return bool(self.inspector.is_standby)

    def follow(self) -> None:
        with self._following:
            self._follow(())

    def note_loads(self, loads: Sequence[LoadResult]) -> None:
        """Before they are written, so that the replica never holds much that the remembered position does not cover."""
        if time.monotonic() < self._note_loads_at or not self._following.acquire(blocking=False):
            return
        self._note_loads_at = time.monotonic() + _NOTE_LOADS_SECONDS
        last = [(one.shape.type, ids[-_RECENT_OF_A_LOAD:]) for one in loads for ids in (one.ids, one.absent)]
        try:
            # `follow` reports these.
            with suppress(Outage, BadData, Conflict):
                self._follow([(name, object_id) for name, ids in last for object_id in ids])
        finally:
            self._following.release()

    def owes_spot_check(self) -> bool:
        return self._record is not None and self._record.checks_done < self._record.checks_ordered

    def spot_check(self) -> None:
        if (asked := self.store.source_memory.record()) is None or asked.checks_done >= asked.checks_ordered:
            return
        # What a scan is about to mend proves nothing.
        scanned = {due.type for due in self.store.pending.due_scans(now_ms())}
        types = [name for name in self.context.settings.held_types if name not in scanned]
        check = SpotCheck(self.source, self.store, self.arrivals.await_changes)
        undone = check.undone(types, asked.recent)
        emptied = check.differing(types, asked.recent) if asked.truncation_check > asked.checks_done else set()
        with self._following:
            if (before := self.store.source_memory.record()) is None or before.checks_done >= asked.checks_ordered:
                return
            after = replace(before, checks_done=asked.checks_ordered)
            if undone - emptied:
                self._repair_all(before, after, f"lacks changes to {min(undone)} that it had, as after a restore")
            else:
                reason, policy = "a table may have been truncated", self.context.settings.retry_policy
                self._swap(before, after, [scan for name in emptied for scan in repair(name, reason, now_ms(), policy)])

    def contribute(self, heartbeat: Heartbeat) -> None:
        troubles, record = list(heartbeat.troubles), self._record
        if record and record.lag and record.lag.reason:
            detail = f"The source is a standby, and {record.lag.reason}."
            troubles.append(Trouble("source_behind", detail, record.lag.since))
        if record and (change := record.change):
            if change.repaired_at is None:
                troubles.append(Trouble("source_changed", f"{change.detail} The replica is being repaired.", change.at))
            elif now_ms() < change.repaired_at + _SHOWN_AFTER_REPAIR_MS:
                detail = f"{change.detail} The replica has been repaired."
                troubles.append(Trouble("source_changed", detail, change.at, over=True))
        heartbeat.troubles = troubles

    def _follow(self, loaded: Sequence[Key]) -> None:
        # In this order, or another worker could note a later position in between.
        before, history, now = self.store.source_memory.record(), self.inspector.history(), now_ms()
        if before is None:
            self._swap(None, SourceRecord(history, lag=_lag(None, history.standby, now)))
            return
        keys = tuple(dict.fromkeys([*loaded, *before.recent]))
        recent, older = keys[:_RECENT_OBJECTS], keys[_RECENT_OBJECTS:]
        after = replace(before, history=history, lag=_lag(before.lag, history.standby, now), recent=recent)
        if reason := history.break_since(before.history):
            self._repair_all(before, after, reason)
            return
        after = self._with_spot_check(after, before.history)
        if after.checks_done < after.checks_ordered:
            # Only those from before the restart can show a restore.
            after = replace(after, recent=recent + older[-_RECENT_OBJECTS:])
        rescans = self._rescans(now) if after.checks_ordered > before.checks_ordered else []
        if (change := before.change) and change.repaired_at is None and self._is_repaired(change):
            after = replace(after, change=replace(change, repaired_at=now))
        if before.lag and before.lag.reason and not (after.lag and after.lag.since == before.lag.since):
            self._make_up_for(before.lag, before, after, rescans)
        else:
            self._swap(before, after, rescans)

    def _rescans(self, now: int) -> list[Scan]:
        """The spot check passes over a type that is being scanned, whose earlier pages may predate a restore."""
        reason = "the source may have lost rows during a scan"
        # As second scans, so that they do not hold up a first fill.
        return [Scan(due.type, reason, now, "second") for due in self.store.pending.due_scans(now) if due.resume_at]

    def _with_spot_check(self, record: SourceRecord, before: History) -> SourceRecord:
        # A file can be overwritten while no worker runs, and then nothing but its rows is different.
        unwatched = self._record is None and self.source.database.dialect == "sqlite"
        ordered = record.checks_ordered + 1
        if record.history.truncations > (before.truncations if record.history.run == before.run else 0):
            return replace(record, checks_ordered=ordered, truncation_check=ordered)
        return replace(record, checks_ordered=ordered) if unwatched or record.history.run != before.run else record

    def _repair_all(self, before: SourceRecord, after: SourceRecord, reason: str) -> None:
        def write(scans: list[Scan]) -> None:
            now, standby = now_ms(), after.history.standby
            # A spot check can take the deletes of an announced resync for a restore, so it revokes nothing.
            if after.history.break_since(before.history):
                self.store.pending.revoke_announced()
                scans = [one if one.code == "second" else replace(one, cause="new_source") for one in scans]
            # Positions from before the break mean nothing now.
            lag = standby and StandbyLag(now, standby.received, standby.fault, compared=True)
            self._swap(before, replace(after, change=SourceChange(f"The source {reason}.", now), lag=lag), scans)

        repair_gap(self.store, self.context.settings.retry_policy, f"the source {reason}", write)

    def _make_up_for(self, lag: StandbyLag, before: SourceRecord, after: SourceRecord, rescans: list[Scan]) -> None:
        """The changes that came meanwhile were loaded too early, and are watched only as long as the rounds take."""
        policy, since = self.context.settings.retry_policy, lag.since - UNNOTICED_LAG_MS
        if lag.compared or now_ms() >= since + policy.total_ms:
            gap = "the source was behind its primary for longer than changes are watched"
            repair_gap(self.store, policy, gap, lambda scans: self._swap(before, after, scans, since))
        else:
            self._swap(before, after, rescans, since)

    def _swap(
        self,
        before: SourceRecord | None,
        after: SourceRecord,
        scans: Sequence[Scan] = (),
        reload_since: int | None = None,
    ) -> None:
        if after != before:
            self.store.source_memory.swap(before, after, scans, reload_since)
        if (standby := after.history.standby is not None) != bool(self._record and self._record.history.standby):
            log.info(
                "The source is a standby, so every change is watched" if standby else "The source is a primary now"
            )
        self._record = after

    def _is_repaired(self, change: SourceChange) -> bool:
        # In this order, because a scan orders its refreshes before it is deleted.
        pending, types = self.store.pending, self.context.settings.held_types
        return not (
            pending.due_scans(change.at) or pending.refresh_serials() or self.store.comparisons.mass_deletes(types)
        )


def _lag(before: StandbyLag | None, standby: Standby | None, now: int) -> StandbyLag | None:
    if standby is None:
        return None
    if standby.fault:
        return replace(before or StandbyLag(now, 0), goal=standby.received, reason=standby.fault)
    if before is not None and standby.replayed < min(before.goal, standby.received):
        late = now >= before.since + _REPLAY_MS
        return replace(before, reason="has not replayed all that it received" if late else before.reason)
    if standby.replayed >= standby.received:
        return None
    # One that is always a long way behind reaches each goal in the end, and is behind still.
    chronic = before is not None and now >= before.since + UNNOTICED_LAG_MS
    return StandbyLag(now, standby.received, "has not replayed all that it received" if chronic else None)
