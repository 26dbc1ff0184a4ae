"""One apply cycle for any number of partitions: one load from the source, and one store transaction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from msgspec import Struct

from agents.apply.hidden_rows import HiddenRows
from agents.rules.pace import SLOW_MS, PageSize
from agents.rules.plan import Plan, Policy
from agents.rules.settle import LoadSummary
from agents.settings import AgentSettings
from db.source import Source
from db.store import Store
from db.store.fences import Fences
from db.store.partitions import PartitionState
from schemas.errors import BadData, Conflict, Outage, TypeOutage
from schemas.limits import PAGE_BYTES
from schemas.marks import last_before
from schemas.messages import BatchMessage, Record
from schemas.objects import LoadResult
from schemas.waiting import Checkpoint, Refresh
from topics.placement import partition_of, refreshes_of

# A partition adds no batch that could bring it past this many objects.
CYCLE_OBJECTS = 15_000
_STATEMENT_OBJECTS = 5_000
# Few enough that a batch that arrives meanwhile hardly waits.
REFRESHES_PER_CYCLE = 2_000
# For some time after a live change, since the next would wait for them.
_REFRESHES_BESIDE_BATCHES, _BESIDE_BATCHES_MS = 500, 3_000

Fingerprints = Mapping[str, str | None]
Summaries = dict[str, LoadSummary]


class PartitionWork(Struct):
    """One partition's part in a cycle."""

    # With its fence, which must have been read before anything else that the cycle reads.
    state: PartitionState
    # Each with its offset.
    batches: Iterable[tuple[int, BatchMessage]] = ()
    # Most waiting changes to load again.
    due_limit: int = 0
    # Those that the batches come from.
    records: Sequence[Record] = ()
    # Its cycles have met no outage since then.
    working_since: int | None = None


class Applied(Struct):
    """What a cycle did for one partition."""

    plan: Plan
    checkpoint: Checkpoint
    took_ms: int = 0


class SourceHistory(Protocol):
    @property
    def is_standby(self) -> bool: ...

    def follow(self) -> None: ...

    def note_loads(self, loads: Sequence[LoadResult]) -> None: ...


