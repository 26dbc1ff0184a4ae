"""Rows that a database changes by itself are announced too."""

import pytest

from tests.conftest import own_server
from tests.support.servers import Postgres
from tests.support.waiting import eventually

ITEM = {"table": "item"}


def refers(column, table, actions):
    return f"{column} INTEGER, FOREIGN KEY ({column}) REFERENCES {table} (id) {actions}"


def test_cascades_are_followed_through_tables_that_no_type_reads(mysql_shop):
    shop = mysql_shop
    shop.run(
        "CREATE TABLE region (id INTEGER PRIMARY KEY, n INTEGER)",
        "CREATE TABLE maker (id INTEGER PRIMARY KEY)",
        f"CREATE TABLE store (id INTEGER PRIMARY KEY, {refers('region_id', 'region', 'ON DELETE CASCADE')})",
        f"CREATE TABLE item (id INTEGER PRIMARY KEY, {refers('store_id', 'store', 'ON DELETE CASCADE')},"
        f" {refers('maker_id', 'maker', 'ON DELETE SET NULL ON UPDATE CASCADE')})",
        "INSERT INTO region VALUES (1, 0), (2, 0), (3, 0)",
        "INSERT INTO maker VALUES (1), (2)",
        "INSERT INTO store VALUES (1, 1), (2, 2), (3, 3)",
        "INSERT INTO item VALUES (10, 1, 1), (11, 1, 2), (20, 2, 2), (30, 3, NULL)",
    )
    shop.install(item=ITEM)
    assert shop.plan(item=ITEM).missing == shop.plan(item=ITEM).stale == []
    for statement, expected in [
        ("UPDATE region SET n = 1", set()),
        ("UPDATE maker SET id = id", set()),
        ("UPDATE maker SET id = 7 WHERE id = 1", {"10"}),
        ("DELETE FROM maker WHERE id = 2", {"11", "20"}),
        ("DELETE FROM region WHERE id = 1", {"10", "11"}),
        ("REPLACE INTO store VALUES (2, 2)", {"20"}),
        ("DELETE s FROM store s JOIN item i ON i.store_id = s.id WHERE i.id = 30", {"30"}),
    ]:
        shop.run(statement)
        assert shop.changed() == expected, statement


def test_a_cascade_that_changes_keys_announces_the_old_and_the_new(mysql_shop):
    shop, follows = mysql_shop, "ON UPDATE CASCADE"
    shop.run(
        "CREATE TABLE tenant (code VARCHAR(9) PRIMARY KEY)",
        "CREATE TABLE store (code VARCHAR(9), n INTEGER, PRIMARY KEY (code, n),"
        f" FOREIGN KEY (code) REFERENCES tenant (code) {follows})",
        "CREATE TABLE item (code VARCHAR(9), n INTEGER, PRIMARY KEY (n, code),"
        f" FOREIGN KEY (code, n) REFERENCES store (code, n) {follows})",
        "INSERT INTO tenant VALUES ('a')",
        "INSERT INTO store VALUES ('a', 1)",
        "INSERT INTO item VALUES ('a', 1)",
    )
    shop.install(item=ITEM)
    for code in ("A", "b"):
        before = shop.ids(item=ITEM)
        shop.run(f"UPDATE tenant SET code = '{code}'")
        assert shop.changed() == before | shop.ids(item=ITEM) == {*before, f'["1","{code}"]'}


def test_a_cascade_from_another_schema_to_a_child_announces_the_parent(mysql_shop, open_shop):
    shop, other = mysql_shop, open_shop(mysql_shop.sibling_url())
    other.run("CREATE TABLE product (id INTEGER PRIMARY KEY)", "INSERT INTO product VALUES (5)")
    product = f"{other.database.url.database}.product"
    shop.run(
        "CREATE TABLE invoice (id INTEGER PRIMARY KEY)",
        f"CREATE TABLE line (id INTEGER PRIMARY KEY, invoice_id INTEGER, {refers('p', product, 'ON DELETE CASCADE')})",
        "INSERT INTO line VALUES (1, 9, 5)",
    )
    invoice = {"table": "invoice", "children": {"lines": {"table": "line", "on": "invoice_id"}}}
    shop.install(invoice=invoice)
    assert not shop.inspect(invoice=invoice).problems
    other.run("DELETE FROM product")
    assert shop.announced() == [("invoice", "9", "refresh")]


