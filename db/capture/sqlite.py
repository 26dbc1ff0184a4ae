"""Capture on SQLite."""

from collections.abc import Iterator, Sequence

from db.capture.ids import sqlite_id
from db.capture.model import PREFIX, Announcement, CaptureDialect, KeyColumn, Part, Step, TableName, part_name
from db.outbox import TABLE

# SQLite has one writer and no variables, so the off switch is a resync that no relay has taken yet.
# It is sent after this write commits, and so covers it. It cannot be left on by mistake.
_UNTAKEN_RESYNC = "op = 'resync' AND id IS NULL AND leased_until = 0"


class SqliteCapture(CaptureDialect):
    def find_table(self, schema: str | None, name: str) -> TableName | None:
        found = self._read(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 AND name = ? COLLATE NOCASE",
            name,
        )
        return TableName("main", found[0][0]) if found else None

    def columns(self, table: TableName) -> list[KeyColumn]:
        found = self._read("SELECT name, lower(type) FROM pragma_table_xinfo(?)", table.name)
        return [KeyColumn(name, declared.partition("(")[0].strip()) for name, declared in found]

    def beside_outbox(self) -> Step:
        return (f"CREATE INDEX IF NOT EXISTS {TABLE}_resyncs ON {TABLE} (type) WHERE {_UNTAKEN_RESYNC}",)

    def wanted(self, table: TableName, announcements: Sequence[Announcement]) -> list[Part]:
        return [part for each in announcements for part in self._triggers(table, each)]

    def installed(self) -> list[Part]:
        found = self._read(
            "SELECT name, tbl_name FROM sqlite_master WHERE type = 'trigger' AND name GLOB ?", f"{PREFIX}*"
        )
        return [
            Part(name, TableName("main", table), (f"DROP TRIGGER IF EXISTS {self.quote(name)}",))
            for name, table in found
        ]

    def _triggers(self, table: TableName, announcement: Announcement) -> Iterator[Part]:
        old, new = (
            sqlite_id([(f"{row}.{self.quote(column.name)}", column.type) for column in announcement.columns])
            for row in ("OLD", "NEW")
        )
        appeared, vanished = f"'{announcement.appeared}'", f"'{announcement.vanished}'"
        moved = f"({old}) COLLATE BINARY IS NOT ({new})"
        paused = f"SELECT 1 FROM {TABLE} WHERE type = '{announcement.type}' AND {_UNTAKEN_RESYNC}"
        # One insert to a trigger, with its conditions in WHEN: INSERT ... SELECT would use a temporary table.
        for event, object_id, op, condition in [
            ("INSERT", new, appeared, ""),
            ("UPDATE", new, f"iif({moved}, {appeared}, 'update')", ""),
            ("UPDATE", old, vanished, f"{moved}\n  AND "),
            ("DELETE", old, vanished, ""),
        ]:
            definition = (
                f"AFTER {event} ON {self.quote(table.name)}\n"
                f"WHEN {condition}({object_id}) IS NOT NULL\n"
                f"  AND NOT EXISTS ({paused})\n"
                "BEGIN\n"
                f"  INSERT INTO {TABLE} (type, id, op) VALUES ('{announcement.type}', {object_id}, {op});\n"
                "END"
            )
            name = part_name(table, event, definition)
            yield Part(name, table, (f"CREATE TRIGGER IF NOT EXISTS {name}\n{definition}",))
