"""Four copies of the same objects, from one PostgreSQL source, which counts the rows that are read.

A peer runs four consumers, in four groups, and each writes one copy. In SQLite and PostgreSQL, Restock's copies are its
store and three more stores, each kept by a process that follows the feed. In Redis they are four sinks, and Restock's
SQLite store is not counted as a copy.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial

from bench import follower, rates
from bench.contenders import LARGE_READS, PEER_NAMES, ROLES, TWICE, Run, Site, open_site
from bench.databases import Sql, require_equal
from bench.redis_copies import RedisCopy
from bench.report import Case, Results
from bench.rounds import Verdict, new_parser, run_rounds
from bench.workloads import SPARE_ROWS, Backlog
from tests.support.servers import Redis
from tests.support.waiting import eventually

COPIES = 4
KINDS = {"sqlite": "SQLite", "postgres": "PostgreSQL", "redis": "Redis"}
RATE_TARGET, READS_TARGET = 2, 0.25


def turn(site: Site, redis: Redis, kind: str, work: str, who: str, backlog: Backlog) -> dict[Case, object]:
    source = site.postgres.shared_source(backlog.objects + SPARE_ROWS)
    databases, read_before = site.postgres if kind == "postgres" else site.sqlite, _rows_read(source)
    with ExitStack() as stack:
        run = stack.enter_context(Run(site, databases, source))
        if kind == "redis":
            copies = [stack.enter_context(closing(RedisCopy(redis.url, number))) for number in range(COPIES)]
        else:
            copies = [run.store, *(databases.store() for _ in range(COPIES - 1))]
            for store in copies[1:]:
                stack.callback(databases.drop, store)
        if who in ROLES:
            _start_restock(run, who, copies)
        else:
            run.start(who, [copy.url for copy in copies])
        if any(copy.versions([1, backlog.objects]) for copy in copies):
            raise SystemExit(f"A copy has objects before they were announced, so the run does not count:\n{run.logs()}")
        counts = [copy.count() + backlog.objects + len(backlog.last_ids) for copy in copies]
        waits = [partial(_has_all, *pair, backlog.last_ids) for pair in zip(copies, counts, strict=True)]
        drained = rates.time_backlog(run, backlog.changes, partial(backlog.send, site.brokers, run.prefix), waits)
        run.kill()
        drained.rows_read = _rows_read(source) - read_before
        for copy in copies:
            if isinstance(copy, RedisCopy):
                copy.require_equal(source, backlog.objects)
            else:
                require_equal(source, copy, backlog.objects)
    return {(work, who): drained}


def _start_restock(run: Run, who: str, copies: list[Sql] | list[RedisCopy]) -> None:
    run.skip_the_fill()
    if isinstance(copies[0], RedisCopy):
        run.replica.configure(sinks={f"copy{at}": {"kind": "redis", "url": one.url} for at, one in enumerate(copies)})
        run.start(who)
        run.replica.wait()
        return
    run.start(who)
    command = [sys.executable, "-m", follower.__name__, run.workers[0].url]
    for process in [run.spawn([*command, store.url]) for store in copies[1:]]:
        process.logged(follower.READY)


def _has_all(copy: Sql | RedisCopy, count: int, last_ids: list[int]) -> bool:
    """Counting is slow, so it waits for the last ids. They alone prove nothing: a page of the feed may end anywhere."""
    return len(copy.versions(last_ids)) == len(last_ids) and copy.count() >= count


def _rows_read(source: Sql) -> int:
    """A session reports its counts up to ten seconds late, or as it ends."""
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    eventually(lambda: not source(others))
    source("SELECT pg_stat_force_next_flush()")
    return int(source("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'item'")[0][0])


def judge(works: list[str], ours: str, results: Results) -> Iterator[Verdict]:
    for work in works:
        theirs = results.fastest(work, tuple(PEER_NAMES))
        rate = results.rate(work, ours) / results.rate(work, theirs)
        reads = results.median(work, ours, "rows_read") / results.median(work, theirs, "rows_read")
        yield Verdict(f"{work}: rate over {theirs}", rate, least=RATE_TARGET)
        # A worker reads a few rows as it starts, so the ratio is never exactly a quarter.
        yield Verdict(f"{work}: rows read over {theirs}", round(reads, 2), most=READS_TARGET)


def main() -> None:
    parser = new_parser("four_copies", __doc__, 200_000, "changes in a backlog")
    parser.add_argument("--copies", nargs="+", choices=KINDS, default=list(KINDS), help="where the copies are")
    parser.add_argument("--against", nargs="+", choices=PEER_NAMES, default=["FastStream"], help="the peers")
    parser.add_argument("--processes", type=int, choices=(1, 2), default=1, help="of Restock's workers")
    options = parser.parse_args()
    ours, backlog = LARGE_READS + (TWICE if options.processes == 2 else ""), Backlog("JSON", options.size)
    works = {kind: f"Four copies in {KINDS[kind]}, {options.size:,} JSON" for kind in options.copies}
    with open_site(options.against) as site, Redis() as redis:
        rates.warm_up(site, options.size)
        turns = [
            partial(turn, site, redis, kind, work, who, backlog)
            for kind, work in works.items()
            for who in (ours, *options.against)
        ]
        run_rounds(options, turns, partial(judge, list(works.values()), ours))


if __name__ == "__main__":
    main()
