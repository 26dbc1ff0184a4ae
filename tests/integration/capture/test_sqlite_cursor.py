"""On SQLite the relay keeps its place outside the database, and writes to it only in a pause."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from db.outbox import Outbox, cursor

RESYNC = "INSERT INTO restock_outbox (type, op) VALUES ('invoice', 'resync')"


@pytest.fixture
def shop(sqlite_shop, monkeypatch):
    """Never quiet, until a test says so."""
    for name in ("QUIET_SECONDS", "PAUSE_SECONDS", "PAUSE_AWAITED_SECONDS"):
        monkeypatch.setattr(cursor, name, 3600)
    return sqlite_shop.with_invoices()


def add(shop, *ids):
    shop.run(*(f"INSERT INTO invoice VALUES ({id_}, 0)" for id_ in ids))


def kept(shop):
    return shop.run("SELECT count(*) FROM restock_outbox")[0][0]


def test_the_relay_works_in_the_middle_of_a_transaction_that_has_read(shop):
    add(shop, 1)
    with closing(sqlite3.connect(shop.database.path, isolation_level=None)) as application:
        for _ in range(3):
            application.execute("BEGIN").execute("SELECT * FROM invoice").fetchall()
            assert shop.changed() == {"1"}
            assert shop.changed() == set()
            application.execute("UPDATE invoice SET total = total + 1").execute("COMMIT")


def test_other_processes_know_what_is_sent_and_what_is_in_hand(shop):
    other = Outbox(shop.database)
    add(shop, 1, 2)
    mark, rows = other.mark(), shop.outbox.take(1)
    assert other.take(10) == []
    shop.outbox.confirm(rows)
    assert (other.holds_up_to(mark), other.backlog()[0]) == (True, 1)
    other.confirm(rest := other.take(10))
    assert [row.id for row in rows + rest] == ["1", "2"]
    assert (other.mark(), other.holds_up_to(mark), other.backlog(), kept(shop)) == (None, False, (0, 0), 2)


@pytest.mark.parametrize(("setting", "value"), [("QUIET_SECONDS", 0), ("SENT_ROWS_KEPT", 2)])
def test_sent_rows_go_when_the_database_is_quiet_or_they_are_many(shop, monkeypatch, setting, value):
    add(shop, 1, 2, 3)
    shop.announced()
    add(shop, 4)
    monkeypatch.setattr(cursor, setting, value)
    with shop.database.transaction():
        rows = shop.outbox.take(10)
    assert (len(rows), kept(shop)) == (1, 4)
    shop.outbox.confirm(rows)
    add(shop, 5)
    assert shop.changed() == {"5"}
    assert kept(shop) <= 2


def test_a_restored_file_has_all_its_rows_sent(shop, tmp_path):
    with closing(sqlite3.connect(shop.database.path)) as live, closing(sqlite3.connect(tmp_path / "backup")) as backup:
        live.backup(backup)
        add(shop, 1, 2)
        shop.run("UPDATE restock_outbox SET created_at = created_at - 1000")
        shop.announced()
        backup.backup(live)
    add(shop, 7, 8, 9)
    assert shop.changed() == {"7", "8", "9"}


def test_a_lost_or_damaged_cursor_only_sends_rows_again(shop):
    add(shop, 1)
    shop.announced()
    folder = shop.database.path.with_name(f"{shop.database.path.name}-restock")
    (folder / "cursor").write_bytes(b"\xff{")
    assert shop.changed() == {"1"}
    shutil.rmtree(folder)
    assert shop.changed() == {"1"}


@pytest.mark.parametrize("setting", ["PAUSE_SECONDS", "PAUSE_AWAITED_SECONDS"])
def test_a_resync_is_sent_only_once_the_triggers_are_on_again(shop, monkeypatch, setting):
    add(shop, 1)
    shop.run(RESYNC)
    add(shop, 2)
    mark = shop.outbox.mark()
    assert shop.changed() == {"1"}
    assert shop.changed() == set()
    assert shop.outbox.holds_up_to(mark)
    monkeypatch.setattr(cursor, setting, 0)
    assert shop.changed() == {"invoice"}
    add(shop, 3)
    assert shop.changed() == {"3"}
