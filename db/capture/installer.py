"""Brings the triggers in the source into line with the types, and says when they are not."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from db.capture.dialects import capture_dialect
from db.capture.followed import TableFollower
from db.capture.model import CaptureDialect, InstalledPart, Step, TableName, WantedPart
from db.capture.plan import CapturePlan, make_plan
from db.database import Database
from db.outbox.notes import METHOD, NOTES, TRIGGERS, TRIGGERS_TRUSTED_SECONDS, NotesDenied, notes_of
from db.outbox.owner import Ownership
from db.outbox.table import create_table_sql, resync_sql
from db.settings import TypeSettings
from schemas.errors import Outage, Refused

_PROBLEMS_TOLD = 3


@dataclass
class Inspection:
    # False without capture, and with `--outbox-only`. Then there are no problems.
    uses_triggers: bool = False
    # Changes go unannounced now. Sentences; `restock capture install` is the remedy unless one names another.
    problems: list[str] = field(default_factory=list)
    # Sentences, each with its remedy.
    warnings: list[str] = field(default_factory=list)
    # Those that the problems concern.
    incomplete_types: set[str] = field(default_factory=set)
    # As in CapturePlan.
    revisions: dict[tuple[str, TableName | None, str], str] = field(default_factory=dict)
    # By type, a sentence with its remedy on tables whose changes may go unannounced, although none is known to have.
    unfollowed: dict[str, str] = field(default_factory=dict)

    @property
    def is_whole(self) -> bool:
        return self.uses_triggers and not self.problems

    @property
    def summary(self) -> str:
        more = len(self.problems) - _PROBLEMS_TOLD
        return " ".join(self.problems[:_PROBLEMS_TOLD]) + (f" And {more} more." if more > 0 else "")

    def lapsed_since(self, earlier: "Inspection") -> set[str]:
        """The types whose capture is whole now, and was not, or may not have been, at some time since."""
        revised = {key[0] for key, now in self.revisions.items() if earlier.revisions.get(key, now) != now}
        return (earlier.incomplete_types | revised) & {key[0] for key in self.revisions} - self.incomplete_types


class Capture:
    """Every call blocks, and may raise Outage. One that fails halfway can be repeated."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._notes = notes_of(database)
        self._follower = TableFollower(database)

    def inspect(self, types: Mapping[str, TypeSettings]) -> Inspection:
        """Compare what is installed with what the types need, and change nothing.

        It takes a few catalogue statements for all the types together, and finds their keys itself. A missing table
        or column is a problem, not an exception. Warnings name what triggers cannot follow, and what they should not
        be left as.
        """
        dialect = self._dialect()
        plan = make_plan(dialect, self._follower, types, installing=False)
        noted, warnings, unfollowed = False, [], dict(plan.followed.unknown)
        try:
            noted = self._notes.get(METHOD) == TRIGGERS
        except NotesDenied:
            warnings.append(f"Grant SELECT, INSERT and UPDATE on {NOTES}, so that a second deployment is refused.")
        # To a user without the right, MariaDB shows some triggers and not their bodies.
        if all(part.body is None for part in plan.installed) and not dialect.shows_triggers():
            if plan.has_outbox:
                warnings.append("This user cannot see triggers, so nothing notices if they are lost. Grant it TRIGGER.")
            if plan.has_outbox or not noted:
                return Inspection(noted, warnings=[*warnings, *unfollowed.values()], unfollowed=unfollowed)
        if not (plan.installed or noted):
            return Inspection(warnings=[*warnings, *unfollowed.values()], unfollowed=unfollowed)
        warnings += plan.warnings
        if any(part.older for part in plan.installed):
            warnings.append("Triggers of an earlier release are in use. `restock capture install` upgrades them.")
        unfollowed |= {
            name: f"Triggers of an earlier release do not follow {', '.join(tables)} for types.{name}. "
            "Run `restock capture install`, unless the application announces that type's changes."
            for name, tables in plan.left_to_application.items()
        }
        gaps = [*plan.obstacles, *plan.uncovered]
        problems = list(dict.fromkeys(gap.reason for gap in gaps))
        return Inspection(True, problems, warnings, {gap.type for gap in gaps}, plan.revisions, unfollowed)

    def plan(self, types: Mapping[str, TypeSettings]) -> CapturePlan:
        """With no types, it is the plan for the outbox alone."""
        plan = make_plan(self._dialect(), self._follower, types, installing=True)
        for reason in (*plan.followed.unreadable.values(), *(one.reason for one in plan.obstacles)):
            raise Refused(reason)
        if plan.has_outbox or plan.installed or self._notes.get(METHOD):
            plan.mended = {gap.type for gap in plan.uncovered}
        return plan

    def install(self, plan: CapturePlan) -> None:
        """Touches only what differs, so a repeat locks nothing. Orders a resync of the plan's `mended` types."""
        dialect = self._dialect()
        steps = _replacement(dialect, plan, plan.missing)
        if not plan.has_outbox or dialect.beside_outbox():
            steps.insert(0, self._outbox_step(dialect, plan))
        if not (plan.has_outbox or plan.installed):
            # A SQLite file's notes may be left from another that had its name.
            Ownership(self._database).forget()
        if plan.installed and not plan.wanted:
            # The outbox stays. Relays must stop counting on the triggers for the rows behind its objects first.
            with suppress(NotesDenied):
                self._notes.forget(METHOD)
                time.sleep(TRIGGERS_TRUSTED_SECONDS)
        self._run(dialect, steps)
        with suppress(NotesDenied):
            if plan.wanted:
                self._notes.put(METHOD, TRIGGERS)
            else:
                self._notes.forget(METHOD)

    def remember_triggers(self) -> None:
        """For those that `install` did not make: an earlier release did, or the printed SQL."""
        with suppress(NotesDenied):
            if self._notes.get(METHOD) is None:
                self._notes.put(METHOD, TRIGGERS)

    def script(self, plan: CapturePlan) -> str:
        """All of the installation, whatever is there already, as SQL that can be run twice."""
        dialect = self._dialect()
        steps = [self._outbox_step(dialect, plan), self._notes.create_sql(dialect.at_home(NOTES))]
        return dialect.script([*filter(None, steps), *_replacement(dialect, plan, plan.wanted)])

    def drop_triggers(self) -> list[InstalledPart]:
        dialect = self._dialect()
        installed = dialect.installed()
        self._run(dialect, (part.drop for part in installed))
        self._notes.forget(METHOD)
        return installed

    def drop_outbox(self) -> None:
        """Drop the triggers first."""
        dialect = self._dialect()
        self._run(dialect, [(f"DROP TABLE IF EXISTS {dialect.at_home()}",)])
        self._notes.drop()

    def _dialect(self) -> CaptureDialect:
        return capture_dialect(self._database)

    def _outbox_step(self, dialect: CaptureDialect, plan: CapturePlan) -> Step:
        create = create_table_sql(self._database.dialect, dialect.at_home()), *dialect.beside_outbox()
        resynced = plan.mended - {gap.type for gap in plan.uncovered if gap.part}
        return (*create, resync_sql(dialect.at_home(), resynced)) if resynced else create

    def _run(self, dialect: CaptureDialect, steps: Iterable[Step]) -> None:
        # A transaction for each step: holding one table while waiting for another could deadlock a writer.
        try:
            for step in steps:
                with self._database.transaction() as connection:
                    for statement in (*dialect.preamble, *step):
                        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
        except Outage as outage:
            if remedy := dialect.remedy(outage):
                raise Refused(f"{self._database}: {remedy}") from None
            raise


def _replacement(dialect: CaptureDialect, plan: CapturePlan, new: Sequence[WantedPart]) -> list[Step]:
    """New before old, so that a write in between is announced twice rather than never."""
    # A type's resync goes with the last part that it lacks. If we stop before that, the next run still orders it.
    last_parts = {gap.type: gap.part for gap in plan.uncovered if gap.part and gap.type in plan.mended}
    resyncs = defaultdict(list)
    for type_name, part in last_parts.items():
        resyncs[part].append(type_name)
    creates = [
        (*part.create, resync_sql(dialect.at_home(), resyncs[part])) if part in resyncs else part.create for part in new
    ]
    names = {part.name for part in new}
    # These capture nothing of ours: they are disabled, or went along with a table that was renamed.
    in_the_way = [part.drop for part in plan.stale if part.name in names]
    return [*in_the_way, *creates, *(part.drop for part in plan.stale if part.name not in names)]
