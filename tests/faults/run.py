"""Two replicas of two workers each, under continuous writes and overlapping faults. docs/faults.md has the method."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import takewhile

from tests.faults import checker, shelves
from tests.faults.chaos import DATABASE_TIMEOUT_SECONDS, KINDS, MORE, SESSION_SECONDS, Chaos
from tests.faults.copies import following
from tests.faults.fleet import Fleet
from tests.faults.judge import RETRY_SECONDS, Judge
from tests.faults.lost_slot import drop_slot
from tests.faults.lost_tail import QUEUES, lose_tail
from tests.faults.watch import watching
from tests.faults.writer import TABLES, Writer
from tests.support.harness import ITEM_TYPES, System
from tests.support.servers import KafkaCluster, Postgres, Redis

PARTITIONS = 4
GAP_SECONDS = 2.6
# The last of them loses changes.
FAULTS_A_STAGE = len(KINDS) + len(MORE) + 1
SETTINGS = {
    "kafka": {"partitions": PARTITIONS, "client": {"session.timeout.ms": SESSION_SECONDS * 1000}},
    "source": {"timeout_ms": DATABASE_TIMEOUT_SECONDS * 1000},
    "store": {"timeout_ms": DATABASE_TIMEOUT_SECONDS * 1000},
    "batch": {"delay_ms": 50},
    # The rounds outlast any pile-up of faults.
    "load": {"attempts": 5, "interval_ms": 200},
    "retry": {"attempts": 4, "interval_ms": RETRY_SECONDS * 1000},
    # It would repair what the run is meant to find.
    "verify": {"interval_ms": 0},
    "types": ITEM_TYPES | {"shelf": shelves.TYPE},
}


def fault_run(folder, faults, changes, seed, say=lambda _line: None, log_capture=False, stages=None, minutes=None):
    """The summary. Settings and the workers' logs stay in `folder`."""
    began = time.monotonic()
    with ExitStack() as stack:
        cluster, servers = KafkaCluster(), {"source": Postgres(), "store": Postgres(), "redis": Redis()}
        with ThreadPoolExecutor() as threads:
            list(threads.map(stack.enter_context, (cluster, *servers.values())))
        system = System(folder, cluster.bootstrap_servers, "faults", servers["source"].create_database())
        fleet = stack.enter_context(closing(Fleet(system)))
        _start_replicas(system, fleet, servers, log_capture)
        chaos = stack.enter_context(closing(Chaos(fleet, cluster, servers, seed, say)))
        writer = Writer(system, PARTITIONS, seed, announces=not log_capture)
        writing = partial(writer.writing, changes / (faults * GAP_SECONDS))
        stages = stages or math.ceil(faults / FAULTS_A_STAGE)

        def has_reached(share, running):
            return running.done() or (chaos.counts.total() + 1 >= faults * share and writer.changes >= changes * share)

        def has_time(_stage):
            return minutes is None or time.monotonic() < began + 60 * minutes

        def lose_changes(stage):
            if log_capture and stage % 2:
                say("drop the slot")
                drop_slot(system, fleet, writing)
                return "dropped_slot"
            # Four stages have each topic, with and without regrowth. A relay that is cut off sends nothing to lose.
            regrow, which = divmod((seed + stage) % 4, 2)
            queue = "batches" if log_capture else QUEUES[which]
            say(f"lose the tail of {queue}{', which grows again' if regrow else ''}")
            say(f"{lose_tail(system, cluster, fleet, writing, queue, regrow, PARTITIONS)} records are lost")
            return "lost_tail"

        with watching(system, fleet) as watches, following(fleet, system.replicas, servers["redis"], writer) as copies:
            judge = Judge(system, fleet, copies, say)
            for stage in takewhile(has_time, range(1, stages + 1)):
                with writing() as running:
                    chaos.run(GAP_SECONDS, partial(has_reached, stage / stages, running))
                say(f"{writer.changes} changes are written; waiting for the replicas")
                judge.after_faults()
                if any(judge.findings.values()):
                    break
                chaos.counts[lose_changes(stage)] += 1
                judge.after_loss()
                if any(judge.findings.values()):
                    break
            else:
                judge.after_last_rounds()
        summary = _summarise(system, fleet, writer, chaos, judge, watches, copies)
    return {"passed": not summary["examples"], "seed": seed, "seconds": round(time.monotonic() - began), **summary}


def _start_replicas(system, fleet, servers, log_capture):
    checker.execute(system.source.url, f"{TABLES}; {shelves.TABLES}")
    # One row that never changes, or a worker could take a store that is still empty for a wiped one, and repair it.
    system.source("INSERT INTO item VALUES (0, 1, 0, 0)")
    east, west = (system.replica(name, servers["store"].create_database(), **SETTINGS) for name in ("east", "west"))
    east.configure(sinks={"cache": {"kind": "redis", "url": servers["redis"].url}})
    if log_capture:
        east.configure(capture={"method": "log"})
        west.configure(capture={"method": "log"})
        east.run("capture", "install")
    for replica in system.replicas:
        fleet.spawn(replica)
        fleet.spawn(replica)
    for member in fleet.members:
        member.worker.ready()
    for replica in system.replicas:
        # It would hide a lost change, and it has nothing to find: no transaction has begun.
        replica.cancel_second_scan()
        checker.execute(replica.store.url, checker.TRIGGERS)


def _summarise(system, fleet, writer, chaos, judge, watches, copies):
    source, stores = system.source.url, [replica.store.url for replica in system.replicas]
    letters = checker.dead_letters(system)
    needless = [f"{one.replica} {one.id}: {one.reason}" for one in letters if one.id not in writer.undone]
    findings = {
        **judge.findings,
        "gone_back": [
            *(id_ for store in stores for id_ in checker.gone_back(source, store)),
            *(f"{name} {id_}" for name, copy in copies.items() for id_ in copy.history.gone_back),
        ],
        "older_than_max_staleness": sorted(copies["mirror"].too_old),
        "healthy_while_wrong": [f"{name} {key}" for name, one in watches.items() for key in one.healthy_while_wrong],
        "needless_dead_letters": needless,
        "failed_workers": [member.name for member in fleet.members if _has_failed(member)],
    }
    return {
        "faults": chaos.counts.total(),
        "faults_by_kind": dict(chaos.counts),
        "changes": writer.changes,
        "transactions": writer.transactions,
        "rollbacks": writer.rollbacks,
        "objects": system.source("SELECT count(*) FROM item")[0][0],
        "needed_dead_letters": len(letters) - len(needless),
        "repaired_after_losses": judge.objects_repaired,
        "writes_watched": {name: copy.history.writes for name, copy in copies.items()},
        "feed_restarts": copies["feed"].restarts,
        "mirror_reads": {"answered": copies["mirror"].answers, "stale": copies["mirror"].refusals},
        "vouched_seconds": {name: round(watch.vouched_seconds) for name, watch in watches.items()},
        "longest_vouched_while_wrong_seconds": round(max(watch.longest_seconds for watch in watches.values())),
        **{name: len(found) for name, found in findings.items()},
        "examples": {name: found[:5] for name, found in findings.items() if found},
    }


def _has_failed(member):
    expected = 0 if member.fate == "left" else None
    return "Traceback" in member.worker.log or (member.fate != "killed" and member.worker.process.poll() != expected)