@pytest.mark.parametrize("ways", [1, 2])
def test_a_tree_is_followed_down_and_a_tangle_ends_in_a_resync(mysql_shop, ways):
    shop = mysql_shop
    links = [refers(column, "item", "ON DELETE CASCADE") for column in ["up", "left_of"][:ways]]
    shop.run(f"CREATE TABLE item (id INTEGER PRIMARY KEY, {', '.join(links)})", "INSERT INTO item (id) VALUES (0)")
    shop.run(*(f"INSERT INTO item (id, up) VALUES ({n + 1}, {n})" for n in range(11)))
    shop.install(item=ITEM)
    shop.run("DELETE FROM item WHERE id = 9")
    assert shop.changed() == {"9", "10", "11"}
    shop.run("DELETE FROM item WHERE id = 0")
    changed = shop.changed()
    assert changed == set(map(str, range(9))) if ways == 1 else "item" in changed


def test_a_cascade_finds_rows_that_are_newer_than_the_writers_snapshot(mysql_shop):
    shop = mysql_shop
    shop.run(
        "CREATE TABLE store (id INTEGER PRIMARY KEY)",
        f"CREATE TABLE item (id INTEGER PRIMARY KEY, {refers('store_id', 'store', 'ON DELETE CASCADE')})",
        "INSERT INTO store VALUES (1), (2)",
    )
    shop.install(item=ITEM)
    with shop.database.transaction() as writer:
        writer.exec_driver_sql("SELECT * FROM item")
        shop.run("INSERT INTO item VALUES (10, 1)")
        shop.announced()
        writer.exec_driver_sql("DELETE FROM store WHERE id = 1")
    assert shop.changed() == {"10"}
    shop.run("DROP TABLE item", "DELETE FROM store")
    assert shop.changed() == {"item"}


def test_a_new_cascade_is_a_problem_and_another_engine_a_warning(mysql_shop):
    shop = mysql_shop
    shop.run(
        "CREATE TABLE store (id INTEGER PRIMARY KEY)",
        "CREATE TABLE item (id INTEGER PRIMARY KEY, store_id INTEGER)",
        "CREATE TABLE note (id INTEGER PRIMARY KEY) ENGINE = MyISAM",
    )
    types = {"item": ITEM, "note": {"table": "note"}}
    [warning] = shop.install(**types).warnings
    assert "note uses the engine MyISAM" in warning
    shop.run("ALTER TABLE item ADD FOREIGN KEY (store_id) REFERENCES store (id) ON DELETE SET NULL")
    found = shop.inspect(**types)
    assert (found.problems, found.warnings[0]) == (["No trigger on store announces its cascades to item."], warning)
    assert "cascades into item with locks" in found.warnings[1]


