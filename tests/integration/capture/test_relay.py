import json
import signal
import subprocess
from unittest.mock import Mock

import pytest

from agents.relay import as_json, to_messages
from db.capture import installer
from db.outbox import OutboxRow
from db.outbox.notes import TRIGGERS_TRUSTED_SECONDS
from schemas.errors import Unreadable
from schemas.formats import CacheDecoder, KnownType
from schemas.messages import CacheMessage
from schemas.single_object import DEAD_LETTER
from tests.support.harness import Sql

TYPES = {"item": KnownType("item"), "pair": KnownType("pair", key=("a", "b"))}


def unsent(system):
    return system.source("SELECT count(*) FROM restock_outbox")[0][0]


@pytest.mark.parametrize(
    "bad",
    [
        ("item", "2", "upsert", None),
        ("itme", "2", "update", None),
        ("item", None, "update", None),
        ("item", "2" * 2048, "update", None),
        ("item", "a\0b", "update", None),
        ("item", "\udcff", "update", None),
        ("item", "2", "update", "seven" * 500_000),
        ("item", "2", "update", 1.5),
        ("pair", "[1]", "update", None),
    ],
    ids=range(9),
)
def test_a_bad_row_travels_alone_and_is_rejected(bad):
    good = [("item", "1", "update", 7), ("pair", "[1, 2]", "update", None), ("item", None, "resync", None)]
    rows = [OutboxRow(0, 0, *values) for values in (*good, bad)]
    messages, doubtful = to_messages(rows, TYPES)
    assert messages == [
        CacheMessage("item", "update", ["1"], [7], True),
        CacheMessage("pair", "update", ['["1","2"]'], [None], True),
        CacheMessage("item", "resync", committed=True),
    ]
    assert doubtful == rows[-1:]
    assert len(as_json(doubtful[0])) < 10_000
    with pytest.raises(Unreadable):
        CacheDecoder(TYPES).decode(None, as_json(doubtful[0]))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "mariadb"])
def test_from_a_database_to_a_live_replica_in_three_commands(new_system, dialect):
    system = new_system(dialect)
    system.add_items([1, 2])
    replica = system.replica()
    replica.config.unlink()
    replica.run("init", system.source.url)
    env = {
        "RESTOCK_KAFKA__BOOTSTRAP_SERVERS": system.bootstrap_servers,
        "RESTOCK_KAFKA__PREFIX": system.prefix,
        "RESTOCK_KAFKA__PARTITIONS": "2",
        "RESTOCK_STORE__URL": replica.store.url,
        "RESTOCK_HTTP__PORT": "0",
    }
    assert "Capturing item." in replica.run("capture", "install").stdout
    replica.start(env=env)
    system.add_items([3])
    system.source("UPDATE item SET id = 4, name = 'moved' WHERE id = 1")
    system.source("DELETE FROM item WHERE id = 2")
    replica.until(lambda: replica.objects() == system.items() and not unsent(system))


def test_a_row_written_first_and_committed_last_is_relayed_too(new_system):
    system = new_system("postgresql")
    replica = system.replica()
    replica.start()
    # The worker is running, and has to notice the outbox.
    replica.run("capture", "install")
    with system.source.transaction() as slow:
        slow("INSERT INTO item VALUES (1, 1, 'slow')")
        slow("UPDATE restock_outbox SET created_at = created_at - 30000")
        system.add_items([2])
        replica.until(lambda: list(replica.objects()) == ["2"] and not unsent(system))
    replica.wait()
    assert sorted(replica.objects()) == ["1", "2"]


