"""Whether a log still goes on from where its reader stopped, and where to read on if it does not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from schemas.marks import Mark
from topics.cluster import Cluster, Topic
from topics.tail import records_at


class Place(NamedTuple):
    """The offset to read next, and one reader's marks, of which the furthest vouches for the others."""

    offset: int
    marks: Sequence[Mark | None] = ()

    @classmethod
    def after(cls, mark: Mark) -> Self:
        return cls(mark.offset + 1, [mark])


class Start(NamedTuple):
    offset: int
    # Of a record that the log has now.
    mark: Mark | None = None
    gap: str | None = None
    # The log lost its tail, so its offsets are used a second time.
    rewound: bool = False


@dataclass
class GapFinder:
    """Every call blocks, and may raise Outage."""

    cluster: Cluster

    def start(self, topic: str, partition: int, place: Place) -> Start:
        """After a gap, order the repair before reading on. It covers all that the start passes over."""
        start = self.starts(topic, {partition: place})[partition]
        if start.mark is None and start.offset > self.cluster.beginnings(topic, [partition])[partition]:
            record = records_at(self.cluster, topic, {partition: start.offset - 1}).get(partition)
            if record is not None and record.offset() < start.offset:
                return start._replace(mark=Mark.of(record))
        return start

    def starts(self, topic: str, places: Mapping[int, Place]) -> dict[int, Start]:
        if not places:
            return {}
        ends, firsts = self.cluster.ends(topic, places), self.cluster.beginnings(topic, places)
        # Of a record that retention has removed, nothing can be said.
        marks = {
            number: max((mark for mark in place.marks if mark and mark.offset >= firsts[number]), default=None)
            for number, place in places.items()
        }
        asked = {number: mark.offset for number, mark in marks.items() if mark and mark.offset < ends[number]}
        found = {number: Mark.of(record) for number, record in records_at(self.cluster, topic, asked).items()}
        starts = {}
        for number, (offset, _) in places.items():
            name, first, end, mark = f"{topic}[{number}]", firsts[number], ends[number], marks[number]
            if offset > end:
                starts[number] = Start(end, None, f"{name} ends before offset {offset}, which had been read", True)
            elif mark != found.get(number) and mark is not None:
                gap = f"{name} lost its tail: the record that was read at offset {mark.offset} is no longer there"
                starts[number] = Start(max(first, offset), None, gap, True)
            elif offset < first:
                starts[number] = Start(
                    first, None, f"{name} lost offsets {offset} to {first - 1} before they were read"
                )
            else:
                starts[number] = Start(offset, mark)
        return starts

    def batcher_start(self, topic: str, topic_id: str, partition: int, last_read: Mark | None) -> Start:
        cluster = self.cluster
        committed = cluster.committed(cluster.names.batcher_group, topic, [partition]).get(partition)
        if committed and not committed.is_in(topic_id):
            return Start(
                cluster.beginnings(topic, [partition])[partition], gap=f"{topic} was deleted and created again"
            )
        place = self.batcher_places(topic, topic_id, [partition])[partition]
        return self.start(topic, partition, Place(place.offset, [*place.marks, last_read]))

    def sent_marks(self, batches: Topic) -> dict[int, Mark]:
        """Of the last batch that a batcher is known to have sent to each partition."""
        names = self.cluster.names
        saved = self.cluster.committed(names.marks_group, names.batches, range(batches.partitions))
        return {number: one.mark for number, one in saved.items() if one.mark and one.topic_id == batches.id}

    def batcher_places(self, topic: str, topic_id: str, partitions: Sequence[int]) -> dict[int, Place]:
        cluster, places = self.cluster, dict.fromkeys(partitions, Place(0))
        marked = cluster.committed(cluster.names.marks_group, topic, partitions)
        for number, committed in cluster.committed(cluster.names.batcher_group, topic, partitions).items():
            if committed.is_in(topic_id):
                places[number] = Place(committed.offset)
            # An offset that a tool has set is taken at its word.
            if (beside := marked.get(number)) and beside.topic_id == committed.topic_id == topic_id:
                # The two are committed apart. What only one of them covers is read again.
                places[number] = Place(min(committed.offset, beside.offset), [beside.mark])
        return places
