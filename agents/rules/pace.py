"""How much to read at once."""

from schemas.objects import LoadResult

PAGE_BYTES = 4 * 1024 * 1024
# Until a load has found a document.
_UNSEEN_OBJECTS = 256


def next_read_size(size: int, got: int, least: int, most: int) -> int:
    return max(least, min(most, size + 100 if got >= size else size - 50))


class PageSize:
    """Objects in one load or scan: as many as fit a few megabytes, going by the documents seen last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._fitting = _UNSEEN_OBJECTS
        self.objects = min(most, 16)

    def learn(self, loaded: LoadResult) -> int:
        """Returns the size of the load's documents."""
        size = sum(map(len, loaded.documents))
        if size:
            self._fitting = PAGE_BYTES * len(loaded.documents) // size
        # A few small documents say little about the next thousands.
        self.objects = max(1, min(self._most, self._fitting, self.objects * 16))
        return size
