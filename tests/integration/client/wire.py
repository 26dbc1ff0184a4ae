"""Reads what was sent, with the reference Avro library and none of the client's code."""

import io
from collections import namedtuple
from pathlib import Path

import avro.io
import avro.schema
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]
SCHEMA = avro.schema.parse((ROOT / "schemas" / "cache_message.avsc").read_text())
HEADER = b"\xc3\x01" + SCHEMA.fingerprint("CRC-64-AVRO")

Sent = namedtuple("Sent", "type id op version committed")


def decode(value):
    assert value[:10] == HEADER
    body = io.BytesIO(value[10:])
    message = avro.io.DatumReader(SCHEMA).read(avro.io.BinaryDecoder(body))
    assert body.read() == b""
    return message


def changes_of(value):
    message = decode(value)
    ids = message["ids"] or [None]
    return [
        Sent(message["type"], id, message["op"], version, message["committed"])
        for id, version in zip(ids, message["versions"] or [None] * len(ids), strict=True)
    ]


class Topic:
    """A prefix's cache-message topic. Each read returns what has arrived since the last."""

    def __init__(self, servers, prefix, partitions=3):
        self.servers, self.prefix, self.partitions = servers, prefix, partitions
        self.name = f"{prefix}.cache-messages"
        self._read_up_to = [0] * partitions
        self._consumer = Consumer({"bootstrap.servers": servers, "group.id": prefix, "fetch.wait.max.ms": 10})

    def create(self, **config):
        admin = AdminClient({"bootstrap.servers": self.servers})
        admin.create_topics([NewTopic(self.name, self.partitions, config=config)])[self.name].result()
        eventually(self._ends)
        self._consumer.assign([TopicPartition(self.name, p, OFFSET_BEGINNING) for p in range(self.partitions)])
        return self

    def records(self):
        ends = eventually(self._ends)
        count = sum(ends) - sum(self._read_up_to)
        records = self._consumer.consume(count, 30) if count else []
        assert [record.error() for record in records] == [None] * count
        self._read_up_to = ends
        return records

    def changes(self):
        return [change for record in self.records() for change in changes_of(record.value())]

    def close(self):
        self._consumer.close()

    def _ends(self):
        try:
            return [
                self._consumer.get_watermark_offsets(TopicPartition(self.name, partition), 10)[1]
                for partition in range(self.partitions)
            ]
        except KafkaException:  # A new partition has no leader for a moment.
            return None
