"""Settings of the source, the store and the types."""

import json
from hashlib import blake2b
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, SecretStr, StringConstraints, model_validator

from schemas.limits import MAX_TYPE_CHARS
from schemas.section import Section, live


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
TypeName = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_]+$", max_length=MAX_TYPE_CHARS)]


class DatabaseSettings(Section):
    timeout_ms: int = Field(30_000, ge=100)
    """A statement that takes longer is an outage. In the source, a single row that does fails alone."""


class SourceSettings(DatabaseSettings):
    url: SecretStr | None = None
    """SQLAlchemy URL of the database that holds the truth."""
    may_lag: bool = False
    """The source is a read replica: keep loading every change until the retry rounds would have ended."""


class StoreSettings(DatabaseSettings):
    url: SecretStr = SecretStr("sqlite:///replica.db")
    """SQLAlchemy URL of this replica's object store: SQLite, PostgreSQL, MySQL or MariaDB."""


class Rows(Section):
    """Where rows come from, and which of their columns we keep."""

    table: str | None = None
    """The table or view to read."""
    schema_name: str | None = Field(None, alias="schema")
    """The table's schema, if it is not the default one."""
    query: str | None = None
    """A SELECT to read instead of a table. It needs a `key`."""
    key: Names | None = Field(None, min_length=1)
    """The column or columns that identify a row. The default is the primary key."""
    columns: Names | None = None
    """Keep only these columns, and the key."""
    exclude: Names = ()
    """Keep all columns but these."""

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise ValueError("give either `table` or `query`")
        if self.query is not None and self.key is None:
            raise ValueError("a `query` needs a `key`")
        if self.query is not None and self.schema_name is not None:
            raise ValueError("`schema` goes with `table`; name the schema inside the query")
        if self.columns is not None and self.exclude:
            raise ValueError("give either `columns` or `exclude`")
        return self


class ChildSettings(Rows):
    on: Names = Field(min_length=1)
    """The child's column or columns that hold the parent's key, in the order of that key."""


class TypeSettings(Rows):
    version: str | None = None
    """An integer column that rises with every commit to the row."""
    indexes: tuple[Names, ...] = ()
    """Columns to index in the store, one list for each index."""
    children: dict[str, ChildSettings] = {}
    """Rows of other tables to embed in the document, as arrays in key order."""
    allow_row_security: bool = False
    """Hold only the rows that PostgreSQL's row-level policies show. Otherwise a policy pauses the type."""
    delay_ms: int | None = live(None, ge=0)
    """Hold this type's changes so long before the first load. The default is `apply.delay_ms`."""

    @property
    def digest(self) -> str:
        """Equal for workers that would write the same documents. Defaults are left out, so a new setting keeps it."""
        definition = self.model_dump(exclude={"delay_ms", "indexes", "allow_row_security"}, exclude_defaults=True)
        return blake2b(json.dumps(definition, sort_keys=True).encode(), digest_size=8).hexdigest()
