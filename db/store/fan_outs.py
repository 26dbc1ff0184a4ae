"""The fan-outs that a replica has yet to carry out. Doing any part of one twice is harmless, so they need no fence."""

from collections.abc import Collection, Sequence
from hashlib import blake2b
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, func, insert, select, update

from db.database import Repository
from db.store.pending import add_refreshes, add_scans
from db.store.tables import fan_outs, refreshes
from schemas.control import FanOutFigures
from schemas.fan_outs import ANY_TYPE, FanOut, FanOutState, StoredFanOut
from schemas.waiting import Refresh, Scan

_DUE_AT_ONCE = 50
_NAMED = 10
_decode = msgspec.json.Decoder(FanOut).decode


def add_fan_outs(connection: Connection, orders: Sequence[StoredFanOut]) -> None:
    if orders:
        rows = [
            {"type": one.order.type, "table_name": one.order.table, "since": one.since, "refreshes_end": 0}
            | {"digest": blake2b(msgspec.json.encode(one.order), digest_size=16).hexdigest()}
            | _progress(one)
            for one in orders
        ]
        connection.execute(insert(fan_outs), rows)


class FanOuts(Repository):
    def due(self, by: int) -> list[StoredFanOut]:
        """Those that have waited longest for a step."""
        query = select(fan_outs).where(fan_outs.c.due_at <= by).order_by(fan_outs.c.due_at, fan_outs.c.seq)
        return [
            StoredFanOut(
                *(_decode(row.body), row.state, row.since, row.due_at, row.seq),
                *(row.resume_at, row.objects, row.refreshes_end),
            )
            for row in self._database.read(query.limit(_DUE_AT_ONCE))
        ]

    def save(
        self, old: StoredFanOut, new: StoredFanOut, refresh: Sequence[Refresh] = (), scan: Sequence[Scan] = ()
    ) -> bool:
        """With what the step found. False if someone has asked for another step meanwhile, which then repeats it."""
        progress = _progress(new)
        with self._database.transaction() as connection:
            add_scans(connection, scan)
            add_refreshes(connection, refresh)
            if refresh:
                progress["refreshes_end"] = (connection.scalar(select(func.max(refreshes.c.seq))) or 0) + 1
            is_as_read = (fan_outs.c.seq == old.seq) & (fan_outs.c.due_at == old.due_at)
            return bool(connection.execute(update(fan_outs).where(is_as_read).values(progress)).rowcount)

    def finish(self, stored: StoredFanOut, scan: Sequence[Scan] = ()) -> None:
        with self._database.transaction() as connection:
            add_scans(connection, scan)
            connection.execute(delete(fan_outs).where(fan_outs.c.seq == stored.seq))

    def absorb_equal(self, stored: StoredFanOut, now: int) -> bool:
        """Before its first page: it takes over equal orders that are due. False if an earlier one must end first."""
        digest = blake2b(msgspec.json.encode(stored.order), digest_size=16).hexdigest()
        equal = select(fan_outs.c.seq, fan_outs.c.objects).where(fan_outs.c.digest == digest, fan_outs.c.due_at <= now)
        found = dict(self._database.read(equal.order_by(fan_outs.c.seq).limit(500)))
        if any(seq < stored.seq for seq in found):
            # Behind the others, which would otherwise never be among those that are read.
            self.save(stored, msgspec.structs.replace(stored, due_at=now))
            return False
        if later := [seq for seq, objects in found.items() if seq > stored.seq and not objects]:
            self._database.write(delete(fan_outs).where(fan_outs.c.seq.in_(later)))
        return True

    def look_now(self, types: Collection[str], now: int) -> None:
        """Has the rows that are only watched looked for once more."""
        resting = fan_outs.c.type.in_(types) & fan_outs.c.state.in_(["parked", "waiting"])
        # A time that no step has read, so that one which began earlier does not count.
        self._database.write(update(fan_outs).where(resting).values(state="running", due_at=-now))

    def last_serial(self) -> int | None:
        serial: int | None = self._database.read(select(func.max(fan_outs.c.seq)))[0][0]
        return serial

    def first_of(self, types: Collection[str], states: Collection[FanOutState], through: int) -> FanOutFigures | None:
        wanted = fan_outs.c.type.in_([*types, ANY_TYPE]), fan_outs.c.state.in_(states), fan_outs.c.seq <= through
        return next(iter(self._figures(*wanted, most=1)), None)

    def figures(self) -> tuple[list[FanOutFigures], int]:
        """The oldest few that keep the replica from its source, and how many do."""
        holding = fan_outs.c.state.in_(["running", "waiting"])
        if len(oldest := self._figures(holding, most=_NAMED)) < _NAMED:
            return oldest, len(oldest)
        return oldest, self._database.read(select(func.count()).where(holding))[0][0]

    def _figures(self, *conditions: Any, most: int) -> list[FanOutFigures]:
        columns = [fan_outs.c[name] for name in ("type", "table_name", "state", "since", "objects")]
        query = select(*columns).where(*conditions).order_by(fan_outs.c.seq).limit(most)
        return [FanOutFigures(*row) for row in self._database.read(query)]


def _progress(stored: StoredFanOut) -> dict[str, object]:
    return {
        "body": msgspec.json.encode(stored.order).decode(),
        "state": stored.state,
        "due_at": stored.due_at,
        "resume_at": stored.resume_at,
        "objects": stored.objects,
    }
