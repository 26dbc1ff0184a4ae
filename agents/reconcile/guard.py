"""Stops a repair that nobody announced before it deletes most of a type.

A source that suddenly shows nothing is more often a wrong URL or a lost right than the truth. So a repair counts
all that it would delete, and asks here before it deletes any.
"""

import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from heapq import nsmallest

import structlog

from agents.reconcile.compare import Compared, Reconciler
from agents.runtime.context import Context
from db.source import Source
from db.store import Store
from db.store.comparisons import ExtrasCount
from schemas.clock import now_ms
from schemas.control import MassDelete
from schemas.errors import TypeOutage
from schemas.waiting import Scan

log = structlog.get_logger()

# So many may always go, whatever share of their type they are.
FEW_OBJECTS = 100
_SAMPLE_OBJECTS = 100
_REVIEW_SECONDS = 3.0
# Counting a large type again and again may take only this share of the time.
_REVIEW_SHARE = 0.05


def add_page(count: ExtrasCount, page: Compared) -> None:
    count.stored += len(page.present) + (extras := len(page.extras))
    count.extras += extras
    # The lowest checksums are an even sample, however the pages were cut.
    count.sample = nsmallest(_SAMPLE_OBJECTS, count.sample + page.present, key=lambda id_: zlib.crc32(id_.encode()))


def count_extras(pages: Iterable[Compared]) -> ExtrasCount:
    count = ExtrasCount()
    for page in pages:
        add_page(count, page)
    return count


def is_too_many(lost: int, stored: int, percent: float) -> bool:
    return lost > FEW_OBJECTS and lost * 100 > stored * percent


@dataclass
class DeletionGuard:
    source: Source
    store: Store
    max_delete_percent: float

    def objection(self, type_name: str, count: ExtrasCount, added: int = 0) -> MassDelete | None:
        """Why the extras must stay, if they must. `added` of the stored objects came from this same repair."""
        if not count.extras or count.stored <= FEW_OBJECTS:
            return None
        causes = {
            cause for due in self.store.pending.due_scans(now_ms()) if due.type == type_name for cause in due.causes
        }
        earlier = self.store.comparisons.mass_deletes([type_name]).get(type_name)
        # New settings may have brought a wrong URL with them.
        if "announced" in causes or ("new_settings" in causes and not (earlier or "new_source" in causes)):
            return None
        extras, stored = count.extras + self._lost_since(type_name, count), count.stored - added
        since, new_key = now_ms(), "new_key" in causes
        if earlier:
            # Rows that a wrong source has added since must not make the loss look smaller.
            stored, since, new_key = min(stored, earlier.stored), earlier.since, new_key or earlier.new_key
        stored = max(stored, extras)
        # Under a new key, the source's rows take the place of the objects that go.
        lost, out_of = (extras - self.source.count(type_name), extras) if new_key else (extras, stored)
        if is_too_many(extras, stored, self.max_delete_percent) and is_too_many(lost, out_of, self.max_delete_percent):
            return MassDelete(type_name, extras, stored, since, new_key)
        return None

    def decide(self, type_name: str, count: ExtrasCount, added: int = 0) -> MassDelete | None:
        """The objection, which is noted for `status` and `wait`. With none, an earlier one ends."""
        if (objection := self.objection(type_name, count, added)) is None:
            self.store.comparisons.release([type_name])
        else:
            self.store.comparisons.hold(objection)
        return objection

    def _lost_since(self, type_name: str, count: ExtrasCount) -> int:
        """About how many more the source has lost behind the count, going by the sample."""
        if not count.sample:
            return 0
        gone = Reconciler(self.source, self.store).extras_among(type_name, count.sample).differences
        return (count.stored - count.extras) * len(gone) // len(count.sample)


def log_held(held: MassDelete) -> None:
    log.error(
        "A repair would delete too many objects, and deletes none", type=held.type, count=held.count, of=held.stored
    )


@dataclass
class MassDeleteMonitor:
    """Counts again what is held back, and orders the repair once the source shows its rows."""

    context: Context
    source: Source
    store: Store
    seconds_between_checks: float = _REVIEW_SECONDS

    def check(self) -> None:
        settings, began = self.context.settings, time.monotonic()
        guard = DeletionGuard(self.source, self.store, settings.verify.max_delete_percent)
        for name, held in self.store.comparisons.mass_deletes(settings.held_types).items():
            if self.store.definitions.is_refilling(name, now_ms()):
                continue
            # The definitions' monitor reports a type that cannot be read.
            with suppress(TypeOutage):
                objection = guard.objection(name, count_extras(Reconciler(self.source, self.store).extras(name)))
                if objection is None:
                    self.store.pending.order(scan=[Scan(name, "its deletions are no longer too many", now_ms())])
                elif objection != held:
                    self.store.comparisons.hold(objection, only_if_held=True)
        self.seconds_between_checks = max(_REVIEW_SECONDS, (time.monotonic() - began) / _REVIEW_SHARE)
