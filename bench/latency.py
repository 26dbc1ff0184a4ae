"""From the commit to the moment a reader sees it, under a steady stream of changes."""

import statistics
import time
from dataclasses import asdict, dataclass
from threading import Event, Thread

from bench.contenders import Run, Site
from bench.databases import Databases, Sql, require_equal
from bench.workloads import as_json, new_producer
from restock_client import Publisher
from tests.support.waiting import eventually

_COMMITS_PER_SECOND = 100
_WARM_UP_SECONDS = 2


@dataclass
class Latency:
    median_ms: float
    p99_ms: float
    samples: int


def steady(site: Site, databases: Databases, delay_ms: int, per_second: int, seconds: int) -> Latency:
    source = databases.source(0)
    with Run(site, databases, source) as run:
        run.replica.configure(batch={"delay_ms": delay_ms})
        run.start("Restock")
        return _stream(site, run, source, 1, per_second, seconds)


def beside_a_crowd(site: Site, waiting: int, per_second: int, seconds: int) -> dict[str, float]:
    """With default settings: alone, and then while `waiting` changes wait on one open PostgreSQL transaction."""
    source = site.postgres.source(0)
    with Run(site, site.sqlite, source) as run:
        run.start("Restock")
        alone = _stream(site, run, source, 1, per_second, seconds, check=False)
        first, holder = 10**9, Sql(source.url)
        holder("BEGIN")
        holder.add_items(first, first + waiting - 1)
        with Publisher(site.brokers, prefix=run.prefix) as publisher:
            publisher.publish_many("item", range(first, first + waiting), "create")
        eventually(lambda: run.store("SELECT count(*) FROM restock_waiting")[0][0] >= waiting, 300, run.logs)
        crowded = _stream(site, run, source, 10**8, per_second, seconds, check=False)
        holder("COMMIT")
        run.replica.wait(600)
        if run.store("SELECT count(*) FROM restock_objects") != source("SELECT count(*) FROM item"):
            raise SystemExit("Objects are missing after the transaction committed, so the run does not count.")
        return {
            f"{when}_{name}": value
            for when, found in (("alone", alone), ("crowded", crowded))
            for name, value in asdict(found).items()
        }


def _stream(
    site: Site, run: Run, source: Sql, first: int, per_second: int, seconds: int, check: bool = True
) -> Latency:
    """Each transaction inserts some rows and announces each after the commit. One row of each is timed."""
    producer, size = new_producer(site.brokers, linger_ms=0), per_second // _COMMITS_PER_SECOND
    commits, warm_up = (seconds + _WARM_UP_SECONDS) * _COMMITS_PER_SECOND, _WARM_UP_SECONDS * _COMMITS_PER_SECOND
    pending: dict[int, float] = {}
    took: list[float] = []
    written = Event()
    reader = Thread(target=_watch, args=(Sql(run.store.url), pending, took, written))
    reader.start()
    began = time.monotonic()
    for number in range(commits):
        time.sleep(max(0, began + number / _COMMITS_PER_SECOND - time.monotonic()))
        ids = range(first + number * size, first + (number + 1) * size)
        source.add_items(ids[0], ids[-1])
        if number >= warm_up:
            pending[ids[number % size]] = time.monotonic()
        for object_id in ids:
            producer.produce(f"{run.prefix}.cache-messages", as_json(object_id), b"item:%d" % object_id)
        producer.poll(0)
    producer.flush()
    written.set()
    reader.join()
    if check:
        run.wait()
        require_equal(source, run.store, commits * size)
    return Latency(statistics.median(took), statistics.quantiles(took, n=100)[98], len(took))


def _watch(store: Sql, pending: dict[int, float], took_ms: list[float], written: Event) -> None:
    while pending or not written.is_set():
        if asked := list(pending):
            visible, now = store.versions(asked), time.monotonic()
            took_ms += [(now - pending.pop(object_id)) * 1000 for object_id in visible]
        time.sleep(0.003)
    store.close()
