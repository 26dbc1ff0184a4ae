"""The fault run. Prints a JSON summary, and exits with 1 if a promise was broken."""

import argparse
import gc
import json
import logging
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.run import fault_run
from tests.support.servers import NotInstalled


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def say(line):
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=positive, default=100, help="at least so many faults (100)")
    parser.add_argument("--changes", type=positive, default=1_000_000, help="at least so many changes (1000000)")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the transactions (1)")
    parser.add_argument("--log-capture", action="store_true", help="announce nothing, and read the source's log")
    parser.add_argument("--stages", type=positive, help="each ends in a rest and a loss (one for every 25 faults)")
    parser.add_argument("--minutes", type=positive, help="begin no further stage after so long")
    parser.add_argument("--keep", action="store_true", help="keep the workers' logs even if the run passes")
    options = parser.parse_args()
    # The checker's own clients would report every fault.
    logging.getLogger("librdkafka").disabled = True
    # A collection of the copies' millions of documents would stop the proxies, which are threads of this process.
    gc.set_threshold(100_000, 50, 1000)
    # Or they would wait 5 ms for the interpreter, several times for each packet, whenever the checker works.
    sys.setswitchinterval(0.0002)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="restock-faults-"))
    say(f"The workers' logs are in {folder}")
    try:
        summary = fault_run(
            folder,
            options.faults,
            options.changes,
            options.seed,
            say,
            options.log_capture,
            options.stages,
            options.minutes,
        )
    except NotInstalled as missing:
        parser.error(str(missing))
    print(json.dumps(summary, indent=2))
    if summary["passed"] and not options.keep:
        shutil.rmtree(folder)
    sys.exit(not summary["passed"])


if __name__ == "__main__":
    main()
