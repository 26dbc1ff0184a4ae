"""Runs the reconciler in the worker that owns partition 0: the first fill, repairs, and the background verify."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

import structlog

from agents.apply.cycle import require_shape
from agents.reconcile.barrier import Barrier
from agents.reconcile.compare import PAGE_OBJECTS, Compared, Reconciler
from agents.reconcile.drift import ANNOUNCE_GRACE_SECONDS, find_drift
from agents.rules.retry import PAUSED_TYPE_INTERVAL_MS
from agents.runtime.context import Context
from agents.runtime.health import Health, ScanProgress
from db.outbox import Outbox
from db.source import Source
from db.store import Store
from db.store.pending import DueScan
from db.store.replica import Identity
from schemas.clock import now_ms
from schemas.errors import Cancelled, Outage, TypeOutage
from schemas.objects import Page
from topics.cluster import Cluster

log = structlog.get_logger()

_NOTE_EVERY_SECONDS = 1.0


@dataclass
class ScanRunner:
    """An interrupted scan stays ordered in the store, and the next owner takes it up."""

    context: Context
    source: Source
    store: Store
    cluster: Cluster
    health: Health
    # Whether this worker owns partition 0, and is not stopping.
    is_ours: Callable[[], bool]
    _paused_until: dict[str, float] = field(default_factory=dict)
    _noted_at: float = 0

    @property
    def _reconciler(self) -> Reconciler:
        return Reconciler(self.source, self.store)

    def verifies(self) -> bool:
        return self.is_ours() and self.context.settings.verify.interval_ms > 0

    def _stop_unless_ours(self) -> None:
        if not self.is_ours():
            raise Cancelled("partition 0 has moved")

    def has_scans_to_watch(self) -> bool:
        if not (ours := self.is_ours()):
            self._forget_paused(set(self._paused_until))
        return ours

    def run_due(self) -> None:
        due_scans = self.store.pending.due_scans(now_ms())
        self._forget_paused(self._paused_until.keys() - {due.type for due in due_scans})
        if not due_scans and self.context.ready:
            return
        self.health.note_work()
        if (identity := self.store.replica.identity()) is None:
            return
        fingerprints = self.store.partitions.fingerprints()
        try:
            for due in due_scans if identity.filled else self._due_fills():
                if due.type not in fingerprints:
                    self.store.pending.finish_scan(due.serials)
                elif fingerprints[due.type] and due.type in self.context.settings.held_types:
                    self._run(due, identity)
        finally:
            self.health.scanning = None
        if not identity.filled and all(fingerprints.values()) and not self._due_fills():
            self.store.replica.mark_filled()
            log.info("The first fill is complete")

    def _due_fills(self) -> list[DueScan]:
        """A second scan falls due during a long fill. It runs as a repair, behind the live changes."""
        return self.store.pending.due_scans(now_ms(), with_second=False)

    def _run(self, due: DueScan, identity: Identity) -> None:
        if time.monotonic() < self._paused_until.get(due.type, 0):
            return
        progress = self.health.scanning = ScanProgress(due.type, due.reason, 0, 0)
        # Only the progress bar needs it, and counting can take longer than any page.
        with suppress(TypeOutage):
            progress.total = self.source.count(due.type)
        self._noted_at = time.monotonic()
        try:
            if identity.filled:
                self._repair(due, identity, progress)
            else:
                self._fill(due, identity, progress)
        except TypeOutage as outage:
            self._paused_until[due.type] = time.monotonic() + PAUSED_TYPE_INTERVAL_MS / 1000
            self.health.report(f"scan {due.type}", "source_down", str(outage))

    def _forget_paused(self, type_names: Iterable[str]) -> None:
        for name in type_names:
            self._paused_until.pop(name, None)
            self.health.clear(f"scan {name}")

    def _fill(self, due: DueScan, identity: Identity, progress: ScanProgress) -> None:
        """No cycle runs yet, so pages are written directly, under the fences of all partitions."""
        fences = self.store.partitions.fences()
        fingerprints = self.store.partitions.fingerprints()
        began_empty = not self.store.objects.ids(due.type, None, 1)
        # A page that was read early is safe to write: had anyone else written since, the fences would have moved.
        for page in _read_ahead(self._reconciler.scan(due.type, due.resume_at)):
            self._stop_unless_ours()
            require_shape(page.loaded, fingerprints)
            fences, refused = self.store.partitions.write_apart(fences, page.loaded)
            self._reconciler.hand_over(due.type, [*refused, *page.loaded.failed], identity.partitions)
            progress.done += len(page.loaded.ids)
            self._note_progress(due, page.cursor)
        # An earlier pass may have written rows whose deletes have since been lost with the log.
        for extras in () if began_empty else self._reconciler.extras(due.type):
            self._stop_unless_ours()
            self._reconciler.hand_over(due.type, [one.id for one in extras.differences], identity.partitions)
        # A later order may be for a newer shape than the pages before `resume_at` had.
        self.store.pending.finish_scan(due.serials[:1])
        log.info("Filled", type=due.type, objects=progress.done)

    def _repair(self, due: DueScan, identity: Identity, progress: ScanProgress) -> None:
        log.info("Comparing with the source", type=due.type, reason=due.reason)
        differences = 0
        for page in self._reconciler.compare(due.type, due.resume_at):
            self._stop_unless_ours()
            self._reconciler.hand_over(due.type, [one.id for one in page.differences], identity.partitions)
            progress.done += page.checked
            differences += len(page.differences)
            self._note_progress(due, page.cursor)
        # The pages before `resume_at` may be older than the other orders.
        self.store.pending.finish_scan(due.serials if due.resume_at is None else due.serials[:1])
        log.info("Compared", type=due.type, checked=progress.done, refreshed=differences)

    def _note_progress(self, due: DueScan, cursor: str | None) -> None:
        """So that a large type gets done, however often its scan is interrupted."""
        if cursor is not None and time.monotonic() > self._noted_at + _NOTE_EVERY_SECONDS:
            self.store.pending.note_progress(due.serials[0], cursor)
            self._noted_at = time.monotonic()
        self.health.note_recovery()

    def verify(self) -> None:
        settings, identity = self.context.settings, self.store.replica.identity()
        if not identity or not identity.filled or now_ms() < identity.verified_at + settings.verify.interval_ms:
            return
        reconciler = Reconciler(self.source, self.store, min(PAGE_OBJECTS, settings.verify.max_keys_per_second))
        pages = chain.from_iterable(self._slowly(reconciler, name) for name in settings.held_types)
        checked = drift = 0
        for page in find_drift(reconciler, pages, self._let_changes_arrive):
            reconciler.hand_over(page.type, [one.id for one in page.differences], identity.partitions)
            checked, drift = checked + page.checked, drift + len(page.differences)
        self.store.replica.mark_verified(now_ms(), drift)
        if drift:
            log.warning("The background verify found drift and repairs it", checked=checked, drift=drift)
        else:
            log.info("The background verify found no drift", checked=checked)

    def _slowly(self, reconciler: Reconciler, type_name: str) -> Iterable[Compared]:
        try:
            for page in reconciler.compare(type_name):
                yield page
                self.health.note_recovery()
                self._pause(page.read / self.context.settings.verify.max_keys_per_second)
        except TypeOutage as outage:
            log.warning("The background verify skips a type", reason=str(outage))

    def _let_changes_arrive(self) -> bool:
        self._pause(ANNOUNCE_GRACE_SECONDS)
        waits = Barrier(self.cluster, self.store, Outbox(self.source.database)).loaded_once()
        # With Kafka, the batcher or the relay gone this would never end, and repairs matter most then.
        with suppress(Outage):
            for _ in islice(waits, 300):
                self._pause(0.2)
        return True

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        self._stop_unless_ours()
        if not self.context.settings.verify.interval_ms:
            raise Cancelled("the background verify was turned off")


def _read_ahead(pages: Iterator[Page]) -> Iterator[Page]:
    """Reads each page while the caller works on the one before."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, pages, None)
        while (page := coming.result()) is not None:
            coming = reader.submit(next, pages, None)
            yield page
