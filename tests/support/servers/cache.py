"""The folder that keeps what the tests have fetched."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.servers.process import NotInstalled

# Without a network, every test would otherwise wait for the same timeouts.
_failed = set()


def cache_folder():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "restock-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def fetched(name, fill, remedy):
    """The cache's folder of this name, which `fill(folder, run)` makes unless an earlier call has finished it.

    `run` is subprocess.run, with the output going to a log beside the folder.
    """
    folder = cache_folder() / name
    complete = folder / ".complete"
    with Path(f"{folder}.log").open("a") as log:

        def run(command, check=True):
            subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=check)

        # The log is also the lock, so a download that outlives a killed test run holds it until it ends.
        fcntl.flock(log, fcntl.LOCK_EX)
        if not complete.exists() and folder not in _failed:
            log.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            try:
                fill(folder, run)
            except subprocess.CalledProcessError:
                _failed.add(folder)
            else:
                complete.touch()
        if not complete.exists():
            raise NotInstalled(f"{name} could not be fetched, as {log.name} explains: {remedy}")
    return folder
