"""Two replicas of two workers each, under continuous writes and overlapping faults. docs/faults.md has the method."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial

from agents.reconcile.barrier import Barrier
from pipeline.config.layers import load
from pipeline.operations.connections import Connections
from schemas.errors import Outage
from tests.faults import checker
from tests.faults.chaos import SESSION_SECONDS, Chaos
from tests.faults.writer import TABLES, Writer
from tests.support.harness import System
from tests.support.servers import Kafka, Postgres
from tests.support.waiting import eventually

PARTITIONS = 4
GAP_SECONDS = 2.6
SETTINGS = {
    "kafka": {"partitions": PARTITIONS, "client": {"session.timeout.ms": SESSION_SECONDS * 1000}},
    "batch": {"delay_ms": 50},
    # The rounds outlast any pile-up of faults.
    "load": {"attempts": 5, "interval_ms": 200},
    "retry": {"attempts": 4, "interval_ms": 15_000},
    # It would repair what the run is meant to find.
    "verify": {"interval_ms": 0},
}
PENDING = "SELECT 1 FROM restock_waiting WHERE state IN ('looking', 'parked') UNION SELECT 1 FROM restock_outbound"
MUST_BE_ZERO = ("different", "gone_back", "needless_dead_letters", "repair_scans", "failed_workers")


def fault_run(folder, faults, changes, seed, say=lambda _line: None):
    """The summary. Settings and the workers' logs stay in `folder`."""
    began = time.monotonic()
    servers = {"broker": Kafka(), "source": Postgres(), "store": Postgres()}
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        for server in servers.values():
            stack.callback(server.close)
        list(pool.map(lambda server: server.start(), servers.values()))
        system = System(folder, servers["broker"].bootstrap_servers, "faults", servers["source"].create_database())
        stack.callback(lambda: [worker.kill() for worker in _workers(system)])
        _start_replicas(system, servers["store"])

        writer, chaos = Writer(system, PARTITIONS, seed), Chaos(system.replicas, servers, seed, say)
        stop = threading.Event()
        writing = pool.submit(writer.run, changes / (faults * GAP_SECONDS), stop)
        try:
            chaos.run(
                GAP_SECONDS, lambda: writing.done() or (chaos.counts.total() >= faults and writer.changes >= changes)
            )
        finally:
            stop.set()
        writing.result()
        say(f"{writer.changes} changes are written; waiting for the replicas")
        settled = _settle(system, say)
        summary = {"settled": settled, **_judge(system, writer, chaos)}
    passed = settled and not any(summary[name] for name in MUST_BE_ZERO)
    return {"passed": passed, "seed": seed, "seconds": round(time.monotonic() - began), **summary}


def _start_replicas(system, store_server):
    checker.execute(system.source.url, TABLES)
    # One row that never changes, or a worker could take a store that is still empty for a wiped one, and repair it.
    system.source("INSERT INTO item VALUES (0, 1, 0, 0)")
    for name in ("east", "west"):
        replica = system.replica(name, store_server.create_database(), **SETTINGS)
        replica.spawn()
        replica.spawn()
    for worker in _workers(system):
        worker.ready()
    for replica in system.replicas:
        # The fill's second scan would hide a lost change, and it has nothing to find: no transaction has begun.
        checker.execute(replica.store.url, "DELETE FROM restock_scans;" + checker.TRIGGERS)


def _settle(system, say):
    """Wait until every change has had a load, then hurry the rounds that remain. False if they never end."""
    try:
        for replica in system.replicas:
            with closing(Connections(load(replica.config))) as connections:
                _slowly(partial(_has_looked_at_everything, connections), f"{replica.name} does not catch up")
        say("every change has had a look")
        system.replicas[0].run("config", "set", "retry.attempts", 0)
        system.replicas[0].run("config", "set", "retry.interval_ms", 2000)
        _slowly(lambda: not any(replica.store(PENDING) for replica in system.replicas), "the rounds do not end")
    except AssertionError as error:
        say(str(error))
        return False
    return True


def _slowly(condition, complaint, timeout=120):
    """Asking more often would take the processor from the workers."""
    eventually(lambda: condition() or time.sleep(0.5), timeout, lambda: complaint)


def _has_looked_at_everything(connections):
    with suppress(Outage):
        return not any(Barrier(connections.cluster, connections.store, None).loaded_once())


def _judge(system, writer, chaos):
    source, stores = system.source.url, [replica.store.url for replica in system.replicas]
    different = []

    def all_equal():
        different[:] = [id_ for store in stores for id_ in checker.different(source, store)]
        return not different

    # The next load of a watched object may be one retry interval away.
    with suppress(AssertionError):
        _slowly(all_equal, "objects differ", SETTINGS["retry"]["interval_ms"] / 1000 + 5)
    gone_back = [id_ for store in stores for id_ in checker.gone_back(source, store)]
    letters = checker.dead_letters(system)
    needless = [f"{one.replica} {one.id}: {one.reason}" for one in letters if one.id not in writer.undone]
    failed = [worker.log_path.name for worker in _workers(system) if _has_failed(worker, chaos)]
    findings = {
        "different": different,
        "gone_back": gone_back,
        "needless_dead_letters": needless,
        "failed_workers": failed,
    }
    return {
        "faults": chaos.counts.total(),
        "faults_by_kind": dict(chaos.counts),
        "changes": writer.changes,
        "transactions": writer.transactions,
        "rollbacks": writer.rollbacks,
        "objects": system.source("SELECT count(*) FROM item")[0][0],
        "needed_dead_letters": len(letters) - len(needless),
        "repair_scans": sum(worker.log.count("Comparing with the source") for worker in _workers(system)),
        **{name: len(found) for name, found in findings.items()},
        "examples": {name: found[:5] for name, found in findings.items() if found},
    }


def _has_failed(worker, chaos):
    if worker in chaos.left:
        with suppress(AssertionError):
            eventually(lambda: worker.process.poll() is not None, 15)
    expected = 0 if worker in chaos.left else None
    return "Traceback" in worker.log or (worker not in chaos.killed and worker.process.poll() != expected)


def _workers(system):
    return [worker for replica in system.replicas for worker in replica.workers]
