"""How fast a backlog is drained, and a replica filled."""

import re
import time
from dataclasses import dataclass
from datetime import datetime

from bench.contenders import ROLES, Run, Site
from bench.databases import Databases, require_equal
from bench.peers.job import BATCH_SIZE, Copier
from bench.workloads import SPARE_ROWS, Backlog

_TIMEOUT_SECONDS = 900
_BATCHER = slice(1)


@dataclass
class Drained:
    seconds: float
    cpu_seconds: float
    megabytes: float | None = None
    rows_read: int | None = None
    batcher_cpu_seconds: float | None = None


def drain(site: Site, databases: Databases, contender: str, backlog: Backlog) -> Drained:
    """The contender joins its group and is frozen while the backlog is written. The clock starts as it thaws."""
    source = databases.shared_source(backlog.objects + SPARE_ROWS)
    with Run(site, databases, source) as run:
        if contender in ROLES:
            run.skip_the_fill()
        if backlog.form == "updates":
            run.store.add_outdated_objects(backlog.objects)
        run.start(contender)
        last_ids = backlog.last_ids
        with run.frozen():
            backlog.send(site.brokers, run.prefix)
            cpu_before, batcher_before, began = run.cpu_seconds(), run.cpu_seconds(_BATCHER), time.monotonic()
        while len(run.store.versions(last_ids)) < len(last_ids):
            if time.monotonic() > began + _TIMEOUT_SECONDS or any(w.process.poll() for w in run.workers):
                raise SystemExit(f"{contender} did not finish:\n{run.logs()}")
            time.sleep(0.02)
        drained = Drained(time.monotonic() - began, run.cpu_seconds() - cpu_before, run.peak_megabytes())
        if len(ROLES.get(contender, ())) > 1:
            drained.batcher_cpu_seconds = run.cpu_seconds(_BATCHER) - batcher_before
        require_equal(source, run.store, backlog.objects)
        if contender in ROLES:
            drained.rows_read = _rows_read(run)
        return drained


def fill(site: Site, databases: Databases, rows: int) -> Drained:
    """From the worker's `Running` to its `The first fill is complete`."""
    source = databases.shared_source(rows + SPARE_ROWS)
    with Run(site, databases, source) as run:
        worker = run.spawn_restock()
        began = worker.logged(r"(\S+) \[info +\] Running").group(1)
        cpu_before = run.cpu_seconds()
        ended = worker.logged(r"(\S+) \[info +\] The first fill is complete", _TIMEOUT_SECONDS).group(1)
        seconds = (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds()
        drained = Drained(seconds, run.cpu_seconds() - cpu_before, run.peak_megabytes())
        require_equal(source, run.store, rows)
        return drained


def limit(databases: Databases, rows: int) -> Drained:
    """The peers' own read and write in a bare loop, in key order, with no Kafka."""
    source, store = databases.shared_source(rows + SPARE_ROWS), databases.store()
    copier = Copier(source.url, store.url)
    cpu_before, began = time.process_time(), time.monotonic()
    for first in range(1, rows + 1, BATCH_SIZE):
        copier.copy(list(range(first, min(first + BATCH_SIZE, rows + 1))))
    drained = Drained(time.monotonic() - began, time.process_time() - cpu_before)
    copier.source.close()
    copier.store.close()
    require_equal(source, store, rows)
    databases.drop(store)
    return drained


def _rows_read(run: Run) -> int | None:
    counted = re.findall(r"^restock_looks_total\S* (\S+)$", run.workers[-1].http("/metrics")[1], re.MULTILINE)
    return int(sum(map(float, counted))) if counted else None
