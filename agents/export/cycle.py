"""One export cycle: some of a sink's partitions, from the change log to the target."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat

from msgspec import Struct
from msgspec.structs import replace

from agents.rules.letters import opening
from agents.rules.sinks import after_rejection, closing_of_sink, next_sequence, sink_letter
from agents.settings import AgentSettings
from db.store import Store
from db.store.bulk import chunks
from schemas.changes import LogPosition
from schemas.clock import now_ms
from schemas.errors import Outage
from schemas.exports import HeldSink, SinkCheckpoint, SinkPartition
from schemas.limits import PAGE_BYTES
from schemas.sinks import Rejected, Sink, SinkBatch, SinkChange
from schemas.waiting import ExpectedChange, Key, Waiting

# Several apply cycles' worth, because on SQLite each of our two transactions waits for one of those.
CYCLE_OBJECTS = 40_000
_FEWEST_OBJECTS = 500
_SLOW_MS = 2_000
READ_OBJECTS = 10_000
# Redis serves nobody else during a write.
_WRITE_OBJECTS = 5_000
# However long the backlog, each cycle also takes this many of a refill, and of those that wait.
_SHARE_OBJECTS = 2_000


class Exported(Struct):
    """What one cycle did."""

    sent: int = 0
    rejected: int = 0
    parked: list[Waiting] = []
    dead: list[Waiting] = []


@dataclass
class ExportWork:
    """The objects of one cycle, and how far they bring each partition."""

    # The log's end, read after the fences.
    ends: LogPosition
    # As the store has them, for the partitions that take part.
    before: dict[int, SinkPartition] = field(default_factory=dict)
    positions: dict[int, int] = field(default_factory=dict)
    # By type, each id with its partition.
    objects: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))
    orders: list[int] = field(default_factory=list)
    # `restock wait` asks whether the target is whole.
    is_probed: bool = False

    @property
    def size(self) -> int:
        return sum(map(len, self.objects.values()))

    def may_leave_more(self, owned: Mapping[int, SinkPartition]) -> bool:
        """False if it is all of the log, and the sink has nothing else to do."""
        return any(
            one.has_orders or one.next_due or self.positions.get(number, one.position) != self.ends.sequences[number]
            for number, one in owned.items()
        )

    def checkpoint(self, partitions: Mapping[int, SinkPartition]) -> SinkCheckpoint:
        """Its fences are new too, so that of two workers with the same work only one records it."""
        return SinkCheckpoint(
            {
                number: SinkPartition(self.positions.get(number, one.position), one.fence + 1, one.acknowledged)
                for number, one in partitions.items()
            },
            self.orders,
        )


@dataclass
class ExportCycle:
    name: str
    sink: Sink
    store: Store
    # Fewer for a slow target, where live changes would wait behind a refill, and after an outage, so that one which
    # limits its rate gets to the end of a cycle.
    _objects: int = CYCLE_OBJECTS
    _writing_ms: int = 0

    def find_work(self, held: HeldSink, owned: Mapping[int, SinkPartition], ends: LogPosition, now: int) -> ExportWork:
        """Live changes first. Raises LogGap."""
        work, exports = self._from_log(held, owned, ends, self._objects), self.store.exports
        share = min(_SHARE_OBJECTS, self._objects)
        if ordered := [number for number, one in owned.items() if one.has_orders]:
            room = max(share, self._objects - work.size)
            for serial, order in exports.progress.orders(self.name, ordered, room).items():
                work.orders.append(serial)
                work.is_probed |= not order.ids
                work.before[order.partition] = owned[order.partition]
                if order.ids:
                    work.objects[order.type].update(zip(order.ids, repeat(order.partition)))
        if due := [number for number, one in owned.items() if one.next_due is not None and one.next_due <= now]:
            for number, one in exports.waiting.due(self.name, due, now, share):
                work.before[number], work.objects[one.type][one.id] = owned[number], number
        return work

    def run(self, held: HeldSink, work: ExportWork, settings: AgentSettings) -> Exported:
        """Raises Conflict, Flushed or Outage. A cycle that ends early is repeated, which is harmless."""
        assert held.marker is not None
        partitions, progress, exported = dict(work.before), self.store.exports.progress, Exported()
        rejected: Rejected = {}
        self._writing_ms = 0
        # 1. Read the present documents, some megabytes at a time.
        for changes, numbers in self._read(held, work):
            # 2. Take a sequence for each write. That fails if another worker has taken one since we read the fences,
            #    so documents that were read later always carry a higher one.
            fences = {number: partitions[number].fence for number in numbers}
            writes = list(enumerate(chunks(changes, _WRITE_OBJECTS), next_sequence(fences.values(), now_ms())))
            progress.take(self.name, fences, writes[-1][0])
            # 3. Write. If we froze since, and the next owner has written, the target refuses the sequence.
            for sequence, some in writes:
                acknowledged = {number: partitions[number].acknowledged for number in numbers}
                rejected |= self._write(SinkBatch(some, sequence, acknowledged, held.marker))
                partitions |= {one: replace(partitions[one], fence=sequence, acknowledged=sequence) for one in numbers}
            exported.sent += len(changes)
        # 4. One transaction is the acknowledgement: positions, orders, and the rejected with their dead letters.
        checkpoint = work.checkpoint(partitions)
        self._settle(checkpoint, work, rejected, settings, exported)
        progress.commit(self.name, {number: one.fence for number, one in partitions.items()}, checkpoint)
        exported.sent, exported.rejected = exported.sent - len(rejected), len(rejected)
        objects = self._objects // 2 if self._writing_ms > _SLOW_MS else self._objects * 2
        self._objects = max(_FEWEST_OBJECTS, min(objects, CYCLE_OBJECTS))
        return exported

    def set_aside(self, held: HeldSink, owned: Mapping[int, SinkPartition], ends: LogPosition, since: int) -> None:
        """In a long outage: note each object of some records once, and move on, so that the log can be trimmed."""
        work, now = self._from_log(held, owned, ends, READ_OBJECTS), now_ms()
        checkpoint, known = work.checkpoint(work.before), self._waiting(work)
        for type_name, placed in work.objects.items():
            for object_id, number in placed.items():
                one = known.get((type_name, object_id)) or _new(type_name, object_id, since, owned[number])
                checkpoint.waiting.append((number, replace(one, state="looking", due_at=now)))
        if fences := {number: one.fence for number, one in work.before.items()}:
            self.store.exports.progress.commit(self.name, fences, checkpoint)

    def _write(self, batch: SinkBatch) -> Rejected:
        began = now_ms()
        try:
            return self.sink.write(batch)
        except Outage:
            self._objects = _FEWEST_OBJECTS
            raise
        finally:
            self._writing_ms += now_ms() - began

    def _from_log(
        self, held: HeldSink, owned: Mapping[int, SinkPartition], ends: LogPosition, objects: int
    ) -> ExportWork:
        assert held.epoch is not None
        work, carried = ExportWork(ends), held.carried
        after = LogPosition(held.epoch, {number: one.position for number, one in owned.items()})
        for record in self.store.changes.records(after, ends, objects):
            work.before[record.partition], work.positions[record.partition] = owned[record.partition], record.sequence
            for type_name in carried.intersection(record.ids):
                work.objects[type_name].update(zip(record.ids[type_name], repeat(record.partition)))
        return work

    def _read(self, held: HeldSink, work: ExportWork) -> Iterator[tuple[list[SinkChange], Collection[int]]]:
        """Batches, each with its partitions."""
        changes: list[SinkChange] = []
        numbers: set[int] = set()
        size, carried = 0, held.carried
        ends = LogPosition(work.ends.epoch, {number: work.ends.sequences[number] for number in work.before})
        for type_name, placed in work.objects.items():
            ids, places = list(placed), list(placed.values())
            if type_name not in carried:
                # The sink no longer takes the type. To a webhook, a delete would say that the object is gone.
                if self.sink.can_list:
                    changes += map(SinkChange, repeat(type_name), ids, repeat(None), repeat(None), places)
                    numbers.update(places)
                continue
            recent, page = self.store.partitions.recent.present(type_name, ids, ends), READ_OBJECTS
            while ids:
                found = recent or self.store.changes.present(type_name, ids[:page], PAGE_BYTES)
                count = len(found.ids)
                changes += map(SinkChange, repeat(type_name), found.ids, found.versions, found.documents, places)
                numbers.update(places[:count])
                ids, places, page = ids[count:], places[count:], min(2 * count, READ_OBJECTS)
                if (size := size + sum(map(len, filter(None, found.documents)))) >= PAGE_BYTES // 2:
                    yield changes, numbers
                    changes, numbers, size = [], set(), 0
        if changes:
            yield changes, numbers

    def _settle(
        self,
        checkpoint: SinkCheckpoint,
        work: ExportWork,
        rejected: Rejected,
        settings: AgentSettings,
        exported: Exported,
    ) -> None:
        known, now, replica = self._waiting(work), now_ms(), settings.replica.name
        for key in known.keys() - rejected.keys():
            checkpoint.settled.append(key)
            if known[key].lettered:
                checkpoint.outbound.append((work.objects[key[0]][key[1]], closing_of_sink(replica, self.name, key)))
        for (type_name, object_id), reason in rejected.items():
            number = work.objects[type_name][object_id]
            old = known.get((type_name, object_id)) or _new(type_name, object_id, now, work.before[number])
            one = after_rejection(old, reason, now, settings.retry_policy)
            checkpoint.waiting.append((number, one))
            if one.attempts > old.attempts:
                (exported.dead if one.state == "dead" else exported.parked).append(one)
                if one.state == "dead":
                    checkpoint.outbound.append((number, opening(sink_letter(replica, self.name, one, now))))

    def _waiting(self, work: ExportWork) -> dict[Key, Waiting]:
        return {(one.type, one.id): one for one in self.store.exports.waiting.among(self.name, work.objects)}


def _new(type_name: str, object_id: str, since: int, partition: SinkPartition) -> Waiting:
    return Waiting(type_name, object_id, ExpectedChange(), "looking", since, since, partition.fence)
