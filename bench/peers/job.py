"""The job that every peer does: decode changes, read their rows, and upsert them as documents.

It is as fast as we know how to write it by hand, with Restock's own upserts and durability, so that what differs is
the framework around it. It keeps no promise about early messages, frozen workers or gaps. Each peer runs in an
environment of its own, so this imports nothing from the project.
"""

import os
import sqlite3
from datetime import UTC, datetime
from functools import cache
from io import BytesIO
from itertools import starmap
from pathlib import Path

import fastavro
import msgspec
import psycopg

BATCH_SIZE = 10_000
# Every contender is frozen while its backlog is written, and must stay in its group meanwhile.
SESSION_MS = 120_000

_SQLITE_ROWS = (4, 16, 64, 256, 1024, 2048, 4096, 7000, 10_000)
_SELECT = "SELECT id, version, name, email, balance FROM item WHERE id"
_INSERT = "INSERT INTO restock_objects (type, id, version, document, applied_at)"
_ON_CONFLICT = (
    "ON CONFLICT (type, id) DO UPDATE SET"
    " version = excluded.version, document = excluded.document, applied_at = excluded.applied_at"
)
_SCHEMA = fastavro.schema.load_schema(str(Path(__file__).parents[2] / "schemas" / "cache_message.avsc"))


class Change(msgspec.Struct, gc=False):
    id: int


class Item(msgspec.Struct, gc=False):
    id: int
    version: int
    name: str
    email: str
    balance: int


_json = msgspec.json.Encoder()
_decode = msgspec.json.Decoder(Change).decode


def setting(name: str) -> str:
    return os.environ[f"BENCH_{name}"]


def ids_of(values: list[bytes]) -> list[int]:
    """Each object once, so that a hot one costs one read in a batch."""
    if values[0].startswith(b"{"):
        return list({_decode(value).id: None for value in values})
    return list({int(fastavro.schemaless_reader(BytesIO(value[10:]), _SCHEMA)["ids"][0]): None for value in values})


class Copier:
    def __init__(self, source_url: str, store_url: str) -> None:
        self.is_sqlite = source_url.startswith("sqlite")
        if self.is_sqlite:
            self.source, self.store = (
                sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
                for url in (source_url, store_url)
            )
            memory = "temp_store = MEMORY", "cache_size = -16000"
            for pragma in ("synchronous = NORMAL", "wal_autocheckpoint = 4000", *memory):
                self.store.execute(f"PRAGMA {pragma}")
        else:
            self.source, self.store = (psycopg.connect(url, autocommit=True) for url in (source_url, store_url))

    def copy(self, ids: list[int]) -> None:
        if self.is_sqlite:
            rows = self.source.execute(f"{_SELECT} IN (SELECT value FROM json_each(?))", [str(ids)]).fetchall()
        else:
            rows = self.source.execute(f"{_SELECT} = ANY(%s::bigint[])", ["{" + str(ids)[1:-1] + "}"]).fetchall()
        if not rows:
            return
        keys, versions = [str(row[0]) for row in rows], [row[1] for row in rows]
        items = list(starmap(Item, rows))
        if self.is_sqlite:
            self._write_sqlite(keys, versions, _json.encode_lines(items).decode().split("\n")[:-1])
        else:
            self.store.execute(
                f"{_INSERT} SELECT 'item', id, version::bigint, document, now() FROM ROWS FROM ("
                "jsonb_array_elements_text(%s::jsonb), jsonb_array_elements_text(%s::jsonb),"
                f" jsonb_array_elements(%s::jsonb)) AS loaded (id, version, document) {_ON_CONFLICT}",
                [_json.encode(column).decode() for column in (keys, versions, items)],
            )

    def _write_sqlite(self, keys: list[str], versions: list[int], documents: list[str]) -> None:
        rows, end = next(size for size in _SQLITE_ROWS if size >= len(keys)), 1 + 3 * len(keys)
        values: list[object] = [datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")] + [0] * (3 * rows)
        values[1:end:3], values[2:end:3], values[3:end:3] = keys, versions, documents
        with self.store:
            self.store.execute(_statement(rows), values)


@cache
def _statement(rows: int) -> str:
    values = ",".join(["(?,?,?)"] * rows)
    select = f"SELECT 'item', column1, column2, column3, ? FROM (VALUES {values}) WHERE column1 <> 0"
    return f"{_INSERT} {select} {_ON_CONFLICT}"
