"""What a worker does behind a pooler, under a policy, after a change of key, and with slow or large rows."""

import psycopg
import pytest
from sqlalchemy import make_url

from tests.integration.source.conftest import new_reader
from tests.integration.status.watching import status_when
from tests.support.harness import CREATE_ITEM, Sql

INDEXED = {"item": {"table": "item", "version": "version", "indexes": [["name"]]}}
SESSION_STATE = """
SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql'
UNION ALL SELECT name, statement FROM pg_prepared_statements
UNION ALL SELECT locktype, mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""


def update_all(system, count):
    system.source("UPDATE item SET version = 2")
    system.announce(*({"id": n, "op": "update", "version": 2} for n in range(1, count + 1)))


def test_an_application_shares_one_pooled_connection_with_the_source_and_the_store(
    new_system, postgres_url, new_pgbouncer
):
    Sql(postgres_url)(CREATE_ITEM)
    system = new_system(source_url=postgres_url)
    system.add_items(range(1, 101))
    pooler = new_pgbouncer(postgres_url, pool_size=1)
    replica = system.replica(store_url=pooler.url, source={"url": pooler.url}, types=INDEXED)
    with psycopg.connect(pooler.url, autocommit=True, prepare_threshold=None) as application:
        before = application.execute(SESSION_STATE).fetchall()
        replica.run("capture", "install")
        worker = replica.start()
        application.execute("UPDATE item SET version = 2")
        replica.wait()

        assert application.execute(SESSION_STATE).fetchall() == before
        assert application.execute("SELECT count(*) FROM replica_item WHERE version = 2").fetchone() == (100,)
    assert '"item 7"' in worker.http("/objects/item?name=item%207")[1]
    assert replica.json("verify")["checked"] == 100


def test_a_store_whose_database_is_read_only_and_serializable_by_default(system, postgres_url):
    system.add_items(range(1, 11))
    name = make_url(postgres_url).database
    with Sql(postgres_url).transaction() as run:
        run(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        run(f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
        run(f"ALTER DATABASE {name} SET standard_conforming_strings = off")
    replica = system.replica(store_url=postgres_url, types=INDEXED)
    replica.start()
    update_all(system, 10)
    replica.wait()
    assert replica.store("SELECT count(*) FROM replica_item WHERE version = 2") == [(10,)]


def test_a_server_wide_limit_on_selects_loses_no_object(new_system, own_mariadb):
    source, store = Sql(own_mariadb.create_database()), Sql(own_mariadb.create_database())
    source(CREATE_ITEM)
    system = new_system(source_url=source.url)
    system.add_items(range(1, 501))
    source(
        "SET GLOBAL sql_select_limit = 1, GLOBAL sql_safe_updates = 1, GLOBAL max_join_size = 10,"
        " GLOBAL completion_type = 'CHAIN', GLOBAL default_storage_engine = MyISAM,"
        " GLOBAL sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,EMPTY_STRING_IS_NULL'"
    )
    replica = system.replica(store_url=store.url, types=INDEXED)
    replica.start()
    with source.transaction() as run:
        run("SET sql_safe_updates = 0, sql_big_selects = 1")
        run("UPDATE item SET version = 2")
    system.announce(*({"id": n, "op": "update", "version": 2} for n in range(1, 501)))
    replica.wait()

    assert replica.json("verify")["checked"] == 500
    with store.transaction() as run:
        run("SET sql_big_selects = 1")
        assert run("SELECT count(*) FROM replica_item WHERE version = 2") == [(500,)]


def test_a_new_policy_deletes_nothing_until_it_is_allowed(new_system):
    system = new_system("postgresql")
    system.add_items(range(1, 21))
    replica = system.replica(source={"url": new_reader(system.source.url, system.source)})
    worker = replica.start()
    system.source("ALTER TABLE item ENABLE ROW LEVEL SECURITY; CREATE POLICY first_five ON item USING (id <= 5)")
    update_all(system, 20)

    status_when(replica, lambda report: any("policy first_five" in one["detail"] for one in report["findings"]))
    refused = replica.run("verify", "--repair", code=None)
    assert refused.returncode and "first_five" in refused.stdout + refused.stderr
    assert len(replica.objects()) == 20

    worker.stop()
    replica.configure(types={"item": {"table": "item", "version": "version", "allow_row_security": True}})
    worker = replica.start()
    replica.until(lambda: set(replica.objects()) == {"1", "2", "3", "4", "5"})
    assert "refilled" not in worker.log


def test_the_objects_of_a_key_that_became_a_uuid_are_removed(new_system):
    system = new_system("postgresql")
    system.add_items(range(1, 21))
    replica = system.replica()
    replica.start()
    system.source("ALTER TABLE item ALTER id TYPE uuid USING md5(id::text)::uuid")
    new_ids = {str(one) for (one,) in system.source("SELECT id FROM item")}
    replica.until(lambda: set(replica.objects()) == new_ids)
    replica.wait()
    replica.cancel_second_scan()

    replica.store(
        "INSERT INTO restock_objects SELECT type, '7', version, document, applied_at FROM restock_objects LIMIT 1"
    )
    assert replica.json("verify", code=1)["examples"] == [{"kind": "extra", "type": "item", "id": "7"}]
    replica.run("verify", "--repair")
    assert set(replica.objects()) == new_ids
    assert replica.store("SELECT id FROM restock_waiting") == []


def test_a_slow_row_holds_up_no_other(new_system):
    system = new_system("postgresql")
    system.add_items(range(1, 201))
    query = "SELECT *, CASE WHEN id = 77 AND version = 2 THEN pg_sleep(60)::text END AS waited FROM item"
    types = {"item": {"query": query, "key": "id", "version": "version"}}
    replica = system.replica(source={"timeout_ms": 2000}, types=types)
    replica.start()
    update_all(system, 200)

    replica.until(lambda: [id_ for id_, one in replica.objects().items() if one["version"] == 1] == ["77"])
    [(object_id, reason)] = replica.until(lambda: replica.store("SELECT id, reason FROM restock_waiting"))
    assert object_id == "77" and "too slow" in reason


def test_children_that_contradict_the_foreign_keys_are_warned_of_at_start(system):
    system.source("CREATE TABLE line (n INTEGER PRIMARY KEY, item_id INTEGER REFERENCES item)")
    types = {"item": {"table": "item", "children": {"lines": {"table": "line", "on": "n"}}}}
    system.replica(types=types).start().logged("the foreign key to it is item_id")


@pytest.mark.long
def test_a_worker_fills_and_follows_a_mysql_vector(new_system):
    system = new_system("mysql")
    system.source("ALTER TABLE item ADD embedding VECTOR(2)")
    system.source("INSERT INTO item VALUES (1, 1, 'one', STRING_TO_VECTOR('[1.1, -2]'))")
    replica = system.replica()
    replica.start()
    update_all(system, 1)
    replica.wait()
    assert replica.objects() == {"1": {"id": 1, "version": 2, "name": "one", "embedding": [1.1, -2]}}
