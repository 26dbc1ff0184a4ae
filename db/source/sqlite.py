"""Reading SQLite."""

import base64
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from operator import itemgetter, length_hint
from time import monotonic
from typing import Annotated, Any

import msgspec

from db.source.session import VALUE_BYTES, Column, Columns, Constraints, ForeignKey, Row, SelectList, Session, Table
from db.source.sqlite_values import ANY_TIME, column_of
from schemas.errors import TooLarge
from schemas.limits import MAX_READ_BYTES
from schemas.objects import Kind

# Each check needs the GIL.
_STEPS_BETWEEN_CHECKS = 1_000_000
_decode_integers = msgspec.json.Decoder(list[Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]]).decode
_decode_plain = msgspec.json.Decoder(list[list[int | str | None]]).decode
_NOT_FOR_JSON = ("JSON cannot hold BLOB", "Could not decode to UTF-8", "malformed JSON", "too many", "Expression tree")
_UNIQUE_KEYS = """
SELECT i.name, c.name FROM pragma_index_list(?1, ?2) i JOIN pragma_index_info(i.name, ?2) c
WHERE i."unique" AND NOT i.partial ORDER BY i.name, c.seqno"""
# A foreign key may leave out the columns that it refers to, which are then the primary key.
_FOREIGN_KEYS = """
SELECT id, lower("table"), "from", coalesce("to", (SELECT name FROM pragma_table_info("table", ?2) WHERE pk = seq + 1))
FROM pragma_foreign_key_list(?1, ?2) ORDER BY id, seq"""
_BLOB_ID = re.compile(r"x'((?:[0-9a-f]{2})*)'")


