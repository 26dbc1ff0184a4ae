"""Capture on SQLite."""

from collections.abc import Sequence

from db.capture.ids import sqlite_id
from db.capture.model import PREFIX, Announcement, Column, Dialect, Part, Step, Table, part_name
from db.outbox import TABLE

# SQLite has one writer and no variables, so the off switch is a resync that no relay has taken yet.
# It is sent after this write commits, and so covers it. It cannot be left on by mistake.
_UNTAKEN_RESYNC = "op = 'resync' AND id IS NULL AND leased_until = 0"


class Sqlite(Dialect):
    def find_table(self, schema: str | None, name: str) -> Table | None:
        found = self._read(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0"
            " AND name = ? COLLATE NOCASE",
            name,
        )
        return Table("main", found[0][0]) if found else None

    def columns(self, table: Table) -> list[Column]:
        found = self._read("SELECT name, lower(type) FROM pragma_table_xinfo(?)", table.name)
        return [Column(name, declared.partition("(")[0].strip()) for name, declared in found]

    def beside_outbox(self) -> Step:
        return (f"CREATE INDEX IF NOT EXISTS {TABLE}_resyncs ON {TABLE} (type) WHERE {_UNTAKEN_RESYNC}",)

    def wanted(self, table: Table, announcements: Sequence[Announcement]) -> list[Part]:
        parts = []
        for event in ("INSERT", "UPDATE", "DELETE"):
            body = "".join(line for each in announcements for line in self._statements(event, each))
            definition = f"AFTER {event} ON {self.quote(table.name)}\nBEGIN\n{body}END"
            name = part_name(table, event, definition)
            parts.append(Part(name, table, (f"CREATE TRIGGER IF NOT EXISTS {name}\n{definition}",)))
        return parts

    def installed(self) -> list[Part]:
        found = self._read(
            "SELECT name, tbl_name FROM sqlite_master WHERE type = 'trigger' AND name GLOB ?", f"{PREFIX}*"
        )
        return [
            Part(name, Table("main", table), (f"DROP TRIGGER IF EXISTS {self.quote(name)}",))
            for name, table in found
        ]

    def _statements(self, event: str, announcement: Announcement) -> list[str]:
        old, new = (
            sqlite_id([(f"{row}.{self.quote(column.name)}", column.type) for column in announcement.columns])
            for row in ("OLD", "NEW")
        )
        appeared, vanished = f"'{announcement.appeared}'", f"'{announcement.vanished}'"
        if event == "INSERT":
            return [_insert(announcement, new, appeared)]
        if event == "DELETE":
            return [_insert(announcement, old, vanished)]
        moved = f"({old}) COLLATE BINARY IS NOT ({new})"
        return [
            _insert(announcement, old, vanished, f" AND {moved}"),
            _insert(announcement, new, f"CASE WHEN {moved} THEN {appeared} ELSE 'update' END"),
        ]


def _insert(announcement: Announcement, object_id: str, op: str, condition: str = "") -> str:
    return (
        f"  INSERT INTO {TABLE} (type, id, op)\n"
        f"  SELECT '{announcement.type}', {object_id}, {op}\n"
        f"  WHERE ({object_id}) IS NOT NULL{condition}\n"
        f"    AND NOT EXISTS (SELECT 1 FROM {TABLE}\n"
        f"      WHERE type = '{announcement.type}' AND {_UNTAKEN_RESYNC});\n"
    )
