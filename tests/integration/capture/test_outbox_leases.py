from concurrent.futures import ThreadPoolExecutor

from db.outbox import cursor, leases
from tests.support.waiting import eventually


def announce(ids):
    return "INSERT INTO restock_outbox (type, id) VALUES " + ", ".join(f"('invoice', '{n}')" for n in ids)


def test_a_source_without_an_outbox_has_nothing_to_wait_for(shop):
    assert not shop.outbox.exists()
    assert shop.outbox.mark() is None
    assert not shop.outbox.holds_up_to(1)
    assert shop.outbox.backlog() == (0, 0)


def test_a_mark_holds_until_its_rows_are_deleted_whatever_comes_later(shop):
    shop.install()
    assert shop.outbox.mark() is None
    shop.run(announce([1, 2]))
    mark, rows = shop.outbox.mark(), shop.outbox.take(10)
    assert [(row.id, row.op, row.version) for row in rows] == [("1", "refresh", None), ("2", "refresh", None)]
    assert shop.outbox.holds_up_to(mark)
    shop.outbox.confirm(rows)
    shop.run(announce([3]))
    assert not shop.outbox.holds_up_to(mark)
    assert shop.announced() == [("invoice", "3", "refresh")]


def test_the_backlog_is_counted_and_aged(shop):
    shop.install()
    assert shop.outbox.backlog() == (0, 0)
    shop.run(announce(range(3)), "UPDATE restock_outbox SET created_at = created_at - 3600000")
    rows, age_ms = shop.outbox.backlog()
    assert (rows, age_ms // 60_000) == (3, 60)
    shop.run(announce(range(12_000)))
    assert shop.outbox.backlog()[0] == 12_003


def test_relays_share_the_rows(server_shop):
    shop = server_shop
    shop.install()
    shop.run(announce(range(2000)))

    def relay(_):
        sent = []
        while rows := shop.outbox.take(100):
            sent += [int(row.id) for row in rows]
            shop.outbox.confirm(rows)
        return sent

    with ThreadPoolExecutor(3) as pool:
        assert sorted(n for sent in pool.map(relay, range(3)) for n in sent) == list(range(2000))
    assert shop.outbox.backlog() == (0, 0)


def test_rows_of_a_dead_relay_are_taken_again(shop, monkeypatch):
    for reader in (cursor, leases):
        monkeypatch.setattr(reader, "LEASE_MS", 100)
    shop.install()
    shop.run(announce([1]))
    lost = shop.outbox.take(10)
    assert eventually(lambda: shop.outbox.take(10)) == lost


def test_an_open_transaction_holds_up_nothing_and_its_row_follows_later(server_shop):
    shop = server_shop
    shop.install()
    with shop.database.transaction() as slow:
        slow.exec_driver_sql(announce(["early"]))
        shop.run(announce(range(1500)))
        assert len(shop.announced()) == 1500
    assert shop.announced() == [("invoice", "early", "refresh")]


def test_a_relay_that_wakes_after_a_reinstall_deletes_no_new_row(shop):
    shop.install()
    shop.run(announce([1]), "UPDATE restock_outbox SET created_at = created_at - 1000")
    old = shop.outbox.take(10)
    shop.capture.drop_outbox()
    shop.install()
    shop.run(announce([2]))
    assert shop.outbox.mark() == old[0].seq
    shop.outbox.confirm(old)
    assert shop.announced() == [("invoice", "2", "refresh")]
