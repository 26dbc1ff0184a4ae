"""Tells drift from differences that a change on its way explains."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import msgspec

from agents.reconcile.compare import Compared, Reconciler
from schemas.errors import Outage

# Time for an application that announces after its commit to do so.
ANNOUNCE_GRACE_SECONDS = 1.0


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
    reconciler: Reconciler, pages: Iterable[Compared], let_changes_arrive: Callable[[], bool]
) -> Iterator[Compared]:
    """Yields progress, then drift: the differences that no change on its way can explain.

    `let_changes_arrive` returns False if no worker runs. Then no load is coming, and every difference is drift.
    """
    with DifferenceSpool() as suspects:
        for page in pages:
            suspects.add(page)
            yield Compared(page.type, page.checked, [])
        if not (suspects.count and let_changes_arrive()):
            yield from suspects
            return
        with DifferenceSpool(map(reconciler.recheck, suspects)) as remaining:
            # On a busy type, a row can go and come back just as it was between two loads.
            if 0 < remaining.count < suspects.count:
                let_changes_arrive()
                yield from map(reconciler.recheck, remaining)
            else:
                yield from remaining
