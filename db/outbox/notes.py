"""A few named texts that belong to an outbox, such as which deployment relays from it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from sqlalchemy import Connection, inspect
from sqlalchemy.exc import DBAPIError

from db.database import Database
from db.failures import is_denied
from db.outbox.table import OPTIONS, TABLE
from schemas.errors import Outage

NOTES = f"{TABLE}_notes"
# A note that outlives the triggers, so that losing them all is not taken for never having had any.
METHOD, TRIGGERS = "method", "triggers"
# A relay that has read that note does not ask again for so long.
TRIGGERS_TRUSTED_SECONDS = 0.5


class NotesDenied(Outage):
    """The user has no right to the notes. A relay that was granted only the outbox works without them."""


class TableNotes:
    """In a table beside the outbox. Every call blocks, and may raise Outage."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._exists = False

    def get(self, name: str) -> str | None:
        existed, self._exists = self._exists, False
        with self._connected() as connection:
            if not (existed or inspect(connection).has_table(NOTES)):
                return None
            value = connection.exec_driver_sql(f"SELECT value FROM {NOTES} WHERE name = %s", (name,)).scalar()
        self._exists = True
        return value

    def put(self, name: str, value: str, replace: bool = True) -> None:
        if self._database.dialect == "mysql":
            conflict = f"DUPLICATE KEY UPDATE value = {'VALUES(value)' if replace else 'value'}"
        else:
            conflict = f"CONFLICT (name) DO {'UPDATE SET value = excluded.value' if replace else 'NOTHING'}"
        with self._connected(writing=True) as connection:
            if not inspect(connection).has_table(NOTES):
                for statement in self.create_sql(self._beside_outbox(connection)):
                    connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            connection.exec_driver_sql(f"INSERT INTO {NOTES} VALUES (%s, %s) ON {conflict}", (name, value))

    def forget(self, name: str) -> None:
        if self.get(name) is not None:
            with self._connected(writing=True) as connection:
                connection.exec_driver_sql(f"DELETE FROM {NOTES} WHERE name = %s", (name,))

    def drop(self) -> None:
        self._exists = False
        with self._connected(writing=True) as connection:
            connection.exec_driver_sql(f"DROP TABLE IF EXISTS {NOTES}")

    def create_sql(self, name: str) -> tuple[str, ...]:
        create = f"CREATE TABLE IF NOT EXISTS {name} (name VARCHAR(64) PRIMARY KEY, value TEXT NOT NULL)"
        if self._database.dialect == "mysql":
            return (create + OPTIONS["mysql"],)
        # A second deployment, under whatever role, has to see that it is the second. Nothing here is secret.
        return create, f"GRANT SELECT ON {name} TO PUBLIC"

    def _beside_outbox(self, connection: Connection) -> str:
        if self._database.dialect == "mysql":
            return NOTES
        schema = f"SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = '{TABLE}'::regclass"
        return f"{connection.exec_driver_sql(schema).scalar_one()}.{NOTES}"

    @contextmanager
    def _connected(self, writing: bool = False) -> Iterator[Connection]:
        with self._database.transaction() if writing else self._database.connect() as connection:
            try:
                yield connection
            except DBAPIError as error:
                if not is_denied(error):
                    raise
                raise NotesDenied("source", f"{self._database}: the user has no right to {NOTES}") from None


class FileNotes:
    """In a folder beside a SQLite file, because a write to the database can fail the application's transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @cached_property
    def database_file(self) -> Path:
        with self._database.connect() as connection:
            return Path(connection.exec_driver_sql("PRAGMA database_list").all()[0][2])

    def get(self, name: str) -> str | None:
        with self._folder() as folder, suppress(FileNotFoundError):
            return (folder / name).read_text(errors="replace")
        return None

    def put(self, name: str, value: str, replace: bool = True) -> None:
        """A reader sees the old text or the new, never a part."""
        with self._folder() as folder:
            # Whoever may use the database may use the notes, as with SQLite's own files beside it.
            mode = self.database_file.stat().st_mode & 0o666
            with suppress(FileExistsError):
                folder.mkdir()
                self._share(folder, mode | (mode & 0o444) >> 2)
            draft = folder / f"{name}.{secrets.token_hex(4)}"
            try:
                draft.write_text(value)
                self._share(draft, mode)
                if replace:
                    draft.replace(folder / name)
                else:
                    with suppress(FileExistsError):
                        (folder / name).hardlink_to(draft)
            finally:
                draft.unlink(missing_ok=True)

    def forget(self, name: str) -> None:
        with self._folder() as folder:
            (folder / name).unlink(missing_ok=True)

    def drop(self) -> None:
        with self._folder() as folder, suppress(FileNotFoundError):
            shutil.rmtree(folder)

    def create_sql(self, name: str) -> tuple[str, ...]:
        return ()

    def _share(self, path: Path, mode: int) -> None:
        database = self.database_file.stat()
        with suppress(PermissionError):
            path.chmod(mode)
            os.chown(path, -1, database.st_gid)
            os.chown(path, database.st_uid, -1)

    @contextmanager
    def _folder(self) -> Iterator[Path]:
        folder = Path(f"{self.database_file}-restock")
        try:
            yield folder
        except OSError as error:
            raise Outage("source", f"cannot use {folder} ({error.strerror}). Let this user write there.") from None


def notes_of(database: Database) -> TableNotes | FileNotes:
    return FileNotes(database) if database.dialect == "sqlite" else TableNotes(database)
