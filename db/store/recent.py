"""The documents and log records that this process has just written, so that its readers need not ask the store."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, repeat
from operator import attrgetter
from threading import Lock

from db.store.log_writes import Appended
from schemas.changes import LogPosition, LogRecord, PresentObjects
from schemas.limits import PAGE_BYTES
from schemas.objects import LoadResult

# What an entry costs besides its document, so that tiny documents are bounded too.
_ENTRY_BYTES = 64
_MOST_IDS, _MOST_RECORDS = 100_000, 1_000

# A version and a document.
_Entry = tuple[int | None, str | None]
_Objects = dict[str, dict[str, _Entry]]


class RecentWrites:
    """It answers only for partitions whose every record, up to the log's end, was written here."""

    def __init__(self) -> None:
        # Off in a process that has no sink, and whose feed nobody has asked for.
        self.is_kept = False
        self._lock = Lock()
        # When the newer is full it becomes the older.
        self._newer: _Objects = defaultdict(dict)
        self._older: _Objects = defaultdict(dict)
        self._size = 0
        # For each partition, the last record noted.
        self._through: dict[int, int] = {}
        self._epoch: int | None = None
        # By partition and the sequence before it, oldest first.
        self._records: dict[tuple[int, int], LogRecord] = {}
        self._ids_in_records = 0

    def note(self, logged: Appended, written: Sequence[tuple[LoadResult, list[str]]]) -> None:
        """After a commit: its records, and the loads with what changed."""
        sequence, previous, ids = logged
        with self._lock:
            for number, before in previous.items():
                # Only after a restore is there another.
                if (other := self._records.pop((number, before), None)) is not None:
                    self._ids_in_records -= _size(other)
                self._records[number, before] = record = LogRecord(number, sequence, ids[number])
                self._ids_in_records += _size(record)
            while self._ids_in_records > _MOST_IDS or len(self._records) > _MOST_RECORDS:
                self._ids_in_records -= _size(self._records.pop(next(iter(self._records))))
            if any(self._through.get(number, before) != before for number, before in previous.items()):
                # Someone else has written in between.
                self._forget()
            if self._size >= 2 * PAGE_BYTES:
                self._newer, self._older, self._size = defaultdict(dict), self._newer, 0
            self._through |= dict.fromkeys(previous, sequence)
            for loaded, changed in written:
                entries, count = _entries(loaded), len(loaded.ids) + len(loaded.gone)
                if len(changed) < count:
                    # An object that did not change may be of a partition that has no record here.
                    entries = zip(changed, map(dict(entries).__getitem__, changed), strict=True)
                self._newer[loaded.shape.type].update(entries)
                self._size += (sum(map(len, loaded.documents)) + _ENTRY_BYTES * count) if changed else 0

    def records(self, starts: Mapping[int, int], ends: LogPosition, limit: int) -> list[LogRecord] | None:
        """Like ChangeLog.records. None unless each partition's records are all known, from its start to its end."""
        found = []
        with self._lock:
            for number, at in starts.items():
                while at != ends.sequences[number]:
                    if (record := self._records.get((number, at))) is None:
                        return None
                    found.append(record)
                    at = record.sequence
        found.sort(key=attrgetter("sequence", "partition"))
        return found[: 1 + sum(total < limit for total in accumulate(map(_size, found)))]

    def forget_records(self) -> None:
        with self._lock:
            self._records, self._ids_in_records = {}, 0

    def present(self, type_name: str, ids: Sequence[str], ends: LogPosition) -> PresentObjects | None:
        """As at `ends` or later, which has these objects' partitions. None unless all are known."""
        with self._lock:
            if ends.epoch != self._epoch:
                # Objects may have moved to other partitions.
                self._epoch = ends.epoch
                self._forget()
            if any(self._through.get(number, -1) < end for number, end in ends.sequences.items()):
                return None
            newer, older = self._newer[type_name].get, self._older[type_name]
            try:
                found = [newer(one) or older[one] for one in ids]
            except KeyError:
                return None
        return PresentObjects(ends, list(ids), [one[0] for one in found], [one[1] for one in found])

    def _forget(self) -> None:
        self._newer, self._older, self._size, self._through = defaultdict(dict), defaultdict(dict), 0, {}


def _size(record: LogRecord) -> int:
    return sum(map(len, record.ids.values()))


def _entries(loaded: LoadResult) -> Iterator[tuple[str, _Entry]]:
    found = zip(loaded.ids, zip(loaded.versions, loaded.documents, strict=True), strict=True)
    return chain(found, zip(loaded.gone, repeat((None, None))))
