"""Starts `restock` in real processes, forked from one that has done the imports: that saves over a second each."""

import multiprocessing
import os
import subprocess
import sys

_forks = multiprocessing.get_context("forkserver")
# multiprocessing imports the main script again in each child, so pytest is among them.
_forks.set_forkserver_preload(
    [
        "pytest",
        "alembic.command",
        "pipeline.cli",
        "pipeline.operations.connections",
        "pipeline.worker",
        "tests.support.processes",
    ]
)


class Restock:
    """The part of `subprocess.Popen` that the tests use. The three streams are paths."""

    def __init__(self, arguments, folder, env, stdout, stderr, stdin=os.devnull):
        for path in (stdout, stderr):
            path.write_bytes(b"")
        self._process = _forks.Process(target=_become_restock, args=(arguments, folder, env, stdin, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("restock", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()


def _become_restock(arguments, folder, env, stdin, stdout, stderr):
    from pipeline.cli import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    appending = os.O_WRONLY | os.O_APPEND
    for number, (path, flags) in enumerate([(stdin, os.O_RDONLY), (stdout, appending), (stderr, appending)]):
        os.dup2(os.open(path, flags), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.argv = ["restock", *arguments]
    main()
