"""The consumer hands over every record, once and in order, whenever it is told to seek, pause or resume."""

import random
import time
from collections import defaultdict
from contextlib import closing

import pytest

from tests.support.waiting import eventually
from topics.cluster import Cluster
from topics.consumer import Cursor, GroupConsumer
from topics.settings import KafkaSettings

# Little is prefetched, so that a backlog is still at the broker when something goes wrong.
SMALL_FETCHES = {"queued.min.messages": 10, "max.partition.fetch.bytes": 1024, "fetch.wait.max.ms": 600}


class Reader:
    """Starts each partition at 0 as soon as it is assigned, and keeps the offsets that each cursor brought."""

    def __init__(self, cluster):
        self.cursors, self.offsets, self.errors = {}, defaultdict(list), []
        self.limit, self.seconds_per_read = 20, 0
        self.consumer = GroupConsumer(cluster.clients, cluster.names.batcher_group, [cluster.names.batches], self)
        self.consumer.start(self)

    def seek(self, partition, offset):
        cursor = self.cursors[partition] = Cursor(partition, offset)
        self.offsets[cursor] = list(range(offset))
        self.consumer.seek(cursor)

    def reached(self, partition):
        return self.cursors[partition].offset

    def skipped(self):
        return [cursor for cursor, read in self.offsets.items() if read != list(range(cursor.offset))]

    def close(self):
        self.consumer.close(10)
        assert not self.errors

    def assigned(self, partition):
        self.seek(partition, 0)

    def revoked(self, partition):
        del self.cursors[partition]

    def read(self, cursor, records, next_offset):
        self.offsets[cursor] += [record.offset() for record in records]
        time.sleep(self.seconds_per_read)

    def failed(self, error):
        self.errors.append(error)

    def room(self):
        return self.limit

    def linger_ms(self):
        return 15

    def got(self, count):
        pass


@pytest.fixture
def cluster(system):
    settings = KafkaSettings(
        bootstrap_servers=system.bootstrap_servers, prefix=system.prefix, partitions=2, client=SMALL_FETCHES
    )
    cluster = Cluster(settings, timeout=30)
    cluster.create(spec for spec in cluster.names.specs() if spec.name == cluster.names.batches)
    return cluster


def fill(system, partition, count):
    for _ in range(count // 20):
        system.produce(*[(None, bytes(100))] * 20, queue="batches", partition=partition)


def test_a_partition_with_a_backlog_is_taken_over_while_another_is_idle(system, cluster):
    """The idle partition's long fetch delays the client's question for the log's end, until after our seek."""
    with closing(Reader(cluster)) as staying:
        with closing(Reader(cluster)) as leaving:
            eventually(lambda: len(staying.cursors) == len(leaving.cursors) == 1)
            [partition] = leaving.cursors
            fill(system, partition.number, 200)
        staying.seconds_per_read = 0.2
        eventually(lambda: partition in staying.cursors and staying.reached(partition) == 200)
    assert not staying.skipped()


def test_seeks_and_pauses_come_at_any_time(system, cluster):
    chance = random.Random(1)
    for partition in (0, 1):
        fill(system, partition, 600)
    with closing(Reader(cluster)) as reader:
        eventually(lambda: len(reader.cursors) == 2)
        reader.seconds_per_read = 0.02
        for round_ in range(6):
            partition = chance.choice(sorted(reader.cursors))
            if round_ % 3 == 0:
                reader.limit = 0
                eventually(lambda: reader.consumer._paused)
            start = chance.randrange(400)
            reader.seek(partition, start)
            reader.limit = chance.choice([1, 7, 50])
            eventually(lambda: reader.reached(partition) > start)  # noqa: B023
        reader.limit, reader.seconds_per_read = 100, 0
        eventually(lambda: all(reader.reached(partition) == 600 for partition in reader.cursors))
    assert not reader.skipped()
