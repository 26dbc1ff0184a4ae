"""Workers are stopped, replaced and killed. Only what is not part of a deploy makes `status` unhealthy."""

import json
import re
import threading
import urllib.request
from contextlib import contextmanager, suppress
from itertools import count

import pytest
import yaml

from schemas.clock import now_ms
from schemas.control import SILENCE_MS
from tests.integration.status.watching import (
    afar,
    causes,
    replica_in,
    scrape,
    served_status,
    status,
    status_when,
    until_current,
)
from tests.support.harness import ROOT, Sql
from tests.support.mishaps import SHORT_SESSION, assert_follows
from tests.support.servers.process import free_port
from tests.support.servers.proxy import KafkaProxy
from tests.support.waiting import eventually

RULES = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yml").read_text())["groups"][0]["rules"]
PATIENT = {"grace_ms": 300_000, "name_wait_ms": 300_000}


@contextmanager
def repeating(call, seconds):
    stop, failures = threading.Event(), []

    def run():
        try:
            while not stop.wait(seconds):
                call()
        except BaseException as failure:
            failures.append(failure)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not failures, failures[0]


def alerts_pending(families):
    """The rules on Restock's own metrics whose condition holds at this scrape, however long it has to last."""
    samples = [sample for family in families for sample in family.samples]
    pending = set()
    for rule in (rule for rule in RULES if "restock_" in rule["expr"]):
        name, selector, least = re.fullmatch(
            r"max by \(.*?\) \((\w+)(?:\{(.*)\})?\)(?: > (\d+))?", rule["expr"]
        ).groups()
        matchers = re.findall(r'(\w+)=~?"(.*?)"', selector or "")
        for sample in samples:
            matches = sample.name == name and all(re.fullmatch(value, sample.labels[key]) for key, value in matchers)
            if matches and sample.value > float(least or 0):
                pending.add(rule["alert"])
    return pending


def assert_quiet(worker):
    report, families = served_status(worker), scrape(worker)
    assert report["healthy"], report["findings"]
    assert [family.samples[0].value for family in families if family.name == "restock_healthy"] == [1]
    assert alerts_pending(families) == set()


def status_on(port):
    """Of a worker that has not logged its address yet."""
    with suppress(OSError):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{port}/status", timeout=30) as response:
            return json.load(response)


def problems(report):
    return [one for one in report["findings"] if one["severity"] == "problem"]


@pytest.mark.parametrize("size", [pytest.param(1, marks=pytest.mark.long), 2])
def test_restarting_every_worker_in_turn_under_writes_raises_no_alert(system, size):
    system.add_items(range(1, 11))
    replica, remote = system.replica(deploy=PATIENT, retry={"attempts": 0}), afar(system)
    replica.run("capture", "install")
    running = [replica.start() for _ in range(size)]
    replica.wait()
    replica.cancel_second_scan()
    until_current(remote)
    versions, reports, scraping = count(2), [], threading.Lock()

    def write():
        system.source("UPDATE item SET version = :version", {"version": next(versions)})

    def watch():
        reports.append(status(replica))
        with scraping:
            for worker in running:
                assert_quiet(worker)

    with repeating(write, 0.1), repeating(watch, 0.3):
        for old in list(running):
            with scraping:
                running.remove(old)
            assert old.stop() == 0
            if size == 1:
                # Long enough for the outbox to be late.
                replica.until(lambda: "The relay has work to catch up on" in str(reports[-1:]))
                assert replica_in(reports[-1])["state"] == "stopped"
            running.append(replica.start())
            assert_quiet(running[-1])
            replica.wait()
    assert [one for report in reports for one in problems(report)] == []
    replica.wait()
    assert replica.objects() == system.items()
    after = until_current(remote)
    assert [one["state"] for one in after["workers"]] == ["running"] * size
    assert [one["state"] for one in after["stopped_workers"]] == ["stopped"] * size


@pytest.mark.long
def test_a_replica_that_stays_stopped_becomes_a_problem_and_a_crash_is_one_without_grace(system):
    stopped, killed = system.replica("stopped", deploy={"grace_ms": 6000}), system.replica("killed", deploy=PATIENT)
    failed, remote = system.replica("failed", deploy=PATIENT), afar(system)
    batcher = stopped.spawn("batcher")
    workers = [replica.spawn("applier") for replica in (stopped, killed, failed)]
    status_when(remote, lambda report: [one["state"] for one in report["replicas"]] == ["current"] * 3)
    assert workers[0].stop() == 0
    workers[1].kill()
    for path in system.folder.glob("failed-store.db*"):
        path.unlink()

    def are_all_problems(report):
        assert replica_in(report, "stopped")["state"] == "stopped"
        assert not causes(report) & {("restarting", "killed"), ("restarting", "failed")}
        return causes(report) == {("no_consumer", name) for name in ("stopped", "killed", "failed")}

    report = status_when(remote, are_all_problems)
    details = {one["replica"]: one["detail"] for one in problems(report)}
    assert "stopped on purpose" in details["stopped"]
    assert "fell silent" in details["killed"]
    assert "exited on an error" in details["failed"]
    states = {one["replica"]: one["state"] for one in report["workers"] + report["stopped_workers"]}
    assert states == {None: "running", "stopped": "stopped", "killed": "silent", "failed": "failed"}
    batcher.logged("Running")
    stopped.until(lambda: "RestockNoConsumer" in alerts_pending(scrape(batcher)))

    stopped.run("replica", "retire", "stopped")
    assert [one["replica"] for one in status(remote)["stopped_workers"]] == ["failed"]


