"""The batcher's window over one cache-message partition.

It keeps changes as columns, one group for each kind, so that an object that changes once costs no Python call.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

from agents.rules.merge import merge
from schemas.commits import MAX_COMMIT_CHARS, MAX_COMMITS, joined
from schemas.groups import Groups, part_of
from schemas.limits import MAX_RECORD_BYTES
from schemas.messages import RESYNC_ID, Commits, Group
from schemas.waiting import ExpectedChange

Placement = Callable[[str, Sequence[str]], list[int]]
"""The batch partition of each id of a type."""

# Long ids must not make a batch too large for its topic. An escaped character takes up to six bytes.
_BYTES_PER_CHAR = 6
_BYTES_PER_CHANGE = 50
_BYTES_FOR_COMMITS = MAX_COMMITS * (MAX_COMMIT_CHARS + 3)
_MAX_BATCH_BYTES = MAX_RECORD_BYTES * 9 // 10
# Changes for each object, past which a backlog is one of hot objects.
_REPEATING = 1.2


class Window:
    """Gathers changes from the first until it is old enough or has enough objects, then gives each object once."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self.opened_at: int | None = None
        # The time of its first record.
        self.announced_at = 0
        # Before and after merging.
        self.changes = self.objects = 0
        self._groups = Groups()
        self._ids: dict[str, set[str]] = defaultdict(set)
        # By type. They stay apart from the groups, since every one counts however its change is merged.
        self._commits: dict[str, Commits] = defaultdict(dict)

    @property
    def repeats(self) -> bool:
        return self.changes > _REPEATING * self.objects

    def add(self, groups: Iterable[Group], now: int, announced_at: int = 0) -> None:
        """Groups may come in any order: their offsets say which change was later."""
        for group in groups:
            if self.opened_at is None:
                self.opened_at, self.announced_at = now, announced_at if 0 < announced_at < now else now
            self.changes += len(group.ids)
            self._ids[group.type].update(group.ids)
            self._groups.add(group)
            if group.commits:
                own = self._commits[group.type]
                for object_id, commits in group.commits.items():
                    own[object_id] = joined(own.get(object_id, ()), commits)
        self.objects = sum(map(len, self._ids.values()))
        # One hot object in a long window must not pile up.
        if self._groups.changes > 4 * self.objects + 10_000:
            self._merge()

    def closes_at(self, delay_ms: int, max_size: int, behind: bool = True) -> int | None:
        """None while it is empty. Unless the reader is `behind`, time that the first change spent in Kafka counts."""
        if self.opened_at is None or self.objects >= max_size:
            return self.opened_at
        return (self.opened_at if behind else self.announced_at) + delay_ms

    def batches(self, place: Placement, max_size: int) -> dict[int, list[list[Group]]]:
        """For each batch partition, the groups of each batch. A resync goes to partition 0."""
        if self._groups.changes > self.objects:
            self._merge()
        placed: dict[int, list[Group]] = defaultdict(list)
        for group in self._groups:
            partitions = place(group.type, group.ids) or [0]
            # With well-keyed records, a window's objects all share their partition.
            if partitions.count(partitions[0]) == len(partitions):
                placed[partitions[0]].append(group)
                continue
            for partition in set(partitions):
                placed[partition].append(part_of(group, list(map(partition.__eq__, partitions))))
        return {partition: list(_cut(groups, max_size, self._commits)) for partition, groups in placed.items()}

    def _merge(self) -> None:
        """Leave one change for each object."""
        by_type, merged = defaultdict(list), Groups()
        for group in self._groups:
            by_type[group.type].append(group)
        for type_name, groups in by_type.items():
            crossing = _in_several(groups)
            for group in groups:
                alone = part_of(group, [one not in crossing for one in group.ids]) if crossing else group
                if alone.ids or group.op == "resync":
                    merged.add(_each_once(alone))
            for object_id, one in _merged_in_order(groups, crossing).items():
                versions: list[int | None] = [one.version]
                merged.add(Group(type_name, one.op, one.committed, one.watch, [object_id], versions, [one.offset]))
        self._groups = merged


def _in_several(groups: list[Group]) -> set[str]:
    if len(groups) == 1:
        return set()
    counts = Counter(chain.from_iterable(set(group.ids) for group in groups))
    return {object_id for object_id, count in counts.items() if count > 1}


def _each_once(group: Group) -> Group:
    """What `merge` gives for changes of one kind: the highest version, and the last offset."""
    offsets = dict(zip(group.ids, group.offsets, strict=True))
    if len(offsets) == len(group.ids):
        return group
    versions = _highest(group.ids, group.versions) if group.versions else []
    return Group(group.type, group.op, group.committed, group.watch, list(offsets), versions, list(offsets.values()))


def _highest(ids: list[str], versions: list[Any]) -> list[int | None]:
    """For each id, in the order of their first changes."""
    highest: dict[str, Any] = {}
    for object_id, version in zip(ids, versions, strict=True):
        if version >= highest.get(object_id, version):
            highest[object_id] = version
    return list(highest.values())


def _merged_in_order(groups: list[Group], ids: set[str]) -> dict[str, ExpectedChange]:
    changes = [
        (offset, object_id, ExpectedChange(group.op, version, group.committed, group.watch, offset))
        for group in (groups if ids else ())
        for object_id, version, offset in zip(group.ids, group.versions or repeat(None), group.offsets, strict=False)
        if object_id in ids
    ]
    merged: dict[str, ExpectedChange] = {}
    for _, object_id, change in sorted(changes, key=itemgetter(0)):
        merged[object_id] = merge(merged[object_id], change) if object_id in merged else change
    return merged


def _cut(groups: list[Group], max_size: int, commits: Mapping[str, Commits]) -> Iterator[list[Group]]:
    longest = max(max(map(len, group.ids), default=0) for group in groups)
    each = longest * _BYTES_PER_CHAR + _BYTES_PER_CHANGE
    size = min(max_size, _MAX_BATCH_BYTES // (2 * each + _BYTES_FOR_COMMITS if commits else each))
    batch: list[Group] = []
    room = size
    for group in groups:
        start = 0
        while start < max(len(group.ids), 1):
            if room == 0:
                yield batch
                batch, room = [], size
            part = slice(start, start + room)
            columns = group.ids[part], group.versions[part], group.offsets[part]
            batch.append(Group(group.type, group.op, group.committed, group.watch, *columns))
            if of_type := commits.get(group.type):
                batch[-1].commits = {one: of_type[one] for one in columns[0] or [RESYNC_ID] if one in of_type}
            start, room = part.stop, room - len(columns[0])
    yield batch
