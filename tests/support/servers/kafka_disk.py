"""What a crash or a restore does to the files of Kafka brokers that are not running."""

import shutil
import struct
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

# Of a record batch: base offset, length of the rest, attributes, last offset delta, producer id.
HEADER = struct.Struct(">qi9xhi16xq")
LENGTH_ENDS_AT = 12
TRANSACTIONAL, CONTROL = 0x10, 0x20


class RecordBatch(NamedTuple):
    position: int
    end_offset: int
    attributes: int
    producer_id: int


def cut_tails(data_folders, topic, records, partition=None):
    """Make every copy of each partition end at the same offset, at least `records` before the shortest one did.

    The cut falls between transactions, since one left open would hold up every reader. Returns {partition: end}.
    """
    copies = defaultdict(list)
    for data in data_folders:
        for log in data.glob(f"{topic}-*"):
            name, _, number = log.name.rpartition("-")
            if name == topic and partition in (None, int(number)):
                copies[int(number)].append(log)
        _demand_recovery(data)
    assert copies, f"{topic} has no log here"
    ends = {}
    for number, logs in copies.items():
        ends[number] = min(_end_without(log, records) for log in logs)
        for log in logs:
            _truncate(log, ends[number])
    return ends


@contextmanager
def backup_of(brokers):
    """Copy the brokers' logs, with group offsets and transactions. Gives a function that puts the copies back."""

    def restore():
        for number, broker in enumerate(brokers):
            assert not broker.pid, "kill or stop the brokers first"
            shutil.rmtree(broker.data)
            shutil.copytree(Path(folder, str(number)), broker.data)
            _demand_recovery(broker.data)

    with TemporaryDirectory(prefix="restock-kafka-backup-") as folder:
        for number, broker in enumerate(brokers):
            # Indexes are large sparse files, and recovery rebuilds them.
            shutil.copytree(broker.data, Path(folder, str(number)), ignore=shutil.ignore_patterns("*index"))
        yield restore


def _demand_recovery(data):
    for name in (".kafka_cleanshutdown", "recovery-point-offset-checkpoint"):
        (data / name).unlink(missing_ok=True)


def _batches(segment):
    content, position = segment.read_bytes(), 0
    while position + HEADER.size <= len(content):
        base, length, attributes, last, producer_id = HEADER.unpack_from(content, position)
        if position + LENGTH_ENDS_AT + length > len(content):
            return
        yield RecordBatch(position, base + last + 1, attributes, producer_id)
        position += LENGTH_ENDS_AT + length


def _end_without(log, records):
    segments = sorted(log.glob("*.log"))
    end = int(segments[0].stem)
    between_transactions, in_transaction = [end], set()
    for segment in segments:
        for batch in _batches(segment):
            end = batch.end_offset
            if batch.attributes & CONTROL:
                in_transaction.discard(batch.producer_id)
            elif batch.attributes & TRANSACTIONAL:
                in_transaction.add(batch.producer_id)
            if not in_transaction:
                between_transactions.append(end)
    return max((offset for offset in between_transactions if offset <= end - records), default=between_transactions[0])


def _truncate(log, end):
    for segment in log.glob("*.log"):
        if int(segment.stem) > end:
            segment.unlink()
        elif lost := next((batch for batch in _batches(segment) if batch.end_offset > end), None):
            with segment.open("r+b") as file:
                file.truncate(lost.position)
    for derived in (*log.glob("*index"), *log.glob("*.snapshot")):
        derived.unlink()
