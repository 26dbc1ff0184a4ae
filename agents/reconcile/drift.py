"""Tells drift from differences that a change on its way explains."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import msgspec
from msgspec.structs import replace

from agents.reconcile.compare import Compared
from schemas.control import Drift
from schemas.errors import Outage

# Time for an application that announces after its commit to do so.
ANNOUNCE_GRACE_SECONDS = 1.0
# Examples travel in heartbeats.
_EXAMPLES = 3
_EXAMPLE_CHARS = 64


class DifferenceSpool:
    """Pages of differences in a temporary file, however many there are."""

    def __init__(self, pages: Iterable[Compared] = ()) -> None:
        self.count = 0
        with _spooling():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        for page in pages:
            self.add(page)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with _spooling():
            self._file.close()

    def add(self, page: Compared) -> None:
        if page.differences:
            self.count += len(page.differences)
            page = Compared(page.type, 0, page.differences)
            with _spooling():
                self._file.write(msgspec.json.encode(page) + b"\n")
                self._file.flush()

    def __iter__(self) -> Iterator[Compared]:
        self._file.seek(0)
        return (msgspec.json.decode(line, type=Compared) for line in self._file)


@contextmanager
def _spooling() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        detail = f"differences cannot be noted in a temporary file ({error.strerror}). Make room, or set TMPDIR."
        raise Outage("store", detail) from error


def find_drift(
    recheck: Callable[[Compared], Compared], pages: Iterable[Compared], let_changes_arrive: Callable[[], bool]
) -> Iterator[Compared]:
    """Yields progress, then drift: the differences that no change on its way can explain.

    `let_changes_arrive` returns False if no worker runs. Then no load is coming, and every difference is drift.
    """
    with DifferenceSpool() as suspects:
        for page in pages:
            suspects.add(page)
            yield replace(page, differences=[])
        if not (suspects.count and let_changes_arrive()):
            yield from suspects
            return
        with DifferenceSpool(map(recheck, suspects)) as remaining:
            # A busy row can change and come back just as it was between two loads, and then nothing is written.
            if remaining.count:
                let_changes_arrive()
                yield from map(recheck, remaining)


def add_drift(drift: Drift | None, page: Compared, now: int) -> Drift:
    drift = drift or Drift(page.type, 0, 0, now, [])
    examples = [f"{one.kind} {one.id[:_EXAMPLE_CHARS]}" for one in page.differences[:_EXAMPLES]]
    count = drift.count + len(page.differences)
    return replace(drift, count=count, found_at=now, examples=(drift.examples + examples)[:_EXAMPLES])
