"""What the installer and the three dialects have in common."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from db.database import Database
from db.names import quote
from db.outbox import TABLE

PREFIX = "restock_capture_"
# Statements that belong in one transaction.
Step = tuple[str, ...]


@dataclass(frozen=True)
class TableName:
    schema: str
    name: str


@dataclass(frozen=True)
class KeyColumn:
    name: str
    # The database's name for the type, in lower case and without a length.
    type: str


@dataclass(frozen=True)
class Announcement:
    """A change to a row announces the object of `type` whose key is in `columns`."""

    type: str
    columns: tuple[KeyColumn, ...]
    of_parent: bool

    @property
    def appeared(self) -> str:
        return "update" if self.of_parent else "create"

    @property
    def vanished(self) -> str:
        return "update" if self.of_parent else "delete"


@dataclass(frozen=True)
class Part:
    """A trigger or a function. Its name ends in a digest of what it does, and so says if it is current."""

    name: str
    # None for a function.
    table: TableName | None
    # The statement that makes a wanted part, or that drops an installed one.
    sql: Step = field(compare=False)
    enabled: bool = True


def part_name(table: TableName, event: str, definition: str) -> str:
    """At most 63 characters, which every database takes."""
    readable = re.sub(r"[^a-z0-9]", "_", table.name.lower())[:24]
    # Installed triggers carry this digest, so the text must not follow the name of a class.
    text = f"(Table(schema={table.schema!r}, name={table.name!r}), {event!r}, {definition!r})"
    digest = hashlib.sha256(text.encode()).hexdigest()[:12]
    return f"{PREFIX}{readable}_{event.lower()}_{digest}"


class CaptureDialect(ABC):
    """One database's catalogue and trigger syntax."""

    quote = staticmethod(quote)
    # Run before each step.
    preamble: Step = ()

    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def outbox(self) -> str:
        return TABLE

    @abstractmethod
    def find_table(self, schema: str | None, name: str) -> TableName | None:
        """None for a view, or anything else that triggers cannot watch."""

    @abstractmethod
    def columns(self, table: TableName) -> list[KeyColumn]: ...

    @abstractmethod
    def wanted(self, table: TableName, announcements: Sequence[Announcement]) -> list[Part]:
        """In the order to create them."""

    @abstractmethod
    def installed(self) -> list[Part]:
        """All that write to this source's outbox, in the order to drop them."""

    def beside_outbox(self) -> Step:
        """What the triggers need apart from the table. It goes when the table is dropped."""
        return ()

    def script(self, steps: Sequence[Step]) -> str:
        """The steps as a file for the database's own command-line client."""
        return "\n\n".join("\n".join(f"{statement};" for statement in step) for step in steps)

    def _read(self, sql: str, *parameters: object) -> Sequence[Any]:
        with self._database.connect() as connection:
            return connection.exec_driver_sql(sql, parameters).all()
