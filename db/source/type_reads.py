"""Loads and scans of one type, each bounded in bytes and in time. A row that passes a bound fails alone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol, TypeVar

from db.source.answers import can_be_key, in_pages, load_ids, merge, present_ids, size_of
from db.source.cursors import read_cursor, write_cursor
from db.source.isolation import FailedRead, Isolation, ListedKeys, SlowRows, list_around_slow_keys
from db.source.reader import Reader
from db.source.session import Session
from schemas.errors import BadData, TooLarge, TooSlow, TypeOutage
from schemas.limits import MAX_DOCUMENT_BYTES, MAX_READ_BYTES, shorten
from schemas.objects import Kind, LoadResult, Page

T = TypeVar("T")

# As the database sends it, an object can be larger than its document.
_ONE_OBJECT_BYTES = 4 * MAX_DOCUMENT_BYTES


class OpenSession(Protocol):
    def __call__(
        self,
        snapshot: bool = False,
        timeout_ms: int | None = None,
        max_bytes: int = MAX_READ_BYTES,
        exclusive: bool = True,
    ) -> AbstractContextManager[Session]: ...


class TypeReads:
    """For as long as the type's layout stays the same. Shared between threads."""

    def __init__(self, reader: Reader, open_session: OpenSession, slow: SlowRows) -> None:
        self.reader = reader
        self._open_session = open_session
        self._slow = slow

    def loads(self, ids: list[str], timed_out_ms: int = 0) -> Iterator[LoadResult]:
        results = self._isolation(self._load).results(ids, timed_out_ms)
        return in_pages(self._failure(one) if isinstance(one, FailedRead) else one for one in results)

    def present(self, ids: list[str]) -> set[str]:
        found: set[str] = set()
        for result in self._isolation(self._present).results(ids):
            if not isinstance(result, FailedRead):
                found |= result
            elif isinstance(result.error, TooSlow):
                # Not finding a row takes no time.
                found.add(result.id)
        return found

    def scan(self, cursor: str | None, limit: int) -> Page:
        after = read_cursor(self.reader.key, cursor)
        while True:
            try:
                loaded, position = self._page(after, limit)
                break
            except TooLarge:
                limit = max(1, limit // 8)
        loaded.failed = {_printable(object_id): reason for object_id, reason in loaded.failed.items()}
        return Page(loaded, write_cursor(self.reader.key, position))

    def count(self) -> int:
        with self._whole_type(), self._open_session() as session:
            return self.reader.count(session)

    def _isolation(self, read: Callable[[list[str], int], T]) -> Isolation[T]:
        return Isolation(
            self._slow,
            read,
            lambda object_id, timeout_ms: bool(self._load([object_id], timeout_ms).ids),
            lambda: self._list(None, 8, self._slow.probe_ms)[0],
        )

    def _load(self, ids: list[str], timeout_ms: int) -> LoadResult:
        max_bytes = _ONE_OBJECT_BYTES if len(ids) == 1 else MAX_READ_BYTES
        with self._open_session(self.reader.needs_snapshot, timeout_ms, max_bytes, not self.reader.is_plain) as session:
            return self._noting_witness(load_ids(session, self.reader, ids))

    def _present(self, ids: list[str], timeout_ms: int) -> set[str]:
        with self._open_session(timeout_ms=timeout_ms) as session:
            return present_ids(session, self.reader, ids)

    def _noting_witness(self, loaded: LoadResult) -> LoadResult:
        if loaded.ids:
            self._slow.witness = loaded.ids[0]
        return loaded

    def _failure(self, failed: FailedRead) -> LoadResult:
        loaded = LoadResult(self.reader.shape, failed={failed.id: shorten(failed.reason)})
        if isinstance(failed.error, BadData):
            with self._open_session() as session:
                if not can_be_key(session, self.reader, failed.id):
                    loaded.invalid.add(failed.id)
        return loaded

    def _page(self, after: Sequence[Any] | None, limit: int) -> tuple[LoadResult, list[Any] | None]:
        """Raises TooLarge only for a limit above one."""
        timeout_ms = self._slow.probe_ms if self._slow.full_try_at else self._slow.timeout_ms
        try:
            with self._open_session(bool(self.reader.layout.root.embeds), timeout_ms) as session:
                loaded, position = self.reader.page(session, after, limit)
            return self._noting_witness(loaded), position
        except (BadData, TooLarge, TooSlow) as error:
            if isinstance(error, TooLarge) and limit > 1:
                raise
            timed_out_ms = timeout_ms if isinstance(error, TooSlow) else 0
        with self._whole_type():
            return self._page_by_ids(after, limit, timed_out_ms)

    def _page_by_ids(self, after: Sequence[Any] | None, limit: int, timed_out_ms: int) -> tuple[LoadResult, Any]:
        key = self.reader.key
        one_integer = len(key) == 1 and key[0].kind is Kind.INTEGER and (after is None or type(after[0]) is int)
        slow_keys: list[str] = []
        try:
            ids, position = self._list(
                after, limit, self._slow.probe_ms if one_integer and self._slow.full_try_at else None
            )
        except TooSlow:
            if not one_integer:
                raise
            ids, slow_keys, through = self._list_around_slow_keys(after, limit)
            position = None if through is None else [through]
        found = LoadResult(self.reader.shape)
        for loaded in self.loads(ids, timed_out_ms):
            if size_of(merge(found, loaded)) > MAX_READ_BYTES:
                raise TooLarge
        if set(slow_keys).intersection(found.absent):
            raise TooSlow(self.reader.shape.type, "its keys cannot be listed within source.timeout_ms. Index the key.")
        return LoadResult(found.shape, found.ids, found.versions, found.documents, failed=found.failed), position

    def _list(
        self, after: Sequence[Any] | None, limit: int, timeout_ms: int | None, through: int | None = None
    ) -> tuple[list[str], list[Any] | None]:
        with self._open_session(timeout_ms=timeout_ms) as session:
            return self.reader.page_of_ids(session, after, limit, through)

    def _list_around_slow_keys(self, after: Sequence[Any] | None, limit: int) -> ListedKeys:
        bounds = self.reader.key[0].bounds

        def list_range(start: int, through: int, most: int) -> list[str]:
            return self._list([start] if start in bounds else None, most, self._slow.probe_ms, through)[0]

        start = bounds.start - 1 if after is None else after[0]
        return list_around_slow_keys(list_range, start, bounds.stop - 1, limit, list(self._slow.full_try_at))

    @contextmanager
    def _whole_type(self) -> Iterator[None]:
        """Around a statement whose failure cannot be laid on one object."""
        try:
            yield
        except BadData as error:
            detail = f"its keys cannot be listed: {error}. Correct the row or the query."
            raise TypeOutage(self.reader.shape.type, detail) from error


def _printable(object_id: str) -> str:
    return object_id.encode(errors="backslashreplace").decode()
