"""`restock check` names what a worker would lack, its remedies work as printed, and it changes nothing."""

import json
import uuid

import pytest
import sqlalchemy
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from db.preflight.rows import SAMPLE_ROWS
from tests.conftest import own_server
from tests.integration.formats.test_schema_registry import registry  # noqa: F401
from tests.integration.kafka.test_managed_cluster import login
from tests.support.harness import CREATE_ITEM, Sql
from tests.support.servers import Kafka
from tests.support.servers.proxy import Proxy
from tests.support.waiting import eventually

SERVERS = ["postgresql", "mariadb", pytest.param("mysql", marks=pytest.mark.long)]
DIALECTS = ["sqlite", *SERVERS]
PASSWORD = "never-print-me"
WITH_NOTES = {
    "item": {"table": "item", "version": "version", "children": {"notes": {"table": "note", "on": "item_id"}}}
}
CREATE_NOTE = "CREATE TABLE note (id INTEGER PRIMARY KEY, item_id INTEGER NOT NULL, body TEXT)"


def check(replica, *arguments, code):
    """The items that are not ok, by name."""
    report = replica.json("check", *arguments, code=code)
    assert report["ok"] == (code == 0) and PASSWORD not in str(report)
    found = {}
    for item in report["items"]:
        if item["result"] != "ok":
            assert item["remedy"]
            found.setdefault(item["name"], []).append(item)
    return found


def results(found):
    return {name: " ".join(item["result"] for item in items) for name, items in found.items()}


def apply(url, found, *names):
    """Run the statements as an administrator would paste them."""
    statements = [sql for name in names for item in found[name] for sql in item["sql"]]
    assert statements
    with Sql(url).engine.connect().execution_options(isolation_level="AUTOCOMMIT", no_parameters=True) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def new_user(url):
    """The name, and the same database's URL, of a user that may log in there and little else."""
    name, admin, parsed = f"user_{uuid.uuid4().hex[:10]}", Sql(url), sqlalchemy.make_url(url)
    if url.startswith("postgresql"):
        admin(f"CREATE USER {name} PASSWORD '{PASSWORD}'")
        admin("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    else:
        admin(f"CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")
        admin(f"GRANT CREATE TEMPORARY TABLES ON {parsed.database}.* TO {name}")
    return name, parsed.set(username=name, password=PASSWORD).render_as_string(hide_password=False)


def tables(url):
    return sqlalchemy.inspect(Sql(url).engine).get_table_names()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_sound_setup_passes_before_and_after_its_first_run_and_is_left_as_it_was(new_system, new_database, dialect):
    system = new_system(dialect)
    system.add_items([1, 2])
    replica = system.replica(store_url=new_database(dialect))
    files = {path: path.read_bytes() for path in system.folder.iterdir()}
    assert results(check(replica, code=0)) == {"capture": "warning"}
    assert {path: path.read_bytes() for path in system.folder.iterdir()} == files
    assert (tables(system.source.url), tables(replica.store.url), system.cluster().layout()) == (["item"], [], {})

    replica.run("capture", "install")
    replica.start()
    assert results(check(replica, code=0)).keys() <= {"capture"}
    text = replica.run("check").stdout
    assert "ok       types.item.key: (id) is unique, indexed and never NULL.\n" in text
    assert "ok       store.owner: It belongs to replica 'default'.\n" in text

    system.source(CREATE_NOTE)
    replica.configure(types=WITH_NOTES, replica={"name": "other"})
    found = check(replica, code=1)
    assert "restock capture install" in found["capture"][0]["remedy"]
    assert found["capture"][0]["result"] == found["store.owner"][0]["result"] == "problem"


@pytest.mark.parametrize("dialect", DIALECTS)
def test_keys_versions_and_indexes_are_judged_and_the_statements_mend_them(new_system, dialect):
    system = new_system(dialect)
    system.source(CREATE_NOTE)
    system.source(
        "CREATE TABLE loose (code VARCHAR(9) NOT NULL, twice INTEGER NOT NULL, gap INTEGER UNIQUE, v INTEGER)"
    )
    system.source("INSERT INTO loose VALUES ('a', 1, 1, 1), ('b', 1, NULL, NULL)")
    system.source("CREATE VIEW seen AS SELECT code FROM loose")
    types = WITH_NOTES | {key: {"table": "loose", "key": key} for key in ("code", "twice", "gap")}
    types["code"]["version"] = "v"
    types |= {"viewed": {"table": "seen", "key": "code"}, "typo": {"table": "item", "key": "idd"}}
    types |= {"asked": {"query": "SELECT twice FROM loose WHERE code LIKE '%' -- all", "key": "twice"}}
    types |= {"worded": {"table": "item", "version": "name"}}
    replica = system.replica(types=types)
    found = check(replica, "--role=applier", code=1)
    assert {name: result for name, result in results(found).items() if name not in ("types.twice", "types.asked")} == {
        "types.item.children.notes": "warning",
        "types.code.key": "warning",
        "types.code.version": "warning",
        "types.twice.key": "problem",
        "types.gap.key": "problem",
        "types.viewed.key": "warning",
        "types.asked.key": "problem",
        "types.typo": "problem",
        "types.worded": "problem",
    }
    assert "Did you mean id?" in found["types.typo"][0]["remedy"]

    apply(system.source.url, found, "types.item.children.notes", "types.code.key")
    replica.configure(types=WITH_NOTES | {"code": {"table": "loose", "key": "code"}})
    assert check(replica, "--role=applier", code=0) == {}


def test_a_large_child_table_without_an_index_is_a_problem_and_a_partial_one_does_not_count(system):
    system.source(CREATE_NOTE)
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {SAMPLE_ROWS})"
    system.source(f"INSERT INTO note {numbers} SELECT i, i, '' FROM n")
    system.source("CREATE INDEX some ON note (item_id) WHERE body IS NULL")
    system.source("CREATE INDEX second ON note (body, item_id)")
    done = system.replica(types=WITH_NOTES).run("check", code=1)
    assert "problem  types.item.children.notes: (item_id) has no index" in done.stdout
    assert 'CREATE INDEX note_item_id_idx ON "note" ("item_id");' in done.stdout


