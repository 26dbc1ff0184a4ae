"""Which types the store holds, and in what shape."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, insert, select, update

from db.database import Database
from db.store.errands import add_scans
from db.store.stamps import take_stamps
from db.store.tables import types
from schemas.errors import Conflict
from schemas.objects import Shape
from schemas.waiting import Scan


class HeldType(Struct):
    # A digest of the type's settings. None if the type was removed from them.
    definition: str | None
    # None until a worker with that definition has read the source's columns.
    fingerprint: str | None
    # The last shape adopted.
    shape: Shape | None

    def is_ready(self, definition: str) -> bool:
        return self.definition == definition and self.fingerprint is not None


class Definitions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, HeldType]:
        with self._database.connect() as connection:
            return _held(connection)

    def declare(self, definitions: Mapping[str, str]) -> None:
        """Hold these types and no others. Workers with other definitions stop writing the types that differ."""
        with self._database.transaction() as connection:
            take_stamps(connection)
            held = _held(connection)
            for name in held.keys() | definitions.keys():
                definition = definitions.get(name)
                if name not in held:
                    connection.execute(insert(types).values(name=name, definition=definition))
                elif held[name].definition != definition:
                    changed = update(types).where(types.c.name == name)
                    connection.execute(changed.values(definition=definition, fingerprint=None))

    def adopt(self, shape: Shape, instead_of: HeldType, orders: Sequence[Scan]) -> None:
        """Take documents of this shape from now on, and order the scans that rewrite the others."""
        with self._database.transaction() as connection:
            take_stamps(connection)
            if _held(connection).get(shape.type) != instead_of:
                raise Conflict(f"another worker has changed the definition of {shape.type}")
            values = {"fingerprint": shape.fingerprint, "shape": msgspec.json.encode(shape).decode()}
            connection.execute(update(types).where(types.c.name == shape.type), values)
            add_scans(connection, orders)


def _held(connection: Connection) -> dict[str, HeldType]:
    return {
        name: HeldType(definition, fingerprint, msgspec.json.decode(shape, type=Shape) if shape else None)
        for name, definition, fingerprint, shape in connection.execute(select(types))
    }
