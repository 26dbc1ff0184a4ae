"""Connections to one database, with time-outs, and with errors told apart."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import psycopg
import pymysql
from pydantic import SecretStr
from sqlalchemy import URL, Connection, Engine, Executable, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from db.failures import DRIVER_ERRORS, classify, ends_connection
from schemas.errors import Outage, Refused

# Whichever driver an application's URL names, ours reaches the same server.
_DRIVERS = {
    "postgres": "postgresql+psycopg",
    "postgresql": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
}
_CONNECT_SECONDS = 5
# The server's own time-out comes first, for its clearer message.
_SERVER_HEAD_START_SECONDS = 1
# A worker frozen inside a transaction must lose its locks, or it would hold up its successor.
_IDLE_TRANSACTION_SECONDS = 10
# A cycle that waits for one locked table in the source holds up every other type.
_SOURCE_LOCK_SECONDS = 2


class Database:
    """The source or the store. Safe to share between threads; every call blocks."""

    def __init__(self, part: Literal["source", "store"], url: SecretStr | None, timeout_ms: int) -> None:
        self.part = part
        self.url = _parse(part, url)
        self.dialect = self.url.get_backend_name()
        self.path = _sqlite_path(part, self.url) if self.dialect == "sqlite" else None
        self._timeout_ms = timeout_ms
        self._inode: int | None = None
        try:
            self.engine = self._create_engine()
        except (ArgumentError, ImportError) as error:
            raise Refused(
                f"{part}.url: cannot use {self.url.drivername}:// ({error}). "
                "Start the URL with postgresql://, mysql:// or sqlite:///, or install the driver."
            ) from None

    def __str__(self) -> str:
        """Safe to print: no password, and no query string, which can hold one too."""
        plain = self.url.set(drivername=self.url.get_backend_name(), query={})
        return f"{self.part}.url {plain.render_as_string(hide_password=True)}"

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Each statement commits by itself and sees a fresh snapshot. Raises Outage, BadData or Conflict."""
        connection = self._checkout()
        try:
            with connection:
                try:
                    yield connection
                except (DBAPIError, *DRIVER_ERRORS) as error:
                    failure = classify(error, self.part, str(self))
                    if isinstance(failure, Outage) or ends_connection(error):
                        connection.invalidate()
                        # After a restart, each idle connection would be one more outage.
                        self.engine.pool.dispose()
                    raise failure from error
        except DBAPIError as error:
            raise classify(error, self.part, str(self)) from error

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Statements that all see one fresh snapshot."""
        begin = {
            "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            "mysql": "START TRANSACTION READ ONLY",
        }
        with self._begun(begin.get(self.dialect, "BEGIN")) as connection:
            yield connection

    @contextmanager
    def transaction(self, timeout_ms: int | None = None) -> Iterator[Connection]:
        """A write transaction, committed if the block ends without an error. `timeout_ms` shortens its waits."""
        # SQLite waits for the write lock only if asked before the first read.
        begin = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED"}
        if timeout_ms is not None:
            begin["postgresql"] += f"; SET LOCAL statement_timeout = {min(timeout_ms, self._timeout_ms)}"
        with self._begun(begin.get(self.dialect, "BEGIN")) as connection:
            if self.dialect == "mysql" and connection.info.get("timeout_ms") != timeout_ms:
                connection.exec_driver_sql(
                    f"SET innodb_lock_wait_timeout = {-(-timeout_ms // 1000) if timeout_ms else 'DEFAULT'}"
                )
                connection.info["timeout_ms"] = timeout_ms
            yield connection

    def read(self, query: Executable, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        with self.connect() as connection:
            return connection.execute(query, parameters).all()

    def write(self, statement: Executable) -> None:
        with self.transaction() as connection:
            connection.execute(statement)

    def ping(self) -> None:
        self.read(text("SELECT 1"))

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begun(self, begin: str) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.exec_driver_sql(begin)
            try:
                yield connection
                connection.exec_driver_sql("COMMIT")
            except BaseException:
                if not connection.invalidated:
                    # The database may have rolled back by itself, or be gone.
                    with suppress(DBAPIError):
                        connection.exec_driver_sql("ROLLBACK")
                raise

    def _checkout(self) -> Connection:
        if self.part == "source" and self.path:
            self._follow_file(self.path)
        try:
            return self.engine.connect()
        except (DBAPIError, *DRIVER_ERRORS) as error:
            raise classify(error, self.part, str(self)) from error

    def _follow_file(self, path: Path) -> None:
        """Connecting would create a missing file, and an open connection would not notice a new one."""
        try:
            inode = path.stat().st_ino
        except OSError as error:
            raise Outage(self.part, f"{self}: there is no file {path} to read ({error.strerror})") from None
        if inode != self._inode:
            self._inode = inode
            self.engine.dispose()

    def _create_engine(self) -> Engine:
        engine = create_engine(
            self.url,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
            hide_parameters=True,
            connect_args=self._connect_args(),
        )
        event.listen(engine, "connect", self._prepare)
        if self.url.get_driver_name() == "psycopg":
            event.listen(engine, "do_connect", self._connect_psycopg)
        return engine

    def _connect_args(self) -> dict[str, Any]:
        seconds = self._timeout_ms / 1000
        connect_seconds = max(2, int(min(seconds, _CONNECT_SECONDS)))
        by_driver: dict[str, dict[str, Any]] = {
            "pysqlite": {"timeout": seconds, "check_same_thread": False},
            "psycopg": {"connect_timeout": connect_seconds, "application_name": "restock"},
            "pymysql": {
                "connect_timeout": connect_seconds,
                "read_timeout": seconds + (_SERVER_HEAD_START_SECONDS if self.part == "source" else 0),
                "write_timeout": seconds,
                "charset": "utf8mb4",
            },
        }
        defaults = by_driver.get(self.url.get_driver_name(), {})
        return {name: value for name, value in defaults.items() if name not in self.url.query}

    def _connect_psycopg(self, _dialect: Any, _record: Any, args: Any, options: Any) -> Any:
        connection = _ConnectionWithTimeout.connect(*args, **{"client_encoding": "utf8", **options})
        connection.timeout_seconds = self._timeout_ms / 1000 + _SERVER_HEAD_START_SECONDS
        # A statement prepared on a small table goes on scanning it whole, and breaks when a column changes its type.
        connection.prepare_threshold = None
        return connection

    def _prepare(self, raw: Any, _record: Any) -> None:
        cursor = raw.cursor()
        for statement in self._session_statements(raw):
            cursor.execute(statement)
        cursor.close()

    def _session_statements(self, raw: Any) -> list[str]:
        if self.dialect == "postgresql":
            return [
                "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'iso_8601';"
                "SET extra_float_digits = 3; SET bytea_output = 'hex'; SET jit = off;"
                f"SET statement_timeout = {self._timeout_ms};"
                f"SET lock_timeout = {_SOURCE_LOCK_SECONDS * 1000 if self.part == 'source' else 'DEFAULT'};"
                f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_SECONDS}s'"
            ]
        if self.dialect == "mysql":
            # Gap locks would make the store's writers deadlock; the source needs one snapshot for a load.
            level = "READ COMMITTED" if self.part == "store" else "REPEATABLE READ"
            statements = ["SET time_zone = '+00:00'", f"SET SESSION TRANSACTION ISOLATION LEVEL {level}"]
            mariadb = isinstance(raw, pymysql.Connection) and "MariaDB" in raw.get_server_info()
            if mariadb:
                statements.append(f"SET idle_transaction_timeout = {_IDLE_TRANSACTION_SECONDS}")
            if self.part == "source":
                statements.append(f"SET lock_wait_timeout = {_SOURCE_LOCK_SECONDS}")
            if self.part == "store":
                statements.append("SET sql_mode = 'STRICT_ALL_TABLES'")
            elif mariadb:
                statements.append(f"SET max_statement_time = {self._timeout_ms / 1000}")
            else:
                statements.append(f"SET max_execution_time = {self._timeout_ms}")
            return statements
        if self.dialect == "sqlite" and self.part == "store":
            # A power cut may undo the last commits, but their position goes with them.
            durability = ["journal_mode = WAL", "synchronous = NORMAL", "wal_autocheckpoint = 4000"]
            # Not temp_store = MEMORY: an upsert of scattered objects would journal tens of megabytes there.
            return [f"PRAGMA {one}" for one in ("page_size = 8192", *durability, "secure_delete = FAST")]
        return []


class Repository:
    """The statements on some of a database's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database


class _ConnectionWithTimeout(psycopg.Connection[Any]):
    """libpq waits for ever on a server that has frozen, or on a proxy that forwards nothing."""

    timeout_seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.timeout_seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.timeout_seconds:g} s") from None


def _parse(part: str, url: SecretStr | None) -> URL:
    if url is None:
        raise Refused(f"{part}.url is not set. Add it to restock.toml, or run `restock init SOURCE_URL`.")
    try:
        parsed = make_url(url.get_secret_value())
    except (ArgumentError, ValueError):
        raise Refused(
            f"{part}.url is not a database URL. Write it as postgresql://user:password@host/name, "
            "mysql://user:password@host/name or sqlite:///file.db."
        ) from None
    if "@" in (parsed.host or ""):
        raise Refused(f"{part}.url has more than one @. Write an @ in the password as %40.")
    return parsed.set(drivername=_DRIVERS.get(parsed.get_backend_name(), parsed.drivername))


def _sqlite_path(part: str, url: URL) -> Path | None:
    if url.database in (None, "", ":memory:"):
        raise Refused(f"{part}.url names no file. Write it as sqlite:///file.db.")
    return None if "uri" in url.query else Path(str(url.database)).absolute()
