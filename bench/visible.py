"""From a commit in PostgreSQL until it shows in the store, in Redis and in a Mirror, with the shortest window.

The places of one run are fed and watched at once.
"""

import argparse
import multiprocessing
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from multiprocessing.connection import Connection

from bench.contenders import Run, Site, open_site
from bench.databases import Sql, documents, items_statement, require_equal
from bench.redis_copies import RedisCopy
from bench.report import Case, Results
from bench.rounds import Verdict, new_parser, positive, run_rounds
from bench.stream import COMMITS_PER_SECOND, WARM_UP_COMMITS, commit_steadily, delays, watch
from bench.workloads import PARTITIONS
from restock_client import Mirror
from tests.support.servers import Redis

P99_TARGETS_MS = {"store": 50, "redis": 75, "mirror": 75}
# PostgreSQL would plan to scan a table that it last saw empty.
_FIRST_ROWS = 10_000
_LEAST_SHARE_WRITTEN = 0.98
_WARM_UP_RUNS = 3


class Writes:
    """The transactions of a run. Each changes rows that no other does, and one of them is watched."""

    def __init__(self, kind: str, commits: int, rows_per_commit: int) -> None:
        changes, chance, inserts = commits * rows_per_commit, random.Random(1), kind == "inserts"
        self.rows_before = _FIRST_ROWS if inserts else changes
        self.rows_after = self.rows_before + (changes if inserts else 0)
        self.version = 1 if inserts else 2
        ids = range(_FIRST_ROWS + 1, self.rows_after + 1) if inserts else chance.sample(range(1, changes + 1), changes)
        groups = [ids[at : at + rows_per_commit] for at in range(0, changes, rows_per_commit)]
        self.watched = [chance.choice(group) for group in groups]
        update = "UPDATE item SET version = 2, balance = balance + 1 WHERE id = ANY(ARRAY{})"
        self.statements = [items_statement(one[0], one[-1]) if inserts else update.format(one) for one in groups]

    def watch(self, versions: Callable[[Sequence[int]], dict[int, int]], begin_at: float) -> list[float]:
        def visible(ids: list[int]) -> list[int]:
            return [one for one, version in versions(ids).items() if version == self.version]

        return watch(visible, self.watched, begin_at)


def turn(
    site: Site, redis: Redis, options: argparse.Namespace, method: str, work: str, writes: Writes
) -> dict[Case, object]:
    with ExitStack() as stack:
        source = site.postgres.source(writes.rows_before)
        stack.callback(site.postgres.drop, source)
        run = stack.enter_context(Run(site, getattr(site, options.store), source))
        # With a worker for each partition, one apply cycle serves them all.
        shortest = {"batch": {"delay_ms": options.delay_ms}, "apply": {"workers": PARTITIONS}}
        run.replica.configure(capture={"method": method}, **shortest)
        copies: dict[str, Sql | RedisCopy] = {"store": run.store}
        if "redis" in options.places:
            cache = copies["redis"] = stack.enter_context(closing(RedisCopy(redis.url)))
            run.replica.configure(sinks={"cache": {"kind": "redis", "url": cache.url}})
        run.replica.run("capture", "install")
        run.start("Restock")
        run.replica.wait()
        mirror = _start_mirror(stack, run, source, writes) if "mirror" in options.places else None

        begin_at = time.monotonic() + 0.2
        if mirror:
            mirror.send(begin_at)
        with ThreadPoolExecutor() as threads:
            watched = {place: copy for place, copy in copies.items() if place in options.places}
            watchers = {place: threads.submit(writes.watch, one.versions, begin_at) for place, one in watched.items()}
            committed = commit_steadily(source, writes.statements, begin_at)
        seen = {place: watcher.result() for place, watcher in watchers.items()}
        if mirror:
            seen["mirror"] = mirror.recv()
            mirror.send("compare")
            if not mirror.recv():
                raise SystemExit("The mirror differs from its source, so the run does not count.")
        run.replica.wait()
        require_equal(source, run.store, writes.rows_after)
        if "redis" in copies:
            cache.require_equal(source, writes.rows_after)
        run.kill()
    return {(work, place): delays(committed, at, options.size // COMMITS_PER_SECOND) for place, at in seen.items()}


def _start_mirror(stack: ExitStack, run: Run, source: Sql, writes: Writes) -> Connection:
    """In a process of its own, as an application's is. Returns once it is filled."""
    processes = multiprocessing.get_context("forkserver")
    ours, theirs = processes.Pipe()
    process = processes.Process(target=_hold_mirror, args=(theirs, run.workers[0].url, source.url, writes))
    process.start()
    stack.callback(process.kill)
    theirs.close()
    ours.recv()
    return ours


def _hold_mirror(pipe: Connection, url: str, source_url: str, writes: Writes) -> None:
    with Mirror(url, ["item"]) as mirror, closing(Sql(source_url)) as source:

        def versions(ids: Sequence[int]) -> dict[int, int]:
            return {one["id"]: one["version"] for one in mirror.get_many("item", ids).values()}

        pipe.send("filled")
        pipe.send(writes.watch(versions, pipe.recv()))
        pipe.recv()
        mirror.sync()
        expected = documents(source, range(writes.rows_after + 1))
        pipe.send(mirror.all("item") == {str(one["id"]): one for one in expected})


def judge(per_second: int, results: Results) -> Iterator[Verdict]:
    for work, place in results.runs:
        yield Verdict(f"{work}: p99 ms, {place}", results.median(work, place, "p99_ms"), most=P99_TARGETS_MS[place])
    slowest = min(results.median(*case, "written_per_second") for case in results.runs)
    yield Verdict("Share of the rate that the writer reached", slowest / per_second, least=_LEAST_SHARE_WRITTEN)


def main() -> None:
    parser = new_parser("visible", __doc__, 5000, "changes a second")
    methods, places = ["triggers", "log"], list(P99_TARGETS_MS)
    parser.add_argument("--seconds", type=positive, default=10, help="timed in each run, after a warm-up")
    parser.add_argument("--capture", nargs="+", choices=methods, default=methods, help="capture.method")
    parser.add_argument("--places", nargs="+", choices=places, default=places, help="that are fed and watched")
    parser.add_argument("--store", choices=("sqlite", "postgres"), default="sqlite", help="Restock's")
    parser.add_argument("--writes", choices=("inserts", "updates"), default="inserts", help="updates are scattered")
    parser.add_argument("--delay-ms", type=int, default=0, help="batch.delay_ms")
    options = parser.parse_args()
    if options.size % COMMITS_PER_SECOND:
        parser.error(f"--size must be a multiple of {COMMITS_PER_SECOND}, the commits in a second")
    commits = WARM_UP_COMMITS + options.seconds * COMMITS_PER_SECOND
    writes = Writes(options.writes, commits, options.size // COMMITS_PER_SECOND)
    with open_site() as site, Redis() as redis:
        works = {method: f"{options.size:,} {options.writes} a second, {method}" for method in options.capture}
        turns = [partial(turn, site, redis, options, method, work, writes) for method, work in works.items()]
        # The broker's code is compiled as it runs, which takes one of two cores for a while.
        for _ in range(_WARM_UP_RUNS):
            turns[0]()
        run_rounds(options, turns, partial(judge, options.size))


if __name__ == "__main__":
    main()