@pytest.mark.parametrize("dialect", SERVERS)
def test_the_grants_that_it_prints_are_enough_to_run(new_system, new_database, dialect):
    system, store_url = new_system(dialect), new_database(dialect)
    system.source(CREATE_NOTE)
    system.source("CREATE INDEX by_item ON note (item_id)")
    system.add_items([1])
    notes = {"table": "note", "on": "item_id", "key": "id", "columns": ["id"]}
    replica = system.replica(types={"item": {"table": "item", "children": {"notes": notes}, "indexes": ["name"]}})
    replica.run("capture", "install")
    replica.configure(source={"url": new_user(system.source.url)[1]}, store={"url": new_user(store_url)[1]})
    found = check(replica, code=1)
    assert {"types.item", "outbox", "store.rights"} <= found.keys()
    assert "body" not in str(found["types.item"]) and "GRANT SELECT (" in found["types.item"][0]["sql"][1]

    apply(system.source.url, found, "types.item", "outbox")
    apply(store_url, found, "store.rights")
    assert not {"types.item", "types.item.key", "outbox", "store.rights"} & check(replica, code=0).keys()
    worker = replica.start()
    system.source("INSERT INTO note VALUES (7, 1, 'secret')")
    replica.wait()
    assert replica.objects()["1"]["notes"] == [{"id": 7}]
    replica.until(lambda: "replica_item" in sqlalchemy.inspect(replica.store.engine).get_view_names())
    assert "Paused" not in worker.log


def test_a_store_of_another_owner_encoding_or_release_is_a_problem(system, postgres_url):
    replica = system.replica(store_url=postgres_url)
    replica.start().stop()
    Sql(postgres_url)("UPDATE restock_migrations SET version_num = '9999'")
    assert "from a newer release" in check(replica, code=1)["store.format"][0]["detail"]

    name, url = new_user(postgres_url)
    Sql(postgres_url)(f"GRANT CREATE ON SCHEMA public TO {name}")
    replica.configure(store={"url": url})
    assert check(replica, code=1)["store.rights"][0]["sql"] == [f'GRANT restock TO "{name}";']

    with Sql(postgres_url).engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        database = postgres_url.rpartition("/")[2]
        connection.exec_driver_sql(f"CREATE DATABASE {database}_latin TEMPLATE template0 ENCODING 'LATIN1' LOCALE 'C'")
    replica.configure(store={"url": f"{postgres_url}_latin"})
    assert "UTF8" in check(replica, code=1)["store.encoding"][0]["remedy"]


def test_an_outbox_that_another_deployment_relays_from_is_a_problem(system):
    replica = system.replica()
    replica.run("capture", "install")
    replica.run("capture", "take-over")
    alias = system.bootstrap_servers.replace("127.0.0.1", "localhost")
    assert "outbox" not in check(system.replica("same", kafka={"bootstrap_servers": alias}), code=0)
    [item] = check(system.replica("other", kafka={"prefix": f"{system.prefix}-2"}), code=1)["outbox"]
    assert system.prefix in item["detail"] and "take-over" in item["remedy"]


@pytest.mark.long
def test_a_standby_is_named_as_a_source_and_refused_as_a_store(new_system, own_postgres):
    system = new_system(source_url=own_postgres.create_database())
    system.source(CREATE_ITEM)
    replica = system.replica()
    replica.run("capture", "install")
    (own_postgres.folder / "data" / "standby.signal").touch()
    own_postgres.ready_message = "ready to accept read-only connections"
    own_postgres.restart()
    assert results(check(replica, code=0)) == {"source.standby": "warning"}
    replica.configure(source={"may_lag": True}, store={"url": system.source.url})
    assert results(check(replica, code=1)) == {"store.rights": "problem"}
    system.source("SELECT pg_wal_replay_pause()")
    assert "replay is paused" in check(replica, "--role=relay", code=1)["source.standby"][0]["detail"]


