"""What the catalogue and the first rows say about the columns by which a table or query is read."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import inspect

from db.database import Database
from db.preflight.rights import grantee, is_allowed, quoted, read
from db.settings import Rows

SAMPLE_ROWS = 100_000

# Each gives the index, whether it is unique, and its columns in order, with NULL for an expression.
_POSTGRESQL_INDEXES = """
SELECT indexrelid, indisunique, attname
FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY k (number, place)
LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = number
WHERE indrelid = to_regclass(%s) AND indisvalid AND indpred IS NULL AND place <= indnkeyatts ORDER BY 1, place"""
_SQLITE_INDEXES = """
SELECT * FROM (SELECT '' AS name, 1, name, pk AS place FROM pragma_table_info(?1, ?2) WHERE pk) UNION ALL
SELECT i.name, i."unique", c.name, c.seqno FROM pragma_index_list(?1, ?2) i, pragma_index_info(i.name, ?2) c
WHERE NOT i.partial ORDER BY 1, 4"""
_MYSQL_TABLE = "table_schema = coalesce(%s, DATABASE()) AND table_name = %s"
_MYSQL_INDEXES = f"""
SELECT index_name, NOT non_unique, column_name FROM information_schema.statistics
WHERE {_MYSQL_TABLE} AND index_type IN ('BTREE', 'HASH') ORDER BY 1, seq_in_index"""
# Each gives the name, whether it may be NULL, and whether an index needs a length for it. A view gives no rows.
_COLUMNS = {
    "postgresql": """
SELECT attname, NOT attnotnull, false FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
WHERE attrelid = to_regclass(%s) AND relkind IN ('r', 'p', 'm') AND attnum > 0 AND NOT attisdropped ORDER BY attnum""",
    "sqlite": """
SELECT name, NOT ("notnull" OR pk), 0 FROM pragma_table_xinfo(?1, ?2)
WHERE EXISTS (SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?1 COLLATE NOCASE)""",
    "mysql": f"""