def test_bad_rows_end_as_dead_letters_and_removal_is_no_outage(system):
    replica = system.replica()
    replica.run("capture", "install", "--outbox-only")
    worker = replica.start()
    with system.source.transaction() as run:
        run("INSERT INTO item VALUES (1, 1, 'good')")
        run(
            "INSERT INTO restock_outbox (type, id, op) VALUES ('item', '2', 'upsert'), ('itme', '3', 'update'),"
            " ('item', x'ff', 'update'), ('item', '1', 'update')"
        )
    replica.wait()
    assert replica.objects() == system.items()
    letters = [DEAD_LETTER.decode(record.value()) for record in system.records("dead-letters")]
    assert sorted(json.loads(letter.record_value)["id"] for letter in letters) == ["2", "3", "\udcff"]
    assert replica.run("capture", "remove").stderr == ""
    assert worker.stop() == 0
    assert "source_down" not in worker.log


def test_the_commands_say_what_is_compared_and_what_is_lost(new_system):
    system = new_system(bootstrap_servers=False)
    named = {"query": "SELECT id, name FROM item", "key": "id"}
    replica = system.replica(types={"item": {"table": "item"}, "named": named})
    before = system.source("SELECT name FROM sqlite_master")
    assert "CREATE TRIGGER" in replica.run("capture", "sql").stdout
    assert system.source("SELECT name FROM sqlite_master") == before
    assert "All of types.named is compared after each change to item" in replica.run("capture", "install").stderr
    system.add_items([1, 2])
    assert "unsent changes were dropped with it: 4" in replica.run("capture", "remove").stderr
    assert system.source("SELECT name FROM sqlite_master WHERE name != 'sqlite_sequence'") == before


def test_no_drift_after_pgbench_with_the_relay_killed_midway(new_system, postgres_url, put_on_path):
    put_on_path("pgbench")
    subprocess.run(["pgbench", "-i", "-I", "dtp", postgres_url], check=True)
    source = Sql(postgres_url)
    # pgbench's own 100,000 accounts would only make the fill longer. An update of a missing one does nothing.
    source("INSERT INTO pgbench_accounts SELECT n, 1, 0 FROM generate_series(1, 100000, 10) n")
    source("INSERT INTO pgbench_tellers SELECT n, 1, 0 FROM generate_series(1, 10) n")
    source("INSERT INTO pgbench_branches VALUES (1, 0)")
    system = new_system(source_url=postgres_url)
    branch = {"table": "pgbench_branches", "children": {"tellers": {"table": "pgbench_tellers", "on": "bid"}}}
    replica = system.replica(types={"account": {"table": "pgbench_accounts"}, "branch": branch})
    replica.run("capture", "install")
    relay = replica.spawn("relay")
    replica.start("batcher", "applier", "retrier")

    def leased():
        return source("SELECT count(*) FROM restock_outbox WHERE leased_until > 0")[0][0]

    def freeze_with_rows_in_hand():
        # A lease lasts a moment, and one check for each of the relay's polls can miss it for ever.
        if not any(leased() for _ in range(200)):
            return False
        relay.signal(signal.SIGSTOP)
        if not (caught := leased()):
            relay.signal(signal.SIGCONT)
        return caught

    with subprocess.Popen(["pgbench", "-n", "-c", "2", "-R", "500", "-T", "120", postgres_url]) as pgbench:
        try:
            replica.until(lambda: any(each["abalance"] for each in replica.objects("account").values()))
            replica.until(freeze_with_rows_in_hand)
            relay.kill()
            replica.start("relay")
        finally:
            pgbench.terminate()
    replica.wait()
    report = replica.json("verify")
    assert [report[count] for count in ("checked", "missing", "stale", "extra")] == [10_001, 0, 0, 0]
    assert unsent(system) == 0


def test_relays_stop_counting_on_triggers_before_the_last_is_dropped(shop, monkeypatch):
    shop.with_invoices()
    pauses = []

    def pause(seconds):
        shop.run("INSERT INTO invoice VALUES (1, 0)")
        pauses.append((seconds, shop.outbox.has_triggers(), shop.changed()))

    monkeypatch.setattr(installer, "time", Mock(sleep=pause))
    shop.install()
    shop.run("INSERT INTO invoice VALUES (2, 0)")

    assert pauses == [(TRIGGERS_TRUSTED_SECONDS, False, {"1"})]
    assert not shop.changed()
