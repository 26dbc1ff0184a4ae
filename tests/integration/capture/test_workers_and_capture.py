"""What an operator sees when capture is harmed, shared or denied."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
import sqlalchemy

from schemas.single_object import DEAD_LETTER
from tests.integration.status.watching import causes, status, status_when
from tests.support.harness import CREATE_ITEM, Sql, System

long = pytest.mark.long


def captured(system, *ids):
    system.add_items(ids)
    replica = system.replica()
    replica.run("capture", "install")
    replica.start()
    replica.wait()
    replica.cancel_second_scan()
    return replica


def incomplete(replica):
    report = status_when(replica, lambda report: ("capture_incomplete", None) in causes(report))
    return next(one["detail"] for one in report["findings"] if one["cause"] == "capture_incomplete")


def until_repaired(system, replica):
    replica.until(lambda: replica.objects() == system.items())
    status_when(replica, lambda report: report["healthy"])


@pytest.mark.parametrize(
    "dialect", ["sqlite", pytest.param("postgresql", marks=long), pytest.param("mariadb", marks=long)]
)
def test_the_only_table_is_rebuilt_and_install_alone_repairs_the_replica(new_system, dialect):
    system = new_system(dialect)
    replica = captured(system, 1, 2)
    system.source(CREATE_ITEM.replace("item", "new_item"))
    for statement in (
        "INSERT INTO new_item SELECT * FROM item",
        "DROP TABLE item",
        "ALTER TABLE new_item RENAME TO item",
    ):
        system.source(statement)
    assert "item" in incomplete(replica)
    system.source("UPDATE item SET name = 'missed', version = 2")
    waited = replica.run("wait", "--timeout", "1", code=1)
    assert "capture is incomplete" in waited.stdout + waited.stderr
    replica.run("capture", "install")
    replica.wait()
    assert replica.objects() == system.items()
    until_repaired(system, replica)


@long
@pytest.mark.parametrize(
    ("dialect", "harm", "detail", "undo"),
    [
        ("postgresql", "ALTER TABLE item DISABLE TRIGGER USER", "disabled", "ALTER TABLE item ENABLE TRIGGER USER"),
        ("postgresql", "ALTER TABLE item RENAME id TO key", "do not fit", "ALTER TABLE item RENAME key TO id"),
        ("postgresql", "ALTER TABLE item ALTER id TYPE BIGINT", "do not fit", None),
        ("postgresql", "DROP TABLE restock_outbox", "no table restock_outbox", None),
        ("mariadb", "DROP TABLE restock_outbox", "no table restock_outbox", None),
    ],
)
def test_writes_go_on_and_the_replica_repairs_once_capture_is_whole(new_system, dialect, harm, detail, undo):
    system = new_system(dialect)
    replica = captured(system, 1, 2)
    system.source(harm)
    assert detail in incomplete(replica)
    system.source("UPDATE item SET name = 'meanwhile', version = 2")
    system.source(undo) if undo else replica.run("capture", "install")
    until_repaired(system, replica)


def test_lost_triggers_are_named_though_no_relay_runs(system):
    replica = system.replica()
    replica.run("capture", "install")
    for (name,) in system.source("SELECT name FROM sqlite_master WHERE type = 'trigger'"):
        system.source(f'DROP TRIGGER "{name}"')
    replica.start("batcher", "applier", "retrier")
    assert "No trigger announces item" in incomplete(replica)


def test_installing_for_a_type_that_the_workers_do_not_know_yet_makes_no_dead_letter(system):
    replica = captured(system, 1)
    system.source("CREATE TABLE part (id INTEGER PRIMARY KEY)")
    newer = system.replica("newer", types={"item": {"table": "item"}, "part": {"table": "part"}})
    assert "A resync is ordered for part." in newer.run("capture", "install").stdout
    replica.wait()
    assert system.records("dead-letters") == []


def test_sqlite_transactions_that_read_and_then_write_never_fail(system):
    replica = captured(system, 1)
    with closing(sqlite3.connect(system.source.engine.url.database, isolation_level=None)) as application:
        for _ in range(400):
            [(version,)] = application.execute("BEGIN").execute("SELECT version FROM item").fetchall()
            time.sleep(0.005)  # The application's own work.
            application.execute("UPDATE item SET version = ?", (version + 1,)).execute("COMMIT")
    replica.wait()
    assert replica.objects()["1"]["version"] == 401
    assert status(replica)["healthy"]


@long
def test_a_cascade_reaches_the_replica(new_system):
    system = new_system("mariadb")
    system.source("CREATE TABLE maker (id INTEGER PRIMARY KEY)")
    system.source("INSERT INTO maker VALUES (1), (2)")
    system.source("ALTER TABLE item ADD FOREIGN KEY (id) REFERENCES maker (id) ON DELETE CASCADE ON UPDATE CASCADE")
    replica = captured(system, 1, 2)
    system.source("DELETE FROM maker WHERE id = 1")
    system.source("UPDATE maker SET id = 3")
    replica.wait()
    assert list(replica.objects()) == ["3"]


@pytest.mark.parametrize(
    "dialect", ["sqlite", pytest.param("postgresql", marks=long), pytest.param("mariadb", marks=long)]
)
def test_a_second_deployment_is_refused_until_it_takes_the_outbox_over(new_system, dialect, request):
    system = new_system(dialect)
    first = captured(system, 1)
    other = System(system.folder, system.bootstrap_servers, f"{system.prefix}-other", system.source.url)
    request.addfinalizer(other.close)
    second = other.replica("second")
    refused = second.spawn()
    assert refused.process.wait(60) != 0
    assert f"relayed to kafka.prefix '{system.prefix}'" in refused.log
    assert "restock capture take-over" in refused.log
    second.start("batcher", "applier", "retrier")
    second.wait()
    second.cancel_second_scan()
    system.add_items([2])
    first.wait()
    assert first.objects() == system.items()

    assert f"relays of kafka.prefix '{system.prefix}'" in second.run("capture", "take-over").stdout
    assert "already" in second.run("capture", "take-over").stdout
    assert first.workers[0].process.wait(60) != 0
    second.start("relay")
    system.add_items([3])
    second.wait()
    assert second.objects() == system.items()


@long
def test_the_outbox_follows_a_deployment_off_the_embedded_broker_and_no_other(new_system, kafka, request):
    system = new_system(bootstrap_servers=False)
    replica = captured(system, 1)
    (folder := system.folder / "other").mkdir()
    other = System(folder, kafka.bootstrap_servers, system.prefix, system.source.url)
    request.addfinalizer(other.close)
    other.replica().spawn().logged("its outbox is relayed to")
    for id_, settings in [(2, {}), (3, {"bootstrap_servers": kafka.bootstrap_servers})]:
        assert replica.workers[-1].stop() == 0
        replica.configure(kafka=settings)
        replica.start()
        system.add_items([id_])
        replica.until(lambda: replica.objects() == system.items())


def test_a_key_that_is_not_utf8_is_one_dead_letter(new_system, postgres_url):
    url = sqlalchemy.make_url(postgres_url)
    with Sql(postgres_url).engine.connect().execution_options(isolation_level="AUTOCOMMIT") as admin:
        admin.exec_driver_sql(f"CREATE DATABASE {url.database}_a ENCODING 'SQL_ASCII' TEMPLATE template0")
    system = new_system(source_url=f"{postgres_url}_a?client_encoding=utf8")
    system.source("CREATE TABLE tag (name TEXT PRIMARY KEY)")
    replica = system.replica(types={"tag": {"table": "tag"}})
    replica.run("capture", "install")
    replica.start()
    replica.wait()
    replica.cancel_second_scan()
    system.source(r"INSERT INTO tag VALUES (E'caf\351'), ('café')")
    system.source("INSERT INTO tag VALUES ('later')")
    replica.wait()
    assert sorted(replica.objects("tag")) == ["café", "later"]
    [letter] = [DEAD_LETTER.decode(record.value()) for record in system.records("dead-letters")]
    assert json.loads(letter.record_value)["id"] == "caf\udce9"


@long
def test_a_relay_with_rights_only_on_the_outbox_still_relays(new_system):
    system = new_system("postgresql")
    replica, name = system.replica(), system.source.engine.url.database
    replica.run("capture", "install")
    system.source(f"CREATE USER {name} PASSWORD 'x'; GRANT SELECT ON item TO {name}")
    system.source(f"GRANT SELECT, UPDATE, DELETE ON restock_outbox TO {name}")
    url = sqlalchemy.make_url(system.source.url).set(username=name, password="x")
    replica.configure(source={"url": url.render_as_string(False)})
    replica.start().logged("restock_outbox_notes")
    system.add_items([1])
    until_repaired(system, replica)


@long
def test_stock_mysql_is_told_what_an_administrator_must_run(new_system, own_mysql):
    admin = Sql(own_mysql.create_database())
    admin("CREATE USER shop IDENTIFIED BY 'x'")
    admin(f"GRANT ALL ON {admin.engine.url.database}.* TO shop")
    admin(CREATE_ITEM)
    url = sqlalchemy.make_url(admin.url).set(username="shop", password="x").render_as_string(False)
    replica = new_system(bootstrap_servers=False, source_url=url).replica()
    statement = "SET PERSIST log_bin_trust_function_creators = 1;"
    assert f"`{statement}`" in replica.run("capture", "install", code=None).stderr
    admin(statement)
    assert "Triggers added: 3" in replica.run("capture", "install").stdout
