"""A query or a view may hide a row whose change has committed."""

import pytest

SHOWN = "SELECT * FROM item WHERE name <> 'deleted'"


@pytest.mark.parametrize(
    ("dialect", "rows"),
    [("sqlite", {"query": SHOWN}), *((dialect, {"table": "shown"}) for dialect in ("sqlite", "postgresql", "mariadb"))],
    ids=["query", "view on SQLite", "view on PostgreSQL", "view on MariaDB"],
)
def test_a_soft_delete_needs_no_letter_and_an_early_change_still_arrives(new_system, dialect, rows):
    system = new_system(dialect)
    system.source(f"CREATE VIEW shown AS {SHOWN}")
    system.add_items([1])
    replica = system.replica(types={"item": rows | {"key": "id", "version": "version"}}, load={"attempts": 3})
    replica.start()

    system.source("UPDATE item SET name = 'deleted', version = 2")
    system.announce({"id": 1, "op": "update", "version": 2})
    replica.wait()
    assert replica.objects() == {}

    with system.source.transaction() as run:
        run("UPDATE item SET name = 'back', version = 3")
        run("INSERT INTO item VALUES (2, 1, 'new')")
        system.announce({"id": 1, "op": "update", "version": 3}, {"id": 2, "op": "create"})
        replica.wait()
    replica.until(lambda: replica.objects() == system.items())
    assert system.records("retry") == system.records("dead-letters") == []
