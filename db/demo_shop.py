"""The source of `restock demo`: a SQLite file that is written as an application would write it."""

import sqlite3
from contextlib import closing
from pathlib import Path

TYPES = {"product": {"table": "product", "version": "version"}}

_SOURCE_ROWS = "SELECT CAST(id AS TEXT), name, cents, version FROM main.product"
_REPLICA_ROWS = """
    SELECT id, json_extract(document, '$.name'), json_extract(document, '$.cents'), version
    FROM replica.restock_objects
"""


class Shop:
    """Nothing that it writes is visible to Restock before `commit`."""

    def __init__(self, path: Path, products: int) -> None:
        self.url = f"sqlite:///{path}"
        self._path = path
        self._connection = sqlite3.connect(path)
        # So that an open transaction does not keep readers out.
        self._connection.execute("PRAGMA journal_mode = WAL")
        self._connection.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, cents INT, version INT)")
        for number in range(1, products + 1):
            self.add(number, f"Tea no. {number}", 400 + number)
        self.commit()

    def add(self, number: int, name: str, cents: int) -> None:
        self._connection.execute("INSERT INTO product VALUES (?, ?, ?, 1)", (number, name, cents))

    def reprice(self, number: int, cents: int) -> int:
        """Returns the product's new version."""
        self._connection.execute("UPDATE product SET cents = ?, version = version + 1 WHERE id = ?", (cents, number))
        return int(self._connection.execute("SELECT version FROM product WHERE id = ?", (number,)).fetchone()[0])

    def remove(self, number: int) -> None:
        self._connection.execute("DELETE FROM product WHERE id = ?", (number,))

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()

    def compare(self, store: Path) -> tuple[int, int]:
        """How many objects a store holds, and how many rows only one side has. It uses none of Restock's code."""
        with closing(sqlite3.connect(self._path, timeout=10)) as connection:
            connection.execute("ATTACH ? AS replica", (str(store),))
            held, missing, extra = (
                connection.execute(f"SELECT count(*) FROM ({rows})").fetchone()[0]
                for rows in (
                    _REPLICA_ROWS,
                    f"{_SOURCE_ROWS} EXCEPT {_REPLICA_ROWS}",
                    f"{_REPLICA_ROWS} EXCEPT {_SOURCE_ROWS}",
                )
            )
        return held, missing + extra

    def close(self) -> None:
        self._connection.close()