def test_a_worker_of_the_first_release_is_live_by_its_heartbeat_and_gone_by_its_tombstone(system):
    remote = afar(system)
    system.cluster().ensure_topics()
    beat = {"worker": "old", "started_at": 1, "roles": ["applier", "batcher"], "definitions": {}, "replica": "default"}
    claim = ("replica/default", json.dumps({"store_id": "1", "at": 1}))
    system.produce(claim, ("worker/old", json.dumps(beat | {"at": now_ms() + 60_000})), queue="control")
    report = status(remote)
    assert (report["healthy"], [one["state"] for one in report["workers"]]) == (True, ["running"])
    system.produce(("worker/old", None), queue="control")
    assert causes(status(remote)) == {("no_consumer", None), ("no_consumer", "default")}


def test_a_worker_that_is_still_starting_does_not_report_itself_missing(system, postgres_url):
    port = free_port()
    replica = system.replica(store_url=postgres_url, deploy=PATIENT, http={"port": port})
    with replica.store.transaction() as run:
        # Another worker seems to be creating the tables.
        run(f"SELECT pg_advisory_xact_lock({int.from_bytes(b'restock')})")
        worker = replica.spawn()
        report = replica.until(lambda: status_on(port))
        assert (report["healthy"], causes(report)) == (True, {("restarting", None)})
        assert [one["state"] for one in report["workers"]] == ["starting"]
    worker.ready()


def node(system, disk, **sections):
    return system.replica(disk, replica={"name": "default"}, **{"kafka": {"client": SHORT_SESSION}} | sections)


def test_a_new_store_waits_for_the_name_of_a_replica_that_is_stopping(system):
    system.add_items(range(1, 21))
    old, new, remote = node(system, "old", deploy=PATIENT), node(system, "new", deploy=PATIENT), afar(system)
    leaving, arriving = old.start(), new.spawn()
    arriving.logged("Waiting up to 300 s for worker .* to stop: it has the name 'default'")

    def has_waited_for_several_heartbeats(report):
        assert not problems(report)
        return any(one["state"] == "starting" and one["seen_at"] > began + 4000 for one in report["workers"])

    began = now_ms()
    report = status_when(remote, has_waited_for_several_heartbeats)
    assert ("restarting", "default") in causes(report)
    assert (replica_in(report)["workers"], arriving.http("/readyz")[0]) == (1, 503)
    assert_follows(system, old)

    assert leaving.stop() == 0
    assert not problems(status(remote))
    arriving.ready()
    assert_follows(system, new)
    assert "has a gap" not in arriving.log


@pytest.mark.long
def test_a_store_that_loses_kafka_while_it_waits_does_not_take_the_holder_for_dead(system):
    system.add_items(range(1, 21))
    with KafkaProxy(system.bootstrap_servers) as kafka:
        old = node(system, "old")
        new = node(system, "new", kafka={"bootstrap_servers": kafka.bootstrap_servers}, deploy={"name_wait_ms": 25_000})
        holder, rival = old.start(), new.spawn()
        rival.logged("Waiting up to")
        kafka.hang()
        hung_at = now_ms()
        old.until(lambda: served_status(holder)["workers"][0]["seen_at"] > hung_at + SILENCE_MS + 2000)
        kafka.restore()
        rival.logged("'default' is in use by worker.*a name of its own.*deploy.name_wait_ms")
    assert holder.process.poll() is None
    assert_follows(system, old)


def test_a_worker_that_stops_leaves_no_reset_connection_in_postgresql(new_system, postgres_url):
    replica, store = new_system().replica(store_url=postgres_url), Sql(postgres_url)
    worker = replica.start()

    assert worker.stop() == 0

    here = "datname = current_database()"
    eventually(lambda: not store(f"SELECT 1 FROM pg_stat_activity WHERE {here} AND application_name = 'restock'"))
    assert store(f"SELECT sessions_abandoned FROM pg_stat_database WHERE {here}") == [(0,)]
