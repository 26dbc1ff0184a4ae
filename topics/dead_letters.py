"""The open dead letters in the topic. A letter is open if the last record with its key has a value."""

from collections.abc import Callable, Generator, Iterable, Iterator, MutableMapping

from schemas.errors import Unreadable
from schemas.messages import DeadLetter, Record
from schemas.single_object import DEAD_LETTER
from topics.catalogue import Catalogue
from topics.cluster import Cluster
from topics.producer import Outgoing
from topics.tail import Tail

Wanted = Callable[[DeadLetter], bool]


def is_unreadable_record(letter: DeadLetter) -> bool:
    return letter.replica is None


def letter_record(names: Catalogue, letter_id: str, letter: DeadLetter | None) -> Outgoing:
    """Opens or rewrites a letter, or with None closes it."""
    value = None if letter is None else DEAD_LETTER.encode(letter)
    return Outgoing(names.dead_letters, letter_id.encode(), value)


def replay_record(cluster: Cluster, letter: DeadLetter) -> Outgoing:
    """The letter itself goes to the batcher, which reads the record inside and closes or rewrites the letter."""
    return Outgoing(cluster.names.cache_messages, letter.record_key, DEAD_LETTER.encode(letter))


class OpenLetters:
    """Follows the topic, and holds only the offset of each open letter that is wanted."""

    def __init__(
        self, cluster: Cluster, partitions: int, wanted: Wanted, offsets: MutableMapping[bytes, int] | None = None
    ) -> None:
        """Give an empty `offsets` on disk where the letters may be too many for memory."""
        self._cluster = cluster
        self._partitions = partitions
        self._wanted = wanted
        self._tail = self._new_tail()
        self._offsets = {} if offsets is None else offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def catch_up(self) -> None:
        for record, letter in _letters(self._tail.to_end()):
            if letter is not None and self._wanted(letter):
                self._offsets[record.key() or b""] = record.offset()
            else:
                self._offsets.pop(record.key() or b"", None)

    def __iter__(self) -> Generator[DeadLetter, None, None]:
        """The letters that were open at the last `catch_up`, read again one at a time."""
        if self._offsets:
            with self._new_tail() as tail:
                for record, letter in _letters(tail.to_end()):
                    if letter is not None and self._offsets.get(record.key() or b"") == record.offset():
                        yield letter

    def close(self) -> None:
        self._tail.close()

    def _new_tail(self) -> Tail:
        return Tail(self._cluster, self._cluster.names.dead_letters, dict.fromkeys(range(self._partitions)))


def _letters(records: Iterable[Record]) -> Iterator[tuple[Record, DeadLetter | None]]:
    for record in records:
        value = record.value()
        try:
            yield record, None if value is None else DEAD_LETTER.decode(value)
        except Unreadable:
            # Not ours, so it opens nothing.
            continue
