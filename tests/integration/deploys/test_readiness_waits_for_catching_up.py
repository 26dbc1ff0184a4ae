"""/readyz?caught_up=true: nothing that was captured while the worker was stopped is missing under a 200."""

import json

CAUGHT_UP = "/readyz?caught_up=true"


def test_an_object_deleted_while_the_worker_was_stopped_is_gone_once_it_is_ready(system):
    system.add_items(range(1, 11))
    replica = system.replica()
    replica.run("capture", "install")
    assert replica.start().stop() == 0
    system.source("DELETE FROM item WHERE id = 1")
    # Rolled back: it waits for minutes, and must not hold up readiness.
    system.announce({"id": 99, "op": "create"})

    # With no relay, the delete stays in the outbox.
    worker = replica.start("applier", "batcher")
    assert worker.http("/objects/item/1")[0] == 200
    replica.until(lambda: worker.http(CAUGHT_UP)[0] == 503 and "no relay has sent" in worker.log)
    assert json.loads(worker.http(CAUGHT_UP)[1]) == {"ready": False, "caught_up": False}
    assert worker.http("/readyz") == (200, '{"ready": true}')

    relay = replica.start("relay")
    replica.until(lambda: worker.http(CAUGHT_UP)[0] == 200)
    assert worker.http("/objects/item/1")[0] == 404
    assert relay.http(CAUGHT_UP)[0] == 200

    # Falling behind later does not take the worker out of service.
    relay.stop()
    system.source("DELETE FROM item WHERE id = 2")
    assert worker.http(CAUGHT_UP) == (200, '{"ready": true, "caught_up": true}')
    assert worker.http("/readyz?caught_up=soon")[0] == 400


def test_a_replica_has_not_caught_up_while_a_type_cannot_be_read(system):
    system.add_items(range(1, 11))
    replica = system.replica()
    first = replica.start()
    replica.wait()
    assert first.stop() == 0
    system.source("DELETE FROM item WHERE id = 1")
    system.announce({"id": 1, "op": "delete"})
    system.source("ALTER TABLE item RENAME TO away")

    worker = replica.start()
    replica.until(lambda: replica.store("SELECT id FROM restock_waiting"))
    replica.until(lambda: worker.http(CAUGHT_UP)[0] == 503 and "Catching up" in worker.log)
    assert worker.http(CAUGHT_UP)[0] == 503
    system.source("ALTER TABLE away RENAME TO item")
    replica.until(lambda: worker.http(CAUGHT_UP)[0] == 200)
    assert not replica.store("SELECT id FROM restock_objects WHERE id = '1'")
    # If the first worker stopped before it noted the fill's end, the comparison for the rename counts as a fill: 503.
    replica.until(lambda: worker.http("/objects/item/1")[0] == 404)
