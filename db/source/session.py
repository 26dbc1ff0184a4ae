"""What reading needs from a database. sqlite.py, postgresql.py and mysql.py each supply it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from db.names import quote
from schemas.objects import Kind

Row = tuple[Any, ...]
# Turns one column of a result into values that msgspec writes as the document needs them.
Convert = Callable[[Sequence[Any]], Sequence[Any]]
Columns = Sequence[Sequence[Any]]


def transposed(rows: Sequence[Row]) -> Columns:
    return list(zip(*rows, strict=True))


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    # What decides the encoding beyond the kind. It is part of the fingerprint, so keep it stable.
    type: str = ""
    # The expression to select, with {0} for the column.
    select: str = "{0}"
    convert: Convert | None = field(default=None, compare=False)
    # Digits after a decimal's point, if they are fixed.
    scale: int | None = None
    # The values that an integer can take.
    bounds: range = range(-(2**63), 2**63)
    # The database's name for the type, where parameters need a cast.
    cast: str = ""
    # The expression that a scan resumes from, if the selected one sorts differently.
    position: str | None = None
    # Text that compares by a collation.
    collated: bool = False
    # Equal values can be spelled differently.
    loose: bool = False
    # The selected value finds its row again, and so can be part of a key.
    identifies: bool = True
    # Every month can have 31 days.
    lax_days: bool = False


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    key: tuple[str, ...]


class Session(ABC):
    """One of the driver's connections. Every statement calls the type's table or query `t`."""

    # A column can hold values of other types than its own.
    dynamic: ClassVar[bool] = False
    quote = staticmethod(quote)

    def __init__(self, raw: Any, notes: dict[str, Any], timeout_ms: int) -> None:
        self.raw = raw
        self.timeout_ms = timeout_ms
        # Lives as long as the connection.
        self.notes = notes

    def ref(self, name: str, alias: str = "t") -> str:
        return f"{alias}.{self.quote(name)}"

    def refs(self, columns: Sequence[Column], alias: str = "t") -> str:
        return ", ".join(self.ref(column.name, alias) for column in columns)

    def selected(self, column: Column, alias: str = "t") -> str:
        return column.select.format(self.ref(column.name, alias))

    @abstractmethod
    def fetch(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Row]: ...

    def fetch_columns(self, selected: Sequence[str], rest: str, params: Sequence[Any], plain: bool) -> Columns:
        """The values of each expression, or nothing if there is no row. `plain` if integers and text are expected."""
        return transposed(self.fetch(f"SELECT {', '.join(selected)} {rest}", params))

    def fetch_keys(self, sql: str, params: Sequence[Any] = ()) -> Sequence[Row]:
        """Like `fetch`, but text that cannot be decoded is no error."""
        return self.fetch(sql, params)

    @abstractmethod
    def table_names(self, schema: str | None, views: bool) -> list[str]: ...

    @abstractmethod
    def table(self, schema: str | None, name: str) -> Table | None:
        """A table or view as the catalogue has it, without selecting from it."""

    @abstractmethod
    def query_columns(self, relation: str) -> list[str]: ...

    def hides(self, relation: str, name: str) -> bool:
        """Whether a column that `table` did not list may exist all the same."""
        return False

    @abstractmethod
    def describe(self, relation: str, names: Sequence[str]) -> list[Column]:
        """Selects these columns from no rows, and so also proves the right to read them."""

    def keys_per_statement(self, key: Sequence[Column]) -> int:
        return 100_000

    @abstractmethod
    def among(self, key: Sequence[Column], parts: Sequence[Sequence[str]], params: list[Any]) -> str:
        """A condition for the rows with these keys, given column by column. Appends to `params`."""

    @abstractmethod
    def after(self, key: Sequence[Column], position: Sequence[Any], params: list[Any]) -> str:
        """A condition for the rows that sort after a position. Appends to `params`."""

    def estimate(self, schema: str | None, name: str) -> int | None:
        """The number of rows according to the database's statistics."""
        return None
