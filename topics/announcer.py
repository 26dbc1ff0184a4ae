"""Sends cache messages, for `restock publish` and the relay."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import repeat

from msgspec.structs import replace

from schemas.messages import CacheMessage, Op
from schemas.rows import ROUTED_HEADER, ChangedRows, encoded
from schemas.single_object import CACHE_MESSAGE
from topics.placement import partition_of, partitions_of, record_key
from topics.producer import Outgoing, RecordProducer

# With the longest ids, a record stays under half a megabyte.
IDS_PER_RECORD = 200
_SENDS_IN_FLIGHT = 4
_FEW_IDS = 1_000
# Long enough for an object's repeats to meet in a window, and short enough for every batcher to get its turn.
_SAME_PARTITION_SECONDS = 5
_PLACED = ("delete", "resync")


def pack(messages: Iterable[CacheMessage], topic: str, partitions: int) -> list[Outgoing]:
    """As few records as keep each object's changes in order, each on its objects' partition."""
    packs: list[tuple[int, CacheMessage]] = []
    filling: dict[tuple[int, str, Op, bool], int] = {}
    last_pack: dict[str, dict[str, int]] = defaultdict(dict)
    for message in messages:
        if message.op == "resync":
            packs.append((0, message))
            continue
        last = last_pack[message.type]
        places = partitions_of(message.type, message.ids, partitions)
        for object_id, version, partition in zip(message.ids, message.versions or repeat(None), places, strict=False):
            kind = (partition, message.type, message.op, message.committed)
            index = filling.get(kind, -1)
            if index <= last.get(object_id, -1) or len(packs[index][1].ids) == IDS_PER_RECORD:
                index = filling[kind] = len(packs)
                packs.append((partition, CacheMessage(message.type, message.op, committed=message.committed)))
            last[object_id] = index
            packs[index][1].ids.append(object_id)
            packs[index][1].versions.append(version)
    return list(_records(packs, topic))


def _in_parts(message: CacheMessage) -> Iterator[CacheMessage]:
    for start in range(0, len(message.ids), IDS_PER_RECORD):
        part = slice(start, start + IDS_PER_RECORD)
        yield replace(message, ids=message.ids[part], versions=message.versions[part])


def _records(packs: list[tuple[int, CacheMessage]], topic: str) -> Iterator[Outgoing]:
    for partition, message in packs:
        if message.versions.count(None) == len(message.versions):
            message.versions = []
        key = record_key(message.type, message.ids[0] if message.ids else "")
        yield Outgoing(topic, key, CACHE_MESSAGE.encode(message), partition)


def pack_rows(changes: Iterable[ChangedRows], topic: str, partitions: int) -> list[Outgoing]:
    """A table's rows share a partition, and so a window and a statement."""
    return [
        Outgoing(topic, record_key("table", change.table), value, partition_of("table", change.table, partitions))
        for change in changes
        for value in encoded(change)
    ]


class Announcer:
    """For one thread. Both calls block, and raise Outage if the broker does not confirm."""

    def __init__(self, producer: RecordProducer, topic: str, partitions: int) -> None:
        self._producer = producer
        self._topic = topic
        self._partitions = partitions
        self._in_flight: deque[tuple[Future[None], int]] = deque()
        # Messages given to `send`, from the first on, that the broker has confirmed.
        self.confirmed = 0

    def send(self, messages: Sequence[CacheMessage | ChangedRows], routed: bool = False) -> None:
        """Give it a few thousand at a time. It waits only when several such calls are unconfirmed.

        With `routed`, the objects lead to nothing that embeds their table, because the sender names such rows itself.
        """
        objects = (one for one in messages if isinstance(one, CacheMessage))
        self._send(messages, pack(objects, self._topic, self._partitions), routed)

    def send_committed(self, messages: Sequence[CacheMessage | ChangedRows], routed: bool) -> None:
        """Like `send`, for changes that need no order. A few all go to one partition: one request, and one window.

        A delete does not. It would overtake what an application has announced, which would then wait for the row.
        """
        objects = [one for one in messages if isinstance(one, CacheMessage)]
        if sum(len(one.ids) for one in objects) > _FEW_IDS:
            self.send(messages, routed)
            return
        partition = int(time.time() / _SAME_PARTITION_SECONDS) % self._partitions
        together = [(partition, part) for one in objects if one.op not in _PLACED for part in _in_parts(one)]
        placed = pack((one for one in objects if one.op in _PLACED), self._topic, self._partitions)
        self._send(messages, [*_records(together, self._topic), *placed], routed)

    def _send(self, messages: Sequence[CacheMessage | ChangedRows], records: list[Outgoing], routed: bool) -> None:
        if routed:
            records = [record._replace(headers={ROUTED_HEADER: b"1"}) for record in records]
        records += pack_rows((one for one in messages if isinstance(one, ChangedRows)), self._topic, self._partitions)
        self._in_flight.append((self._producer.send(records), len(messages)))
        self._await_all_but(_SENDS_IN_FLIGHT)

    def flush(self) -> None:
        self._await_all_but(0)

    def _await_all_but(self, left: int) -> None:
        while len(self._in_flight) > left:
            confirmation, count = self._in_flight.popleft()
            confirmation.result()
            self.confirmed += count
