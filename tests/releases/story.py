"""Brings a shop to a stop with something unfinished in every place where Restock keeps things.

The source is written before capture is installed, so each object has exactly one way to reach the replica. If a later
release loses that one record or row, the object stays old.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager

from tests.releases.kafka import Broker

SETTINGS = {
    "types": {
        "invoice": {
            "table": "invoice",
            "version": "version",
            "exclude": ["card"],
            "indexes": [["customer"], ["country", "total"]],
            "children": {"lines": {"table": "invoice_line", "on": "invoice"}},
        },
        "customer": {"table": "customer"},
        "label": {"table": "label"},
    },
    "load": {"attempts": 100_000},
    "retry": {"attempts": 1, "interval_ms": 3_600_000},
    "verify": {"interval_ms": 0},
}
_TABLES = [
    "invoice (id INTEGER PRIMARY KEY, version INTEGER NOT NULL, customer INTEGER, country VARCHAR(20),"
    " total NUMERIC(10, 2), due DATE, paid BOOLEAN, card VARCHAR(20))",
    "invoice_line (id INTEGER PRIMARY KEY, invoice INTEGER NOT NULL, quantity INTEGER)",
    "customer (id INTEGER PRIMARY KEY, name VARCHAR(40))",
    "label (invoice INTEGER, word VARCHAR(20), weight DOUBLE PRECISION, PRIMARY KEY (invoice, word))",
]
# Invoices, named for what holds their change to version 2.
REPLAYED, DISCARDED, PARKED, LOOKING, WATCHED, BATCHED, PUBLISHED, BY_CLIENT, AS_JSON, IN_OUTBOX = range(1, 11)
UNREADABLE, UNANNOUNCED, NEW_LINE, DELETED, UNCHANGED, CREATED = range(11, 17)

_CLIENT = f"""
import sys
from restock_client import Publisher

with Publisher(sys.argv[1], prefix=sys.argv[2]) as publisher:
    publisher.publish("invoice", {BY_CLIENT}, op="update", version=2)