SELECT column_name, is_nullable = 'YES', data_type REGEXP 'text|blob' FROM information_schema.columns
WHERE {_MYSQL_TABLE}
AND EXISTS (SELECT 1 FROM information_schema.tables WHERE {_MYSQL_TABLE} AND table_type != 'VIEW')""",
}


class TableIndex(NamedTuple):
    unique: bool
    columns: tuple[str | None, ...]

    def makes_unique(self, columns: Collection[str]) -> bool:
        return self.unique and set(self.columns) <= set(columns)

    def finds(self, columns: Collection[str]) -> bool:
        return self.makes_unique(columns) or set(self.columns[: len(columns)]) == set(columns)


@dataclass
class RowsProbe:
    """Every call blocks, and may raise Outage or BadData."""

    database: Database
    rows: Rows

    @property
    def is_table(self) -> bool:
        """Only then does the catalogue know of indexes and NULLs."""
        return bool(self._columns)

    @cached_property
    def indexes(self) -> list[TableIndex] | None:
        """None if this user may not see them: MariaDB hides them from one with grants on single columns."""
        database = self.database
        sql = {"postgresql": _POSTGRESQL_INDEXES, "sqlite": _SQLITE_INDEXES, "mysql": _MYSQL_INDEXES}[database.dialect]
        found = self._catalogue(sql)
        if not found and database.dialect == "mysql" and not is_allowed(database, f"SHOW CREATE TABLE {self._sql}"):
            return None
        return [
            TableIndex(bool(unique), tuple(row[2] for row in columns))
            for (_, unique), columns in groupby(found, lambda row: row[:2])
        ]

    def nullable(self, columns: Sequence[str]) -> list[str]:
        return [name for name, may_be_null, _ in self._columns if may_be_null and name in columns]

    def is_large(self) -> bool:
        return bool(read(self.database, f"SELECT 1 FROM {self._sql} t LIMIT 1 OFFSET {SAMPLE_ROWS - 1}"))

    def has_nulls(self, columns: Sequence[str]) -> bool:
        nulls = " OR ".join(f"{quoted(self.database, name)} IS NULL" for name in columns)
        return bool(read(self.database, f"SELECT 1 FROM {self._sample(columns)} WHERE {nulls} LIMIT 1"))

    def has_duplicates(self, columns: Sequence[str]) -> bool:
        whole = " AND ".join(f"{quoted(self.database, name)} IS NOT NULL" for name in columns)
        groups = f"WHERE {whole} GROUP BY {self._listed(columns)} HAVING count(*) > 1"
        return bool(read(self.database, f"SELECT 1 FROM {self._sample(columns)} {groups} LIMIT 1"))

    def create_index_sql(self, columns: Sequence[str], unique: bool = False) -> str:
        database = self.database
        name = re.sub(r"\W", "_", "_".join([self.rows.table or "", *columns]), flags=re.ASCII).lower()[:55]
        name = name if name[0].isalpha() else f"i{name}"
        long = {column for column, _, needs_length in self._columns if needs_length}
        parts = ", ".join(quoted(database, column) + ("(191)" if column in long else "") for column in columns)
        # Without it, PostgreSQL holds up the table's writers. A partitioned table does not take it.
        concurrently = "CONCURRENTLY " if database.dialect == "postgresql" and not self._is_partitioned() else ""
        table = quoted(database, self.rows.table) if database.dialect == "sqlite" else self._sql
        kind, suffix = ("UNIQUE INDEX", "key") if unique else ("INDEX", "idx")
        return f"CREATE {kind} {concurrently}{name}_{suffix} ON {table} ({parts});"

    def missing_grants(self, needed: Sequence[str]) -> list[str]:
        """The statements that let this user read the table: the columns that it keeps, and those `needed`."""
        database, rows = self.database, self.rows
        if rows.table is None or database.dialect == "sqlite":
            return []
        grants = []
        if database.dialect == "postgresql" and rows.schema_name:
            usable = "SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = %s"
            if read(database, usable, rows.schema_name) == [(False,)]:
                grants.append(f"GRANT USAGE ON SCHEMA {quoted(database, rows.schema_name)} TO {grantee(database)};")
        columns = self._listed(self._kept(needed))
        if grants or not is_allowed(database, f"SELECT {columns or '*'} FROM {self._sql} WHERE 1 = 0"):
            table = self._sql
            if database.dialect == "mysql":
                table = quoted(database, rows.schema_name or database.url.database, rows.table)
            grants.append(f"GRANT SELECT{f' ({columns})' if columns else ''} ON {table} TO {grantee(database)};")
        return grants

    def _kept(self, needed: Sequence[str]) -> list[str]:
        """Empty for all columns, or if the catalogue does not show this user which there are."""
        rows = self.rows
        if rows.columns is None and not rows.exclude:
            return []
        if self.database.dialect != "postgresql":
            return list(dict.fromkeys([*rows.key, *needed, *rows.columns])) if rows.key and rows.columns else []
        assert rows.table is not None
        with self.database.connect() as connection:
            inspector = inspect(connection)
            if not inspector.has_table(rows.table, rows.schema_name):
                return []
            key = rows.key or inspector.get_pk_constraint(rows.table, rows.schema_name)["constrained_columns"]
            names = rows.columns or [column["name"] for column in inspector.get_columns(rows.table, rows.schema_name)]
        return list(dict.fromkeys([*key, *needed, *(name for name in names if name not in rows.exclude)]))

    @cached_property
    def _columns(self) -> Sequence[Any]:
        return self._catalogue(_COLUMNS[self.database.dialect]) if self.rows.table else []

    @property
    def _sql(self) -> str:
        if self.rows.query is not None:
            # The line break ends a comment on the query's last line.
            return "(" + self.rows.query.strip().rstrip("; \t\r\n") + "\n)"
        return quoted(self.database, self.rows.schema_name, self.rows.table)

    def _catalogue(self, sql: str) -> Sequence[Any]:
        schema, table = self.rows.schema_name or None, self.rows.table
        by_dialect: dict[str, list[str | None]] = {"postgresql": [self._sql], "sqlite": [table, schema or "main"]}
        return read(
            self.database, sql, *by_dialect.get(self.database.dialect, [schema, table] * sql.count(_MYSQL_TABLE))
        )

    def _is_partitioned(self) -> bool:
        return bool(self._catalogue("SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass(%s)"))

    def _sample(self, columns: Sequence[str]) -> str:
        return f"(SELECT {self._listed(columns)} FROM {self._sql} t LIMIT {SAMPLE_ROWS}) s"

    def _listed(self, columns: Sequence[str]) -> str:
        return ", ".join(quoted(self.database, name) for name in columns)
