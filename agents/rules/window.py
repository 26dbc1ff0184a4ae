"""The batcher's window over one cache-message partition."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter

from agents.rules.merge import merge
from schemas.limits import MAX_RECORD_BYTES
from schemas.messages import CacheMessage, Group
from schemas.waiting import Change

Place = Callable[[str, Sequence[str]], Iterable[int]]
"""The batch partition of each id of a type."""

# Long ids must not make a batch too large for its topic. A character takes up to four bytes.
_MAX_BATCH_CHARS = MAX_RECORD_BYTES // 5
_OVERHEAD_CHARS = 6

_kind = attrgetter("op", "committed", "watch")
_version = attrgetter("version")
_offset = attrgetter("offset")


class Window:
    """Holds each object once, from the first change until it is old enough or large enough."""

    def __init__(self) -> None:
        self.opened_at: int | None = None
        self._changes: dict[str, dict[str, Change]] = defaultdict(dict)
        self._resyncs: dict[str, bool] = {}

    def __len__(self) -> int:
        return sum(map(len, self._changes.values())) + len(self._resyncs)

    def add(self, messages: Sequence[CacheMessage], offsets: Sequence[int], now: int) -> int:
        """Returns how many changes the messages held."""
        if messages and self.opened_at is None:
            self.opened_at = now
        by_type, count = self._changes, len(messages)
        for message, offset in zip(messages, offsets, strict=True):
            changes, ids, versions = by_type[message.type], message.ids, message.versions
            if len(ids) == 1:
                new = Change(message.op, versions[0] if versions else None, message.committed, False, offset)
                if (old := changes.setdefault(ids[0], new)) is not new:
                    changes[ids[0]] = merge(old, new)
            elif message.op == "resync":
                self._resyncs[message.type] = self._resyncs.get(message.type, True) and message.committed
            else:
                _add_many(changes, message, offset)
                count += len(ids) - 1
        return count

    def closes_at(self, delay_ms: int, max_size: int) -> int | None:
        """None while the window is empty."""
        if self.opened_at is None:
            return None
        return self.opened_at if len(self) >= max_size else self.opened_at + delay_ms

    def batches(self, place: Place, max_size: int) -> dict[int, list[list[Group]]]:
        """For each batch partition, the groups of each batch."""
        groups: dict[int, list[Group]] = defaultdict(list)
        for type_name, changes in self._changes.items():
            alike = defaultdict(list)
            slots = zip(place(type_name, list(changes)), map(_kind, changes.values()), strict=True)
            for object_id, slot in zip(changes, slots, strict=True):
                alike[slot].append(object_id)
            for (partition, (op, committed, watch)), ids in alike.items():
                members = list(map(changes.__getitem__, ids))
                versions = list(map(_version, members))
                if versions.count(None) == len(versions):
                    versions = []
                offsets = list(map(_offset, members))
                groups[partition].append(Group(type_name, op, committed, watch, ids, versions, offsets))
        for type_name, committed in self._resyncs.items():
            groups[0].append(Group(type_name, "resync", committed))
        return {partition: list(_cut(its_groups, max_size)) for partition, its_groups in groups.items()}


def _add_many(changes: dict[str, Change], message: CacheMessage, offset: int) -> None:
    op, committed = message.op, message.committed
    if message.versions:
        news: Iterable[Change] = [Change(op, version, committed, False, offset) for version in message.versions]
    else:
        news = repeat(Change(op, None, committed, False, offset))
    for object_id, new in zip(message.ids, news, strict=False):
        if (old := changes.setdefault(object_id, new)) is not new:
            changes[object_id] = merge(old, new)


def _cut(groups: list[Group], max_size: int) -> Iterator[list[Group]]:
    longest = max(max(map(len, group.ids), default=0) for group in groups)
    size = min(max_size, _MAX_BATCH_CHARS // (longest + _OVERHEAD_CHARS))
    batch: list[Group] = []
    room = size
    for group in groups:
        start = 0
        while start < max(len(group.ids), 1):
            if room == 0:
                yield batch
                batch, room = [], size
            part = slice(start, start + room)
            ids = group.ids[part]
            batch.append(
                Group(
                    group.type,
                    group.op,
                    group.committed,
                    group.watch,
                    ids,
                    group.versions[part],
                    group.offsets[part],
                )
            )
            start, room = part.stop, room - len(ids)
    yield batch
