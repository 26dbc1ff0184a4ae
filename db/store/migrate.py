"""Brings a store's tables to this release's format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from db.database import Database
from schemas.errors import Outage, Refused

VERSION_TABLE = "restock_migrations"
MIGRATIONS = Path(__file__).with_name("migrations")
# Oldest first, read from the file names so that an up-to-date store never pays for importing Alembic.
FORMATS = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))

_POSTGRESQL_LOCK = int.from_bytes(b"restock")


def stored_format(database: Database) -> str | None:
    """None if there are no tables yet. A store from a newer release is refused."""
    if database.path and not database.path.exists():
        return None
    with database.connect() as connection:
        if not inspect(connection).has_table(VERSION_TABLE):
            return None
        found: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    if found is not None and found not in FORMATS:
        raise Refused(
            f"{database} has format {found}, from a newer release; this one knows up to {FORMATS[-1]}. "
            "Upgrade Restock, or point store.url at an empty database to fill a new replica."
        )
    return found


def require_utf8(database: Database) -> None:
    """In MySQL each of our tables names its own character set."""
    if database.dialect == "postgresql":
        with database.connect() as connection:
            if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
                raise Refused(f"{database} has the encoding {encoding}. Create the database with ENCODING 'UTF8'.")


def migrate(database: Database) -> None:
    if stored_format(database) == FORMATS[-1]:
        return
    require_utf8(database)
    from alembic import command
    from alembic.config import Config

    with changing_tables(database) as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")


@contextmanager
def changing_tables(database: Database) -> Iterator[Connection]:
    """A transaction for DDL, which workers that start together enter one at a time."""
    with database.transaction() as connection:
        if database.dialect == "postgresql":
            # Alembic can take a while between two statements on a busy machine.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRESQL_LOCK})")
        if database.dialect != "mysql":
            yield connection
            return
        name = "CONCAT('restock.', CRC32(DATABASE()))"
        if not connection.exec_driver_sql(f"SELECT GET_LOCK({name}, 20)").scalar():
            raise Outage("store", f"{database}: another worker is changing the tables")
        try:
            yield connection
            # This lock is not the transaction's, and its next holder must see what we wrote.
            connection.exec_driver_sql("COMMIT")
        finally:
            if not connection.invalidated:
                connection.exec_driver_sql(f"SELECT RELEASE_LOCK({name})")
