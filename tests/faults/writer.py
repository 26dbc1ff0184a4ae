"""The application: transactions on a moving range of keys, announced in packed records, or captured."""

import json
import math
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

import psycopg
from confluent_kafka import Producer

from schemas.messages import CacheMessage
from schemas.single_object import CACHE_MESSAGE
from tests.faults import shelves
from topics.placement import partitions_of

# `serial` numbers the transaction that last wrote the row, and `born` the one that created it.
TABLES = """
CREATE TABLE item (id integer PRIMARY KEY, version integer NOT NULL, serial integer NOT NULL, born integer NOT NULL);
CREATE TABLE death (id integer NOT NULL, born integer NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp())
"""
STATEMENTS = {
    "create": "INSERT INTO item SELECT unnest(%(ids)s::int[]), 1, %(serial)s, %(serial)s"
    " ON CONFLICT DO NOTHING RETURNING id, version",
    "update": "UPDATE item SET version = version + 1, serial = %(serial)s"
    " WHERE id = ANY(%(ids)s::int[]) RETURNING id, version",
    "delete": "WITH gone AS (DELETE FROM item WHERE id = ANY(%(ids)s::int[]) RETURNING *),"
    " noted AS (INSERT INTO death SELECT id, born FROM gone) SELECT id, version FROM gone",
}
NEW_KEYS = 250
# A key is written only during so many transactions, so that a later change cannot hide a lost one.
LIFE = 8
WAYS = {"early": 50, "late": 20, "committed": 22, "rolled back": 6, "early, rolled back": 2}


@dataclass
class Witness:
    """Some ids of one transaction, by which a copy's age can be told."""

    serial: int
    ids: list[int]
    undelivered: int = 0
    # By then it was committed, and Kafka had its messages.
    at: float = math.inf

    def note_time(self):
        self.at = math.inf if self.undelivered else time.monotonic()


class Writer:
    def __init__(self, system, partitions, seed, announces=True):
        self.changes = self.transactions = self.rollbacks = 0
        # Ids with an announced change that was rolled back. Only these may become dead letters.
        self.undone = set()
        self.deleted = set()
        self._witnesses = []
        self._system, self._partitions, self._announces = system, partitions, announces
        self._random = random.Random(seed)
        self._failures = []
        self._producer = None

    @contextmanager
    def writing(self, per_second):
        """Write at this mean rate during the block, which ends once Kafka has every message. Gives a future."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(self._run, per_second, stop)
            try:
                yield running
            finally:
                stop.set()
        running.result()

    def witnesses(self, before):
        """Ids, each with a serial that it has had since before that time. They are of the last few transactions."""
        earlier = islice((one for one in reversed(self._witnesses) if one.at < before), 3)
        return [(id_, one.serial) for one in earlier for id_ in one.ids]

    def _run(self, per_second, stop):
        # A new one each time: a log that has lost its tail would refuse the sequence numbers of the last.
        self._producer = Producer(
            {
                "bootstrap.servers": self._system.bootstrap_servers,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )
        began, before = time.monotonic(), self.changes
        while not stop.is_set():
            try:
                with psycopg.connect(self._system.source.url, connect_timeout=5) as connection:
                    while not stop.wait(began + (self.changes - before) / per_second - time.monotonic()):
                        self._transact(connection)
            except psycopg.OperationalError:
                stop.wait(0.2)
        assert self._producer.flush(120) == 0, "The broker did not take the last announcements"
        assert not self._failures, self._failures[0]

    def _transact(self, connection):
        self.transactions += 1
        serial, way = self.transactions, self._random.choices(list(WAYS), list(WAYS.values()))[0]
        steps = self._steps(serial)
        if way == "early, rolled back":
            steps = [(op, ids[:5]) for op, ids in steps]
        done = [
            (op, connection.execute(STATEMENTS[op], {"ids": ids, "serial": serial}).fetchall()) for op, ids in steps
        ]
        rows, late_rows = shelves.change_rows(connection, self._random, serial)
        self.deleted.update(id_ for op, changed in done if op == "delete" for id_, _ in changed)
        witness = Witness(serial, [id_ for _, changed in done[:2] for id_, _ in changed[:5]])
        if way.startswith("early"):
            self._announce(done, rows, witness, committed=False)
            time.sleep(self._random.uniform(0, 0.2))
        if way.endswith("rolled back") or not self._commit(connection, serial):
            self.rollbacks += 1
            if way.startswith("early") and self._announces:
                self.undone.update(str(id_) for _, changed in done for id_, _ in changed)
            connection.rollback()
            return
        if way.startswith("early"):
            self._announce([], late_rows, witness, committed=False)
        else:
            self._announce(done, rows + late_rows, witness, committed=way == "committed")
        witness.note_time()
        self._witnesses.append(witness)
        self.changes += sum(len(changed) for _, changed in done) + len(rows + late_rows)

    def _steps(self, serial):
        fresh = range((serial + LIFE) * NEW_KEYS, (serial + LIFE + 1) * NEW_KEYS)
        recent = range(fresh.stop - LIFE * NEW_KEYS, fresh.stop)
        doomed = self._random.sample(recent, 40)
        return [
            ("create", [*fresh, *self._random.sample(recent, 100)]),
            ("update", self._random.sample(recent, 700)),
            ("delete", doomed),
            # Deleted and created again in one transaction, with the version back at 1.
            ("create", doomed[:5]),
        ]

    def _commit(self, connection, serial):
        """Whether the transaction committed. If the server went away meanwhile, ask it once it is back."""
        try:
            connection.commit()
        except psycopg.OperationalError:
            for _ in range(600):
                try:
                    with psycopg.connect(self._system.source.url, connect_timeout=5) as again:
                        return bool(again.execute("SELECT 1 FROM item WHERE serial = %s LIMIT 1", [serial]).rowcount)
                except psycopg.OperationalError:
                    time.sleep(0.2)
            raise RuntimeError("The source did not come back") from None
        return True

    def _announce(self, done, changed_rows, witness, committed):
        if not self._announces:
            return
        topic = self._system.topic("cache-messages")
        on_delivery = partial(self._note_delivery, witness)
        for row in changed_rows:
            witness.undelivered += 1
            self._producer.produce(topic, json.dumps(row | {"committed": committed}), on_delivery=on_delivery)
        for op, rows in done:
            ids = [str(id_) for id_, _ in rows]
            messages = defaultdict(lambda op=op: CacheMessage("item", op, committed=committed))
            for partition, id_, (_, version) in zip(
                partitions_of("item", ids, self._partitions), ids, rows, strict=True
            ):
                messages[partition].ids.append(id_)
                messages[partition].versions.append(version)
            for partition, message in messages.items():
                witness.undelivered += 1
                self._producer.produce(
                    topic, CACHE_MESSAGE.encode(message), partition=partition, on_delivery=on_delivery
                )
        self._producer.poll(0)

    def _note_delivery(self, witness, error, _record):
        witness.undelivered -= 1
        witness.note_time()
        if error:
            self._failures.append(error)
