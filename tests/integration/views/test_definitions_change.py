"""Types are added, changed and removed, and the source's columns come and go."""

import json

from tests.support.servers import Proxy

ITEM = {"table": "item", "version": "version"}


def troubles(worker):
    return json.loads(worker.http("/healthz")[1])["troubles"]


def test_one_column_is_added_and_another_dropped_while_running(new_system, postgres_url):
    system = new_system("postgresql")
    system.add_items([1, 2])
    replica = system.replica(store_url=postgres_url, types={"item": ITEM | {"indexes": [["version"]]}})
    worker = replica.start()

    system.source("ALTER TABLE item ADD COLUMN price numeric(5,2) DEFAULT 21.5, DROP COLUMN name")
    system.announce({"id": 1})
    expected = {str(n): {"id": n, "version": 1, "price": "21.50"} for n in (1, 2)}
    replica.until(lambda: replica.objects() == expected)
    replica.wait()
    assert replica.store("SELECT count(*) FROM replica_item WHERE price > 20") == [(2,)]
    assert len(replica.store("SELECT * FROM replica_item")[0]) == 4

    system.source("ALTER TABLE item DROP COLUMN version")
    worker.logged("`version` names column version")
    assert replica.objects() == expected


def test_an_excluded_column_is_gone_when_ready_with_the_source_down_and_stays_gone(new_system):
    system = new_system("postgresql")
    system.add_items([1, 2])
    system.source("CREATE TABLE note (id int PRIMARY KEY, item_id int, text text, secret text)")
    system.source("INSERT INTO note VALUES (1, 1, 'public', 'hidden')")
    notes = {"table": "note", "on": "item_id"}
    replica = system.replica(types={"item": ITEM | {"children": {"notes": notes, "copies": notes}}})
    older = replica.start()

    with Proxy(system.source.url) as proxy:
        proxy.cut()
        narrower = ITEM | {"columns": ["version"], "children": {"notes": notes | {"exclude": ["secret"]}}}
        replica.configure(source={"url": proxy.url}, types={"item": narrower})
        newer = replica.start()
        expected = {
            "1": {"id": 1, "version": 1, "notes": [{"id": 1, "item_id": 1, "text": "public"}]},
            "2": {"id": 2, "version": 1, "notes": []},
        }
        assert replica.objects() == expected
        assert len(replica.store("SELECT * FROM replica_item")[0]) == 4
        assert json.loads(newer.http("/objects/item/1")[1]) == expected["1"]
        replica.until(lambda: "config_mismatch" in troubles(older))

        assert newer.stop() == 0
        system.source("UPDATE item SET version = 2 WHERE id = 2")
        system.announce({"id": 2, "op": "update", "version": 2})
        replica.until(lambda: replica.store("SELECT 1 FROM restock_waiting WHERE reason LIKE '%other columns%'"))
        older.logged(r"would copy item\.copies")
        assert replica.objects() == expected

        proxy.restore()
        older.stop()
        replica.start()
        replica.wait()
        assert replica.objects() == expected | {"2": {"id": 2, "version": 2, "notes": []}}


def test_a_type_is_added_indexed_removed_and_purged_and_is_never_falsely_absent(system):
    system.add_items(range(1, 4))
    system.source("CREATE TABLE tag (id INTEGER PRIMARY KEY, label TEXT)")
    system.source("INSERT INTO tag VALUES (:id, 'x')", [{"id": n} for n in range(1, 3001)])
    types = {"item": ITEM, "tag": {"table": "tag", "indexes": [["label"]]}}
    replica = system.replica(types=types, replica={"types": ["item"]})

    def answers_in_the_end(worker, path):
        status, body = worker.http(path)
        assert status in (200, 503), body
        return status == 200 and json.loads(body)

    worker = replica.spawn()
    replica.until(lambda: answers_in_the_end(worker, "/objects/item/3"))
    assert replica.objects("tag") == {}
    assert "still held" in replica.run("purge", "item", code=2).stderr
    worker.stop()

    replica.configure(replica={"types": ["item", "tag"]}, types=types | {"item": ITEM | {"indexes": [["name"]]}})
    worker = replica.spawn()
    assert (
        replica.until(lambda: answers_in_the_end(worker, "/objects/tag?label=x&after=998"))["objects"][0]["id"] == "999"
    )
    replica.wait()
    assert len(replica.objects("tag")) == 3000
    assert answers_in_the_end(worker, "/objects/item?name=item+2")["objects"][0]["id"] == "2"
    assert "is refilled" not in worker.log, "an index alone needs no refill"

    replica.configure(replica={"types": ["item"]})
    assert "held by the workers" in replica.run("purge", "tag", code=2).stderr
    worker.stop()
    replica.start()
    assert "no longer held" in replica.run("get", "tag", 1).stderr
    assert replica.json("purge", "tag", "--dry-run") == {"type": "tag", "objects": 3000, "dry_run": True}
    assert replica.store("SELECT count(*) FROM replica_tag") == [(3000,)]
    assert "Deleted 3000 objects" in replica.run("purge", "tag").stdout
    assert replica.store("SELECT name FROM sqlite_master WHERE name LIKE '%tag%'") == []
    assert (replica.objects("tag"), replica.objects()) == ({}, system.items())


def test_objects_of_a_new_type_that_an_older_worker_leaves_waiting_are_not_called_absent(system):
    system.source("CREATE TABLE tag (id INTEGER PRIMARY KEY)")
    system.source("INSERT INTO tag VALUES (:id)", [{"id": n} for n in range(20)])
    replica = system.replica()
    older = replica.start()
    replica.configure(types={"item": ITEM, "tag": {"table": "tag"}})
    newer = replica.start()
    system.announce({"type": "tag", "ids": list(range(20))})

    def statuses():
        seen = {newer.http(f"/objects/tag/{n}")[0] for n in range(20)}
        assert 404 not in seen
        return seen

    replica.until(lambda: replica.store("SELECT 1 FROM restock_waiting WHERE reason LIKE 'types.tag: a newer%'"))
    replica.until(lambda: "config_mismatch" in troubles(older))
    assert 503 in statuses()
    older.stop()
    replica.until(lambda: statuses() == {200})
    replica.wait()
    assert newer.http("/objects/tag/20")[0] == 404


def test_a_table_in_the_way_of_a_view_is_named_and_left_alone(system):
    system.add_items([1])
    replica = system.replica()
    replica.store("CREATE TABLE replica_item (mine TEXT)")
    worker = replica.spawn()

    worker.logged(r"store_down.*replica_item and its indexes are not up to date")
    replica.until(lambda: replica.objects() == system.items())
    assert worker.http("/readyz")[0] == worker.http("/objects/item/2")[0] == 503
    replica.store("DROP TABLE replica_item")
    worker.ready()
    assert replica.store("SELECT name FROM replica_item") == [("item 1",)]
