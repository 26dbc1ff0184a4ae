"""`restock verify`: the reconciler, run from a command beside the workers or without them."""

import time
from collections import Counter
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from agents.apply.cycle import ApplyCycle, PartitionWork
from agents.reconcile.barrier import Barrier
from agents.reconcile.compare import Reconciler
from agents.reconcile.drift import ANNOUNCE_GRACE_SECONDS, DifferenceSpool, find_drift
from pipeline.operations.connections import Connections
from pipeline.process.progress import Bar
from schemas.clock import now_ms
from schemas.control import SILENCE_MS
from schemas.errors import Conflict, Outage, Refused

_EXAMPLES = 20
_CATCH_UP_SECONDS = 60.0


class Example(Struct):
    kind: str
    type: str
    id: str


class VerifyReport(Struct):
    checked: int = 0
    missing: int = 0
    stale: int = 0
    extra: int = 0
    repaired: int = 0
    examples: list[Example] = []
    # Why changes on their way could not be waited for, if that is so.
    caveat: str | None = None


class Verification:
    def __init__(self, connections: Connections, type_names: list[str] | None) -> None:
        held = connections.settings.held_types
        if unknown := [name for name in type_names or () if name not in held]:
            raise Refused(f"This replica has no type {unknown[0]!r}. It has: {', '.join(held)}.")
        self._connections, self._store = connections, connections.store
        self._type_names = list(dict.fromkeys(type_names or held))
        in_store = connections.store.definitions.all()
        for name in self._type_names:
            # Every object would seem to differ, and the workers would repair it to their own definition.
            if name not in in_store or in_store[name].definition != held[name].digest:
                raise Refused(
                    f"No worker has taken up {name} as these settings define it. "
                    "Restart the workers with them, or verify with the workers' settings."
                )
        self._reconciler = Reconciler(connections.source, connections.store)
        self._report = VerifyReport()

    def run(self, repair: bool) -> VerifyReport:
        report, kinds = self._report, Counter[str]()
        total = sum(map(self._connections.source.count, self._type_names))
        pages = chain.from_iterable(map(self._reconciler.compare, self._type_names))
        with Bar() as bar, DifferenceSpool() as drift:
            for page in find_drift(self._reconciler, pages, self._let_changes_arrive):
                drift.add(page)
                report.checked += page.checked
                kinds.update(one.kind for one in page.differences)
                room = _EXAMPLES - len(report.examples)
                report.examples += [Example(one.kind, page.type, one.id) for one in page.differences[:room]]
                bar.show(f"Comparing {page.type}", report.checked, total)
            report.missing, report.stale, report.extra = kinds["missing"], kinds["stale"], kinds["extra"]
            if repair and drift.count:
                self._repair(drift, bar)
        return report

    def _repair(self, drift: DifferenceSpool, bar: Bar) -> None:
        store = self._store
        partitions = len(store.partitions.fences())
        for page in drift:
            self._reconciler.hand_over(page.type, [one.id for one in page.differences], partitions)
        ordered = left = store.pending.refresh_serials()
        cycle = ApplyCycle(self._connections.source, store)
        moved_at = time.monotonic() if self._store.replica.has_workers() else float("-inf")
        while left and left.start < ordered.stop:
            bar.show("Repairing", left.start - ordered.start, len(ordered))
            if time.monotonic() < moved_at + SILENCE_MS / 1000:
                time.sleep(0.05)
            else:
                # No worker is doing it. The fences make it safe to run the cycles here.
                for state in store.partitions.states().values():
                    with suppress(Conflict):
                        cycle.run([PartitionWork(state)], self._connections.settings, now_ms())
            before, left = left, store.pending.refresh_serials()
            if left != before and moved_at + SILENCE_MS / 1000 > time.monotonic():
                moved_at = time.monotonic()
        unmended = sum(len(self._reconciler.unchanged(page).differences) for page in drift)
        self._report.repaired = drift.count - unmended

    def _let_changes_arrive(self) -> bool:
        connections, deadline = self._connections, time.monotonic() + _CATCH_UP_SECONDS
        if self._store.replica.has_workers():
            time.sleep(ANNOUNCE_GRACE_SECONDS)
            try:
                for waiting_for in Barrier(connections.cluster, connections.store, connections.outbox).loaded_once():
                    if time.monotonic() > deadline or not self._store.replica.has_workers():
                        self._report.caveat = waiting_for
                        break
                    time.sleep(0.05)
            except Outage as outage:
                self._report.caveat = str(outage)
        if not (running := self._store.replica.has_workers()):
            self._report.caveat = "no worker of this replica is running"
        return running
