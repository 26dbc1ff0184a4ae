"""Whose store this is, which topics it follows, and which workers write to it."""

import secrets
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    bindparam,
    column,
    delete,
    exists,
    insert,
    select,
    table,
    true,
    tuple_,
    update,
)

from db.database import Repository
from db.store.changes import UNLOGGED, read_ends
from db.store.fences import new_fence, take_fences
from db.store.log_writes import start_epoch, start_log
from db.store.migrate import FORMATS, VERSION_TABLE, changing_tables
from db.store.pending import add_scans
from db.store.tables import outbound, partitions, refreshes, replica, waiting, workers
from schemas.clock import now_ms
from schemas.control import SILENCE_MS
from schemas.errors import Conflict
from schemas.waiting import Scan

_FORGET_WORKERS_MS = 24 * 3_600_000
# A worker that leaves counts as last seen so long ago, which is gone by anyone's clock.
_LEFT_MS = 3_600_000
_BEAT_AGAIN = (
    update(workers)
    .where(
        workers.c.id == bindparam("worker"),
        workers.c.beat == bindparam("last"),
        exists().where(replica.c.store_id == bindparam("store"), replica.c.name == bindparam("own")),
        select(table(VERSION_TABLE, column("version_num"))).scalar_subquery() == FORMATS[-1],
    )
    .values(beat=workers.c.beat + 1, seen_at=bindparam("now"))
)


class Identity(Struct):
    name: str
    store_id: str
    # Of the batch topic.
    topic_id: str
    partitions: int
    # The id of each cache-message topic.
    input_topics: dict[str, str]
    filled: bool
    # When all types were last filled or compared together. The audit's first pass of each starts there.
    verified_at: int
    # Objects that such a comparison found different. It counts until the audit has a verdict on any type.
    drift: int

    def follows(self, topic_id: str, partitions: int, input_topics: Mapping[str, str]) -> bool:
        same_inputs = input_topics.items() <= self.input_topics.items()
        return (self.topic_id, self.partitions) == (topic_id, partitions) and same_inputs


class StoreIdentity(Repository):
    def identity(self) -> Identity | None:
        with self._database.connect() as connection:
            return _identity(connection)

    def establish(
        self, name: str, topic_id: str, ends: Mapping[int, int], input_topics: dict[str, str], now: int
    ) -> Identity:
        """Make an empty store this replica's, to follow the log from `ends`. Another worker may be first."""
        with changing_tables(self._database) as connection:
            if (identity := _identity(connection)) is None:
                identity = Identity(name, secrets.token_hex(8), topic_id, len(ends), input_topics, False, now, 0)
                row = msgspec.structs.asdict(identity) | {"one": 1, "input_topics": _text(input_topics)}
                connection.execute(insert(replica), row)
                _reset_partitions(connection, ends)
                start_log(connection)
        return identity

    def follow_topics(
        self,
        old: Identity,
        new: Identity,
        orders: Sequence[Scan],
        place: Callable[[str, str], int],
    ) -> None:
        """Follow topics that were created again or given more partitions, and order the repair."""
        with self._database.transaction() as connection:
            take_fences(connection)
            current = _identity(connection)
            if current is None or _topics(current) != _topics(old):
                raise Conflict("another worker has followed the topics")
            connection.execute(
                update(replica).values(
                    topic_id=new.topic_id, partitions=new.partitions, input_topics=_text(new.input_topics)
                )
            )
            if (new.topic_id, new.partitions) != (old.topic_id, old.partitions):
                positions = dict.fromkeys(range(new.partitions), 0)
                if new.topic_id == old.topic_id:
                    positions |= connection.execute(select(partitions.c.part, partitions.c.position)).all()
                _reset_partitions(connection, positions)
                move_waiting(connection, waiting, true(), lambda *key: {"part": place(*key), "batch_offset": -1})
                # The repair finds these again.
                connection.execute(delete(refreshes))
                connection.execute(update(outbound).values(part=0))
            add_scans(connection, orders)

    def mark_filled(self) -> None:
        self._database.write(update(replica).values(filled=True, verified_at=now_ms()))

    def beat(self, worker_id: str, beat: int, now: int) -> None:
        """A worker notes each beat here before it says so in Kafka, which proves which store it writes to."""
        with self._database.transaction() as connection:
            values = {"beat": beat, "seen_at": now}
            if not connection.execute(update(workers).where(workers.c.id == worker_id), values).rowcount:
                connection.execute(delete(workers).where(workers.c.seen_at < now - _FORGET_WORKERS_MS))
                connection.execute(insert(workers), {"id": worker_id, **values})

    def beat_again(self, worker_id: str, last_beat: int, identity: Identity, now: int) -> bool:
        """Notes the next beat only if the store still has the last, this identity and this release's format."""
        values = {"worker": worker_id, "last": last_beat, "now": now, "store": identity.store_id, "own": identity.name}
        with self._database.transaction() as connection:
            return bool(connection.execute(_BEAT_AGAIN, values).rowcount)

    def has_workers(self) -> bool:
        """One that was killed counts for some seconds more."""
        return bool(self._database.read(select(workers.c.id).where(workers.c.seen_at > now_ms() - SILENCE_MS)))

    def note_left(self, worker_id: str, now: int) -> None:
        """Its beat stays. Without it, heartbeats that arrive late would seem to be of another store's worker."""
        self._database.write(update(workers).where(workers.c.id == worker_id).values(seen_at=now - _LEFT_MS))

    def beats(self) -> dict[str, int]:
        return dict(self._database.read(select(workers.c.id, workers.c.beat)))


def _identity(connection: Connection) -> Identity | None:
    row = connection.execute(select(replica)).first()
    if row is None:
        return None
    _, name, store_id, topic_id, count, input_topics, *rest = row
    return Identity(name, store_id, topic_id, count, msgspec.json.decode(input_topics), *rest)


def _topics(identity: Identity) -> object:
    return identity.topic_id, identity.partitions, identity.input_topics


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _reset_partitions(connection: Connection, positions: Mapping[int, int]) -> None:
    """The change log goes on, unless objects move to other partitions."""
    log, fence = read_ends(connection), new_fence()
    connection.execute(delete(partitions))
    connection.execute(
        insert(partitions),
        [
            {"part": part, "stamp": fence, "logged_stamp": fence, "position": at, "seen": "{}"}
            | {"epoch": log.epoch, "sequence": log.sequences.get(part, 0)}
            for part, at in positions.items()
        ],
    )
    if log.sequences and (log.epoch == UNLOGGED or log.sequences.keys() != positions.keys()):
        start_epoch(connection, above=max(log.sequences.values()))


def move_waiting(
    connection: Connection, table: Table, which: ColumnElement[bool], place: Callable[[str, str], dict[str, int]]
) -> None:
    """Give each of these rows the values that `place` has for its type and id."""
    key = (table.c.type, table.c.id)
    move = update(table).where(which, table.c.type == bindparam("of"), table.c.id == bindparam("named"))
    page = query = select(*key).where(which).order_by(*key).limit(5000)
    while rows := connection.execute(page).all():
        connection.execute(move, [{"of": name, "named": id_, **place(name, id_)} for name, id_ in rows])
        page = query.where(tuple_(*key) > tuple(rows[-1]))
