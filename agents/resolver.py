"""The resolver: changed rows in, the objects that show them out. The batcher asks it as each window closes.

It joins upwards in the source, once for each path and window, and only for as long as a window can wait. The rest
it leaves to the replicas as fan-outs, which each keeps in its store (resolve/fan_outs.py). So it has no state to lose.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from agents.resolve.objects import rows_of_objects
from agents.resolve.routes import RowRoutes, narrowed, paths_taken, storable
from agents.resolve.shown import RowLookout, Sighting, Taken, cascading_part
from agents.resolve.unknown_paths import for_any_type
from agents.resolve.window import Resolved, ResolveRequest, Unresolved
from agents.rules.repeats import repeat_delays_ms
from agents.runtime.context import Context
from db.routing.path_index import PathIndex
from db.routing.paths import RowPath
from db.routing.upward import UpwardReader
from schemas.clock import now_ms
from schemas.errors import BadData, Outage, TypeOutage
from schemas.fan_outs import Comparison, FanOut, PathValues, Values
from schemas.messages import Group
from schemas.objects import is_storable
from schemas.rows import ChangedRows

log = structlog.get_logger()

# A row that reaches more objects is a fan-out. So is whatever a window has left after so many, or after so long.
OBJECTS_PER_ROW = 1_000
_OBJECTS_PER_WINDOW = 20_000
_WINDOW_SECONDS = 0.4
_STATEMENT_MS = 300
# A path that was slow or failed, or a source that was down, holds up no further window for this long.
_AVOID_SECONDS = 10.0
_WARN_EVERY_SECONDS = 60.0


@dataclass
class ResolverCounts:
    rows: int = 0
    objects: int = 0
    fan_outs: int = 0
    comparisons: int = 0


@dataclass
class Resolver:
    context: Context
    paths: PathIndex
    # Whether the source is a read replica, whose snapshots may lack any change.
    may_lag: Callable[[], bool]
    counts: ResolverCounts = field(default_factory=ResolverCounts)
    # By the label of a path, or "" for all of them.
    _avoid_until: dict[str, float] = field(default_factory=dict)
    _warn_at: dict[str, float] = field(default_factory=dict)

    async def run(self, stream: AsyncIterable[ResolveRequest]) -> AsyncIterator[None]:
        """The Faust agent."""
        async for work, answer in stream:
            resolved = await asyncio.to_thread(self.resolve, work)
            if not answer.cancelled():
                answer.set_result(resolved)
            yield None

    def resolve(self, work: Unresolved) -> Resolved:
        """Blocks. Whatever fails is left to the replicas, or ends in a comparison."""
        source, policy = self.paths.source, self.context.settings.retry_policy
        routes, orders = RowRoutes(source.database.dialect == "sqlite"), list[FanOut]()
        # 1. Find the paths that each change takes.
        if self.paths.is_provisional():
            orders += for_any_type(work, self.context.settings.types)
        changes = [*work.rows, *rows_of_objects(work.objects, self.paths, self.context.settings.types)]
        taken, may_lag = list(self._taken(changes, routes)), self.may_lag()
        unshown: dict[tuple[str, str], list[ChangedRows]] = defaultdict(list)
        if not may_lag:
            taken = list(_without_provisional(taken, unshown))

        # 2. Ask what the source shows. The replicas wait for the rest, and follow it again then.
        doubted, doubt_ms, doubtful_commits = RowRoutes(routes.dynamic), policy.total_ms * may_lag, set[str]()
        for (change, paths), sighting in zip(taken, self._look(taken), strict=True):
            for path in paths:
                if not sighting.is_pending:
                    routes.add(cascading_part(change, sighting) if path.kind == "cascade" else change, path)
                if sighting.unknown_for_ms or may_lag:
                    doubted.add(change, path)
            if change.commit and sighting.unknown_for_ms:
                doubt_ms = max(doubt_ms, sighting.unknown_for_ms)
                doubtful_commits.add(change.commit)
            if part := sighting.unshown_part(change):
                for name in {path.type for path in paths}:
                    unshown[name, change.table].append(narrowed(part, paths))
        orders += [FanOut(name, table, unshown=parts) for (name, table), parts in unshown.items()]

        # 3. Join upwards.
        orders += self._join(routes)
        orders += self._comparisons(routes)
        for after_ms in repeat_delays_ms(doubt_ms, policy):
            orders += [_as_order(*path, list(values), after_ms) for path, values in doubted.joins.items()]
            orders += [
                FanOut(name, "", comparison=one, repeat_after_ms=after_ms) for name, one in doubted.comparisons.items()
            ]
        groups = [Group(name, "refresh", True, ids=list(filter(is_storable, ids))) for name, ids in routes.ids.items()]
        for group in groups if doubtful_commits else ():
            # What needed no join is not repeated: the applier has its own rules for such a commit.
            group.commits = dict.fromkeys(doubted.ids.get(group.type, ()), (max(doubtful_commits),))
        self.counts.rows += sum(len(change.rows) or 1 for change in changes)
        self.counts.objects += sum(len(group.ids) for group in groups)
        self.counts.fan_outs += sum(order.comparison is None for order in orders)
        return Resolved([group for group in groups if group.ids], orders)

    def _taken(self, changes: Iterable[ChangedRows], routes: RowRoutes) -> Iterator[Taken]:
        has_cascades = self.paths.source.database.dialect == "postgresql"
        of_table: dict[tuple[str | None, str, bool], list[RowPath]] = {}
        for change in changes:
            table = change.schema, change.table, not (change.origin or change.for_type)
            if table not in of_table:
                of_table[table] = self.paths.of_table(*table)
            if change.for_type and all(path.type != change.for_type for path in of_table[table]):
                routes.comparisons[change.for_type] = Comparison(f"capture has noted a row of {change.table} for it")
            if paths := paths_taken(change, of_table[table], has_cascades):
                yield change, paths

    def _look(self, taken: Sequence[Taken]) -> list[Sighting]:
        if not self._avoids(""):
            lookout = RowLookout(
                UpwardReader(self.paths.source), self.context.settings.retry_policy.total_ms, _STATEMENT_MS
            )
            try:
                return lookout.look(taken, now_ms())
            except Outage:
                self._avoid("")
        return [Sighting(is_pending=bool(change.commit or not change.committed)) for change, _ in taken]

    def _join(self, routes: RowRoutes) -> list[FanOut]:
        """Values that reach too much, or fail, are halved until the row at fault stands alone."""
        reader, orders = UpwardReader(self.paths.source), []
        left = deque((path, by_key, list(values)) for (path, by_key), values in routes.joins.items())
        deadline, room = time.monotonic() + _WINDOW_SECONDS, _OBJECTS_PER_WINDOW
        while left:
            path, by_key, values = left.popleft()
            if room <= 0 or time.monotonic() > deadline or self._avoids("") or self._avoids(path.label):
                orders.append(_as_order(path, by_key, values))
                continue
            try:
                ids = reader.reach(path, by_key, values, OBJECTS_PER_ROW + 10 * (len(values) - 1), _STATEMENT_MS)
            except BadData:
                ids = None
            except Outage as outage:
                self._avoid(path.label if isinstance(outage, TypeOutage) else "")
                orders.append(_as_order(path, by_key, values))
                continue
            if ids is not None:
                routes.ids[path.type].update(dict.fromkeys(ids))
                room -= len(ids)
            elif middle := len(values) // 2:
                left += [(path, by_key, values[:middle]), (path, by_key, values[middle:])]
            else:
                orders.append(_as_order(path, by_key, values))
        return orders

    def _comparisons(self, routes: RowRoutes) -> Iterator[FanOut]:
        for name, comparison in routes.comparisons.items():
            self.counts.comparisons += 1
            if name not in routes.expected and time.monotonic() > self._warn_at.get(name, 0):
                self._warn_at[name] = time.monotonic() + _WARN_EVERY_SECONDS
                log.warning("A whole type is compared for a changed row", type=name, reason=comparison.reason)
            yield FanOut(name, "", comparison=comparison)

    def _avoids(self, label: str) -> bool:
        return time.monotonic() < self._avoid_until.get(label, 0)

    def _avoid(self, label: str) -> None:
        self._avoid_until[label] = time.monotonic() + _AVOID_SECONDS


def _without_provisional(taken: Iterable[Taken], unshown: dict[tuple[str, str], list[ChangedRows]]) -> Iterator[Taken]:
    """A provisional path is a comparison. The replicas can wait for the joins instead, so its rows go to `unshown`."""
    for change, paths in taken:
        waiting = {path.type for path in paths if path.is_provisional and change.op != "resync"}
        for name in waiting:
            # As on a known path, a row that was announced early is followed at once, and again when it shows.
            early = [] if change.committed else [change]
            unshown[name, change.table] += map(storable, [replace(change, committed=True), *early])
        if known := [path for path in paths if path.type not in waiting]:
            yield change, known


def _as_order(path: RowPath, by_key: bool, values: list[Values], after_ms: int = 0) -> FanOut:
    return FanOut(path.type, path.table[1], [PathValues(path.label, values, by_key)], repeat_after_ms=after_ms)
