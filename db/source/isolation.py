"""Splits a read until each row that is bad, too large or too slow stands alone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from math import ceil, isqrt
from time import monotonic
from typing import Generic, NamedTuple, TypeVar

from schemas.errors import BadData, TooLarge, TooSlow
from schemas.limits import MAX_DOCUMENT_BYTES

T = TypeVar("T")

# While slow rows are sought, a statement gets this share of source.timeout_ms.
_PROBE_SHARE = 32
_LEAST_PROBE_MS = 250
# A type whose rows use up more probes than this in one read is slow as a whole.
_MOST_PROBES = 128
_MOST_WITNESSES = 4
# A row that has used up the whole time-out gets all of it again after this many time-outs.
_FULL_TRY_EVERY = 10
_REMEMBERED = 1000
_REASONS = {
    TooLarge: f"the document has far too many bytes, and the limit is {MAX_DOCUMENT_BYTES}. "
    "Exclude its largest column, or embed fewer rows.",
    TooSlow: "this row is too slow to read, while others are not. "
    "Make the query quicker for it, or raise source.timeout_ms.",
}


class FailedRead(NamedTuple):
    id: str
    error: BadData | TooLarge | TooSlow
    reason: str


class SlowRows:
    """What the reads of one type have shown so far. Shared between threads."""

    def __init__(self, timeout_ms: int) -> None:
        self.timeout_ms = timeout_ms
        self.probe_ms = self.least_probe_ms
        # A row that was read in time.
        self.witness: str | None = None
        # When each slow row may next take the whole time-out.
        self.full_try_at: dict[str, float] = {}

    @property
    def least_probe_ms(self) -> int:
        return min(self.timeout_ms, max(_LEAST_PROBE_MS, self.timeout_ms // _PROBE_SHARE))

    def note(self, object_id: str, had_full_try: bool) -> None:
        if had_full_try:
            self.full_try_at[object_id] = monotonic() + _FULL_TRY_EVERY * self.timeout_ms / 1000
        else:
            self.full_try_at.setdefault(object_id, 0.0)
        for oldest in list(self.full_try_at)[:-_REMEMBERED]:
            self.full_try_at.pop(oldest, None)


class Isolation(Generic[T]):
    """One read of some ids. `read(ids, timeout_ms)` raises BadData, TooLarge or TooSlow.

    A row is blamed for being slow only after another has been read in time, as a witness that the table is not.
    `is_row(id, timeout_ms)` reads one, and `first_ids()` suggests some beside those asked for.
    """

    def __init__(
        self,
        slow: SlowRows,
        read: Callable[[list[str], int], T],
        is_row: Callable[[str, int], bool],
        first_ids: Callable[[], Iterable[str]],
    ) -> None:
        self._slow = slow
        self._read = read
        self._is_row = is_row
        self._first_ids = first_ids
        self._has_witness = False
        self._probes = 0

    def results(self, ids: list[str], timed_out_ms: int = 0) -> Iterator[T | FailedRead]:
        """Between them they answer each id once. Raises TooSlow if the type is slow as a whole.

        `timed_out_ms` is the limit that a read of these rows has just used up.
        """
        slow = self._slow
        known = slow.full_try_at.copy()
        suspects = [one for one in ids if one in known] if known else []
        parts = [[one for one in ids if one not in known] if suspects else ids]
        healthy_seconds, found = 0.0, []
        while parts:
            part, began = parts.pop(), monotonic()
            timeout_ms = slow.probe_ms if timed_out_ms else slow.timeout_ms
            try:
                result = self._read(part, timeout_ms)
                healthy_seconds += monotonic() - began
                yield result
            except (BadData, TooLarge) as error:
                if len(part) == 1:
                    yield _failed(part[0], error)
                else:
                    parts += _split(part, 8 if isinstance(error, TooLarge) else 2, error)
            except TooSlow as error:
                self._probes += 1
                if self._probes > _MOST_PROBES or not self._find_witness(part):
                    raise
                timed_out_ms = max(timed_out_ms, timeout_ms)
                if len(part) == 1:
                    found.append(_failed(part[0], error))
                else:
                    parts += _split(part, 2, error)
        if len(found) == 1 and timed_out_ms == slow.timeout_ms and healthy_seconds < timed_out_ms / 1000 / 10:
            # All the others are quick, so it was this row that used up the time-out.
            slow.note(found[0].id, had_full_try=True)
            yield found.pop()
        yield from self._alone([*(one.id for one in found), *suspects])

    def _alone(self, suspects: list[str]) -> Iterator[T | FailedRead]:
        """Only one of them may use up the whole time-out. The others have their turn in a later read."""
        slow, may_wait = self._slow, True
        for object_id in suspects:
            full_try = may_wait and monotonic() >= slow.full_try_at.get(object_id, 0)
            timeout_ms = slow.timeout_ms if full_try else slow.probe_ms
            try:
                yield self._read([object_id], timeout_ms)
                slow.full_try_at.pop(object_id, None)
            except (BadData, TooLarge) as error:
                yield _failed(object_id, error)
            except TooSlow as error:
                slow.note(object_id, full_try)
                may_wait &= not full_try
                self._probes += 1
                if self._probes > 2 * _MOST_PROBES:
                    raise
                yield _failed(object_id, error)

    def _find_witness(self, part: list[str]) -> bool:
        if not self._has_witness:
            too_slow: list[str] = []
            for candidate in self._candidates(part):
                if self._try_witness(candidate, self._slow.least_probe_ms, too_slow):
                    return True
                if len(too_slow) == _MOST_WITNESSES:
                    break
            # Every statement may take a while, as on a table with no index.
            patient_ms = self._slow.timeout_ms // 4
            if too_slow and patient_ms > self._slow.least_probe_ms:
                self._try_witness(too_slow[0], patient_ms, [])
        return self._has_witness

    def _try_witness(self, object_id: str, timeout_ms: int, too_slow: list[str]) -> bool:
        slow, began = self._slow, monotonic()
        try:
            self._has_witness = self._is_row(object_id, timeout_ms)
        except TooSlow:
            too_slow.append(object_id)
        except (BadData, TooLarge):
            pass
        if self._has_witness:
            slow.probe_ms = min(slow.timeout_ms, max(slow.least_probe_ms, ceil(4000 * (monotonic() - began))))
        return self._has_witness

    def _candidates(self, part: list[str]) -> Iterator[str]:
        def unfiltered() -> Iterator[str | None]:
            yield self._slow.witness
            yield from part[:: max(1, len(part) // 8)]
            with suppress(TooSlow, BadData):
                yield from self._first_ids()

        tried = {None, *self._slow.full_try_at.copy(), *(part if len(part) == 1 else ())}
        for candidate in unfiltered():
            if candidate is not None and candidate not in tried:
                tried.add(candidate)
                yield candidate


class ListedKeys(NamedTuple):
    ids: list[str]
    # Those of them that could not be listed in time.
    slow: list[str]
    # The last integer that was covered, unless that is the end.
    through: int | None


def list_around_slow_keys(
    list_range: Callable[[int, int, int], list[str]], after: int, last: int, limit: int, known: Iterable[str]
) -> ListedKeys:
    """For a query that is slow for some row even when only its keys are read. The key is one integer.

    `list_range(after, through, limit)` gives keys in order, or raises TooSlow.
    """
    edges = {edge for one in known if one.lstrip("-").isdecimal() for edge in (int(one) - 1, int(one))}
    ends = sorted({last, *(edge for edge in edges if after < edge < last)}, reverse=True)
    ids: list[str] = []
    slow: list[str] = []
    probes = 0
    while ends and len(ids) < limit and len(slow) < _MOST_WITNESSES:
        try:
            ids += list_range(after, ends[-1], limit - len(ids))
            after = int(ids[-1]) if len(ids) == limit else ends.pop()
        except TooSlow:
            if (probes := probes + 1) > _MOST_PROBES:
                raise
            if ends[-1] - after > 1:
                ends.append(_middle(after, ends[-1]))
            else:
                after = ends.pop()
                slow.append(str(after))
                ids.append(str(after))
    return ListedKeys(ids, slow, after if after < last else None)


def _middle(after: int, through: int) -> int:
    """Most keys are small and positive, and their type's range is vast."""
    if after < 0 < through:
        return 0
    return max(after + 1, isqrt((after + 1) * through)) if 0 <= 4 * after < through else (after + through) // 2


def _split(ids: list[str], ways: int, error: Exception) -> list[list[str]]:
    """Last part first."""
    if not ids:
        raise error
    size = ceil(len(ids) / ways)
    return [ids[start : start + size] for start in reversed(range(0, len(ids), size))]


def _failed(object_id: str, error: BadData | TooLarge | TooSlow) -> FailedRead:
    return FailedRead(object_id, error, _REASONS.get(type(error)) or str(error))
