"""The audit: compares every type with the source all the time, at a bounded rate, and repairs what it finds.

It runs in the worker that owns partition 0, in rounds of a few seconds. Each round starts from what the last one
noted in the store, so a restart, an outage or a new owner costs one round.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import structlog

from agents.reconcile.arrival import Arrivals
from agents.reconcile.compare import PAGE_OBJECTS, Compared, Reconciler
from agents.reconcile.drift import add_drift, find_drift
from agents.reconcile.guard import DeletionGuard, add_page, log_held
from agents.reconcile.schedule import next_page_at, page_objects
from agents.rules.pace import PageSize
from agents.runtime.context import Context
from agents.runtime.health import Health
from agents.settings import VerifySettings
from db.source import Source
from db.store import Store
from db.store.comparisons import AuditPass, Verdict
from schemas.clock import now_ms
from schemas.errors import Cancelled, TypeOutage

log = structlog.get_logger()

_ROUND_SECONDS = 2.0
_ROUND_DIFFERENCES = 20_000
# The longest that the audit sleeps without asking the store what is due.
_SLEEP_MS = 5_000
# A type that could not be read rests this long, or ten times what the try took.
_PAUSE_SECONDS = 5.0


@dataclass
class TypeInRound:
    """One type's part in one round. A round stays within one step of the pass."""

    name: str
    progress: AuditPass
    # Its size when it was last compared.
    objects: int
    fingerprint: str
    step_ended: bool = False
    # What was read cannot be trusted, and is read again in a later round.
    abandoned: bool = False
    drift: list[Compared] = field(default_factory=list)