def test_sqlite_files_are_neither_made_nor_converted(new_system):
    system = new_system(bootstrap_servers=False)
    plain, junk = system.folder / "plain.db", system.folder / "junk.db"
    Sql(f"sqlite:///{plain}")("CREATE TABLE other (id INTEGER)")
    junk.write_text("not a database, " * 100)
    replica, before = system.replica(store_url=f"sqlite:///{plain}", batch={"max_size": 5000}), plain.read_bytes()
    files = set(system.folder.iterdir())
    assert results(check(replica, code=0)) == dict.fromkeys(["settings", "capture", "kafka"], "warning")

    replica.configure(source={"url": "sqlite:///missing.db"}, store={"url": f"sqlite:///{junk}"})
    found = check(replica, code=1)
    assert "there is no file" in found["source"][0]["detail"]
    assert found["store"][0]["detail"].startswith("store.url")
    replica.configure(store={"url": "sqlite:///no/folder.db"})
    assert "cannot write" in check(replica, code=1)["store.rights"][0]["detail"]
    assert (plain.read_bytes(), set(system.folder.iterdir())) == (before, files)


def test_each_server_that_is_down_or_frozen_is_a_problem_and_no_secret_is_shown(system, mariadb_url, closed_port):
    down = f"127.0.0.1:{closed_port}"
    kafka = {"bootstrap_servers": down, "schema_registry_url": f"http://me:{PASSWORD}@{down}"}
    with Proxy(new_user(mariadb_url)[1]) as frozen:
        frozen.hang()
        # Were this the time-out, the command would outlast the harness.
        store = {"url": frozen.url, "timeout_ms": 600_000}
        replica = system.replica(kafka=kafka, store=store, source={"url": f"postgresql://me:{PASSWORD}@{down}/shop"})
        assert results(check(replica, code=1)) == dict.fromkeys(["source", "store", "kafka", "registry"], "problem")


def test_topics_that_are_missing_wrong_or_impossible_are_named(system, registry):  # noqa: F811
    url = f"http://me:hunter2%2F,:@127.0.0.1:{registry.server_port}"
    replica = system.replica(kafka={"replication_factor": 7, "schema_registry_url": url})
    found = check(replica, "--role=batcher", code=1)
    assert results(found) == {"kafka.topics": "problem"} and registry.asked
    assert "replication factor" in found["kafka.topics"][0]["detail"].lower()

    system.create_topic("batches", partitions=3, config={"cleanup.policy": "compact"})
    replica.configure(kafka={"replication_factor": 1, "create_topics": False, "extra_topics": [system.topic("theirs")]})
    said = [(one["result"], one["detail"]) for one in check(replica, "--role=batcher", code=1)["kafka.topics"]]
    assert said[0][0] == "problem" and system.topic("control") in said[0][1]
    assert ("problem", f"{system.topic('batches')} has cleanup.policy compact, not delete.") in said
    assert ("warning", f"{system.topic('batches')} has partitions 3, not 2.") in said
    assert ("warning", f"{system.topic('theirs')} is missing.") in said
    assert list(system.cluster().layout()) == [system.topic("batches")]


@pytest.mark.long
def test_each_acl_that_a_worker_lacks_is_named(new_system):
    authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
    settings = {"authorizer.class.name": authorizer, "super.users": "User:ANONYMOUS"}
    with own_server(lambda: Kafka(settings=settings)) as kafka:
        admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
        system = new_system(bootstrap_servers=kafka.bootstrap_servers)
        unlimited, replica = system.replica("unlimited"), system.replica(kafka=login(kafka))

        def grant(resource, operation):
            who = (f"User:{kafka.sasl_username}", "*", operation, AclPermissionType.ALLOW)
            for answer in admin.create_acls(
                [AclBinding(resource, system.prefix, ResourcePatternType.PREFIXED, *who)]
            ).values():
                answer.result(30)

        def until_problems(*names):
            def problems():
                items = json.loads(replica.run("check", "--role=batcher", "--json", code=None).stdout)["items"]
                return {one["name"] for one in items if one["result"] == "problem"}

            eventually(lambda: problems() == set(names), describe=problems)

        until_problems("kafka")
        grant(ResourceType.TOPIC, AclOperation.READ)
        until_problems("kafka.topics")
        unlimited.run("topics", "create")
        until_problems("kafka.rights")
        assert "__consumer_offsets" not in admin.list_topics(timeout=30).topics
        unlimited.start().stop()
        grant(ResourceType.TOPIC, AclOperation.WRITE)
        until_problems("kafka.groups")
        grant(ResourceType.GROUP, AclOperation.READ)
        until_problems()
