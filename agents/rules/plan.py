"""One turn at a partition, as decisions: what to look at, and what to note once the look is in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat

from msgspec import Struct

from agents.rules.letters import alarms, closing, object_letter, opening
from agents.rules.retry import Patience, after_look, arrive, repair
from agents.rules.settle import Sight, are_all_present, is_shown
from schemas.messages import BatchMessage, Group, Origin
from schemas.waiting import Change, Entry, Key, Refresh, Scan, Waiting

ByType = dict[str, dict[str, Waiting]]


class Policy(Struct, frozen=True):
    replica: str
    patience: Patience
    # The types that the replica holds, each with its delay.
    delays_ms: Mapping[str, int]
    may_lag: bool = False


class _Arrival(Struct):
    batch: BatchMessage
    batch_offset: int
    group: Group
    # Changes up to this cache-message offset have been here before.
    seen_through: int


class Plan:
    """Gathers batches, due changes and refreshes. `wanted` is what to look at; `entry` is what to write."""

    def __init__(self, policy: Policy, partition: int, position: int, seen: Mapping[str, int], now: int) -> None:
        self.partition = partition
        self.position = position
        # Dicts as ordered sets: sources read keys faster in the order in which they were written.
        self.wanted: dict[str, dict[str, None]] = defaultdict(dict)
        self.delayed: dict[str, dict[str, None]] = defaultdict(dict)
        self._policy = policy
        self._seen = dict(seen)
        self._now = now
        self._arrivals: list[_Arrival] = []
        self._stored: ByType = defaultdict(dict)
        self._refreshes: list[Key] = []
        self._refreshes_done: list[int] = []
        self._handed_over: list[Refresh] = []
        self._scans: list[Scan] = []

    @property
    def size(self) -> int:
        return sum(map(len, (*self.wanted.values(), *self.delayed.values())))

    def announced(self, type_name: str) -> list[str]:
        """The ids that came from applications, in whatever spelling they chose."""
        groups = (arrival.group for arrival in self._arrivals)
        looking = (one.id for one in self._stored[type_name].values() if one.origin is not None)
        return [*(id_ for group in groups if group.type == type_name for id_ in group.ids), *looking]

    def add_batch(self, offset: int, batch: BatchMessage, partitions: int) -> None:
        if offset > self.position:
            self.add_gap(f"batches {self.position} to {offset - 1} of partition {self.partition} never arrived")
        self.position = offset + 1
        if batch.gap is not None:
            self.add_gap(batch.gap)
        origin = f"{batch.origin_topic_id}/{batch.origin_partition}"
        seen_through = self._seen.get(origin, -1)
        self._seen[origin] = max(seen_through, batch.origin_through)
        for group in batch.groups:
            delay_ms = self._policy.delays_ms.get(group.type)
            if delay_ms is None:
                continue
            if group.op == "resync":
                self._order(group.type, "a resync was announced", group.committed and not self._policy.may_lag)
            elif batch.partitions != partitions:
                # Its objects belong to other partitions now, and our stamp would not protect them.
                self._order(group.type, "a batch was placed by another partition count")
            else:
                (self.delayed if delay_ms else self.wanted)[group.type].update(dict.fromkeys(group.ids))
                self._arrivals.append(_Arrival(batch, offset, group, seen_through))

    def add_gap(self, reason: str) -> None:
        for type_name in self._policy.delays_ms:
            self._order(type_name, reason)

    def add_refreshes(self, refreshes: Mapping[int, Refresh]) -> None:
        self._refreshes_done += refreshes
        for order in refreshes.values():
            if order.partition != self.partition:
                self._handed_over.append(order)
            elif order.type in self._policy.delays_ms:
                self._refreshes.append((order.type, order.id))
                self.wanted[order.type][order.id] = None

    def hand_over(self, refreshes: Iterable[Refresh]) -> None:
        self._handed_over += refreshes

    def add_stored(self, changes: Iterable[Waiting], look: bool) -> None:
        """Waiting changes from the store: those that are due, and those of the objects in this turn."""
        for one in changes:
            self._stored[one.type][one.id] = one
            if look and one.type in self._policy.delays_ms:
                self.wanted[one.type][one.id] = None

    def entry(self, sights: Mapping[str, Sight]) -> Entry:
        """Changes nothing here, so it can be asked again when the store has refused an object."""
        changes: ByType = defaultdict(dict, {name: dict(stored) for name, stored in self._stored.items()})
        for arrival in self._arrivals:
            self._receive(arrival, changes[arrival.group.type], sights.get(arrival.group.type))
        for type_name, object_id in self._refreshes:
            sight = sights.get(type_name)
            if sight and (sight.paused or object_id in sight.failed) and object_id not in changes[type_name]:
                one = Waiting(type_name, object_id, Change(), "looking", self._now, self._now, -1)
                changes[type_name][object_id] = one

        policy = self._policy
        entry = Entry(self.partition, self.position, self._seen, scans=self._scans)
        entry.refreshes, entry.refreshes_done = self._handed_over, self._refreshes_done
        parked = []
        for type_name, of_type in changes.items():
            looked_at = self.wanted.get(type_name, {})
            for object_id, one in of_type.items():
                left = one if type_name in policy.delays_ms else None
                if object_id in looked_at:
                    left = after_look(one, sights[type_name], self._now, policy.patience)
                stored = self._stored[type_name].get(object_id)
                if left is None and stored is not None:
                    entry.settled.append((type_name, object_id))
                elif left is not None and left != stored:
                    entry.waiting.append(left)
                if left is not None and left.attempts > one.attempts:
                    if left.state == "dead":
                        entry.outbound.append(opening(object_letter(policy.replica, left, self._now)))
                    else:
                        parked.append(left)
                elif one.lettered and not (left and left.lettered):
                    entry.outbound.append(closing(policy.replica, (type_name, object_id)))
        interval_ms = policy.patience.round_interval_ms
        entry.outbound += alarms(policy.replica, self.partition, parked, self._now, interval_ms)
        return entry

    def _receive(self, arrival: _Arrival, changes: dict[str, Waiting], sight: Sight | None) -> None:
        group, batch, policy = arrival.group, arrival.batch, self._policy
        delay_ms = policy.delays_ms[group.type]
        if delay_ms or (sight and sight.paused):
            sight = None
        watch = group.watch or policy.may_lag
        for object_id, version, offset, shown in _not_done(group, changes, sight, watch):
            change = Change(group.op, version, group.committed, group.watch, offset)
            if offset <= arrival.seen_through:
                # Sent twice: it may have been overtaken since, so it must not wait. Watching is free of that risk.
                change, shown = Change(watch=watch or not shown), sight is not None
            changes[object_id] = arrive(
                changes.get(object_id),
                group.type,
                object_id,
                change,
                origin=Origin(batch.origin_topic, batch.origin_partition, offset),
                batch_offset=arrival.batch_offset,
                shown=shown,
                may_lag=policy.may_lag,
                delay_ms=delay_ms,
                now=self._now,
                patience=policy.patience,
            )

    def _order(self, type_name: str, reason: str, committed: bool = False) -> None:
        self._scans += repair(type_name, reason, self._now, self._policy.patience, committed)


def _not_done(
    group: Group, changes: Mapping[str, Waiting], sight: Sight | None, watch: bool
) -> Iterator[tuple[str, int | None, int, bool]]:
    """The changes that leave a trace. Most are shown by the look and have no past, and cost only this test."""
    op, committed = group.op, group.committed
    members = zip(group.ids, group.versions or repeat(None), group.offsets, strict=False)
    if sight is None:
        yield from ((*member, False) for member in members)
        return
    present, failed = sight.present, sight.failed
    if not (watch or changes or failed):
        if committed or op == "refresh":
            return
        if op != "delete" and are_all_present(group.ids, group.versions, present):
            return
    for object_id, version, offset in members:
        shown = is_shown(op, version, committed, object_id, present)
        if watch or not shown or object_id in changes or object_id in failed:
            yield object_id, version, offset, shown
