"""What avro_shortcut.py saves over fastavro, in CPU time for each change: python -m bench.avro_decoding

It needs no server. The two take turns on the same records, and the medians are printed.
"""

import argparse
import statistics
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any
from unittest.mock import patch

from confluent_kafka import Message

from bench.report import table
from schemas.formats import CacheDecoder, KnownType
from schemas.formats.avro_shortcut import AvroShortcut
from schemas.groups import as_groups
from schemas.messages import CacheMessage
from schemas.single_object import CACHE_MESSAGE

# Changes in a packed record.
PACKED = 200


def reads(changes: int) -> Iterator[tuple[str, list[Any]]]:
    integers = [str(1_000_000 + number) for number in range(changes)]
    uuids = [str(uuid.UUID(int=number)) for number in range(changes)]
    for name, ids, size, versioned in (
        ("One change a record", integers, 1, False),
        ("One change a record, with a version", integers, 1, True),
        ("Packed, integer ids", integers, PACKED, False),
        ("Packed, UUIDs", uuids, PACKED, False),
        ("Packed, with versions", integers, PACKED, True),
    ):
        messages = (
            CacheMessage("track", "update", ids[at : at + size], [7] * size * versioned)
            for at in range(0, changes, size)
        )
        yield name, [Message(value=CACHE_MESSAGE.encode(one), offset=at) for at, one in enumerate(messages)]


@contextmanager
def without_shortcut() -> Iterator[None]:
    with patch.multiple(AvroShortcut, singles=lambda *_: None):
        yield


def microseconds_a_change(decoder: CacheDecoder, records: Sequence[Any]) -> float:
    """From records to groups, by the batcher's steps."""
    began = time.process_time()
    if (groups := decoder.decode_singles(records)) is None:
        decoded = decoder.decode_all(records)
        groups = as_groups(decoded.messages, decoded.offsets)
    return (time.process_time() - began) * 1e6 / sum(len(group.ids) for group in groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--changes", type=int, default=4000, help=f"in one read; a multiple of {PACKED}")
    options = parser.parse_args()

    decoder, rows = CacheDecoder({"track": KnownType("track")}), []
    for name, records in reads(options.changes):
        costs: dict[Any, list[float]] = {nullcontext: [], without_shortcut: []}
        for _ in range(options.rounds):
            for way, measured in costs.items():
                with way():
                    measured.append(microseconds_a_change(decoder, records))
        quick, plain = map(statistics.median, costs.values())
        rows.append((name, f"{quick:.2f}", f"{plain:.2f}", f"{plain - quick:.2f}"))
    print(table(("Records", "With the shortcut, µs", "fastavro alone, µs", "Saved, µs"), rows))


if __name__ == "__main__":
    main()
