"""Capture on PostgreSQL."""

from collections.abc import Sequence
from functools import cached_property

from db.capture.ids import postgresql_id, postgresql_settings
from db.capture.model import PREFIX, Announcement, CaptureDialect, KeyColumn, Part, Step, TableName, part_name
from db.outbox import TABLE
from schemas.errors import Refused

_TRANSITIONS = {
    "INSERT": "REFERENCING NEW TABLE AS new_rows ",
    "UPDATE": "REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows ",
    "DELETE": "REFERENCING OLD TABLE AS old_rows ",
    "TRUNCATE": "",
}
_CLASSES = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_FAMILY = f"""
    WITH RECURSIVE family(oid) AS (
        SELECT to_regclass(%s)::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
    )
    SELECT n.nspname, c.relname, c.relispartition,
           c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent))
    FROM {_CLASSES} JOIN family ON family.oid = c.oid WHERE c.relkind IN ('r', 'p') ORDER BY 1, 2
"""
# Follows domains to their base type.
_COLUMNS = """
    WITH RECURSIVE typed(name, oid) AS (
        SELECT attname, atttypid FROM pg_attribute WHERE attrelid = to_regclass(%s)
        UNION SELECT name, typbasetype FROM typed JOIN pg_type USING (oid) WHERE typtype = 'd'
    )
    SELECT name, typname FROM typed JOIN pg_type USING (oid) WHERE typtype != 'd'
"""
_OUR_FUNCTIONS = """
    SELECT p.oid, p.proname FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE n.nspname = %s AND starts_with(p.proname, %s) AND p.prorettype = 'trigger'::regtype
"""


