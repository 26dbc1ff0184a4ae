"""`python -m tests.support.servers [KIND...]` keeps servers running, so that each pytest run need not start them."""

import argparse
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.servers.shared import KINDS, SharedServers, variables


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.support.servers", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"{', '.join(KINDS)}; all by default")
    kinds = parser.parse_args().kinds or list(KINDS)
    if unknown := set(kinds) - set(KINDS):
        parser.error(f"unknown kind {', '.join(unknown)}: choose from {', '.join(KINDS)}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), SharedServers() as servers, ThreadPoolExecutor() as pool:
        for kind, outcome in zip(kinds, pool.map(servers.outcome, kinds), strict=True):
            if isinstance(outcome, Exception):
                sys.exit(f"{kind}: {outcome}")
            for field, name in variables(kind).items():
                print(f"export {name}={shlex.quote(getattr(outcome, field))}")
        print("# Paste these lines into the shell that runs pytest. Ctrl-C stops the servers.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
