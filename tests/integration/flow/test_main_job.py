"""A change that is announced reaches the store."""

import pytest


@pytest.mark.parametrize("store", ["sqlite", "postgresql", "mariadb"])
def test_a_replica_fills_itself_and_follows_creates_updates_and_deletes(system, new_database, store):
    system.add_items(range(1, 101))
    replica = system.replica(store_url=new_database(store))
    worker = replica.start()
    assert replica.objects() == system.items()

    system.add_items([101])
    system.source("UPDATE item SET version = 2, name = 'new' WHERE id = 1")
    system.source("DELETE FROM item WHERE id = 2")
    system.announce({"id": 101, "op": "create"}, {"id": 1, "op": "update", "version": 2}, {"id": 2, "op": "delete"})
    replica.wait()

    assert replica.objects() == system.items()
    assert replica.json("get", "item", 1) == {"id": 1, "version": 2, "name": "new"}
    replica.run("get", "item", 2, code=1)
    worker.logged(r"Batch applied batch='\w+' partition=\d took_ms=[\d.]+ creates=1")
    assert worker.stop() == 0


def test_the_embedded_broker_is_found_by_the_other_commands(new_system):
    system = new_system(bootstrap_servers=False)
    system.add_items([1])
    replica = system.replica()
    replica.spawn()
    replica.run("wait", "--timeout", 60)
    assert replica.objects() == system.items()