"""


def leave_work_unfinished(system, replica):
    """Returns the ids of the workers that ran."""
    _create_shop(system.source)
    _make_letters_of_changes(replica)
    _park_a_change(replica)
    _make_letters_of_records(system, replica)
    _kill_a_busy_worker(system, replica)
    system.source(f"UPDATE invoice SET version = 2, total = total + 1 WHERE id <= {UNANNOUNCED} AND id <> {IN_OUTBOX}")
    system.source("UPDATE customer SET name = 'Renamed' WHERE id = 1")
    _leave_messages(system, replica)
    _leave_outbox_rows(system.source, replica)
    replica.run("config", "set", "apply.workers", 3)
    return [re.search(r"worker='(.+?)'", worker.log)[1] for worker in replica.workers]


def held_back():
    """The invoices that a new worker must leave old until something more happens, by what that is."""
    return {"round": PARKED, "replay": REPLAYED, "record_replay": UNREADABLE, "discard": DISCARDED, "scan": UNANNOUNCED}


def _create_shop(source):
    for table in _TABLES:
        source(f"CREATE TABLE {table}")
    invoices = [{"id": id_, "customer": id_ % 2 + 1, "paid": id_ % 2 == 0} for id_ in range(1, CREATED)]
    source("INSERT INTO invoice VALUES (:id, 1, :customer, 'Norge', :id + 0.5, '2024-01-31', :paid, '4111')", invoices)
    source(f"INSERT INTO invoice_line VALUES (1, {UNCHANGED}, 2), (2, {UNCHANGED}, 1), (3, {NEW_LINE}, 5)")
    source("INSERT INTO customer VALUES (1, 'Corner shop'), (2, 'Café Ø')")
    source("INSERT INTO label VALUES (1, 'Urgent', 0.25), (2, 'a/b', NULL)")


@contextmanager
def _running(replica, *roles, **variables):
    worker = replica.start(*roles, env={f"RESTOCK_{name.upper()}": str(value) for name, value in variables.items()})
    yield worker
    assert worker.stop() == 0


def _announce(replica, invoice):
    replica.run("publish", "--type=invoice", f"--id={invoice}", "--op=update", "--version=2")


def _await_state(replica, type_name, id_, state, reason=""):
    def reached():
        waiting = replica.json("explain", type_name, id_, code=None)["waiting"]
        return waiting and waiting["state"] == state and waiting["reason"].startswith(reason)

    replica.until(reached)


def _make_letters_of_changes(replica):
    # The fill orders its second scans for when all rounds would have ended, which must be hours away.
    with _running(replica):
        replica.run("wait")
    with _running(replica, load__attempts=2, retry__attempts=0):
        for invoice in (REPLAYED, DISCARDED):
            _announce(replica, invoice)
            _await_state(replica, "invoice", invoice, "dead")
        replica.until(lambda: len(replica.json("dlq", "list", "--all-replicas")) == 2)


def _park_a_change(replica):
    with _running(replica, load__attempts=2):
        _announce(replica, PARKED)
        _await_state(replica, "invoice", PARKED, "parked")
        replica.until(lambda: replica.json("browse", "retry")["messages"])


def _make_letters_of_records(system, replica):
    """One record is noise, and the other is of a type that this batcher does not know."""
    replica.configure(types={"customer": SETTINGS["types"]["customer"]})
    with _running(replica, "batcher"):
        system.produce(("noise", b"\xff\xfe not a message"))
        system.announce({"type": "invoice", "id": UNREADABLE})
        replica.until(lambda: len(replica.json("dlq", "list", "--kind=records")) == 2)
    replica.configure(types=SETTINGS["types"])


def _kill_a_busy_worker(system, replica):
    worker = replica.start(env={"RESTOCK_RETRY__ATTEMPTS": "0"})
    _announce(replica, LOOKING)
    _await_state(replica, "invoice", LOOKING, "looking")
    again = [json.dumps({"type": "invoice", "id": WATCHED, "op": op}) for op in ("delete", "create")]
    replica.run("publish", stdin="\n".join(again))
    _await_state(replica, "invoice", WATCHED, "watched")
    system.source("ALTER TABLE customer RENAME TO customer_away")
    replica.run("publish", "--type=customer", "--id=1")
    _await_state(replica, "customer", 1, "looking", reason="types.customer")

    # While the topic takes no letter, the store owes it one.
    broker = Broker(system.bootstrap_servers, system.prefix)
    broker.limit_record_size(system.topic("dead-letters"), 1)
    _announce(replica, "abc")
    _await_state(replica, "invoice", "abc", "dead")
    worker.kill()
    broker.limit_record_size(system.topic("dead-letters"), None)
    assert not replica.json("dlq", "list", "--all-replicas", "--id=abc")
    system.source("ALTER TABLE customer_away RENAME TO customer")


def _leave_messages(system, replica):
    with _running(replica, "batcher"):
        _announce(replica, BATCHED)
        replica.until(lambda: not replica.json("browse", "cache-messages")["messages"])
    _announce(replica, PUBLISHED)
    client = [sys.executable, "-c", _CLIENT, system.bootstrap_servers, system.prefix]
    subprocess.run(client, cwd=replica.folder, env=replica.environment(), check=True)
    system.announce({"type": "invoice", "id": AS_JSON, "op": "update", "version": 2})


def _leave_outbox_rows(source, replica):
    replica.run("capture", "install")
    source(f"UPDATE invoice SET version = 2, paid = FALSE WHERE id = {IN_OUTBOX}")
    source(f"INSERT INTO invoice (id, version) VALUES ({CREATED}, 1)")
    source(f"DELETE FROM invoice WHERE id = {DELETED}")
    source(f"INSERT INTO invoice_line VALUES (4, {NEW_LINE}, 1)")
    source("UPDATE label SET word = 'Late' WHERE invoice = 1")