class PostgresqlCapture(CaptureDialect):
    # While DDL waits for a table, every later write to that table waits behind it.
    preamble = ("SET LOCAL lock_timeout = '2s'",)

    @property
    def outbox(self) -> str:
        return self.quote(self._home, TABLE)

    def find_table(self, schema: str | None, name: str) -> TableName | None:
        found = self._read(
            f"SELECT n.nspname, c.relname FROM {_CLASSES} WHERE c.oid = to_regclass(%s) AND c.relkind IN ('r', 'p')",
            self.quote(schema or None, name),
        )
        return TableName(*found[0]) if found else None

    def columns(self, table: TableName) -> list[KeyColumn]:
        return [KeyColumn(*column) for column in self._read(_COLUMNS, self.quote(table.schema, table.name))]

    def wanted(self, table: TableName, announcements: Sequence[Announcement]) -> list[Part]:
        family = self._read(_FAMILY, self.quote(table.schema, table.name))
        # A statement trigger misses a write that names another member of the table's family.
        by_row = any(related for *_, related in family)
        settings = postgresql_settings(column.type for each in announcements for column in each.columns)
        parts = []
        for event, transitions in _TRANSITIONS.items():
            each_row = by_row and event != "TRUNCATE"
            write = self._for_row if each_row else self._for_statement
            function = self._function(table, event, settings, [write(event, each) for each in announcements])
            parts.append(function)
            level = "FOR EACH ROW" if each_row else f"{transitions}FOR EACH STATEMENT"
            for schema, name, is_partition, _ in family:
                member = TableName(schema, name)
                # Partitions, future ones too, get their parent's row triggers by themselves.
                if not (each_row and is_partition and member != table):
                    create = (
                        f"CREATE OR REPLACE TRIGGER {function.name}\n"
                        f"AFTER {event} ON {self.quote(schema, name)} {level}\n"
                        f"EXECUTE FUNCTION {self.quote(self._home, function.name)}()"
                    )
                    parts.append(Part(function.name, member, (create,)))
        return parts

    def installed(self) -> list[Part]:
        triggers = self._read(
            f"SELECT tgname, n.nspname, c.relname, tgenabled IN ('O', 'A') FROM {_CLASSES}"
            f" JOIN pg_trigger ON tgrelid = c.oid JOIN ({_OUR_FUNCTIONS}) ours ON ours.oid = tgfoid"
            " WHERE tgparentid = 0",
            self._home,
            PREFIX,
        )
        return [
            Part(
                name,
                TableName(schema, table),
                (f"DROP TRIGGER IF EXISTS {self.quote(name)} ON {self.quote(schema, table)}",),
                enabled,
            )
            for name, schema, table, enabled in triggers
        ] + [
            Part(name, None, (f"DROP FUNCTION IF EXISTS {self.quote(self._home, name)}()",))
            for _, name in self._read(_OUR_FUNCTIONS, self._home, PREFIX)
        ]

    def script(self, steps: Sequence[Step]) -> str:
        return super().script([("BEGIN", *step, "COMMIT") if len(step) > 1 else step for step in steps])

    @cached_property
    def _home(self) -> str:
        """The schema of the outbox and the functions."""
        [(schema,)] = self._read(
            f"SELECT coalesce((SELECT nspname FROM {_CLASSES} WHERE c.oid = to_regclass(%s)), current_schema())",
            TABLE,
        )
        if schema is None:
            raise Refused(f"{self._database}: no schema on the search_path exists. Create one for {TABLE}.")
        return str(schema)

    def _function(self, table: TableName, event: str, settings: str, statements: list[str]) -> Part:
        body = (
            "#variable_conflict use_column\n"
            "BEGIN\n"
            "  IF current_setting('restock.capture', true) = 'off' THEN RETURN NULL; END IF;\n"
            f"{''.join(statements)}"
            "  RETURN NULL;\n"
            "END"
        )
        tag = "body"
        while f"${tag}$" in body:
            tag += "_"
        # It runs with its owner's rights: writers need none on the outbox, and must not steer it.
        definition = (
            "RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER\n"
            f"SET search_path = pg_catalog, pg_temp{settings}\nAS ${tag}$\n{body}\n${tag}$"
        )
        name = part_name(table, event, definition)
        function = f"FUNCTION {self.quote(self._home, name)}()"
        return Part(
            name,
            None,
            (f"CREATE OR REPLACE {function}\n{definition}", f"REVOKE ALL ON {function} FROM PUBLIC"),
        )

    def _for_statement(self, event: str, announcement: Announcement) -> str:
        insert = f"  INSERT INTO {self.outbox} (type, id, op)\n  SELECT '{announcement.type}'"
        if event == "TRUNCATE":
            return f"{insert}, NULL, 'resync';\n"
        key = self._id("r", announcement)
        if event == "UPDATE":
            # The two tables cannot be paired row by row, but an id is in one of them or in both.
            op = (
                f"CASE WHEN bool_and(is_new) THEN '{announcement.appeared}'"
                f" WHEN bool_or(is_new) THEN 'update' ELSE '{announcement.vanished}' END"
            )
            return (
                f"{insert}, id, {op}\n"
                f"  FROM (SELECT {key}, false FROM old_rows r\n"
                f"        UNION ALL SELECT {key}, true FROM new_rows r) changed (id, is_new)\n"
                "  WHERE id IS NOT NULL GROUP BY id;\n"
            )
        rows, op = ("new_rows", announcement.appeared) if event == "INSERT" else ("old_rows", announcement.vanished)
        once = " GROUP BY id" if announcement.of_parent else ""
        changed = f"(SELECT {key} FROM {rows} r) changed (id)"
        return f"{insert}, id, '{op}' FROM {changed} WHERE id IS NOT NULL{once};\n"

    def _for_row(self, event: str, announcement: Announcement) -> str:
        old, new = self._id("OLD", announcement), self._id("NEW", announcement)
        appeared, vanished = f"'{announcement.appeared}'", f"'{announcement.vanished}'"

        def insert(key: str, op: str, condition: str = "") -> str:
            return (
                f"  IF {key} IS NOT NULL{condition} THEN\n"
                f"    INSERT INTO {self.outbox} (type, id, op) VALUES ('{announcement.type}', {key}, {op});\n"
                "  END IF;\n"
            )

        if event == "INSERT":
            return insert(new, appeared)
        if event == "DELETE":
            return insert(old, vanished)
        moved = f"{old} IS DISTINCT FROM {new}"
        return insert(old, vanished, f" AND {moved}") + insert(
            new, f"CASE WHEN {moved} THEN {appeared} ELSE 'update' END"
        )

    def _id(self, row: str, announcement: Announcement) -> str:
        key = [(f"{row}.{self.quote(column.name)}", column.type) for column in announcement.columns]
        return f'(({postgresql_id(key)}) COLLATE "C")'
