"""Whatever a migration does, the application's writes go on, and what they miss is known."""

import pytest

from schemas.errors import Outage
from tests.integration.capture.conftest import INVOICE

VISIT = {"table": "visit", "key": "k"}
WRITES = ["INSERT INTO visit (n) VALUES (2)", "UPDATE visit SET n = n + 1", "DELETE FROM visit"]
KEY_CHANGES = {
    "rename": {"postgresql": "RENAME COLUMN k TO j", "mysql": "RENAME COLUMN k TO j"},
    "drop": {"postgresql": "DROP COLUMN k", "mysql": "DROP COLUMN k"},
    "retype": {"postgresql": "ALTER COLUMN k TYPE TEXT", "mysql": "MODIFY k VARCHAR(40)"},
}


def with_visits(shop, partitioned=False):
    """Its session has used the triggers, and so holds plans for the table as it was."""
    create = "CREATE TABLE visit (k TIMESTAMP NULL, n INTEGER)"
    if partitioned:
        shop.run(f"{create} PARTITION BY RANGE (n)", "CREATE TABLE visits PARTITION OF visit DEFAULT")
    else:
        shop.run(create)
    shop.install(visit=VISIT)
    shop.run(*WRITES, "INSERT INTO visit VALUES ('2024-01-31', 1)")
    assert len(shop.announced()) == 1
    return shop


def check_key_change(shop, change):
    shop.run(f"ALTER TABLE visit {KEY_CHANGES[change][shop.dialect]}")
    for write in WRITES:
        shop.run(write)
        # MySQL takes a text for a time, if it can.
        assert shop.changed() == {"visit"} or (change, shop.dialect) == ("retype", "mysql")
    assert shop.run("SELECT count(*) FROM visit") == [(0,)]
    assert shop.inspect(visit=VISIT).incomplete_types == {"visit"}


@pytest.mark.parametrize("change", KEY_CHANGES)
def test_a_trigger_that_cannot_name_the_row_orders_a_resync(server_shop, change):
    check_key_change(with_visits(server_shop), change)


@pytest.mark.parametrize("change", KEY_CHANGES)
def test_so_does_that_of_a_partitioned_table_once_in_a_transaction(postgres_shop, change):
    shop = with_visits(postgres_shop, partitioned=True)
    check_key_change(shop, change)
    many = "INSERT INTO visit (n) SELECT generate_series(1, 100)"
    shop.run("BEGIN", "SAVEPOINT s", many, "ROLLBACK TO s", many, many, "COMMIT")
    assert shop.announced() == [("visit", "restock", "resync")]


@pytest.mark.parametrize(
    "harm",
    [
        "DROP TABLE restock_outbox",
        "ALTER TABLE restock_outbox RENAME TO old_outbox",
        "ALTER TABLE restock_outbox DROP COLUMN op",
    ],
)
def test_writes_go_on_without_the_outbox(server_shop, harm):
    shop = with_visits(server_shop)
    shop.run(harm, "BEGIN", *WRITES, "INSERT INTO visit VALUES ('2024-01-31', 1)", "COMMIT", "TRUNCATE visit")
    [problem] = shop.inspect(visit=VISIT).problems
    assert "restock_outbox" in problem
    if "COLUMN" not in harm and "RENAME" not in harm:
        shop.install(visit=VISIT)
        assert shop.changed() == {"visit"}
        assert not shop.inspect(visit=VISIT).problems


def test_writes_go_on_when_the_installer_loses_its_right_to_the_outbox(postgres_shop):
    shop = with_visits(postgres_shop, partitioned=True)
    role = f"owner_{shop.database.url.database}"
    functions = shop.run("SELECT proname FROM pg_proc WHERE proname LIKE 'restock%'")
    shop.run(f"CREATE ROLE {role}", *(f"ALTER FUNCTION {name} OWNER TO {role}" for (name,) in functions), *WRITES)
    assert "may not insert into restock_outbox" in shop.inspect(visit=VISIT).problems[0]


@pytest.mark.parametrize("partitioned", [False, True])
def test_the_guard_takes_no_transaction_id_of_its_own(postgres_shop, partitioned):
    shop = with_visits(postgres_shop, partitioned)
    shop.run("BEGIN", *["UPDATE visit SET n = n + 1"] * 70, "COMMIT")
    assert shop.run("SELECT count(*), count(DISTINCT xmin::text) FROM restock_outbox") == [(70, 1)]


def test_a_writer_that_poses_as_a_replica_is_captured(postgres_shop):
    replica = "SET LOCAL session_replication_role = replica"
    postgres_shop.with_invoices().run("BEGIN", replica, "INSERT INTO invoice VALUES (1, 10)", "COMMIT")
    assert postgres_shop.changed() == {"1"}


def test_sqlite_follows_a_rename_and_refuses_what_would_break_a_trigger(sqlite_shop):
    shop = sqlite_shop.with_invoices()
    shop.run("ALTER TABLE invoice RENAME COLUMN id TO number", "INSERT INTO invoice VALUES (1, 10)")
    assert shop.changed() == {"1"}
    assert shop.inspect(invoice=INVOICE).incomplete_types == {"invoice"}
    with pytest.raises(Outage, match="error in trigger"):
        shop.run("ALTER TABLE line DROP COLUMN invoice_id")
    shop.run("DROP TABLE restock_outbox")
    assert "There is no table restock_outbox." in shop.inspect(invoice=INVOICE).problems
    with pytest.raises(Outage, match="no such table"):
        shop.run("DELETE FROM invoice")
