"""The audit compares all the time, goes on where it was, and `status` says what any comparison found."""

import json
import time
import uuid

import pytest
from sqlalchemy import make_url

from tests.integration.audit.findings import finding, proved_at, until_ended, until_found
from tests.integration.status.watching import afar, metric, replica_in, served_status, status, status_when
from tests.support.harness import Sql
from tests.support.mishaps import change_items


def audit_pass(replica):
    rows = replica.store("SELECT value FROM restock_notes WHERE kind = 'audit' AND name = 'item'")
    return json.loads(rows[0][0]) if rows else {}


@pytest.mark.long
def test_drift_is_mended_and_shown_until_a_later_pass_is_clean(system):
    system.add_items(range(1, 1001))
    replica, remote = system.replica(), afar(system)
    worker = replica.start()
    filled = proved_at(status_when(remote, lambda report: proved_at(report).get("item")))
    change_items(system)
    # One pass falls due, and the next is an hour away.
    replica.store("UPDATE restock_replica SET verified_at = 0")

    found = until_found(replica, "drift", "3 in item (stale 1000, missing 1001, extra 1), found ")
    assert found["severity"] == "problem"
    until_found(replica, "drift", "UTC, mended")
    assert replica.objects() == system.items()
    assert metric(worker, "restock_drift_objects") == metric(worker, "restock_drift_found_total") == 3
    assert proved_at(status_when(remote, lambda report: replica_in(report)["drift"] == 3)) == filled

    replica.run("config", "set", "verify.interval_ms", 100)
    clean = status_when(remote, lambda report: report["healthy"])
    assert proved_at(clean)["item"] > found["since"] and replica_in(clean)["drift"] == 0
    assert "Proved equal" in remote.run("status").stdout
    assert metric(worker, "restock_drift_found_total") == 3


def test_what_verify_finds_counts_too(system):
    system.add_items(range(10))
    replica = system.replica()
    replica.start()
    replica.store("UPDATE restock_objects SET document = '{}' WHERE id = '5'")

    replica.run("verify", code=1)
    assert finding(status(replica), "drift")["detail"].endswith("UTC, not mended.")
    replica.run("verify", "--repair")
    report = status(replica)
    assert finding(report, "drift")["detail"].endswith("UTC, mended.") and replica_in(report)["drift"] == 1
    replica.run("verify")
    assert status(replica)["healthy"]
    assert proved_at(status(replica))["item"] > report["at"]


def test_wait_has_the_drift_that_verify_left_repaired_once(system):
    system.add_items(range(10))
    replica = system.replica()
    worker = replica.start()
    replica.store("UPDATE restock_objects SET document = '{}' WHERE id = '5'")
    replica.run("verify", code=1)
    replica.wait()
    assert replica.objects() == system.items()
    replica.wait()
    assert worker.log.count("restock verify found drift") == 1


def test_changes_that_wait_for_a_stopped_worker_are_not_drift(system):
    system.add_items(range(1, 10))
    replica = system.replica()
    assert replica.start().stop() == 0
    system.announce(*change_items(system))
    replica.run("verify", code=1)
    assert not finding(status(replica), "drift")


def test_verify_needs_only_the_right_to_read_the_store(system, postgres_url):
    system.add_items(range(10))
    replica = system.replica(store_url=postgres_url)
    replica.start()
    role, admin = f"reader_{uuid.uuid4().hex[:8]}", Sql(postgres_url)
    admin(f"CREATE ROLE {role} LOGIN PASSWORD 'reads'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}")
    try:
        url = make_url(postgres_url).set(username=role, password="reads").render_as_string(hide_password=False)
        replica.configure(store={"url": url})
        assert "will not know of this comparison" in replica.run("verify").stdout
        system.source("DELETE FROM item WHERE id = 1")
        assert replica.json("verify", code=1)["extra"] == 1
    finally:
        admin(f"DROP OWNED BY {role}; DROP ROLE {role}")


def test_a_pass_is_spread_over_the_interval_and_mends_page_by_page(system):
    system.add_items(range(50_000))
    replica = system.replica(verify={"interval_ms": 0})
    worker = replica.start()
    system.source("UPDATE item SET name = 'unannounced' WHERE id IN (0, 49999)")
    # A tenth of the interval has gone by.
    replica.store("UPDATE restock_replica SET verified_at = verified_at - 360000")
    replica.run("config", "set", "verify.interval_ms", 3_600_000)

    until_found(replica, "drift", "1 in item (stale 0)")
    replica.until(lambda: audit_pass(replica).get("keys_read", 0) >= 9_000)
    assert metric(worker, "restock_audit_keys_total") < 15_000
    objects = replica.objects()
    assert (objects["0"]["name"], objects["49999"]["name"]) == ("unannounced", "item 49999")


@pytest.mark.parametrize("step", ["source", "store", "count"])
@pytest.mark.long
def test_an_audit_that_is_interrupted_goes_on_where_it_was(system, step):
    system.add_items(range(1000, 2000))
    replica = system.replica(verify={"max_keys_per_second": 250})
    worker = replica.start()
    if step == "count":
        system.source("DELETE FROM item WHERE id = 1000")
    replica.store("UPDATE restock_replica SET verified_at = 0")
    replica.until(lambda: (noted := audit_pass(replica)).get("step", "source") == step and noted.get("cursor"))
    assert worker.stop() == 0
    before = audit_pass(replica)["keys_read"]

    replica.configure(verify={"max_keys_per_second": 10_000})
    worker = replica.start()
    replica.until(lambda: "began_at" not in audit_pass(replica))
    assert replica.objects() == system.items()
    if step == "count":
        assert metric(worker, "restock_audit_keys_total") < 2000
    else:
        assert metric(worker, "restock_audit_keys_total") == 2000 - before


@pytest.mark.long
def test_neither_a_large_type_nor_a_paused_one_holds_up_the_others(system):
    system.add_items(range(20_000))
    for name in ("small", "paused"):
        system.source(f"CREATE TABLE {name} AS SELECT 1 AS id, 'old' AS name")
    types = {name: {"table": name, "key": "id"} for name in ("item", "paused", "small")}
    replica = system.replica(types=types, verify={"interval_ms": 200, "max_keys_per_second": 100})
    worker = replica.start()
    began = time.time() * 1000
    system.source("ALTER TABLE paused RENAME TO gone")
    system.source("UPDATE small SET name = 'new'")

    replica.until(lambda: replica.objects("small")["1"]["name"] == "new")
    until_ended(replica, "drift")
    # The pass that mends a type does not prove it; the next one does.
    replica.until(lambda: proved_at(served_status(worker))["small"] > began)
    assert proved_at(served_status(worker))["item"] < began
    assert "types.paused" in until_found(replica, "source_down")["detail"]
