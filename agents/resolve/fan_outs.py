"""Carries out a replica's fan-outs, in the worker that owns partition 0.

Their objects go to the partitions' owners as refreshes, which yield to live changes. A page is read only when the
last is nearly done, and is written together with the place to go on from.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from agents.resolve.routes import RowRoutes, paths_taken
from agents.resolve.shown import RowLookout, Taken, cascading_part
from agents.resolve.unknown_paths import comparisons_for
from agents.rules.repeats import as_scans
from agents.runtime.context import Context
from agents.runtime.health import Health
from db.routing.path_index import PathIndex
from db.routing.upward import UpwardReader
from db.store import Store
from schemas.clock import now_ms
from schemas.errors import BadData, TypeOutage
from schemas.fan_outs import ANY_TYPE, Comparison, PathValues, StoredFanOut
from schemas.objects import is_storable
from schemas.waiting import Scan
from topics.placement import refreshes_of

log = structlog.get_logger()

PAGE_OBJECTS = 10_000
# A fan-out that has begun adds no page while so many refreshes wait, so that a small one soon gets its turn.
_QUEUED_REFRESHES = 10_000
_POLL_MS = 20
# Work that is due sooner is waited for here, and later work by the scheduler.
_SOON_MS = 250


@dataclass
class FanOutRunner:
    context: Context
    paths: PathIndex
    store: Store
    health: Health
    # Whether this worker owns partition 0, and is not stopping.
    is_ours: Callable[[], bool]
    # Tells this worker's applier that there are refreshes.
    wake_applier: Callable[[], None]

    def run_due(self) -> None:
        """One step of each in turn, so that a large one holds up no other."""
        while self.is_ours() and (soon := self.store.fan_outs.due(now_ms() + _SOON_MS)):
            self.health.note_work()
            if (identity := self.store.replica.identity()) is None:
                return
            held, stepped = self.store.partitions.fingerprints(), False
            for one in soon:
                if one.order.type == ANY_TYPE:
                    stepped |= self._compare_readers(one, held)
                elif one.order.type not in held:
                    self.store.fan_outs.finish(one)
                elif one.due_at <= now_ms() and self.is_ours():
                    stepped |= self._step(one, identity.partitions)
            if not stepped:
                time.sleep(_POLL_MS / 1000)
            self.health.note_recovery()

    def _step(self, stored: StoredFanOut, partitions: int) -> bool:
        order, now, queued = stored.order, now_ms(), self.store.pending.refresh_serials()
        has_queued = bool(queued) and queued.start < stored.refreshes_end
        if order.type not in self.context.settings.types:
            # A newer worker has added it.
            return self.store.fan_outs.save(stored, replace(stored, due_at=now + 2_000))
        if not (order.joins or order.unshown):
            return not has_queued and self._finish(stored)
        self.paths.require_catalogue()
        if order.joins and stored.objects and len(queued) > _QUEUED_REFRESHES:
            return False
        if (
            order.joins
            and not order.unshown
            and not stored.objects
            and not self.store.fan_outs.absorb_equal(stored, now)
        ):
            return False
        new, ids, scans = self._page(stored) if order.joins else self._look(stored, now)
        new = self._scheduled(replace(new, objects=stored.objects + len(ids)), has_queued or bool(ids), now)
        refreshes = refreshes_of(order.type, list(filter(is_storable, ids)), partitions)
        self.store.fan_outs.save(stored, new, refreshes, scans)
        if refreshes:
            self.wake_applier()
        return True

    def _compare_readers(self, stored: StoredFanOut, held: Collection[str]) -> bool:
        comparisons = comparisons_for(stored.order, self.paths)
        if not self.store.fan_outs.absorb_equal(stored, now_ms()):
            return False
        scans = [scan for name, one in comparisons.items() if name in held for scan in self._scans(name, one)]
        self.store.fan_outs.finish(stored, scans)
        return True

    def _page(self, stored: StoredFanOut) -> tuple[StoredFanOut, list[str], list[Scan]]:
        order, (join, *rest) = stored.order, stored.order.joins
        path = self.paths.find(order.table, join.path)
        try:
            if path is None or (not path.targets and not path.via):
                raise TypeOutage(order.type, f"this worker cannot follow {join.path}")
            page = UpwardReader(self.paths.source).page(path, join.by_key, join.values, stored.resume_at, PAGE_OBJECTS)
        except (TypeOutage, BadData, ValueError) as error:
            log.warning("Changed rows cannot be followed, so the type is compared", type=order.type, reason=str(error))
            self.paths.refresh(unless_newer_than=1)
            scans = self._scans(order.type, Comparison(f"changed rows of {order.table} could not be followed"))
            return replace(stored, order=replace(order, joins=rest), resume_at=None), [], scans
        if values := join.values[page.values_done :]:
            rest.insert(0, replace(join, values=values))
        return replace(stored, order=replace(order, joins=rest), resume_at=page.resume_at), page.ids, []

    def _look(self, stored: StoredFanOut, now: int) -> tuple[StoredFanOut, list[str], list[Scan]]:
        """Rows that the source now shows are followed, and so are those that have had all their time."""
        order, source, policy = stored.order, self.paths.source, self.context.settings.retry_policy
        taken: list[Taken] = []
        scans: list[Scan] = []
        for change in order.unshown:
            paths = self.paths.of_table(
                change.schema, change.table, with_objects=not (change.origin or change.for_type)
            )
            if any(path.type == order.type for path in paths):
                # Those of other types too: their columns may be all that tells the new row from the old.
                taken.append((change, paths_taken(change, paths, source.database.dialect == "postgresql")))
            else:
                scans = self._scans(order.type, Comparison(f"this worker cannot follow changed rows of {change.table}"))
        routes, unshown = RowRoutes(source.database.dialect == "sqlite"), []
        sightings = RowLookout(UpwardReader(source), policy.total_ms).look(taken, now)
        for (change, paths), sighting in zip(taken, sightings, strict=True):
            if now >= stored.since + policy.total_ms:
                sighting.unshown = set()
            if part := sighting.unshown_part(change):
                unshown.append(part)
            if part is None or len(part.rows) < len(change.rows):
                rows = [row for at, row in enumerate(change.rows) if at not in sighting.unshown]
                shown = replace(change, rows=rows, committed=True)
                for path in (path for path in paths if path.type == order.type):
                    routes.add(cascading_part(shown, sighting) if path.kind == "cascade" else shown, path)
        for comparison in routes.comparisons.values():
            scans += self._scans(order.type, comparison)
        joins = [PathValues(path.label, list(values), by_key) for (path, by_key), values in routes.joins.items()]
        return replace(stored, order=replace(order, joins=joins, unshown=unshown)), list(routes.ids[order.type]), scans

    def _scheduled(self, stored: StoredFanOut, has_queued: bool, now: int) -> StoredFanOut:
        """Rows that do not show are looked for as a waiting change is in its first round, then as a watched one."""
        order, policy = stored.order, self.context.settings.retry_policy
        if order.joins or not order.unshown:
            return replace(stored, state="repeat" if order.repeat_after_ms else "running", due_at=now)
        if has_queued:
            return replace(stored, state="running", due_at=now + policy.load_interval_ms)
        age = now - stored.since
        # A refresh of a row that is not there is most often a delete.
        is_awaited = age < policy.loads * policy.load_interval_ms and any(one.op != "refresh" for one in order.unshown)
        if is_awaited or any(one.commit for one in order.unshown):
            return replace(stored, state="waiting", due_at=now + policy.load_interval_ms)
        pause = max(policy.load_interval_ms, min(age, policy.round_interval_ms))
        return replace(stored, state="parked", due_at=now + pause)

    def _scans(self, type_name: str, comparison: Comparison) -> list[Scan]:
        settings = self.context.settings
        return as_scans(type_name, comparison, now_ms(), settings.retry_policy, settings.source.may_lag)

    def _finish(self, stored: StoredFanOut) -> bool:
        self.store.fan_outs.finish(stored)
        if stored.objects > PAGE_OBJECTS:
            log.info("Fan-out complete", type=stored.order.type, table=stored.order.table, objects=stored.objects)
        return True
