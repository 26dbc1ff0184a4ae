"""How far each group is behind, and how quickly the brokers answer. It joins no group and commits nothing."""

import socket
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from typing import cast
from urllib.parse import urlsplit

from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]
from msgspec import Struct

from schemas.errors import Unreadable
from schemas.messages import Record
from schemas.single_object import BATCH_MESSAGE, DEAD_LETTER
from topics.cluster import Cluster, Layout
from topics.tail import Tail

_CONNECT_SECONDS = 0.5


class GroupLag(Struct):
    """One group's place in its topics."""

    # Records ever written, and those of them that the group has yet to commit.
    total: int = 0
    depth: int = 0
    # When the oldest of those was written, and when its changes were first announced.
    oldest_at: int | None = None
    announced_at: int | None = None


class Survey:
    """Every call blocks, and may raise Outage. Calls for different groups may run at once."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        # For each group and topic, the offsets last read and their times: a stuck group is read only once.
        self._oldest: dict[tuple[str, str], tuple[object, list[tuple[int, int]]]] = {}
        self._letters: tuple[object, Counter[str | None]] = (None, Counter())

    def round_trip_ms(self) -> float:
        cluster, started = self.cluster, time.perf_counter()
        with cluster.asking():
            cluster.admin.list_topics(cluster.names.control, timeout=cluster.timeout)
        return (time.perf_counter() - started) * 1000

    def is_merely_silent(self) -> bool:
        """After a request has timed out: a broker accepts connections, and no client has been turned away."""
        # An outage names the last error in place of a vague text, if there has been one.
        last_error = str(self.cluster.clients.outage("timed out")).lower()
        if "timed out" not in last_error and "timeout" not in last_error:
            return False
        for address in (self.cluster.settings.bootstrap_servers or "").split(","):
            with suppress(OSError, ValueError):
                parts = urlsplit("//" + address.strip().rpartition("://")[2])
                socket.create_connection((parts.hostname, parts.port or 9092), _CONNECT_SECONDS).close()
                return True
        return False

    def lag(self, layout: Layout, group: str, topics: Iterable[str]) -> GroupLag:
        cluster, lag, times = self.cluster, GroupLag(), []
        for topic in (name for name in topics if name in layout):
            topic_id, numbers = layout[topic].id, range(layout[topic].partitions)
            # Before the ends, so that a busy group is never ahead of them.
            committed = cluster.committed(group, topic, numbers)
            ends, starts = cluster.ends(topic, numbers), cluster.beginnings(topic, numbers)
            for number in numbers:
                if (found := committed.get(number)) and found.is_in(topic_id):
                    starts[number] = max(starts[number], found.offset)
                elif found is None and topic == cluster.names.batches:
                    # A new replica takes what came before it from the source, not from the log.
                    starts[number] = ends[number]
            pending = {number: start for number, start in starts.items() if start < ends[number]}
            lag.total += sum(ends.values())
            lag.depth += sum(ends[number] - start for number, start in pending.items())
            if self._oldest.get((group, topic), (None,))[0] != (topic_id, pending):
                self._oldest[group, topic] = (topic_id, pending), self._times_at(topic, pending)
            times += self._oldest[group, topic][1]
        if times:
            lag.oldest_at, lag.announced_at = map(min, zip(*times, strict=True))
        return lag

    def written_since(self, layout: Layout, topics: Iterable[str], since: int) -> int | None:
        """None on the embedded broker, which cannot look a time up."""
        cluster, count = self.cluster, 0
        if cluster.is_embedded():
            return None
        for topic in (name for name in topics if name in layout):
            numbers = range(layout[topic].partitions)
            spec = OffsetSpec.for_timestamp(since)
            asked = {TopicPartition(topic, number): spec for number in numbers}
            with cluster.asking():
                answers = cluster.admin.list_offsets(asked, request_timeout=cluster.timeout)
                firsts = {place.partition: answer.result().offset for place, answer in answers.items()}
            ends = cluster.ends(topic, numbers)
            count += sum(max(0, ends[number] - first) for number, first in firsts.items() if first >= 0)
        return count

    def open_letters(self, layout: Layout, most_records: int) -> Counter[str | None] | None:
        """By replica, with unreadable records under None. None if the topic is too long to read for this."""
        cluster, topic = self.cluster, self.cluster.names.dead_letters
        if topic not in layout:
            return Counter()
        numbers = range(layout[topic].partitions)
        ends = cluster.ends(topic, numbers)
        if sum(ends.values()) - sum(cluster.beginnings(topic, numbers).values()) > most_records:
            return None
        if any(ends.values()) and self._letters[0] != (layout[topic].id, ends):
            owners: dict[bytes | None, str | None] = {}
            with Tail(cluster, topic, dict.fromkeys(numbers)) as tail:
                for record in tail.to_end():
                    owners.pop(record.key(), None)
                    with suppress(Unreadable):
                        if (value := record.value()) is not None:
                            owners[record.key()] = DEAD_LETTER.decode(value).replica
            self._letters = (layout[topic].id, ends), Counter(owners.values())
        return self._letters[1] if any(ends.values()) else Counter()

    def _times_at(self, topic: str, offsets: Mapping[int, int]) -> list[tuple[int, int]]:
        """When the record at each offset was written, and when it was announced."""
        times = []
        for record in self._records_at(topic, offsets) if offsets else ():
            written_at = announced_at = record.timestamp()[1]
            if topic == self.cluster.names.batches:
                with suppress(Unreadable):
                    announced_at = BATCH_MESSAGE.decode(record.value() or b"").announced_at
            if written_at > 0:
                times.append((written_at, announced_at))
        return times

    def _records_at(self, topic: str, offsets: Mapping[int, int]) -> list[Record]:
        cluster, missing, records = self.cluster, set(offsets), []
        deadline = time.monotonic() + cluster.timeout
        with closing(cluster.clients.reader(cluster.names.reader_group)) as consumer:
            consumer.assign([TopicPartition(topic, number, offset) for number, offset in offsets.items()])
            while missing:
                if time.monotonic() > deadline:
                    raise cluster.clients.outage(f"reading {topic} timed out")
                if (message := consumer.poll(0.1)) is None:
                    continue
                error, record = message.error(), cast(Record, message)
                if error is not None and error.code() != KafkaError._PARTITION_EOF:
                    cluster.clients.note_error(error)
                elif record.partition() in missing:
                    missing.remove(record.partition())
                    # Or its backlog would be fetched while we wait for the other partitions.
                    consumer.pause([TopicPartition(topic, record.partition())])
                    if error is None:
                        records.append(record)
        return records
