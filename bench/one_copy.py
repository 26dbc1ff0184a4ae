"""One copy of one flat table: Restock against its peers, with one process each or two."""

import argparse
from collections.abc import Iterator
from functools import partial

from bench import rates
from bench.contenders import BATCHER_APART, LARGE_READS, PEER_NAMES, ROLES, SMALL_FETCHES, TWICE, Site, open_site
from bench.databases import Databases
from bench.report import Case, Results
from bench.rounds import Verdict, new_parser, run_rounds
from bench.workloads import HOT_OBJECTS, Backlog

LIMIT = "Bare loop"
FORMS = ("JSON", "scattered", "updates", "Avro", "hot", "packed", "fill")
# By processes and store: Restock's rate over FastStream's.
TARGETS = {(1, "SQLite"): 1.0, (1, "PostgreSQL"): 1.2, (2, "SQLite"): 1.0, (2, "PostgreSQL"): 1.0}


def contenders(form: str, options: argparse.Namespace) -> list[str]:
    """No peer reads packed messages or fills a copy, and the bare loop has only keys in order."""
    if form == "fill":
        return ["Restock"]
    suffix = TWICE if options.processes == 2 else ""
    peers = [name + suffix for name in options.against if name in PEER_NAMES and form != "packed"]
    others = [name for name in options.against if name == BATCHER_APART or (name, form) == (LIMIT, "JSON")]
    return [*(name + suffix for name in options.ours), *peers, *others]


def turn(site: Site, databases: Databases, work: str, who: str, form: str, size: int) -> dict[Case, object]:
    if form == "fill":
        return {(work, who): rates.fill(site, databases, size)}
    if who == LIMIT:
        return {(work, who): rates.limit(databases, size)}
    return {(work, who): rates.drain(site, databases, who, Backlog(form, size))}


def judge(targets: dict[str, float], results: Results) -> Iterator[Verdict]:
    for work, target in targets.items():
        if theirs := results.fastest(work, "FastStream"):
            for ours in (who for one, who in results.runs if one == work and who in ROLES):
                ratio = results.rate(work, ours) / results.rate(work, theirs)
                yield Verdict(f"{work}: {ours} over {theirs}", ratio, target)


def main() -> None:
    parser = new_parser("one_copy", __doc__, 300_000, "changes in a backlog")
    parser.add_argument("--processes", type=int, choices=(1, 2), default=1, help="of each contender")
    stores = ["sqlite", "postgres"]
    parser.add_argument("--stores", nargs="+", choices=stores, default=stores, help="the source is of the same kind")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=["JSON"], help="of the backlog")
    ours = ["Restock", LARGE_READS]
    parser.add_argument("--ours", nargs="+", choices=ours, default=ours, metavar="WHO", help="; ".join(ours))
    parser.add_argument(
        "--against",
        nargs="+",
        choices=[*PEER_NAMES, LIMIT, BATCHER_APART],
        default=["FastStream", f"FastStream{SMALL_FETCHES}"],
        metavar="WHO",
        help=f"any of: {'; '.join([*PEER_NAMES, LIMIT, BATCHER_APART])}",
    )
    options, turns, targets = parser.parse_args(), [], {}
    if "hot" in options.forms and options.size < HOT_OBJECTS:
        parser.error(f"a hot backlog needs a --size of {HOT_OBJECTS} or more")
    with open_site(options.against) as site:
        rates.warm_up(site, options.size)
        for databases in (getattr(site, name) for name in options.stores):
            for form in options.forms:
                work = f"{databases.name}, {options.size:,} {form}{TWICE if options.processes == 2 else ''}"
                targets[work] = TARGETS[options.processes, databases.name]
                turns += [
                    partial(turn, site, databases, work, who, form, options.size) for who in contenders(form, options)
                ]
        run_rounds(options, turns, partial(judge, targets))


if __name__ == "__main__":
    main()
