"""A server process with a temporary folder, neither of which outlives the process that made it."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import eventually

# Reads process ids until its pipe closes, which also happens when the owner is killed outright.
JANITOR = """
while read -r line; do pid=$line; done
if [ -n "$pid" ]; then kill -s "$1" "$pid"; sleep 2; fi
rm -rf "$2"
"""

_ports_given = set()


class NotInstalled(Exception):
    """A program that a server needs is missing. The message says what to install."""


def find_program(name, remedy, folders=()):
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), *os.get_exec_path()]))
    if path is None:
        raise NotInstalled(f"{name} was not found: {remedy}")
    return Path(path)


def free_port():
    """A loopback port below the ephemeral range, so no outgoing connection takes it during a restart."""
    while True:
        port = random.SystemRandom().randrange(10_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def run_to_end(command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stdout[-4000:]}")


class Server:
    """`stop` and `kill` keep the port and the data. `close`, or the end of `with`, deletes the data."""

    ready_message: str
    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(self):
        self.folder = None
        self._process = None
        self._janitor = None
        self._account = {}

    def _prepare(self):
        """Fill `self.folder`, before the first start."""
        raise NotImplementedError

    def _command(self):
        raise NotImplementedError

    @property
    def pid(self):
        """The server's process id, or None while it is not running."""
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def log(self):
        """What the server has printed since it last started."""
        return (self.folder / "server.log").read_text(errors="replace")

    def start(self):
        """Return once the server accepts clients. Does nothing if it is running."""
        if self.pid:
            return self
        try:
            if self.folder is None:
                self._make_folder()
                self._prepare()
            self._launch()
        except BaseException:
            self.close()
            raise
        return self

    def stop(self):
        """Shut down cleanly."""
        self._end(self.stop_signal)

    def kill(self):
        """Crash, so that the next start has to recover."""
        self._end(self.kill_signal)

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        self.kill()
        if self._janitor:
            self._janitor.stdin.close()
            # A forked child may still hold the pipe open, so the janitor cannot be left to see its end.
            self._janitor.kill()
            self._janitor.wait()
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = self._janitor = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.close()

    def _give_up_root(self):
        """For a program that refuses to run as root: hand the folder, and what it holds, to `nobody`."""
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, *self.folder.iterdir()):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)

    def _make_folder(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"restock-{type(self).__name__.lower()}-"))
        self._janitor = subprocess.Popen(
            ["sh", "-c", JANITOR, "janitor", self.kill_signal.name.removeprefix("SIG"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

    def _launch(self):
        with (self.folder / "server.log").open("w") as log:
            self._process = subprocess.Popen(
                self._command(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )
        print(self._process.pid, file=self._janitor.stdin, flush=True)
        eventually(lambda: not self.pid or self.ready_message in self.log, 180, lambda: self.log[-4000:])
        if not self.pid:
            raise RuntimeError(f"{type(self).__name__} exited while starting:\n{self.log[-4000:]}")

    def _end(self, how):
        if self._process is None:
            return
        self._process.send_signal(how)
        self._process.send_signal(signal.SIGCONT)  # A test may have frozen it.
        try:
            self._process.wait(60)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None
        print(file=self._janitor.stdin, flush=True)
