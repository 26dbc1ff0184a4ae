"""Changes that the source does not show yet, or no longer, on Apache Kafka."""

import pytest

from schemas.single_object import BATCH_MESSAGE, DEAD_LETTER, RETRY_MESSAGE


def waiting(replica):
    """How many loads each waiting change has had in its round."""
    return dict(replica.store("SELECT id, looks FROM restock_waiting WHERE state <> 'watched'"))


@pytest.mark.parametrize("source", ["postgresql", "mariadb"])
def test_early_changes_arrive_after_their_commit_and_hold_up_no_neighbour(new_system, source):
    system = new_system(source)
    system.add_items([3], name="old")
    replica = system.replica(kafka={"partitions": 1})
    replica.start()

    with system.source.transaction() as run:
        run("INSERT INTO item VALUES (1, 1, 'early')")
        run("UPDATE item SET version = 2, name = 'new' WHERE id = 3")
        system.announce({"id": 1, "op": "create"}, {"id": 3, "op": "update", "version": 2})
        system.add_items([2])
        system.announce({"id": 2, "op": "create"})
        replica.until(lambda: "2" in replica.objects())
        replica.until(lambda: [loads >= 10 for loads in waiting(replica).values()] == [True, True])
        assert replica.objects() == system.items()
        assert replica.objects()["3"]["name"] == "old 3"

    replica.wait()
    assert replica.objects() == system.items()
    assert [replica.objects()[id_]["name"] for id_ in "13"] == ["early", "new"]
    assert system.records("dead-letters") == []


def test_a_rolled_back_create_ends_as_one_dead_letter_which_a_later_create_closes(system):
    replica = system.replica(load={"attempts": 2}, retry={"attempts": 2, "interval_ms": 100})
    replica.start()

    with system.source.transaction(commit=False) as run:
        run("INSERT INTO item VALUES (1, 1, 'never')")
        system.announce({"id": 1, "op": "create"})
        replica.until(lambda: waiting(replica))
    replica.wait()

    assert replica.objects() == {}
    [letter] = replica.json("dlq", "list")
    assert (letter["type"], letter["id"], letter["replica"], letter["attempts"]) == ("item", "1", "default", 3)
    assert "never appeared" in letter["reason"]
    assert [RETRY_MESSAGE.decode(record.value()).round for record in system.records("retry")] == [1, 2]

    system.add_items([1])
    system.announce({"id": 1, "op": "create"})
    replica.wait()

    assert replica.objects() == system.items()
    assert replica.json("dlq", "list") == []
    opened, closed = system.records("dead-letters")
    assert DEAD_LETTER.decode(opened.value()).id == "1"
    assert (closed.key(), closed.value()) == (opened.key(), None)


def test_a_row_that_came_and_went_before_any_load_leaves_nothing(system):
    replica = system.replica(batch={"max_size": 1}, retry={"attempts": 0})
    replica.start()
    system.add_items([3])
    system.source("UPDATE item SET version = 2")
    system.source("DELETE FROM item")

    for count, (op, version) in enumerate([("create", 1), ("update", 2), ("delete", 2)], 1):
        system.announce({"id": 3, "op": op, "version": version})
        replica.until(lambda count=count: len(system.records("batches")) == count)
    replica.wait()

    assert (replica.objects(), waiting(replica), system.records("dead-letters")) == ({}, {}, [])


def test_one_window_names_each_object_once(system):
    system.add_items([5, 6, 7], version=2)
    # The fourth object closes the window.
    replica = system.replica(kafka={"partitions": 1}, batch={"delay_ms": 600_000, "max_size": 4})
    replica.start()
    system.source("DELETE FROM item WHERE id IN (5, 6)")
    system.add_items([6, 8], name="new")
    system.source("UPDATE item SET version = 5 WHERE id = 7")

    system.announce(
        *({"id": id_, "op": op} for id_, op in [(5, "update"), (5, "delete"), (6, "delete"), (6, "create")]),
        *({"id": 7, "op": "update", "version": version} for version in (3, 4, 5)),
        {"id": 8, "op": "create"},
    )
    replica.wait()

    assert replica.objects() == system.items()
    [batch] = (BATCH_MESSAGE.decode(record.value()) for record in system.records("batches"))
    changes = sorted((id_, group.op) for group in batch.groups for id_ in group.ids)
    assert changes == [("5", "delete"), ("6", "create"), ("7", "update"), ("8", "create")]
