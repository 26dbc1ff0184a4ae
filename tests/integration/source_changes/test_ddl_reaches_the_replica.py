"""DDL changes rows without writing them. `wait`, called at once, returns only when the documents have followed."""

import uuid

import pytest
import sqlalchemy

from tests.integration.source_changes.stories import SETTINGS, finding, outside_transaction
from tests.support.harness import Sql


def assert_follows(system, replica, table, statements):
    outside_transaction(system.source, *statements.split("; "))
    replica.wait()
    with system.source.engine.connect() as connection:
        rows = connection.exec_driver_sql(f"SELECT * FROM {table}").mappings().all()
    assert replica.objects(table) == {str(row["id"]): dict(row) for row in rows}, statements


def test_partitions_labels_and_columns_on_postgresql(new_system):
    system = new_system("postgresql")
    outside_transaction(
        system.source,
        "CREATE TYPE mood AS ENUM ('sad')",
        "CREATE TABLE asset (id int PRIMARY KEY, n int, mood mood) PARTITION BY RANGE (id)",
        "CREATE TABLE low PARTITION OF asset FOR VALUES FROM (0) TO (101)",
        "CREATE TABLE high PARTITION OF asset DEFAULT",
        "INSERT INTO asset SELECT i, i, 'sad' FROM generate_series(1, 300) i",
    )
    replica = system.replica(types={"asset": {"table": "asset"}, "item": {"table": "item"}}, **SETTINGS)
    worker = replica.start()
    assert_follows(system, replica, "asset", "ALTER TABLE asset DETACH PARTITION low")
    assert_follows(system, replica, "asset", "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'")
    assert_follows(system, replica, "asset", "ALTER TABLE asset RENAME n TO m")
    assert "type=item" not in "".join(line for line in worker.log.splitlines() if "Comparing" in line)

    worker.stop()
    system.source("ALTER TABLE asset ALTER m TYPE int USING m + 1")
    assert "no worker has noticed yet that asset" in replica.run("wait", "--timeout", "1", code=1).stderr
    replica.start()
    assert_follows(system, replica, "asset", "ANALYZE")


def test_a_truncate_and_a_swap_on_mariadb(new_system):
    system = new_system("mariadb")
    system.add_items(range(1, 51))
    replica = system.replica(**SETTINGS)
    replica.start()
    assert_follows(system, replica, "item", "TRUNCATE item")
    swap = "CREATE TABLE new LIKE item; INSERT INTO new VALUES (7, 1, 'x'); RENAME TABLE item TO old, new TO item"
    assert_follows(system, replica, "item", swap)


@pytest.mark.long
@pytest.mark.parametrize("dialect", ["mariadb", "mysql"])
def test_a_table_is_truncated_and_loaded_again_under_a_user_who_may_only_select(new_system, dialect):
    system = new_system(dialect)
    system.add_items(range(1, 51))
    url, user = sqlalchemy.make_url(system.source.url), f"reader_{uuid.uuid4().hex[:8]}"
    system.source(f"CREATE USER {user} IDENTIFIED BY '{url.password}'")
    system.source(f"GRANT SELECT ON {url.database}.* TO {user}")
    replica = system.replica(source={"url": url.set(username=user).render_as_string(hide_password=False)}, **SETTINGS)
    replica.start()
    assert_follows(system, replica, "item", "TRUNCATE item; INSERT INTO item VALUES (1, 5, 'again')")


def test_a_trigger_that_was_off_and_a_renamed_column_on_sqlite(system):
    system.add_items(range(1, 21))
    replica = system.replica(types={"item": {"table": "item"}}, **SETTINGS)
    replica.run("capture", "install")
    replica.start()
    [(name, create)] = system.source("SELECT name, sql FROM sqlite_master WHERE sql LIKE '%AFTER UPDATE%'")[:1]
    system.source(f"DROP TRIGGER {name}")
    system.source("UPDATE item SET name = 'unseen'")
    assert "capture is incomplete" in replica.run("wait", "--timeout", "1", code=1).stderr
    outside_transaction(system.source, create)
    assert_follows(system, replica, "item", "ANALYZE")
    assert_follows(system, replica, "item", "ALTER TABLE item RENAME name TO title")


def test_a_store_that_remembers_nothing_is_no_change(system):
    system.add_items(range(1, 21))
    replica = system.replica(**SETTINGS)
    replica.start().stop()
    replica.store("DELETE FROM restock_notes")
    worker = replica.start()
    replica.wait()
    assert finding(replica, "source_changed") is None
    assert "Comparing" not in worker.log


@pytest.mark.long
def test_an_emptied_store_is_noticed_among_many_types(system, postgres_url):
    system.add_items(range(1, 4))
    types = {f"item_{number}": {"table": "item"} for number in range(60)}
    replica = system.replica(store_url=postgres_url, types=types, **SETTINGS)
    replica.start()
    replica.wait()
    Sql(postgres_url)("TRUNCATE restock_objects")
    # Taking the types in turn would need a minute.
    replica.until(lambda: replica.store("SELECT count(*) FROM restock_objects") == [(180,)], 40)
