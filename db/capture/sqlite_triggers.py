"""The triggers of capture on SQLite."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from db.capture.ids import sqlite_id
from db.capture.model import REMEMBERED, Announcement, Duty, TableName, WantedPart, part_name
from db.names import quote
from db.outbox.table import TABLE, UNTAKEN_RESYNC

COMMENTED = "\nBEGIN\n  /* "
_DIRECTION = re.compile(r"\b(ASC|DESC)\s*$", re.I)
_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|(?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|[\w$]+|.""", re.S)


class UniqueKey(NamedTuple):
    # Each an expression and its collation.
    terms: tuple[tuple[str, str], ...]
    # Of a partial index.
    condition: str
    # Those that the terms and the condition may read.
    columns: tuple[str, ...]


@lru_cache(REMEMBERED)
def unique_key(terms: tuple[tuple[str | None, str], ...], sql: str | None, columns: tuple[str, ...]) -> UniqueKey:
    """A term's column is None for an expression. Only the index's own statement has those, and its condition."""
    tokens = [" " if token.startswith(("--", "/*")) else token for token in _TOKEN.findall(sql or "(")]
    tokens = tokens[tokens.index("(") + 1 :]
    pieces, depth = [""], 1
    for token in tokens:
        if depth == 1 and token in (",", ")"):
            pieces.append("")
            # Past the list, nothing is split.
            depth = 1 if token == "," else len(tokens) + 2
        else:
            pieces[-1] += token
            depth += (token == "(") - (token == ")")
    written = tuple(
        (quote(column) if column else f"({_DIRECTION.sub('', pieces[place]).strip()})", collation)
        for place, (column, collation) in enumerate(terms)
    )
    named = {token.strip('"`[]').lower() for token in tokens}
    read = [name for name in columns if name.lower() in named or any(name == column for column, _ in terms)]
    return UniqueKey(written, re.sub(r"(?i)^\s*WHERE", "", pieces[-1]).strip(), tuple(read))


@lru_cache(REMEMBERED)
def parts(table: TableName, announcement: Announcement, unique: tuple[UniqueKey, ...]) -> tuple[WantedPart, ...]:
    return *_row_parts(table, announcement), *_replace_parts(table, announcement, unique)


def _row_parts(table: TableName, announcement: Announcement) -> Iterator[WantedPart]:
    old, new = _id("OLD.", announcement), _id("NEW.", announcement)
    appeared, vanished = f"'{announcement.appeared}'", f"'{announcement.vanished}'"
    moved = f"({old}) COLLATE BINARY IS NOT ({new})"
    # One insert to a trigger, with its conditions in WHEN: INSERT ... SELECT would use a temporary table.
    for event, object_id, op, condition in [
        ("INSERT", new, appeared, ""),
        ("UPDATE", new, f"iif({moved}, {appeared}, 'update')", ""),
        ("UPDATE", old, vanished, f"{moved}\n  AND "),
        ("DELETE", old, vanished, ""),
    ]:
        head = f"AFTER {event} ON {quote(table.name)}\nWHEN {condition}({object_id}) IS NOT NULL\n{_on(announcement)}"
        insert = f"  INSERT INTO {TABLE} (type, id, op) VALUES ('{announcement.type}', {object_id}, {op});\n"
        definition = f"{head}BEGIN\n{announcement.comment}{insert}END"
        yield _part(table, event, definition, Duty(announcement.type, None, f"{head}BEGIN\n{insert}END"))


def _replace_parts(table: TableName, announcement: Announcement, unique: tuple[UniqueKey, ...]) -> Iterator[WantedPart]:
    """OR REPLACE deletes the rows that are in a write's way, and fires no trigger for them."""
    own = {(quote(column.name), "BINARY") for column in announcement.columns}
    held, new = _id("", announcement), _id("NEW.", announcement)
    for key in unique:
        # Then the row in the way has the written row's id.
        if own <= {(term, collation.upper()) for term, collation in key.terms}:
            continue
        names = [quote(name) for name in key.columns]
        written = f"(SELECT {', '.join(f'NEW.{name} AS {name}' for name in names) or 1})"
        tests = [
            f"{term} COLLATE {quote(collation)} = "
            + (f"NEW.{term}" if term in names else f"(SELECT {term} FROM {written})")
            for term, collation in key.terms
        ]
        tests += [f"({key.condition})"] if key.condition else []
        rows = f"FROM {quote(table.name)} WHERE {' AND '.join(tests)} AND ({held}) IS NOT NULL"
        rows += f" AND ({held}) COLLATE BINARY IS NOT ({new})"
        changed = " OR ".join(f"OLD.{name} COLLATE BINARY IS NOT NEW.{name}" for name in names) or "1"
        for event, condition in [("INSERT", ""), ("UPDATE", f"({changed}) AND ")]:
            # A refresh, because OR IGNORE leaves the row.
            definition = (
                f"BEFORE {event} ON {quote(table.name)}\nWHEN {condition}EXISTS (SELECT 1 {rows})\n{_on(announcement)}"
                f"BEGIN\n{announcement.comment}"
                f"  INSERT INTO {TABLE} (type, id, op)\n"
                f"  VALUES ('{announcement.type}', (SELECT {held} {rows}), 'refresh');\n"
                "END"
            )
            part = _part(table, event, definition, Duty(announcement.type))
            yield part._replace(writes="the rows that OR REPLACE deletes", precaution=True)


def _part(table: TableName, event: str, definition: str, duty: Duty) -> WantedPart:
    name = part_name(table, event, definition)
    return WantedPart(name, table, (f"CREATE TRIGGER IF NOT EXISTS {name}\n{definition}",), (duty,))


def _on(announcement: Announcement) -> str:
    return f"  AND NOT EXISTS (SELECT 1 FROM {TABLE} WHERE type = '{announcement.type}' AND {UNTAKEN_RESYNC})\n"


def _id(row: str, announcement: Announcement) -> str:
    return sqlite_id([(f"{row}{quote(column.name)}", column.type) for column in announcement.columns])
