"""Capture on MySQL and MariaDB."""

from collections.abc import Sequence
from functools import cached_property

from db.capture.ids import mysql_id
from db.capture.model import PREFIX, Announcement, CaptureDialect, KeyColumn, Part, Step, TableName, part_name
from db.names import quote_mysql
from db.outbox import TABLE


class MysqlCapture(CaptureDialect):
    quote = staticmethod(quote_mysql)
    # While DDL waits for a table, every later statement on that table waits behind it.
    preamble = ("SET SESSION lock_wait_timeout = 2",)

    def find_table(self, schema: str | None, name: str) -> TableName | None:
        found = self._read(
            "SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema = %s"
            " AND table_name = %s AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')",
            schema or self._home,
            name,
        )
        return TableName(*found[0]) if found else None

    def columns(self, table: TableName) -> list[KeyColumn]:
        found = self._read(
            "SELECT column_name, lower(data_type) FROM information_schema.columns"
            " WHERE table_schema = %s AND table_name = %s",
            table.schema,
            table.name,
        )
        return [KeyColumn(*column) for column in found]

    def wanted(self, table: TableName, announcements: Sequence[Announcement]) -> list[Part]:
        parts = []
        for event in ("INSERT", "UPDATE", "DELETE"):
            body = "".join(self._statements(table, event, each) for each in announcements)
            definition = (
                f"AFTER {event} ON {self._qualified(table.schema, table.name)} FOR EACH ROW\n"
                "BEGIN\n"
                "  DECLARE old_id, new_id TEXT CHARACTER SET utf8mb4;\n"
                "  IF NOT (CAST(@restock_capture AS BINARY) <=> 'off') THEN\n"
                f"{body}"
                "  END IF;\n"
                "END"
            )
            name = part_name(table, event, definition)
            create = f"CREATE TRIGGER IF NOT EXISTS {self._qualified(table.schema, name)}\n{definition}"
            parts.append(Part(name, table, (create,)))
        return parts

    def installed(self) -> list[Part]:
        found = self._read(
            "SELECT trigger_schema, event_object_table, trigger_name, action_statement"
            " FROM information_schema.triggers WHERE locate(%s, trigger_name) = 1",
            PREFIX,
        )
        return [
            Part(name, TableName(schema, table), (f"DROP TRIGGER IF EXISTS {self._qualified(schema, name)}",))
            for schema, table, name, body in found
            # Other databases on this server may be sources too, each with an outbox of its own.
            if self._insert_from(schema) in body
        ]

    def script(self, steps: Sequence[Step]) -> str:
        statements = "\n\n".join(f"{statement}//" for step in steps for statement in step)
        return f"SET NAMES utf8mb4;\nDELIMITER //\n\n{statements}\n\nDELIMITER ;"

    @cached_property
    def _home(self) -> str:
        return str(self._read("SELECT DATABASE()")[0][0])

    def _qualified(self, schema: str, name: str) -> str:
        return self.quote(name) if schema == self._home else self.quote(schema, name)

    def _insert_from(self, schema: str) -> str:
        # Unqualified where possible, so that a copy restored under another name writes to its own outbox.
        return f"INSERT INTO {self.quote(TABLE) if schema == self._home else self.quote(self._home, TABLE)} "

    def _statements(self, table: TableName, event: str, announcement: Announcement) -> str:
        def read(row: str) -> str:
            key = [(f"{row}.{self.quote(column.name)}", column.type) for column in announcement.columns]
            return f"SET {row.lower()}_id = {mysql_id(key)};"

        def insert(variable: str, op: str, condition: str = "") -> str:
            return (
                f"IF {variable} IS NOT NULL{condition} THEN\n"
                f"      {self._insert_from(table.schema)}(type, id, op)"
                f" VALUES ('{announcement.type}', {variable}, {op});\n"
                "    END IF;"
            )

        appeared, vanished = f"'{announcement.appeared}'", f"'{announcement.vanished}'"
        same = "CAST(old_id AS BINARY) <=> CAST(new_id AS BINARY)"
        statements = {
            "INSERT": [read("NEW"), insert("new_id", appeared)],
            "DELETE": [read("OLD"), insert("old_id", vanished)],
            "UPDATE": [
                read("OLD"),
                read("NEW"),
                insert("old_id", vanished, f" AND NOT ({same})"),
                insert("new_id", f"IF({same}, 'update', {appeared})"),
            ],
        }
        return "".join(f"    {statement}\n" for statement in statements[event])
