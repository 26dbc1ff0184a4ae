"""What a worker costs when it has nothing to do, and what `verify` holds in memory."""

import json
import subprocess
import sys
import time

from bench.contenders import Run, Site
from tests.harness import environment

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
        run.replica.run("capture", "install")
        run.start("Restock")
        run.replica.wait()
        time.sleep(3)
        before = run.cpu_seconds()
        time.sleep(seconds)
        return {"percent_of_a_core": 100 * (run.cpu_seconds() - before) / seconds, "megabytes": run.peak_megabytes()}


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