def test_a_delete_from_a_system_versioned_table_names_the_row_as_it_was(open_shop, mariadb_url):
    shop = open_shop(mariadb_url)
    shop.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, n INTEGER, since TIMESTAMP(6) GENERATED ALWAYS AS ROW START,"
        " until TIMESTAMP(6) GENERATED ALWAYS AS ROW END, PERIOD FOR SYSTEM_TIME (since, until)) WITH SYSTEM VERSIONING"
    )
    shop.install(item=ITEM)
    shop.run("INSERT INTO item (id) VALUES (1)")
    ids = shop.ids(item=ITEM)
    assert shop.changed() == ids != set()
    for statement in ("UPDATE item SET n = 1", "DELETE FROM item"):
        shop.run(statement)
        assert shop.changed() == ids


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("TIMESTAMP(3)", ["0000-00-00"]),
        ("DATETIME", ["0000-00-00", "2024-02-30 01:00:00", "2024-00-01"]),
        ("DATE", ["0000-00-00", "2024-02-30", "2024-04-31", "2024-01-00"]),
    ],
)
def test_keys_that_are_no_time_are_announced_and_loaded(mysql_shop, open_shop, kind, values):
    shop, lax = mysql_shop, "SET sql_mode = 'ALLOW_INVALID_DATES'"
    shop.run(f"CREATE TABLE item (k {kind} NOT NULL PRIMARY KEY, n INTEGER)")
    shop.install(item=ITEM)
    writer = open_shop(shop.url)
    writer.run(lax, *(f"INSERT INTO item VALUES ('{value}', 0)" for value in [*values, "2024-01-31"]))
    ids = shop.ids(item=ITEM)
    assert len(ids) == len(values) + 1
    assert shop.changed() == ids
    writer.run(lax, "UPDATE item SET n = 1")
    assert shop.changed() == ids
    with shop.source(item=ITEM) as source:
        assert set(source.load("item", sorted(ids)).ids) == ids


@pytest.mark.parametrize(
    ("unique", "email"),
    [
        ("(email)", "a@x"),
        ("(email COLLATE NOCASE DESC, live)", "A@X"),
        ("(/* , ) */ substr(lower(\"email\"), 1, 3) DESC, live) WHERE live IN (1, 2) AND email != ')'", "A@Xy"),
    ],
)
def test_rows_that_sqlites_replace_deletes_are_announced(sqlite_shop, unique, email):
    shop = sqlite_shop
    shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY, email TEXT, live INTEGER DEFAULT 1)")
    shop.install(item=ITEM)
    shop.run(f"CREATE UNIQUE INDEX one ON item {unique}", "INSERT INTO item (email) VALUES ('a@x'), ('b@x')")
    assert shop.inspect(item=ITEM).problems == ["No trigger on item announces the rows that OR REPLACE deletes."]
    shop.install(item=ITEM)
    shop.announced()
    for statement, expected in [
        (f"REPLACE INTO item (id, email) VALUES (3, '{email}')", {"1", "3"}),
        ("UPDATE OR REPLACE item SET email = 'b@x' WHERE id = 3", {"2", "3"}),
        ("INSERT INTO item (id, email) VALUES (4, 'c@x')", {"4"}),
    ]:
        shop.run(statement)
        assert shop.changed() == expected, statement


def test_replacing_a_child_in_sqlite_announces_the_parent_that_loses_it(sqlite_shop):
    shop = sqlite_shop.with_invoices()
    shop.run("INSERT INTO line VALUES (7, 1, 5)")
    shop.announced()
    shop.run("REPLACE INTO line VALUES (7, 2, 5)")
    assert shop.changed() == {"1", "2"}


@pytest.mark.long
def test_a_subscribers_writes_are_captured_only_once_it_is_installed_there(open_shop):
    with own_server(lambda: Postgres(settings={"wal_level": "logical"})) as server:
        publisher, subscriber = (open_shop(server.create_database()) for _ in range(2))
        for shop in (publisher, subscriber):
            shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY)")
        subscriber.install(item=ITEM)
        publisher.run("INSERT INTO item VALUES (1)", "CREATE PUBLICATION items FOR TABLE item")
        publisher.run("SELECT pg_create_logical_replication_slot('items', 'pgoutput')")
        subscriber.run(
            f"CREATE SUBSCRIPTION items CONNECTION '{publisher.url}' PUBLICATION items WITH (create_slot = false)"
        )
        eventually(lambda: subscriber.run("SELECT id FROM item"))
        assert subscriber.changed() == set()
        assert subscriber.inspect(item=ITEM).problems
        subscriber.install(item=ITEM)
        assert subscriber.changed() == {"item"}
        publisher.run("INSERT INTO item VALUES (2)")
        assert eventually(subscriber.changed) == {"2"}
