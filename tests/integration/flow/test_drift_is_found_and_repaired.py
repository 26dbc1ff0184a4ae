"""Changes that nobody announced are found by `verify`, by the audit and by a resync."""

from tests.support.mishaps import assert_catches_up, change_items, writing


def counts(report):
    return [report[name] for name in ("checked", "missing", "stale", "extra", "repaired")]


def test_verify_counts_and_repairs_with_workers_and_without(system):
    system.add_items(range(1, 101))
    replica = system.replica()
    worker = replica.start()
    assert counts(replica.json("verify")) == [100, 0, 0, 0, 0]

    change_items(system)
    system.source("UPDATE item SET name = 'the same version' WHERE id = 50")
    report = replica.json("verify", code=1)
    assert counts(report) == [100, 1, 2, 1, 0]
    assert {"kind": "extra", "type": "item", "id": "1"} in report["examples"]
    assert counts(replica.json("verify", "--repair")) == [100, 1, 2, 1, 4]
    assert replica.objects() == system.items()

    # It stops with a change waiting, which no load will now settle.
    system.announce({"id": 0, "op": "create"})
    replica.until(lambda: replica.store("SELECT 1 FROM restock_waiting"))
    assert worker.stop() == 0
    change_items(system)
    system.add_items([0])
    assert "2 missing, 1 stale, 1 extra" in replica.run("verify", code=1).stdout
    assert counts(replica.json("verify", "--repair")) == [101, 2, 1, 1, 4]
    assert replica.objects() == system.items()
    assert "no type 'tiem'" in replica.run("verify", "--type", "tiem", code=2).stderr


def test_verify_refuses_settings_that_no_worker_has_taken_up(system):
    system.add_items([1])
    replica = system.replica()
    replica.start()
    replica.configure(types={"item": {"table": "item", "version": "version", "exclude": ["name"]}})
    assert "No worker has taken up item" in replica.run("verify", "--repair", code=2).stderr


def test_a_repair_that_the_store_refuses_exits_with_1(system):
    replica = system.replica()
    assert replica.start().stop() == 0
    replica.store(
        "CREATE TRIGGER refuse BEFORE INSERT ON restock_objects WHEN NEW.id = '2' BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    system.add_items([1, 2])
    assert counts(replica.json("verify", "--repair", code=1)) == [2, 2, 0, 0, 1]


def test_the_source_and_the_store_sort_keys_differently(new_system, postgres_url):
    """The source ignores case and accents, and the store orders bytes. Both take several pages."""
    system = new_system("mariadb")
    system.source("CREATE TABLE word (id VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY, n INTEGER)")
    words = [f"{letter}{number}" for letter in "aBçDé_Z" for number in range(800)]
    system.source("INSERT INTO word VALUES (:id, 0)", [{"id": word} for word in words])
    replica = system.replica(store_url=postgres_url, types={"word": {"table": "word"}})
    assert replica.start().stop() == 0

    system.source("DELETE FROM word WHERE id IN ('a0', 'é799')")
    system.source("UPDATE word SET n = 1 WHERE id = '_400'")
    system.source("UPDATE word SET id = 'z7' WHERE id = 'Z7'")
    assert counts(replica.json("verify", "--repair")) == [len(words) - 2, 1, 1, 3, 5]
    assert replica.objects("word") == {id_: {"id": id_, "n": n} for id_, n in system.source("SELECT * FROM word")}


def test_objects_that_are_changing_are_not_drift_and_the_audit_finds_what_is(system):
    system.add_items(range(1, 2001))
    replica = system.replica(batch={"delay_ms": 400}, verify={"interval_ms": 500})
    worker = replica.start()
    with writing(system):
        for _ in range(2):
            assert counts(replica.json("verify"))[1:] == [0, 0, 0, 0]
        worker.logged("found no drift")
        assert "found drift" not in worker.log

        system.source("DELETE FROM item WHERE id = 1999")
        worker.logged("found drift and repairs it.* drift=1\n")
    assert_catches_up(system, replica)


def test_a_resync_follows_a_truncate_and_an_import(system):
    system.add_items(range(1, 101))
    replica = system.replica()
    replica.start()
    system.source("DELETE FROM item")
    system.add_items(range(90, 3000), name="imported")
    system.announce({"op": "resync"})
    assert_catches_up(system, replica)
