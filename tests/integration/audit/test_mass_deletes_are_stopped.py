"""A repair that nobody announced deletes nothing of a type that the source has mostly stopped showing."""

import uuid

import pytest

from tests.integration.audit.findings import assert_held, finding, until_ended, until_found
from tests.integration.status.watching import status
from tests.support.harness import CREATE_ITEM, Sql
from tests.support.mishaps import SHORT_RETRIES, assert_catches_up, delete_topic, expire

FAST_AUDIT = {"interval_ms": 200}
NO_AUDIT = {"interval_ms": 0}


def test_the_url_of_an_empty_database_deletes_nothing_and_the_right_one_ends_the_finding(new_system, new_database):
    system, empty = new_system("postgresql"), new_database("postgresql")
    Sql(empty)(CREATE_ITEM)
    system.add_items(range(1000))
    replica = system.replica(verify=FAST_AUDIT)
    assert replica.start().stop() == 0

    replica.configure(source={"url": empty})
    worker = replica.start()
    assert_held(replica, 1000, 1000)
    assert "1000 of 1000 in item" in replica.run("verify", "--repair", code=1).stderr
    assert replica.objects() == system.items()

    assert worker.stop() == 0
    assert finding(status(replica), "mass_delete")
    system.source("DELETE FROM item WHERE id < 10")
    replica.configure(source={"url": system.source.url}, verify=NO_AUDIT)
    replica.start()
    assert_catches_up(system, replica)
    until_ended(replica, "mass_delete")


def test_verify_mends_the_rest_and_deletes_only_when_allowed(new_system, mariadb_url):
    system = new_system()
    system.add_items(range(400))
    system.source("CREATE TABLE tag AS SELECT id FROM item")
    types = {"item": {"table": "item", "version": "version"}, "tag": {"table": "tag", "key": "id"}}
    replica = system.replica(store_url=mariadb_url, types=types)
    replica.start()
    system.source("DELETE FROM item WHERE id < 201")
    system.source("DELETE FROM tag WHERE id < 200")
    system.source("UPDATE item SET name = 'unannounced' WHERE id = 399")
    # They are copied, and must not make the loss look smaller at the next try.
    system.add_items(range(1000, 1100))

    report = replica.json("verify", "--repair", code=1)
    assert [(one["type"], one["count"], one["stored"]) for one in report["mass_deletes"]] == [("item", 201, 400)]
    assert (len(replica.objects()), len(replica.objects("tag"))) == (500, 200)
    assert replica.objects()["399"]["name"] == "unannounced"
    assert "--allow-deletes" in replica.run("verify", "--repair", code=1).stderr
    assert_held(replica, 201, 400)

    assert "Add --repair" in replica.run("verify", "--allow-deletes", code=2).stderr
    replica.run("verify", "--repair", "--allow-deletes")
    assert_catches_up(system, replica)
    assert not finding(status(replica), "mass_delete")


@pytest.mark.long
def test_a_hundred_objects_may_always_go_and_the_share_is_a_live_setting(system):
    system.add_items(range(1000))
    replica = system.replica()
    replica.start()
    replica.run("config", "set", "verify.max_delete_percent", 0)
    system.source("DELETE FROM item WHERE id < 100")
    assert replica.json("verify", "--repair")["repaired"] == 100

    system.source("DELETE FROM item WHERE id < 201")
    assert replica.json("verify", "--repair", code=1)["repaired"] == 0
    replica.run("config", "unset", "verify.max_delete_percent")
    assert_catches_up(system, replica)


@pytest.mark.long
def test_a_slow_audit_counts_before_it_deletes_a_single_page(system):
    system.add_items(range(300))
    replica = system.replica(verify=FAST_AUDIT | {"max_keys_per_second": 100})
    replica.start()
    # Every page has some, and no page has over a hundred.
    system.source("DELETE FROM item WHERE id % 5 < 3")
    assert_held(replica, 180, 300)


@pytest.mark.long
def test_rows_that_a_view_hides_are_kept_by_the_second_scan(system):
    system.add_items(range(300))
    system.source("CREATE TABLE tenant AS SELECT 1 AS active")
    system.source("CREATE VIEW shown AS SELECT item.* FROM item, tenant WHERE active")
    replica = system.replica(types={"item": {"table": "shown", "key": "id"}}, verify=NO_AUDIT)
    replica.start()
    system.source("UPDATE tenant SET active = 0")
    replica.store("UPDATE restock_scans SET due_at = 0")
    assert_held(replica, 300, 300)

    system.source("UPDATE tenant SET active = 1")
    assert_catches_up(system, replica)


