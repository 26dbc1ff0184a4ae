"""One cycle at a partition: read the fence, load, write. It needs no broker."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from agents.rules.pace import PAGE_BYTES, PageSize
from agents.rules.plan import Plan, Policy
from agents.rules.settle import LoadSummary
from agents.settings import AgentSettings
from db.source import Source
from db.store import Store
from db.store.fences import Fences
from db.store.partitions import PartitionState
from schemas.errors import BadData, Outage, TypeOutage
from schemas.messages import BatchMessage
from schemas.objects import LoadResult
from schemas.waiting import Checkpoint, Refresh
from topics.placement import partition_of, refreshes_of

# A cycle takes no batch that could bring it past this many objects, so that one load and one upsert serve it.
CYCLE_OBJECTS = 5_000
# Few enough that a batch that arrives meanwhile hardly waits.
REFRESHES_PER_CYCLE = 2_000

Fingerprints = Mapping[str, str | None]


class Outcome(Struct):
    checkpoint: Checkpoint
    # The batches that this cycle applied.
    batches: list[BatchMessage]
    due_changes: int
    objects: int


class ApplyCycle:
    def __init__(self, source: Source, store: Store, settings: Callable[[], AgentSettings]) -> None:
        self._source = source
        self._store = store
        self._settings = settings
        self._page_sizes: dict[str, PageSize] = defaultdict(lambda: PageSize(CYCLE_OBJECTS))

    def take(
        self, state: PartitionState, batches: Iterable[tuple[int, BatchMessage]], due_limit: int, now: int
    ) -> Outcome:
        """The commit order. Raises Conflict or Outage, and then nothing is acknowledged.

        1. The caller has read `state`, with the fence. Everything else is read after it.
        2. Gather batches, due changes and refreshes. A crash up to step 4 leaves nothing behind.
        3. Load. Too many documents for memory are written early, under the fence: they are true, and
           a crash only makes the next owner write them again.
        4. One transaction swaps the fence and writes the objects, the waiting changes, the position,
           and the records owed to Kafka. If anyone has written since step 1, our load may be the older: Conflict.

        The caller then moves the group's offset, and the outbound sender sends what is owed. After a crash
        between the two, the next owner starts from the store's position and finds the records still owed.
        """
        fingerprints = self._store.partitions.fingerprints()
        plan = Plan(self._policy(fingerprints), state.number, state.position, state.seen, now)
        applied, due_changes = self._gather(plan, state, batches, due_limit, now)

        fences = state.fences
        summaries: dict[str, LoadSummary] = defaultdict(LoadSummary)
        unwritten: list[LoadResult] = []
        unwritten_bytes = 0
        for loaded, size in self._loads(plan, fingerprints, summaries):
            # Another spelling may belong to another partition, whose fence we do not hold.
            plan.hand_over(refreshes_of(loaded.shape.type, list(set(loaded.aliases.values())), state.partitions))
            unwritten.append(loaded)
            if (unwritten_bytes := unwritten_bytes + size) > PAGE_BYTES:
                fences = self._write_apart(fences, unwritten, summaries)
                unwritten, unwritten_bytes = [], 0
        for name in (name for name, summary in summaries.items() if summary.loose_key):
            stored = self._store.objects.other_spellings(name, plan.announced(name))
            plan.hand_over(refreshes_of(name, list(stored.difference(plan.wanted[name])), state.partitions))

        def commit(loads: list[LoadResult]) -> Checkpoint:
            checkpoint = plan.checkpoint(summaries)
            if loads or checkpoint != Checkpoint(state.number, state.position, state.seen):
                self._store.partitions.commit(fences, loads, checkpoint)
            return checkpoint

        try:
            checkpoint = commit(unwritten)
        except BadData:
            fences = self._write_apart(fences, unwritten, summaries)
            try:
                checkpoint = commit([])
            except BadData as error:
                raise Outage("store", f"{self._store.database} refuses Restock's own notes: {error}") from error
        return Outcome(checkpoint, applied, due_changes, plan.size)

    def _policy(self, fingerprints: Fingerprints) -> Policy:
        settings = self._settings()
        delays_ms = {name: settings.delay_ms(name) for name in fingerprints}
        return Policy(settings.replica.name, settings.retry_policy, delays_ms, settings.source.may_lag)

    def _gather(
        self, plan: Plan, state: PartitionState, batches: Iterable[tuple[int, BatchMessage]], due_limit: int, now: int
    ) -> tuple[list[BatchMessage], int]:
        applied: list[BatchMessage] = []
        for offset, batch in batches:
            if offset >= state.position:
                if applied and plan.size + batch.size > CYCLE_OBJECTS:
                    break
                plan.add_batch(offset, batch, state.partitions)
                applied.append(batch)
        if state.has_refreshes:
            orders = self._store.pending.refreshes(state.number, REFRESHES_PER_CYCLE).items()
            # Placed again, because a scan may have ordered them before the partition count changed.
            plan.add_refreshes({seq: Refresh(partition_of(*key, state.partitions), *key) for seq, key in orders})
        if state.has_waiting:
            for type_name, ids in (*plan.wanted.items(), *plan.delayed.items()):
                plan.add_stored(self._store.waiting.of(type_name, list(ids)), load=False)
        due = []
        if due_limit and state.next_due is not None and state.next_due <= now:
            due = self._store.waiting.due(state.number, now, due_limit)
            plan.add_stored(due, load=True)
        return applied, len(due)

    def _loads(
        self, plan: Plan, fingerprints: Fingerprints, summaries: dict[str, LoadSummary]
    ) -> Iterator[tuple[LoadResult, int]]:
        for type_name, wanted in plan.wanted.items():
            ids, page_size, start = list(wanted), self._page_sizes[type_name], 0
            try:
                if type_name not in self._settings().held_types:
                    raise TypeOutage(type_name, "a newer worker has added it; restart this one with the same settings")
                while start < len(ids):
                    page = ids[start : start + page_size.objects]
                    loaded = self._source.load(type_name, page)
                    require_shape(loaded, fingerprints)
                    summaries[type_name].add(loaded)
                    yield loaded, page_size.learn(loaded)
                    start += len(page)
            except TypeOutage as outage:
                summaries[type_name].paused = str(outage)

    def _write_apart(self, fences: Fences, loads: list[LoadResult], summaries: dict[str, LoadSummary]) -> Fences:
        for loaded in loads:
            fences, refused = self._store.partitions.write_apart(fences, loaded)
            summaries[loaded.shape.type].failed.update(refused)
        return fences


def require_shape(loaded: LoadResult, fingerprints: Fingerprints) -> None:
    """A worker with older settings must not write back a column that a newer one has excluded."""
    if loaded.shape.fingerprint != fingerprints.get(loaded.shape.type):
        raise TypeOutage(loaded.shape.type, "the store expects other columns than this worker reads")
