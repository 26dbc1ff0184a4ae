"""An object that cannot be stored leaves the replica wrong, so `status` must not call it healthy."""

from tests.integration.status.watching import causes, replica_in, status_when, until_current


def test_rows_that_the_store_refuses_are_a_problem_with_the_stores_reason(system, postgres_url):
    replica = system.replica(store_url=postgres_url)
    replica.start()
    replica.store("ALTER TABLE restock_objects ADD CONSTRAINT unlucky CHECK (id NOT IN ('13', '77'))")
    system.add_items(range(100))
    system.announce({"ids": list(range(100)), "op": "create"})

    report = status_when(replica, lambda report: "stored: 2." in str(report["findings"]))

    assert not report["healthy"] and replica_in(report)["state"] == "behind"
    assert causes(report) == {("objects_failing", "default")} and '"unlucky"' in report["findings"][0]["detail"]
    replica.until(lambda: len(replica.objects()) == 98)

    replica.store("ALTER TABLE restock_objects DROP CONSTRAINT unlucky")
    system.announce({"ids": [13, 77]})
    assert until_current(replica)["findings"] == []
    assert replica.objects() == system.items()