@dataclass
class Audit:
    context: Context
    source: Source
    store: Store
    arrivals: Arrivals
    health: Health
    # Whether this worker owns partition 0, and is not stopping.
    is_ours: Callable[[], bool]
    # For the metrics.
    keys_read: int = 0
    drift_found: int = 0
    _wake_at: int = 0
    _planned_with: VerifySettings | None = None
    # `verify.max_keys_per_second` is spent until then.
    _spent_until: float = 0
    _read_at: dict[str, float] = field(default_factory=dict)
    _paused_until: dict[str, float] = field(default_factory=dict)
    _page_sizes: dict[str, PageSize] = field(default_factory=dict)

    @property
    def _settings(self) -> VerifySettings:
        return self.context.settings.verify

    @property
    def _reconciler(self) -> Reconciler:
        return Reconciler(self.source, self.store)

    def _is_on(self) -> bool:
        return self.is_ours() and self._settings.interval_ms > 0

    def is_due(self) -> bool:
        if not self._is_on():
            for name in list(self._paused_until):
                self._resume(name)
            return False
        return now_ms() >= self._wake_at or self._settings != self._planned_with

    def run_round(self) -> None:
        """A crash before step 5 repeats the round's pages, which is harmless."""
        # 1. Read pages of the types that are due, in turn.
        # 2. Let the changes on their way arrive. What still differs then is drift.
        due, read, arrived = self._due_types(), dict[str, TypeInRound](), list[bool]()

        def let_changes_arrive() -> bool:
            arrived.append(self.arrivals.await_changes())
            # A repair that was ordered meanwhile explains any difference, and mends it.
            for scan in self.store.pending.due_scans(now_ms()):
                if scan.type in read:
                    read[scan.type].abandoned = True
            arrived.append(self.arrivals.await_refreshes())
            return True

        pages = self._read_pages(due, read)
        for page in find_drift(lambda page: self._recheck(read[page.type], page), pages, let_changes_arrive):
            if page.differences:
                read[page.type].drift.append(page)

        # 3. Ask the guard, and hand the drift to its owners.
        for one in read.values():
            with self._pausing(one):
                if not one.abandoned:
                    self._repair(one, is_certain=all(arrived))
        kept = [one for one in read.values() if not one.abandoned]

        # 4. Note the drift at once, and then see how much of it the owners could mend.
        if repaired := [one for one in kept if one.drift and all(arrived)]:
            self.store.comparisons.record({one.name: Verdict(drift=one.progress.drift) for one in repaired})
            self._count_mended(repaired)

        # 5. Note how far each pass has come, and what those that ended have proved.
        if kept:
            self._record(kept)

    def _due_types(self) -> list[TypeInRound]:
        """Those that have waited longest come first."""
        settings, now, store = self._settings, now_ms(), self.store
        due, wake_at = [], now + _SLEEP_MS
        if (identity := store.replica.identity()) is not None and identity.filled:
            passes, verdicts = store.comparisons.passes(), store.comparisons.verdicts()
            fingerprints, scanned = store.partitions.fingerprints(), {one.type for one in store.pending.due_scans(now)}
            for name in self.context.settings.held_types.keys() - scanned:
                if (fingerprint := fingerprints.get(name)) and time.monotonic() >= self._paused_until.get(name, 0):
                    progress = passes.get(name) or AuditPass(identity.verified_at)
                    objects = (name in verdicts and verdicts[name].objects) or 0
                    wake_at = min(wake_at, at := next_page_at(progress, objects, settings))
                    if at <= now:
                        due.append(TypeInRound(name, progress, objects, fingerprint))
        self._wake_at, self._planned_with = wake_at, settings
        return sorted(due, key=lambda one: self._read_at.get(one.name, 0))

    def _read_pages(self, due: list[TypeInRound], read: dict[str, TypeInRound]) -> Iterator[Compared]:
        queue, differences, end = deque(due), 0, time.monotonic() + _ROUND_SECONDS
        while queue and differences < _ROUND_DIFFERENCES and time.monotonic() < end:
            one = queue.popleft()
            read[one.name] = one
            with self._pausing(one):
                page = self._read_page(one)
                differences += len(page.differences)
                yield page
            is_due = next_page_at(one.progress, one.objects, self._settings) <= now_ms()
            if is_due and not one.step_ended and not one.abandoned:
                queue.append(one)

    def _read_page(self, one: TypeInRound) -> Compared:
        progress, most = one.progress, page_objects(one.objects, self._settings)
        began = self._read_at[one.name] = self._await_rate()
        progress.began_at = progress.began_at or now_ms()
        if progress.step == "source":
            size = self._page_sizes.setdefault(one.name, PageSize(PAGE_OBJECTS))
            rows = self.source.scan(one.name, progress.cursor, min(most, size.objects))
            size.learn(rows.loaded)
            page = self._reconciler.compare_page(rows)
        else:
            page = next(Reconciler(self.source, self.store, most).extras(one.name, progress.cursor))
        self._spend(page.read, began)
        self._resume(one.name)
        self.health.note_recovery()
        if self.source.shape(one.name).fingerprint != one.fingerprint:
            # Its columns or its settings have changed, and its refill is about to be ordered.
            one.abandoned, self._paused_until[one.name] = True, time.monotonic() + _PAUSE_SECONDS
            return Compared(one.name, 0, [])
        progress.cursor, one.step_ended = page.cursor, page.cursor is None
        progress.keys_read += page.read
        progress.objects += page.checked
        if progress.step == "count":
            add_page(progress.count, Compared(one.name, 0, [], present=page.present))
        return page

    def _recheck(self, one: TypeInRound, page: Compared) -> Compared:
        with self._pausing(one):
            if not one.abandoned:
                self._spend(len(page.differences), self._await_rate())
                return self._reconciler.recheck(page)
        return Compared(page.type, 0, [])

    def _repair(self, one: TypeInRound, is_certain: bool) -> None:
        """Leaves in `one.drift` what was handed over."""
        progress = one.progress
        if progress.step != "source" and not self._may_delete(one):
            one.drift = []
            return
        partitions = self.context.batch_topic.partitions
        for page in one.drift:
            self._reconciler.hand_over(one.name, [found.id for found in page.differences], partitions)
            progress.added += sum(found.kind == "missing" for found in page.differences)
            if is_certain:
                progress.drift = add_drift(progress.drift, page, now_ms())
            else:
                progress.in_doubt = True
        if is_certain and (count := sum(len(page.differences) for page in one.drift)):
            self.drift_found += count
            log.warning("The audit found drift and repairs it", type=one.name, drift=count)
        if one.step_ended:
            progress.step = "store" if progress.step == "source" else "done"

    def _may_delete(self, one: TypeInRound) -> bool:
        """If not, the pass has been moved on to what must come first."""
        progress = one.progress
        if progress.step == "count":
            for page in one.drift:
                add_page(progress.count, page)
        elif not one.drift:
            return True
        if self.store.comparisons.mass_deletes([one.name]):
            # Its monitor counts again.
            progress.step, progress.in_doubt = "done", True
        elif progress.step == "store":
            progress.step, progress.cursor = "count", None
        elif progress.step == "delete" or one.step_ended:
            guard = DeletionGuard(self.source, self.store, self._settings.max_delete_percent)
            if held := guard.decide(one.name, progress.count, progress.added):
                log_held(held)
                progress.step, progress.in_doubt = "done", True
            elif progress.step == "delete":
                return True
            else:
                progress.step = "delete" if progress.count.extras else "done"
        return False

    def _count_mended(self, repaired: list[TypeInRound]) -> None:
        self.arrivals.await_refreshes()
        for one in repaired:
            with self._pausing(one):
                for page in one.drift:
                    self._spend(len(page.differences), self._await_rate())
                    if (drift := one.progress.drift) is not None:
                        drift.mended += len(page.differences) - len(self._reconciler.unchanged(page).differences)

    def _record(self, types: list[TypeInRound]) -> None:
        verdicts = {one.name: Verdict(drift=one.progress.drift) for one in types if one.drift}
        passes, proved = {one.name: one.progress for one in types}, []
        for name, progress in passes.items():
            if progress.step == "done":
                verdict = verdicts.setdefault(name, Verdict())
                verdict.objects, passes[name] = progress.objects, AuditPass(now_ms())
                if progress.drift is None and not progress.in_doubt:
                    verdict.proved_at = progress.began_at
                    proved.append(progress.objects)
        self.store.comparisons.record(verdicts, passes)
        if proved:
            log.info("The audit found no drift", types=len(proved), checked=sum(proved))

    def _await_rate(self) -> float:
        """Returns the time. No page is larger than a second's keys, so that is the longest wait."""
        time.sleep(max(0, self._spent_until - time.monotonic()))
        if not self._is_on():
            raise Cancelled("partition 0 has moved, or the audit was turned off")
        return time.monotonic()

    def _spend(self, keys: int, began: float) -> None:
        self.keys_read += keys
        self._spent_until = began + keys / self._settings.max_keys_per_second

    @contextmanager
    def _pausing(self, one: TypeInRound) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except TypeOutage as outage:
            one.abandoned, now = True, time.monotonic()
            self._paused_until[one.name] = now + max(_PAUSE_SECONDS, 10 * (now - began))
            self.health.report(f"audit {one.name}", "source_down", str(outage))

    def _resume(self, type_name: str) -> None:
        self._paused_until.pop(type_name, None)
        self.health.clear(f"audit {type_name}")
