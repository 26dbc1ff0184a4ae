"""The drivers' connections, with the limits that they lack."""

import ssl
import sys
from typing import Any

import psycopg
import pymysql
from psycopg import generators
from psycopg.pq import ExecStatus
from pymysql.constants import COMMAND, ER

from schemas.errors import TooLarge


class PostgresqlConnection(psycopg.Connection[Any]):
    """libpq waits for ever on a server that has frozen, or on a proxy that forwards nothing."""

    timeout_seconds: float | None = None
    is_pooled = False
    _owes_answer = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.timeout_seconds)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no answer in {self.timeout_seconds:g} s") from None

    def command(self, statements: str) -> None:
        """One round trip, without the cost of a cursor."""
        self.pgconn.send_query(statements.encode())
        self._take_answer()

    def end_read(self) -> None:
        """Nothing depends on the answer to a reader's COMMIT, so it is left for `settle`, before the next use."""
        self.pgconn.send_query(b"COMMIT")
        self._owes_answer = True

    def settle(self) -> None:
        if self._owes_answer:
            self._owes_answer = False
            self._take_answer()

    def _take_answer(self) -> None:
        last = self.wait(generators.execute(self.pgconn))[-1]
        if last.status == ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(last)


class MysqlConnection(pymysql.Connection):
    """The protocol cannot stop a result half-way, so the connection is closed when one is given up."""

    # How much more the server may send.
    bytes_left = sys.maxsize

    @property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.get_server_info()

    def query(self, sql: str | bytes, unbuffered: bool = False) -> int:
        try:
            return super().query(sql, unbuffered)
        except UnicodeDecodeError:
            self.close()
            raise pymysql.DataError(ER.INVALID_CHARACTER_STRING, "a column holds text that is not UTF-8") from None

    def ask_for_binary_log(self, request: bytes) -> None:
        """From then on, use only `receive`."""
        self._execute_command(COMMAND.COM_BINLOG_DUMP, request)  # type: ignore[attr-defined]

    def receive(self, most: int, wait_seconds: float) -> bytes:
        """Whatever has arrived, which may be nothing."""
        socket = self._sock  # type: ignore[attr-defined]
        socket.settimeout(wait_seconds)
        try:
            if data := socket.recv(most):
                return bytes(data)
        except (TimeoutError, BlockingIOError, ssl.SSLWantReadError):
            return b""
        raise pymysql.OperationalError("the server has closed the connection")

    def _read_bytes(self, num_bytes: int) -> bytes:
        self.bytes_left -= num_bytes
        if self.bytes_left < 0:
            self.close()
            raise TooLarge
        return super()._read_bytes(num_bytes)  # type: ignore[misc,no-any-return]