class SqliteSession(Session):
    dynamic = True

    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Row]:
        with self._cursor() as cursor:
            return cursor.execute(sql, params).fetchall()

    def fetch_bounded(self, selection: SelectList, rest: str, params: Sequence[Any]) -> Sequence[Row]:
        rows, left, least = [], self.bytes_left, VALUE_BYTES * len(selection.expressions)
        # This refuses a single vast value before it is read.
        usual = self.raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, max(left, MAX_READ_BYTES))
        try:
            with self._cursor() as cursor:
                for row in cursor.execute(f"SELECT {selection.sql} {rest}", params):
                    if (left := left - sum(map(length_hint, row), least)) < 0:
                        raise TooLarge
                    rows.append(row)
        except sqlite3.DataError:
            raise TooLarge from None
        finally:
            self.raw.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual)
        self.bytes_left = left
        return rows

    def fetch_columns(self, selection: SelectList, rest: str, params: Sequence[Any], keys: int) -> Columns:
        """In one step if it can, during which other threads run: sqlite3 takes the GIL back for every row."""
        inexact: set[SelectList] = self.notes.setdefault("inexact", set())
        if selection.plain and selection not in inexact:
            # SQLite's JSON rounds reals and may take a blob for JSON. Any column can hold either.
            arrays = " || ',' || ".join(f"json_group_array({one})" for one in selection.expressions)
            kinds = " || ".join(f"typeof(max({one}))" for one in selection.expressions)
            # The arrays cannot be watched as they grow, so a row with more than its share of the bytes is an error.
            sizes = [f"ifnull(length(CAST({selection.expressions[at]} AS BLOB)), 0)" for at in selection.unbounded]
            small = f"CASE WHEN {' + '.join(sizes) or 0} > ? THEN abs({-(2**63)}) ELSE 1 END"
            try:
                statement = f"SELECT '[' || {arrays} || ']', {kinds} {rest} AND {small}"
                [(text, highest_kinds)] = self.fetch(statement, [*params, self.bytes_left // keys])
                if "blob" not in highest_kinds:
                    columns = _decode_plain(text)
                    return columns if columns[0] else ()
            except msgspec.DecodeError:
                pass
            except sqlite3.OperationalError as error:
                if str(error) == "integer overflow":
                    return super().fetch_columns(selection, rest, params, keys)
                if not str(error).startswith(_NOT_FOR_JSON):
                    raise
            inexact.add(selection)
        return super().fetch_columns(selection, rest, params, keys)

    def fetch_keys(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Row]:
        self.raw.text_factory = partial(bytes.decode, errors="surrogateescape")
        try:
            return self.fetch(sql, params)
        finally:
            self.raw.text_factory = str

    def table_names(self, schema: str | None, views: bool) -> list[str]:
        rows = self.fetch(f"SELECT name, type FROM {self.quote(schema or 'main')}.sqlite_master")
        if not views and sqlite3.sqlite_version_info >= (3, 37):
            # This list tells virtual tables, and the tables that hold their data, from ordinary ones.
            rows = self.fetch("SELECT name, type FROM pragma_table_list WHERE schema = ?", [schema or "main"])
        kinds = ("table", "view") if views else ("table",)
        return sorted(name for name, kind in rows if kind in kinds and not name.startswith("sqlite_"))

    def table(self, schema: str | None, name: str) -> Table | None:
        sql = "SELECT name, pk FROM pragma_table_xinfo(?, ?) WHERE hidden != 1"
        rows = self.fetch(sql, [name, schema or "main"])
        key = sorted((place, column) for column, place in rows if place)
        return Table(tuple(row[0] for row in rows), tuple(column for _, column in key)) if rows else None

    def constraints(self, schema: str | None, name: str) -> Constraints:
        schema, table = (schema or "main").lower(), self.table(schema, name)
        indexes = groupby(self.fetch(_UNIQUE_KEYS, [name, schema]), itemgetter(0))
        unique = [table.key if table else (), *(tuple(column for _, column in rows) for _, rows in indexes)]
        foreign = []
        for (_, target), rows in groupby(self.fetch(_FOREIGN_KEYS, [name, schema]), itemgetter(0, 1)):
            columns, target_columns = zip(*(row[2:] for row in rows), strict=True)
            if all(target_columns):
                foreign.append(ForeignKey(columns, (schema, target.lower()), target_columns))
        # An expression in an index has no column name.
        return Constraints((schema, name.lower()), tuple(key for key in unique if key and all(key)), tuple(foreign))

    def query_columns(self, relation: str) -> list[str]:
        names = [entry[0] for entry in self.raw.execute(f"SELECT * FROM {relation} t LIMIT 0").description]
        # SQLite renames the second `id` of a subquery to `id:1`.
        return [name[:-2] if name.endswith(":1") and name[:-2] in names else name for name in names]

    def describe(self, relation: str, names: Sequence[str]) -> list[Column]:
        select = f"SELECT {', '.join(map(self.ref, names))} FROM {relation} t"
        schema_version = self.fetch("PRAGMA schema_version")
        if self.notes.get("schema_version") != schema_version:
            self.notes.update(schema_version=schema_version, described={})
        described: dict[str, list[Column]] = self.notes["described"]
        if select not in described:
            described[select] = list(map(column_of, names, self._declared_types(select)))
        return described[select]

    def keys_per_statement(self, key: Sequence[Column], parts: Sequence[Sequence[str]]) -> int:
        if len(key) == 1 and key[0].kind in (Kind.INTEGER, Kind.TEXT, Kind.ANY):
            # Integers travel as one parameter. Any other id can take three of the 32,766, and they are rounded up.
            return 10_000 if key[0].kind is Kind.INTEGER else 8192
        if (
            len(key) > 1
            and len(parts[0]) > 500
            and all(map(_plain_values, key, parts))
            and not any(c.loose for c in key)
        ):
            return 10_000
        # Expressions nest at most 1000 deep, and each OR is a level.
        return 1024 if len(key) == 1 else 500

    def among(self, key: Sequence[Column], parts: Sequence[Sequence[str]], params: list[Any]) -> str:
        plain = list(map(_plain_values, key, parts))
        if len(key) == 1 and key[0].kind is Kind.INTEGER and plain[0]:
            params.append(msgspec.json.encode(plain[0]).decode())
            return f"{self.refs(key)} IN (SELECT value FROM json_each(?))"
        if len(key) == 1:
            values = plain[0] or [value for text in parts[0] for value in _candidates(key[0], text)]
            return self._one_of(key[0], values, params)
        if all(plain) and not any(column.loose for column in key):
            params.append(msgspec.json.encode(list(zip(*plain, strict=True))).decode())
            picks = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(len(key)))
            # SQLite 3.40 uses only those columns of an index that are typed like the row's first
            # value. A constant has no type. The same goes for collations, so loose keys take the long way.
            return f"(0, {self.refs(key)}) IN (SELECT 0, {picks} FROM json_each(?))"
        rows = [
            " AND ".join(self._one_of(c, _candidates(c, text), params) for c, text in zip(key, texts, strict=True))
            for texts in zip(*parts, strict=True)
        ]
        return f"({' OR '.join(rows)})"

    def after(self, key: Sequence[Column], position: Sequence[Any], params: list[Any]) -> str:
        marks = []
        for value in position:
            try:
                params.append(value.encode().decode() if isinstance(value, str) else value)
                marks.append("?")
            except UnicodeEncodeError:
                params.append(value.encode(errors="surrogateescape"))
                marks.append("? || ''")
        return f"({self.refs(key)}) > ({', '.join(marks)})"

    def value(self, column: Column, text: str | None, params: list[Any]) -> str:
        is_text = text is None or column.kind in (Kind.TEXT, Kind.UUID, Kind.DATE, Kind.TIME, Kind.TIMESTAMP)
        params.append(text if is_text else _candidates(column, text or "")[-1])
        return "?"

    @contextmanager
    def _cursor(self) -> Iterator[sqlite3.Cursor]:
        deadline = monotonic() + self.timeout_ms / 1000
        self.raw.set_progress_handler(lambda: monotonic() > deadline, _STEPS_BETWEEN_CHECKS)
        cursor = self.raw.cursor()
        try:
            yield cursor
        finally:
            # A statement that failed half-way would keep its snapshot, and its lock.
            cursor.close()
            self.raw.set_progress_handler(None, 0)

    def _one_of(self, column: Column, values: Sequence[Any], params: list[Any]) -> str:
        # Repeating a value up to a round number keeps the statements few, and so in sqlite3's cache.
        count = len(values) + -len(values) % (1 << max(0, len(values).bit_length() - 4))
        params += values
        params += [values[-1]] * (count - len(values))
        return f"{self.ref(column.name)} IN (?{',?' * (count - 1)})"

    def _declared_types(self, select: str) -> list[str]:
        # sqlite3 reports none for a result, but SQLite does for a view. A temporary one is not in the file.
        self.fetch("BEGIN")
        try:
            self.fetch(f"CREATE TEMP VIEW restock_described AS {select}")
            columns = self.fetch("SELECT name, upper(type) FROM pragma_table_info('restock_described', 'temp')")
        finally:
            self.raw.rollback()
        # Newer releases of SQLite also say BLOB for a column that was declared without a type.
        origins = self._origins(select) if any(declared == "BLOB" for _, declared in columns) else []
        return ["" if declared == "BLOB" and not _is_blob(name, origins) else declared for name, declared in columns]

    def _origins(self, select: str) -> list[Row]:
        """The name and declared type of each table's column that a statement reads."""
        reads = set()

        def note(action: int, table: str, column: str, *_: str) -> int:
            if action == sqlite3.SQLITE_READ:
                reads.add((table, column))
            return sqlite3.SQLITE_OK

        self.raw.set_authorizer(note)
        try:
            self.fetch(f"{select} LIMIT 0")
        finally:
            self.raw.set_authorizer(None)
        tables = self.table_names(None, views=False)
        sql = "SELECT name, upper(type) FROM pragma_table_xinfo(?) WHERE name = ?"
        return [row for read in reads if read[0] in tables for row in self.fetch(sql, read)]


def _is_blob(name: str, origins: list[Row]) -> bool:
    namesakes = [origin for origin in origins if origin[0] == name]
    return any(declared == "BLOB" for _, declared in namesakes or origins)


def _plain_values(column: Column, texts: Sequence[str]) -> Sequence[Any]:
    """The values to look for, if each text stands for just one. Otherwise nothing."""
    if column.kind is Kind.INTEGER:
        with suppress(msgspec.DecodeError):
            numbers = _decode_integers(f"[{','.join(texts)}]")
            return numbers if len(numbers) == len(texts) else ()
    return texts if column.kind is Kind.TEXT and "x'" not in "".join(texts) else ()


def _candidates(column: Column, text: str) -> list[Any]:
    """Every stored value that could have this id."""
    found: list[Any] = [text]
    if blob := _BLOB_ID.fullmatch(text):
        found.append(bytes.fromhex(blob[1]))
    with suppress(ValueError):
        if column.kind is Kind.BYTES:
            found.append(base64.b64decode(text, validate=True))
        elif column.kind is Kind.BOOLEAN:
            found.append(["false", "true"].index(text))
        elif column.kind is Kind.TIMESTAMP and ANY_TIME.fullmatch(text):
            moment = datetime.fromisoformat(text)
            precisions = ["auto", "microseconds"] + ["milliseconds"] * (moment.microsecond % 1000 == 0)
            found += [moment.isoformat(gap, precision) for gap in " T" for precision in precisions]
    with suppress(ValueError, ArithmeticError):
        number = float(text)
        if column.kind is Kind.DECIMAL or text == repr(number) or text == str(int(text)):
            exact = Decimal(text)
            whole = abs(number) < 2**64 and exact % 1 == 0 and int(exact) in column.bounds
            found.append(int(exact) if whole else number)
    return found