class ApplyCycle:
    """It needs no broker, so `restock verify --repair` can run cycles where no worker does."""

    def __init__(self, source: Source, store: Store, history: SourceHistory | None = None) -> None:
        self._source = source
        self._history = history
        self._store = store
        self._hidden_rows = HiddenRows(source, store.objects)
        self._page_sizes: dict[str, PageSize] = defaultdict(lambda: PageSize(_STATEMENT_OBJECTS))
        self._last_batch_at = 0

    def run(self, work: Sequence[PartitionWork], settings: AgentSettings, now: int) -> list[Applied]:
        """The commit order. Raises Conflict or Outage, and then nothing is acknowledged.

        The caller then moves the group's offsets, and sends the records owed to Kafka. After a crash before
        that, the next owner starts from the store's position and finds the records still owed.
        """
        fences = {one.state.number: one.state.fence for one in work}
        fingerprints = self._store.partitions.fingerprints()
        delays_ms = {name: settings.delay_ms(name) for name in fingerprints}
        may_lag = settings.source.may_lag or (self._history is not None and self._history.is_standby)
        policy = Policy(settings.replica.name, settings.retry_policy, delays_ms, may_lag)
        # A transaction that waits for one partition's rows must soon let go of the others' fences.
        timeout_ms = 2 * SLOW_MS if len(work) > 1 else None

        # 1. Plan what each partition wants loaded: the ids of its batches, due changes and refreshes.
        refresh_limit = self._refresh_limit(work, settings.apply.workers, now)
        plans = [self._plan(one, policy, refresh_limit, now) for one in work]
        # A change from a database's log counts only once its commit is visible, which must be so before the load.
        if commits := set().union(*map(Plan.commits, plans)):
            visibility = self._source.visibility(commits).at(now)
            for plan in plans:
                plan.add_visibility(visibility)

        # 2. Load those objects from the source. Too many for memory are written early, under the fences: they
        #    are true, and a crash only makes the next owner write them again.
        summaries: Summaries = defaultdict(LoadSummary)
        loads: list[LoadResult] = []
        unwritten_bytes, partitions = 0, work[0].state.partitions
        for loaded, size in self._load(plans, settings, fingerprints, summaries):
            # The source's spelling of an id may belong to another partition, whose fence we do not hold.
            plans[0].hand_over(refreshes_of(loaded.shape.type, list(set(loaded.aliases.values())), partitions))
            self._keep_doubtful(loaded, plans, summaries[loaded.shape.type])
            self._hidden_rows.note(loaded, plans, summaries[loaded.shape.type], now)
            self._hidden_rows.note_deletes(loaded, plans, now)
            loads.append(loaded)
            if (unwritten_bytes := unwritten_bytes + size) > PAGE_BYTES:
                fences = self._write_apart(fences, loads, summaries, timeout_ms)
                loads, unwritten_bytes = [], 0
        self._refresh_other_spellings(plans, summaries, partitions)
        if loads and self._history is not None:
            self._history.note_loads(loads)

        # 3. One transaction swaps the fences, and writes the objects and each partition's checkpoint. If anyone
        #    has written since a fence was read, our load may be the older one: Conflict.
        def commit(loads: list[LoadResult]) -> list[Applied]:
            checkpoints = [plan.checkpoint(summaries) for plan in plans]
            for one, checkpoint in zip(work, checkpoints, strict=True):
                if checkpoint.position > one.state.position:
                    checkpoint.mark = last_before(one.records, checkpoint.position)
            unchanged = [Checkpoint(one.state.number, one.state.position, one.state.seen) for one in work]
            if loads or checkpoints != unchanged:
                placed = {plan.partition: plan.wanted for plan in plans}
                self._store.partitions.commit(fences, loads, checkpoints, timeout_ms, placed=placed)
            return list(map(Applied, plans, checkpoints))

        try:
            return commit(loads)
        except BadData:
            # The store refuses some object. The others are written, and its change goes to retry.
            fences = self._write_apart(fences, loads, summaries, timeout_ms)
        try:
            return commit([])
        except BadData as error:
            raise Outage("store", f"{self._store.database} refuses Restock's own notes: {error}") from error

    def follow_delays(self, partitions: Sequence[int], settings: AgentSettings, now: int) -> bool:
        """Has the changes that are held follow these settings. If it returns True, read the states again."""
        delays_ms = {name: settings.delay_ms(name) for name in self._store.partitions.fingerprints()}
        return self._store.delayed.follow(partitions, delays_ms, now)

    def _refresh_limit(self, work: Sequence[PartitionWork], workers: int, now: int) -> int:
        """For each partition. One that runs alone takes only its share too, because the others run beside it."""
        if any(one.records for one in work):
            self._last_batch_at = now
        most = _REFRESHES_BESIDE_BATCHES if now < self._last_batch_at + _BESIDE_BATCHES_MS else REFRESHES_PER_CYCLE
        return most // max(len(work), min(work[0].state.partitions, workers))

    def _plan(self, work: PartitionWork, policy: Policy, refresh_limit: int, now: int) -> Plan:
        """The ids end in `plan.wanted`."""
        state = work.state
        plan = Plan(policy, state.number, state.position, state.seen, now)
        plan.working_since = now if work.working_since is None else work.working_since
        for offset, batch in work.batches:
            if offset >= state.position:
                if plan.batches and plan.size + batch.size > CYCLE_OBJECTS:
                    break
                plan.add_batch(offset, batch, state.partitions)
        if state.has_refreshes:
            orders = self._store.pending.refreshes(state.number, refresh_limit).items()
            # Placed again, because a scan may have ordered them before the partition count changed.
            plan.add_refreshes({seq: Refresh(partition_of(*key, state.partitions), *key) for seq, key in orders})
        if state.has_waiting:
            for type_name, ids in (*plan.wanted.items(), *plan.delayed.items()):
                plan.add_stored(self._store.waiting.of(type_name, list(ids)), load=False)
        if work.due_limit and state.next_due is not None and state.next_due <= now:
            plan.add_stored(self._store.waiting.due(state.number, now, work.due_limit), load=True)
        return plan

    def _load(
        self, plans: list[Plan], settings: AgentSettings, fingerprints: Fingerprints, summaries: Summaries
    ) -> Iterator[tuple[LoadResult, int]]:
        """Each page, with the size of its documents. A type that cannot be read is noted as paused."""
        wanted: dict[str, dict[str, None]] = defaultdict(dict)
        for plan in plans:
            for type_name, of_type in plan.wanted.items():
                wanted[type_name] |= of_type
        for type_name, of_type in wanted.items():
            # In order, a page touches fewer of either database's blocks.
            ids, page_size, start = sorted(of_type), self._page_sizes[type_name], 0
            try:
                if type_name not in settings.held_types:
                    raise TypeOutage(type_name, "a newer worker has added it; restart this one with the same settings")
                while page := ids[start : start + page_size.objects]:
                    for loaded in self._source.loads(type_name, page):
                        require_shape(loaded, fingerprints)
                        summaries[type_name].add(loaded)
                        yield loaded, page_size.learn(loaded)
                    start += len(page)
            except TypeOutage as outage:
                summaries[type_name].paused = str(outage)

    def _keep_doubtful(self, loaded: LoadResult, plans: list[Plan], summary: LoadSummary) -> None:
        """Takes out of the load the deletions that nobody announced, where they are the guard's to decide."""
        name, store = loaded.shape.type, self._store
        missing = [id_ for plan in plans if (ids := plan.unannounced.get(name)) for id_ in loaded.absent if id_ in ids]
        if not missing or not (stored := list(store.objects.versions(name, missing))):
            return
        if self._history is not None:
            # This load may be the first from another database. On a conflict, another worker has just looked.
            with suppress(Conflict):
                self._history.follow()
        # In this order, because a scan notes its hold before it notes that it has counted.
        if store.pending.has_new_source(name):
            summary.kept.update(stored)
        elif store.comparisons.mass_deletes([name]):
            # The other refreshes come from a repair that the guard has let through, such as that of a TRUNCATE.
            summary.kept.update(one.id for one in store.waiting.of(name, stored))
        loaded.absent = [id_ for id_ in loaded.absent if id_ not in summary.kept]

    def _refresh_other_spellings(self, plans: list[Plan], summaries: Summaries, partitions: int) -> None:
        """`KEY` may be announced for the stored `Key`, whose row is gone."""
        for plan in plans:
            for name in [name for name in plan.wanted if summaries[name].loose_key]:
                stored = self._store.objects.other_spellings(name, plan.announced(name))
                plan.hand_over(refreshes_of(name, list(stored.difference(plan.wanted[name])), partitions))

    def _write_apart(
        self, fences: Fences, loads: list[LoadResult], summaries: Summaries, timeout_ms: int | None
    ) -> Fences:
        for loaded in loads:
            fences, refused = self._store.partitions.write_apart(fences, loaded, timeout_ms)
            summaries[loaded.shape.type].failed.update(refused)
        return fences


def require_shape(loaded: LoadResult, fingerprints: Fingerprints) -> None:
    """A worker with older settings must not write back a column that a newer one has excluded."""
    if loaded.shape.fingerprint != fingerprints.get(loaded.shape.type):
        raise TypeOutage(loaded.shape.type, "the store expects other columns than this worker reads")
