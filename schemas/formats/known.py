"""What decoding needs to know of the settings, which `schemas` may not import."""

from msgspec import Struct


class KnownChild(Struct, frozen=True):
    """One entry of a type's `children`. `table` is None for a query."""

    table: str | None
    schema: str | None
    on: tuple[str, ...]


class KnownType(Struct, frozen=True):
    """One entry of [types]. From its settings `t`:

        KnownType(
            t.table, t.schema_name, t.key, t.version,
            tuple(KnownChild(c.table, c.schema_name, c.on) for c in t.children.values()),
        )

    `table` is None for a query. `key` is None when the settings leave it to the primary key.
    """

    table: str | None = None
    schema: str | None = None
    key: tuple[str, ...] | None = None
    version: str | None = None
    children: tuple[KnownChild, ...] = ()
