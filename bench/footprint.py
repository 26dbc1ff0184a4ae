"""What a worker costs when it has nothing to do, what `verify` holds in memory, and what takes room on disk.

`python -m bench.footprint` measures only the idle worker with many types.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.contenders import Run, Site
from bench.counted_worker import FRAMING
from bench.databases import Databases
from bench.workloads import SPARE_ROWS, Backlog
from restock_client import Publisher
from tests.support.harness import Worker, environment
from tests.support.servers import Kafka, Postgres
from tests.support.waiting import eventually

MANY_TYPES = 300
_ROWS_OF_A_TYPE = 100
# The periodic tasks that follow the source's history, catalogue and capture, and those that compare with it.
_WATCHING = {
    *("source history", "standby", "spot check", "type definitions", "row paths", "triggers"),
    *("audit", "unmended drift", "mass deletes"),
}
# A child's own peak includes what its parent held when it forked, so `verify` reports from inside.
_VERIFY = """
import atexit, pathlib, sys
from pipeline.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""


def idle(site: Site, seconds: int) -> dict[str, float]:
    """One worker with all four roles, and capture installed so that the relay has an outbox to poll."""
    with Run(site, site.sqlite, site.sqlite.source(1000)) as run:
        return _idle(run, 3, seconds)


def idle_with_many_types(site: Site, databases: Databases, seconds: int) -> dict[str, float]:
    """The same with a table for each type. The store is the same kind of database as the source."""
    source, names = databases.source(_ROWS_OF_A_TYPE - 1), [f"item_{number}" for number in range(MANY_TYPES)]
    for name in names:
        source(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, version BIGINT, name TEXT, email TEXT, balance BIGINT)")
        source(f"INSERT INTO {name} SELECT * FROM item")
    with Run(site, databases, source) as run:
        run.replica.configure(types={name: {"table": name, "version": "version"} for name in names})
        return _idle(run, 15, seconds)


def _idle(run: Run, settle_seconds: int, seconds: int) -> dict[str, float]:
    """After the totals come the statements a second of each periodic task, and those that frame them."""
    folder = run.replica.folder
    sent = folder / f"{run.prefix}-statements"
    command = [sys.executable, "-m", "bench.counted_worker", str(sent), "run", "--config", str(run.replica.config)]
    run.replica.run("capture", "install")
    run.workers.append(Worker(command, folder, environment(), folder / f"{run.prefix}.log"))
    run.workers[0].logged("The first fill is complete", 600)
    run.replica.wait(600)
    time.sleep(settle_seconds)
    cpu_before, bytes_before = run.cpu_seconds(), sent.stat().st_size
    timed = Path(f"{sent}.cpu")
    timed_before = timed.stat().st_size
    time.sleep(seconds)
    runs = [line.split(" ", 1) for line in timed.read_text()[timed_before:].splitlines()]
    cpu_seconds, by_task = run.cpu_seconds() - cpu_before, Counter(sent.read_text()[bytes_before:].splitlines())
    return {
        "percent_of_a_core": 100 * cpu_seconds / seconds,
        "percent_for_watching_and_audit": 100 * sum(float(cpu) for cpu, task in runs if task in _WATCHING) / seconds,
        "statements_a_second": by_task.total() / seconds,
        "without_framing": (by_task.total() - by_task[FRAMING]) / seconds,
        "megabytes": run.peak_megabytes(),
    } | {task: count / seconds for task, count in by_task.most_common()}


def verify(site: Site, rows: int) -> dict[str, float]:
    """The peak memory of `restock verify` on an equal replica, and its seconds."""
    with Run(site, site.sqlite, site.sqlite.shared_source(rows)) as run:
        run.replica.start().stop()
        command = [sys.executable, "-c", _VERIFY, "verify", "--json", "--config", str(run.replica.config)]
        began = time.monotonic()
        done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
        if json.loads(done.stdout)["checked"] != rows + 1:
            raise SystemExit("verify did not check every object, so the run does not count.")
        kilobytes = int(done.stderr.partition("VmHWM:")[2].split()[0])
        return {"seconds": time.monotonic() - began, "megabytes": kilobytes / 1024}


def disk(site: Site, databases: Databases, backlog: Backlog) -> dict[str, float]:
    """Bytes for each change in the topics, and for each object and each waiting change in the store."""
    count = backlog.changes
    with Run(site, databases, databases.shared_source(count + SPARE_ROWS)) as run:
        run.skip_the_fill()
        run.start("Restock")
        empty = run.store.size_in_bytes()
        backlog.send(site.brokers, run.prefix)
        run.replica.wait(600)
        filled = run.store.size_in_bytes()
        sizes = {
            topic: sum(file.stat().st_size for file in site.kafka_logs.glob(f"{run.prefix}.{topic}-*/*.log"))
            for topic in ("cache-messages", "batches")
        }
        with Publisher(site.brokers, prefix=run.prefix) as publisher:
            publisher.publish_many("item", range(10**9, 10**9 + count), "create")
        eventually(lambda: run.store("SELECT count(*) FROM restock_waiting")[0][0] >= count, 300, run.logs)
        sizes |= {"object": filled - empty, "waiting": run.store.size_in_bytes() - filled}
        return {f"{name} bytes": size / count for name, size in sizes.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.footprint", description=idle_with_many_types.__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long to measure each")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as scratch, Kafka() as kafka, Postgres() as postgres:
        folder = Path(scratch)
        site = Site(
            folder, kafka.bootstrap_servers, kafka.folder / "data", Databases(folder), Databases(folder, postgres)
        )
        for databases in (site.sqlite, site.postgres):
            figures = idle_with_many_types(site, databases, seconds)
            shown = ", ".join(f"{name} {value:.3g}" for name, value in figures.items())
            print(f"Idle with {MANY_TYPES} types, {databases.name}: {shown}", flush=True)


if __name__ == "__main__":
    main()
