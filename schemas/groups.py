"""Sorts changes into groups by kind. The hot path works on whole groups, never on one change."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from msgspec import UNSET, UnsetType

from schemas.messages import RESYNC_ID, CacheMessage, Commits, Group, Op


class Groups:
    """One group for each kind of change, in order of arrival within it. In each, all have a version or none has."""

    def __init__(self) -> None:
        self.changes = 0
        self._by_kind: dict[tuple[str, Op, bool, bool, bool], Group] = {}

    def __iter__(self) -> Iterator[Group]:
        return iter(self._by_kind.values())

    def add(self, group: Group) -> None:
        unversioned = group.versions.count(None)
        if 0 < unversioned < len(group.versions):
            has_version = [version is not None for version in group.versions]
            self.add(part_of(group, has_version))
            self.add(part_of(group, [not has for has in has_version]))
            return
        # Any load settles these two, so their versions say nothing.
        versioned = unversioned < len(group.versions) and not group.committed and group.op != "refresh"
        kind = (group.type, group.op, group.committed, group.watch, versioned)
        if (own := self._by_kind.get(kind)) is None:
            own = self._by_kind[kind] = Group(*kind[:4])
        own.ids += group.ids
        own.offsets += group.offsets
        if versioned:
            own.versions += group.versions
        self.changes += len(group.ids)


def part_of(group: Group, keep: Sequence[bool]) -> Group:
    ids, versions, offsets = compress(group.ids, keep), compress(group.versions, keep), compress(group.offsets, keep)
    return Group(group.type, group.op, group.committed, group.watch, list(ids), list(versions), list(offsets))


def as_groups(messages: Iterable[CacheMessage], offsets: Iterable[int]) -> list[Group]:
    """Each message with the offset of its record."""
    return [
        Group(one.type, one.op, one.committed, False, one.ids, one.versions, [at] * len(one.ids), _commits(one))
        if one.op != "resync"
        else Group(one.type, one.op, one.committed, watch=bool(one.ids), commits=_commits(one))
        for one, at in zip(messages, offsets, strict=True)
    ]


def _commits(message: CacheMessage) -> Commits | UnsetType:
    return dict.fromkeys(message.ids or [RESYNC_ID], (message.commit,)) if message.commit else UNSET
