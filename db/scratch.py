"""A table of numbers that spills to a temporary file, for what may not fit in memory."""

import sqlite3
from collections.abc import Iterator, MutableMapping


class Scratch(MutableMapping[bytes, int]):
    """For one thread at a time. SQLite caches 2 MB of it, and removes the file when the process ends."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.execute("PRAGMA journal_mode = OFF")
        self._connection.execute("CREATE TABLE scratch (name BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID")

    def __getitem__(self, name: bytes) -> int:
        for (number,) in self._connection.execute("SELECT number FROM scratch WHERE name = ?", [name]):
            return int(number)
        raise KeyError(name)

    def __setitem__(self, name: bytes, number: int) -> None:
        self._connection.execute("REPLACE INTO scratch VALUES (?, ?)", [name, number])

    def __delitem__(self, name: bytes) -> None:
        if not self._connection.execute("DELETE FROM scratch WHERE name = ?", [name]).rowcount:
            raise KeyError(name)

    def __iter__(self) -> Iterator[bytes]:
        return (name for (name,) in self._connection.execute("SELECT name FROM scratch"))

    def __len__(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM scratch").fetchone()[0])

    def close(self) -> None:
        self._connection.close()
