"""Brings the triggers in the source into line with the types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from db.capture.model import Announcement, CaptureDialect, KeyColumn, Part, Step, TableName
from db.capture.mysql import MysqlCapture
from db.capture.postgresql import PostgresqlCapture
from db.capture.sqlite import SqliteCapture
from db.database import Database
from db.outbox import Outbox, create_table_sql
from db.settings import Rows, TypeSettings
from schemas.errors import Refused

_DIALECTS: dict[str, type[CaptureDialect]] = {
    "postgresql": PostgresqlCapture,
    "mysql": MysqlCapture,
    "sqlite": SqliteCapture,
}


@dataclass
class CapturePlan:
    """How the source differs from what the types call for."""

    captured: list[str] = field(default_factory=list)
    # Why not, by the name of the setting.
    skipped: dict[str, str] = field(default_factory=dict)
    wanted: list[Part] = field(default_factory=list)
    missing: list[Part] = field(default_factory=list)
    stale: list[Part] = field(default_factory=list)


class Capture:
    """Every call blocks, and may raise Outage. One that fails halfway can be repeated."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._dialect = _DIALECTS[database.dialect](database)

    def plan(self, types: Mapping[str, TypeSettings], keys: Mapping[str, Sequence[str]]) -> CapturePlan:
        """`keys` holds each type's key columns."""
        plan = CapturePlan()
        by_table: dict[TableName, list[Announcement]] = {}
        for name, definition in sorted(types.items()):
            relations: list[tuple[str, Rows, Sequence[str]]] = [(name, definition, keys[name])]
            relations += [
                (f"{name}.children.{label}", child, child.on) for label, child in sorted(definition.children.items())
            ]
            for label, rows, key in relations:
                table = self._dialect.find_table(rows.schema_name, rows.table) if rows.table else None
                if table is None:
                    plan.skipped[label] = (
                        f"{rows.table} is a view, or not a plain table" if rows.table else "it is a query"
                    )
                    continue
                announcement = Announcement(name, self._columns(label, table, key), rows is not definition)
                by_table.setdefault(table, []).append(announcement)
                plan.captured.append(label)
        plan.wanted = [part for each in by_table.items() for part in self._dialect.wanted(*each)]
        installed = self._dialect.installed()
        plan.missing, plan.stale = _without(plan.wanted, installed), _without(installed, plan.wanted)
        return plan

    def unwatched(self, types: Mapping[str, TypeSettings]) -> list[str]:
        """The types' tables that have no working trigger of ours. None, where no triggers are in use."""
        if not (installed := self._dialect.installed()):
            return []
        watched = {part.table for part in installed if part.enabled}
        relations: list[Rows] = [rows for one in types.values() for rows in (one, *one.children.values())]
        tables = {self._dialect.find_table(rows.schema_name, rows.table) for rows in relations if rows.table}
        return sorted(table.name for table in tables - watched if table is not None)

    def install(self, plan: CapturePlan) -> None:
        """Touches only what differs, so a repeat locks nothing."""
        if not Outbox(self._database).exists() or self._dialect.beside_outbox():
            self._run([self._outbox_step()])
        self._run(_replacement(plan.missing, plan.stale))

    def script(self, plan: CapturePlan) -> str:
        """All of the installation, whatever is there already, as SQL that can be run twice."""
        return self._dialect.script([self._outbox_step(), *_replacement(plan.wanted, plan.stale)])

    def drop_triggers(self) -> list[Part]:
        installed = self._dialect.installed()
        self._run(part.sql for part in installed)
        return installed

    def drop_outbox(self) -> None:
        """Drop the triggers first, or every write to their tables fails."""
        self._run([(f"DROP TABLE IF EXISTS {self._dialect.outbox}",)])

    def _outbox_step(self) -> Step:
        return create_table_sql(self._database.dialect, self._dialect.outbox), *self._dialect.beside_outbox()

    def _columns(self, label: str, table: TableName, names: Sequence[str]) -> tuple[KeyColumn, ...]:
        # A trigger that names a missing column would be accepted, and then fail the application's writes.
        columns = {column.name: column for column in self._dialect.columns(table)}
        for name in names:
            if name not in columns:
                raise Refused(f"types.{label}: {table.name} has no column {name}. Correct `key` or `on`.")
        return tuple(columns[name] for name in names)

    def _run(self, steps: Iterable[Step]) -> None:
        # A transaction for each step: holding one table while waiting for another could deadlock a writer.
        for step in steps:
            with self._database.transaction() as connection:
                for statement in (*self._dialect.preamble, *step):
                    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def _without(parts: list[Part], others: list[Part]) -> list[Part]:
    excluded = set(others)
    return [part for part in parts if part not in excluded]


def _replacement(new: list[Part], stale: list[Part]) -> list[Step]:
    """New before old, so that a write in between is announced twice rather than never."""
    names = {part.name for part in new}
    # These capture nothing of ours: they are disabled, or went along with a table that was renamed.
    in_the_way = [part for part in stale if part.name in names]
    return [part.sql for part in (*in_the_way, *new, *_without(stale, in_the_way))]
