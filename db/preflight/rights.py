"""What a database's user may do, found without doing it, and the statements that grant the rest."""

import os
import re
from pathlib import Path
from typing import Any

from sqlalchemy import inspect
from sqlalchemy.exc import DBAPIError

from db.database import Database
from db.failures import is_denied
from db.names import quote, quote_mysql
from db.outbox import TABLE as OUTBOX
from db.store.migrate import VERSION_TABLE
from db.store.tables import metadata

_MYSQL_STORE_RIGHTS = ("SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "DROP", "ALTER", "INDEX", "CREATE VIEW")
_MYSQL_GRANT = re.compile(r"GRANT (?P<rights>[A-Z_, ]+) ON (?:\*|[`\"](?P<pattern>.+?)[`\"])\.\* TO ")
# A store's tables are altered and indexed, which only their owner may do.
_POSTGRESQL_NOT_OWNED = """
SELECT DISTINCT relowner::regrole::text FROM pg_class
WHERE relname = ANY(%s) AND pg_table_is_visible(oid) AND NOT pg_has_role(relowner, 'USAGE')"""
_READ_ONLY = {"postgresql": "SELECT pg_is_in_recovery()", "mysql": "SELECT @@read_only"}


def read(database: Database, sql: str, *parameters: object) -> list[tuple[Any, ...]]:
    with database.connect() as connection:
        result = connection.exec_driver_sql(sql, parameters, execution_options={"no_parameters": not parameters})
        return [tuple(row) for row in result]


def reach(database: Database) -> None:
    """Raises Outage unless it answers. SQLite would answer a ping without reading its file."""
    read(database, "SELECT count(*) FROM sqlite_master" if database.dialect == "sqlite" else "SELECT 1")


def quoted(database: Database, *names: str | None) -> str:
    return ".".join((quote_mysql if database.dialect == "mysql" else quote)(name) for name in names if name)


def is_allowed(database: Database, sql: str) -> bool:
    """False only if a right is lacking. What else is wrong with the statement is for others to say."""
    try:
        with database.connect() as connection:
            try:
                connection.exec_driver_sql(sql, execution_options={"no_parameters": True})
            except DBAPIError as error:
                # Through the block, so that its transaction is rolled back.
                raise _Answered(not is_denied(error)) from None
    except _Answered as answer:
        return bool(answer.args[0])
    return True


class _Answered(Exception):
    pass


def grantee(database: Database) -> str:
    if database.dialect == "postgresql":
        return quote(read(database, "SELECT current_user")[0][0])
    user, _, host = read(database, "SELECT CURRENT_USER()")[0][0].rpartition("@")
    return f"{quote_mysql(user)}@{quote_mysql(host)}"


def is_read_only(database: Database) -> bool:
    """The server takes no writes, whatever the user's rights."""
    return database.dialect in _READ_ONLY and str(read(database, _READ_ONLY[database.dialect])[0][0]) not in (
        "0",
        "False",
        "OFF",
    )


def unwritable(path: Path) -> Path | None:
    """A SQLite file or its folder, where the journal goes, if this process cannot write there."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK | os.X_OK)):
        return path.parent
    return path if path.exists() and not os.access(path, os.R_OK | os.W_OK) else None


def outbox_grant(database: Database) -> str | None:
    """For what a relay lacks on the outbox, in PostgreSQL or MySQL. EXPLAIN needs a statement's rights."""
    tries = {
        "SELECT": f"SELECT * FROM {OUTBOX} WHERE 1 = 0",
        "UPDATE": f"EXPLAIN UPDATE {OUTBOX} SET leased_until = 0 WHERE 1 = 0",
        "DELETE": f"EXPLAIN DELETE FROM {OUTBOX} WHERE 1 = 0",
    }
    if not (lacking := [right for right, sql in tries.items() if not is_allowed(database, sql)]):
        return None
    table = quoted(database, database.url.database if database.dialect == "mysql" else None, OUTBOX)
    return f"GRANT {', '.join(lacking)} ON {table} TO {grantee(database)};"


def outbox_exists(database: Database) -> bool | None:
    """None if this user cannot tell: MySQL hides a table from one who has no right to it."""
    if database.dialect == "mysql" and not is_allowed(database, f"SELECT 1 FROM {OUTBOX} WHERE 1 = 0"):
        return None
    with database.connect() as connection:
        return inspect(connection).has_table(OUTBOX)


def store_grants(database: Database) -> list[str]:
    """For what a worker lacks to create, upgrade and write a store in PostgreSQL or MySQL."""
    user = grantee(database)
    if database.dialect == "mysql":
        held = _mysql_rights(database)
        lacking = [right for right in _MYSQL_STORE_RIGHTS if not held & {right, "ALL PRIVILEGES"}]
        return [f"GRANT {', '.join(lacking)} ON {quoted(database, database.url.database)}.* TO {user};"] * bool(lacking)
    [(schema, may_create)] = read(database, "SELECT current_schema(), has_schema_privilege(current_schema(), 'CREATE')")
    if schema is None:
        return [f"CREATE SCHEMA {user} AUTHORIZATION {user};"]
    owners = read(database, _POSTGRESQL_NOT_OWNED, [VERSION_TABLE, *metadata.tables])
    grants = [] if may_create else [f"GRANT CREATE ON SCHEMA {quote(schema)} TO {user};"]
    return [*grants, *(f"GRANT {owner} TO {user};" for (owner,) in owners)]


def _mysql_rights(database: Database) -> set[str]:
    """On the whole database. SHOW GRANTS, unlike information_schema, includes those of the active roles."""
    rights: set[str] = set()
    for (line,) in read(database, "SHOW GRANTS"):
        grant = _MYSQL_GRANT.match(line)
        if grant and (not grant["pattern"] or read(database, "SELECT DATABASE() LIKE %s", grant["pattern"])[0][0]):
            rights.update(grant["rights"].split(", "))
    return rights
