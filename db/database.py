"""Connections to one database, with time-outs, and with errors told apart."""

import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import SecretStr
from sqlalchemy import URL, Connection, Engine, Executable, create_engine, event, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError

from db.drivers import MysqlConnection, PostgresqlConnection
from db.failures import DRIVER_ERRORS, classify, ends_connection
from db.session_settings import (
    SOURCE_LOCK_MS,
    SQLITE_STORE,
    Side,
    mysql_settings,
    mysql_time_limits,
    postgresql_settings,
    postgresql_settings_query,
)
from db.stalled_writers import end_stalled_writers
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
# PostgreSQL has a transaction even for one statement, which keeps our settings from a pooler's other clients.
_BEGIN_READS = {"postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED"}
_BEGIN_SNAPSHOT = {
    "postgresql": "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    "mysql": "START TRANSACTION READ ONLY",
}
# SQLite waits for the write lock only if asked before the first read.
_BEGIN_WRITES = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE"}
FOLLOW_INDEXES = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off"


class Database:
    """The source or the store. Safe to share between threads; every call blocks.

    A block that uses a connection raises Outage, BadData or Conflict, and must not ask for a second one: a pooler
    may have no more. Its `timeout_ms` shortens the limit on each statement and on each wait for a lock.
    """

    def __init__(self, part: Side, url: SecretStr | None, timeout_ms: int, lock_ms: int = SOURCE_LOCK_MS) -> None:
        """`lock_ms` is for a source. The store waits for a lock as long as for a statement."""
        self.part = part
        self.url = _parse(part, url)
        self.dialect = self.url.get_backend_name()
        self.path = _sqlite_path(part, self.url) if self.dialect == "sqlite" else None
        self._timeout_ms = timeout_ms
        self._lock_ms = lock_ms
        self._inode: int | None = None
        try:
            self.engine = self._create_engine()
        except (ArgumentError, ImportError) as error:
            raise Refused(
                f"{part}.url: cannot use {self.url.drivername}:// ({error}). "
                "Start the URL with postgresql://, mysql:// or sqlite:///, or install the driver."
            ) from None

    @property
    def timeout_ms(self) -> int:
        return self._timeout_ms

    def __str__(self) -> str:
        """Safe to print: no password, and no query string, which can hold one too."""
        plain = self.url.set(drivername=self.url.get_backend_name(), query={})
        return f"{self.part}.url {plain.render_as_string(hide_password=True)}"

    def connect(self, timeout_ms: int | None = None) -> AbstractContextManager[Connection]:
        """For reads, each of which sees a fresh snapshot. On PostgreSQL, none can follow one that has failed."""
        return self._begun(_BEGIN_READS.get(self.dialect), timeout_ms)

    def snapshot(self, timeout_ms: int | None = None) -> AbstractContextManager[Connection]:
        """Statements that all see one fresh snapshot."""
        return self._begun(_BEGIN_SNAPSHOT.get(self.dialect, "BEGIN"), timeout_ms)

    def transaction(self, timeout_ms: int | None = None, settings: str = "") -> AbstractContextManager[Connection]:
        """A write transaction, committed if the block ends without an error. PostgreSQL gets `settings` with BEGIN."""
        begin = _BEGIN_WRITES.get(self.dialect, "BEGIN")
        if settings and self.dialect == "postgresql":
            begin += f"; {settings}"
        return self._begun(begin, timeout_ms, writes=True)

    @contextmanager
    def autocommit(self) -> Iterator[Connection]:
        """For statements that cannot be in a transaction. On PostgreSQL they run with the server's own settings."""
        connection = self._checkout()
        try:
            with connection:
                raw: Any = connection.connection.driver_connection
                try:
                    if isinstance(raw, PostgresqlConnection):
                        raw.settle()
                    yield connection
                except (DBAPIError, *DRIVER_ERRORS) as error:
                    failure = classify(error, self.part, str(self))
                    if isinstance(failure, Outage) or ends_connection(error):
                        connection.invalidate()
                        # After a restart, each idle connection would be one more outage.
                        self.engine.pool.dispose()
                    raise failure from error
                finally:
                    if isinstance(raw, MysqlConnection) and not raw.open and not connection.invalidated:
                        connection.invalidate()
        except DBAPIError as error:
            raise classify(error, self.part, str(self)) from error

    @contextmanager
    def private_session(self, timeout_ms: int) -> Iterator[Connection]:
        """Like `autocommit`, with our settings, on a connection that ends with the block.

        A pooler lends us a session only for a transaction, so if `is_pooled` the whole block is one.
        """
        url = SecretStr(self.url.render_as_string(hide_password=False))
        with closing(Database(self.part, url, timeout_ms)) as own:
            with own.autocommit() as connection:
                if not is_pooled(connection):
                    if isinstance(raw := connection.connection.driver_connection, PostgresqlConnection):
                        raw.command(postgresql_settings(self.part, timeout_ms, raw.pgconn.server_version, "SESSION"))
                        raw.command(
                            "SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE"
                        )
                    yield connection
                    return
            with own.transaction() as connection:
                yield connection

    def read(self, query: Executable, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        with self.connect() as connection:
            return connection.execute(query, parameters).all()

    def read_sql(self, sql: str, *parameters: object) -> Sequence[Any]:
        """In the driver's own style: a parameter is %s, and a percent sign %%."""
        with self.connect() as connection:
            return connection.exec_driver_sql(sql, parameters).all()

    def own_mysql_connection(self) -> Any:
        """With our settings, and outside the pool. It raises the driver's errors, and the caller closes it."""
        arguments, options = self.engine.dialect.create_connect_args(self.url)
        return self._connect_pymysql(None, None, arguments, {**options, **self._connect_args(), "autocommit": True})

    def write(self, statement: Executable) -> None:
        with self.transaction() as connection:
            connection.execute(statement)

    def ping(self) -> None:
        self.read(text("SELECT 1"))

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _begun(self, begin: str | None, timeout_ms: int | None, writes: bool = False) -> Iterator[Connection]:
        timeout_ms = min(timeout_ms or self._timeout_ms, self._timeout_ms)
        with self.autocommit() as connection:
            raw = connection.connection.driver_connection
            if isinstance(raw, PostgresqlConnection):
                begin = f"{begin}; {self._local_settings(raw, begin, timeout_ms)}"
            elif connection.info.get("timeout_ms") != timeout_ms:
                self._limit_time(raw, connection.info, timeout_ms)
            if begin is None:
                yield connection
                return
            try:
                # This sends nothing, but tells Alembic that the transaction is not its own to commit.
                connection.begin()
                _command(raw, begin)
                yield connection
                if isinstance(raw, PostgresqlConnection) and not writes:
                    raw.end_read()
                else:
                    _command(raw, "COMMIT")
            except BaseException as error:
                # The database may have rolled back by itself, or be gone.
                with suppress(*DRIVER_ERRORS):
                    _command(raw, "ROLLBACK")
                    if self.part == "store" and isinstance(raw, PostgresqlConnection):
                        end_stalled_writers(raw, error, self._timeout_ms)
                raise

    def _local_settings(self, raw: PostgresqlConnection, begin: str | None, timeout_ms: int) -> str:
        version = raw.pgconn.server_version
        if begin == _BEGIN_SNAPSHOT["postgresql"]:
            # A query would fix the snapshot before the block's own first statement.
            return postgresql_settings(self.part, timeout_ms, version, "LOCAL", self._lock_ms)
        return postgresql_settings_query(self.part, timeout_ms, version, self._lock_ms)

    def _limit_time(self, raw: Any, notes: dict[str, Any], timeout_ms: int) -> None:
        """It holds until a block asks for another limit."""
        if isinstance(raw, MysqlConnection):
            _command(raw, mysql_time_limits(self.part, raw.is_mariadb, timeout_ms, self._lock_ms))
        elif self.dialect == "sqlite" and "timeout" not in self.url.query:
            _command(raw, f"PRAGMA busy_timeout = {timeout_ms}")
        notes["timeout_ms"] = timeout_ms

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
        by_driver = {"psycopg": self._connect_psycopg, "pymysql": self._connect_pymysql}
        if connect := by_driver.get(self.url.get_driver_name()):
            event.listen(engine, "do_connect", connect)
        if self.dialect == "sqlite" and self.part == "store":
            event.listen(engine, "connect", _prepare_sqlite_store)
        return engine

    def _connect_args(self) -> dict[str, Any]:
        seconds = self._timeout_ms / 1000
        connect_seconds = max(2, int(min(seconds, _CONNECT_SECONDS)))
        by_driver: dict[str, dict[str, Any]] = {
            "pysqlite": {"timeout": seconds, "check_same_thread": False},
            "psycopg": {"connect_timeout": connect_seconds},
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
        connection = PostgresqlConnection.connect(*args, **{"client_encoding": "utf8", **options})
        connection.timeout_seconds = self._timeout_ms / 1000 + _SERVER_HEAD_START_SECONDS
        # A prepared statement outlives its transaction. One that was planned for a small table goes on scanning it
        # whole, and it breaks when a column changes its type.
        connection.prepare_threshold = None
        connection.autocommit = True
        # A pooler's session is not ours to name. PgBouncer would pass on even a name that is given at login.
        named = connection.execute(
            "SELECT CASE WHEN pg_backend_pid() = %s THEN set_config('application_name', %s, false) END",
            [connection.info.backend_pid, options.get("application_name", "restock")],
        )
        connection.is_pooled = named.fetchone() == (None,)
        return connection

    def _connect_pymysql(self, _dialect: Any, _record: Any, args: Any, options: Any) -> Any:
        connection = MysqlConnection(*args, **options)
        with connection.cursor() as cursor:
            cursor.execute("SELECT @@sql_mode, DATABASE() LIMIT 1")
            [(modes, current)] = cursor.fetchall()
            for statement in mysql_settings(self.part, connection.is_mariadb, modes):
                cursor.execute(statement)
            cursor.execute(mysql_time_limits(self.part, connection.is_mariadb, self._timeout_ms, self._lock_ms))
        if self.url.database not in (None, "", current):
            # The server's init_connect has gone to another one.
            connection.select_db(self.url.database)
        return connection


def is_pooled(connection: Connection) -> bool:
    """Whether a pooler may lend the session to others between transactions. It then makes up a process id."""
    raw = connection.connection.driver_connection
    return isinstance(raw, PostgresqlConnection) and raw.is_pooled


def follow_indexes(connection: Connection) -> None:
    """For the rest of the block, which reads pages of a table that grows faster than PostgreSQL analyses it.

    With its old statistics it would sort all that is left for each page.
    """
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(FOLLOW_INDEXES)


def _command(raw: Any, statement: str) -> None:
    if isinstance(raw, PostgresqlConnection):
        raw.command(statement)
    else:
        with closing(raw.cursor()) as cursor:
            cursor.execute(statement)


class Repository:
    """The statements on some of a database's tables."""

    def __init__(self, database: Database) -> None:
        self._database = database


def _prepare_sqlite_store(raw: Any, _record: Any) -> None:
    """Of several that turn a new file to WAL together, SQLite refuses some at once, without its usual wait."""
    deadline = time.monotonic() + _CONNECT_SECONDS
    while True:
        try:
            for statement in SQLITE_STORE:
                _command(raw, statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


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
