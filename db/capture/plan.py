"""Compares the capture that is installed with the capture that the types need."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from db.capture.model import (
    Announcement,
    CaptureDialect,
    CatalogueTable,
    Duty,
    InstalledPart,
    Reference,
    TableName,
    WantedPart,
)
from db.outbox.table import COLUMNS, TABLE
from db.settings import Rows, TypeSettings

_OUTBOX = (None, TABLE)


class Need(NamedTuple):
    """Rows that a type shows."""

    label: str
    type: str
    rows: Rows
    # The columns that hold the object's key. None for the primary key.
    key: Sequence[str] | None
    of_parent: bool


class Uncovered(NamedTuple):
    """Changes of a type that go unannounced."""

    type: str
    # A sentence.
    reason: str
    # The part that would announce them, if one can.
    part: WantedPart | None = None


@dataclass
class CapturePlan:
    """How the source differs from what the types call for."""

    captured: list[str] = field(default_factory=list)
    # Why not, by the name of the setting.
    skipped: dict[str, str] = field(default_factory=dict)
    # Sentences about writes that no trigger can see.
    caveats: list[str] = field(default_factory=list)
    has_outbox: bool = False
    wanted: list[WantedPart] = field(default_factory=list)
    installed: list[InstalledPart] = field(default_factory=list)
    missing: list[WantedPart] = field(default_factory=list)
    stale: list[InstalledPart] = field(default_factory=list)
    uncovered: list[Uncovered] = field(default_factory=list)
    # What `install` cannot mend: the settings or the source must change first.
    obstacles: list[Uncovered] = field(default_factory=list)
    # The types to resync once their capture is whole: none at a first installation.
    mended: set[str] = field(default_factory=set)
    # The types that have a table to put triggers on.
    captured_types: set[str] = field(default_factory=set)
    # By type, table and part. If one differs from an earlier plan's, changes may have been missed in between.
    revisions: dict[tuple[str, TableName | None, str], str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        skipped = [
            f"types.{label} cannot be captured: {reason}. Announce its changes from the application."
            for label, reason in self.skipped.items()
        ]
        return [*skipped, *self.caveats]


def needs_of(types: Mapping[str, TypeSettings]) -> Iterator[Need]:
    for name, definition in sorted(types.items()):
        yield Need(name, name, definition, definition.key, of_parent=False)
        for label, child in sorted(definition.children.items()):
            yield Need(f"{name}.children.{label}", name, child, child.on, of_parent=True)


def make_plan(dialect: CaptureDialect, types: Mapping[str, TypeSettings], everywhere: bool) -> CapturePlan:
    """Without `everywhere`, parts in schemas that no type needs may be left out."""
    needs = list(needs_of(types))
    tables = dialect.tables(
        {_OUTBOX, *((need.rows.schema_name or None, need.rows.table) for need in needs if need.rows.table)},
        {*COLUMNS, *(column for need in needs for column in need.key or ())},
    )
    plan = CapturePlan(has_outbox=_OUTBOX in tables)
    wanted = dialect.wanted(_announcements(plan, needs, tables))
    plan.wanted, plan.caveats = wanted.parts, wanted.caveats
    schemas = {table.name.schema for table in tables.values()} | {one.table.schema for one in plan.wanted if one.table}
    plan.installed = dialect.installed(None if everywhere else schemas)
    _check_outbox(plan, tables.get(_OUTBOX))
    _compare(plan)
    return plan


def _announcements(
    plan: CapturePlan, needs: Sequence[Need], tables: Mapping[Reference, CatalogueTable]
) -> dict[TableName, tuple[Announcement, ...]]:
    by_table: dict[TableName, tuple[Announcement, ...]] = defaultdict(tuple)
    for need in needs:
        if need.rows.table is None:
            plan.skipped[need.label] = "it is a query"
            continue
        table = tables.get((need.rows.schema_name or None, need.rows.table))
        if table and not table.takes_triggers:
            plan.skipped[need.label] = f"{need.rows.table} is a view, or not a plain table"
        elif table is None or (obstacle := _obstacle(need, table)):
            reason = obstacle if table else f"there is no table {need.rows.table}. Correct `table`."
            plan.obstacles.append(Uncovered(need.type, f"types.{need.label}: {reason}"))
        else:
            columns = tuple(table.columns[name] for name in need.key or table.primary_key)
            by_table[table.name] += (Announcement(need.type, columns, need.of_parent),)
            plan.captured.append(need.label)
            plan.captured_types.add(need.type)
    return by_table


def _obstacle(need: Need, table: CatalogueTable) -> str | None:
    if not (need.key or table.primary_key):
        return f"{table.name.name} has no primary key. Set `key`."
    for name in need.key or ():
        if name not in table.columns:
            return f"{table.name.name} has no column {name}. Correct `key` or `on`."
    return None


def _check_outbox(plan: CapturePlan, outbox: CatalogueTable | None) -> None:
    types = sorted(plan.captured_types)
    if outbox is None:
        plan.uncovered += [Uncovered(name, f"There is no table {TABLE}.") for name in types]
    elif lost := [column for column in COLUMNS if column not in outbox.columns]:
        reason = f"{TABLE} has no column {lost[0]}. Run `restock capture remove` first."
        plan.obstacles += [Uncovered(name, reason) for name in types]


def _compare(plan: CapturePlan) -> None:
    by_name = {(part.name, part.table): part for part in plan.installed}
    by_table: dict[TableName | None, list[InstalledPart]] = defaultdict(list)
    for installed in plan.installed:
        by_table[installed.table].append(installed)
    current = set()
    for part in plan.wanted:
        same = by_name.get((part.name, part.table))
        if same and not same.fault:
            current.add((part.name, part.table))
        else:
            plan.missing.append(part)
        for duty in part.duties:
            doers = [same] if same else [one for one in by_table[part.table] if _does(one, duty)]
            if working := next((one for one in doers if not one.fault), None):
                plan.revisions[duty.type, part.table, working.name] = working.revision
            elif part.stand_in is not None and not doers:
                plan.revisions[duty.type, part.table, ""] = part.stand_in
            elif not (part.precaution and any(one.older for one in by_table[part.table])):
                plan.uncovered.append(Uncovered(duty.type, _reason(part, doers, by_table[part.table]), part))
    plan.stale = [part for part in plan.installed if (part.name, part.table) not in current]


def _does(installed: InstalledPart, duty: Duty) -> bool:
    text = duty.older_text if installed.older else duty.text
    return text is not None and (installed.body is None or text in installed.body)


def _reason(part: WantedPart, doers: Sequence[InstalledPart], neighbours: Sequence[InstalledPart]) -> str:
    table = part.table and part.table.name
    if doers:
        return f"A trigger on {table} {doers[0].fault}."
    if part.writes != "changes" and (neighbours or not part.precaution):
        return f"No trigger on {table} announces {part.writes}."
    return f"The triggers on {table} do not fit its types or keys." if neighbours else f"No trigger announces {table}."