@pytest.mark.long
def test_other_rows_in_place_of_the_old_ones_do_not_hide_the_loss_from_the_audit(system):
    system.add_items(range(300))
    replica = system.replica()
    replica.start()
    system.source("DELETE FROM item")
    system.add_items(range(1000, 2000))
    replica.store("UPDATE restock_replica SET verified_at = 0")
    assert_held(replica, 300, 300)
    assert len(replica.objects()) == 1300


@pytest.mark.long
def test_the_repair_of_a_gap_updates_but_deletes_nothing(system):
    system.add_items(range(300))
    replica = system.replica(verify=NO_AUDIT)
    assert replica.start().stop() == 0
    system.source("DELETE FROM item WHERE id > 0")
    system.source("UPDATE item SET name = 'lost with the log'")
    system.announce({"id": 0, "op": "update"})
    expire(system, "cache-messages")
    delete_topic(system, "batches")
    replica.start()
    assert_held(replica, 299, 300)
    replica.until(lambda: replica.objects()["0"]["name"] == "lost with the log")


def test_a_fill_that_starts_again_keeps_what_an_earlier_try_wrote(system):
    system.add_items(range(300))
    replica = system.replica(verify=NO_AUDIT)
    assert replica.start().stop() == 0
    replica.store("UPDATE restock_replica SET filled = false")
    replica.store("UPDATE restock_scans SET due_at = 0, code = ''")
    system.source("DELETE FROM item")
    replica.start()
    assert_held(replica, 300, 300)


@pytest.mark.long
def test_announced_deletes_and_a_truncate_are_not_stopped(new_system):
    system = new_system("postgresql")
    system.add_items(range(2000))
    replica = system.replica(verify=FAST_AUDIT, batch={"delay_ms": 1000})
    replica.run("capture", "install")
    worker = replica.start()
    worker.logged("found no drift")
    for statement in ("DELETE FROM item WHERE id >= 500", "TRUNCATE item"):
        system.source(statement)
        assert_catches_up(system, replica)
    assert "too many" not in worker.log and "found drift" not in worker.log


def test_a_resync_ends_the_finding_even_if_it_is_announced_before_its_commit(system):
    system.add_items(range(300))
    replica = system.replica(verify=NO_AUDIT)
    replica.start()
    replica.cancel_second_scan()
    system.announce({"op": "resync"})
    replica.wait()
    system.source("DELETE FROM item")
    replica.run("verify", "--repair", code=1)
    replica.store("UPDATE restock_scans SET due_at = 0")
    assert_catches_up(system, replica)


def test_a_narrower_query_and_a_new_key_are_not_stopped(system):
    system.add_items(range(1000))
    replica = system.replica(**SHORT_RETRIES)
    for key, ids in (("id", map(str, range(200))), ("name", (f"item {n}" for n in range(200)))):
        assert replica.start().stop() == 0
        replica.configure(types={"item": {"query": "SELECT * FROM item WHERE id < 200", "key": key}})
        worker = replica.start()
        replica.wait()
        assert replica.objects().keys() == set(ids)
        assert worker.stop() == 0


@pytest.mark.parametrize("rows_left", [300, pytest.param(20, marks=pytest.mark.long)])
def test_a_key_that_becomes_a_uuid_is_stopped_only_if_the_rows_are_gone_too(new_system, rows_left):
    system = new_system("postgresql")
    system.add_items(range(300))
    replica = system.replica(verify=FAST_AUDIT | {"max_delete_percent": 10})
    worker = replica.start()
    with system.source.transaction() as run:
        run(f"DELETE FROM item WHERE id >= {rows_left}")
        run("ALTER TABLE item ALTER id TYPE uuid USING lpad(to_hex(id), 32, '0')::uuid")
    if rows_left == 300:
        replica.until(lambda: replica.objects().keys() == {str(uuid.UUID(int=n)) for n in range(300)})
        assert "too many" not in worker.log
    else:
        until_found(replica, "mass_delete", "300 of 300 in item")
        assert replica.objects().keys() >= set(map(str, range(300)))
