"""The source of `restock demo`: a SQLite file that is written as an application would write it."""

import sqlite3
from pathlib import Path

TYPES = {"product": {"table": "product", "version": "version"}}

_SOURCE_ROWS = "SELECT CAST(id AS TEXT), name, cents, version FROM main.product"
_REPLICA_ROWS = """
    SELECT id, json_extract(document, '$.name'), json_extract(document, '$.cents'), version
    FROM replica.restock_objects
"""


class Shop(sqlite3.Connection):
    """Nothing that it writes is visible to Restock before `commit`."""

    def create(self, products: int) -> None:
        # So that an open transaction does not keep readers out.
        self.execute("PRAGMA journal_mode = WAL")
        self.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT, cents INT, version INT)")
        for number in range(1, products + 1):
            self.add(number, f"Tea no. {number}", 400 + number)
        self.commit()

    def add(self, number: int, name: str, cents: int) -> None:
        self.execute("INSERT INTO product VALUES (?, ?, ?, 1)", (number, name, cents))

    def reprice(self, number: int, cents: int) -> int:
        """Returns the product's new version."""
        self.execute("UPDATE product SET cents = ?, version = version + 1 WHERE id = ?", (cents, number))
        return int(self.execute("SELECT version FROM product WHERE id = ?", (number,)).fetchone()[0])

    def remove(self, number: int) -> None:
        self.execute("DELETE FROM product WHERE id = ?", (number,))

    def compare(self, store: Path) -> tuple[int, int]:
        """How many objects a store holds, and how many rows only one side has. It uses none of Restock's code."""
        self.execute("ATTACH ? AS replica", (str(store),))
        sides = _REPLICA_ROWS, f"{_SOURCE_ROWS} EXCEPT {_REPLICA_ROWS}", f"{_REPLICA_ROWS} EXCEPT {_SOURCE_ROWS}"
        held, missing, extra = (self.execute(f"SELECT count(*) FROM ({rows})").fetchall()[0][0] for rows in sides)
        self.execute("DETACH replica")
        return held, missing + extra
