"""The parent's hold on one worker process."""

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pipeline.config.layers import Config
from pipeline.process.background import begin
from pipeline.process.probes import Condition, Question
from pipeline.supervisor.link import Link

if TYPE_CHECKING:
    from agents.runtime.context import Role


@dataclass
class WorkerOrder:
    """What a new process reads from its standard input, which then stays open for as long as the parent lives."""

    # From 1. A replacement has the number of the one that it replaces.
    number: int
    # As the parent read it, so that an edited file does not make one worker differ from the rest.
    config: Config
    roles: "Collection[Role]"
    listener_fd: int
    link_fd: int
    # For the error with which it refuses to work. Its standard output is the user's, whose sink may print.
    refusal_fd: int
    # Some worker has run with these settings, so a server that does not answer is an outage and no mistake.
    has_run: bool
    # No other worker accepts requests.
    is_alone: bool


@dataclass(eq=False)
class Child:
    number: int
    process: "subprocess.Popen[bytes]"
    link: Link
    refusals: socket.socket
    # Its ends of those two, by the numbers that they have in the process.
    descriptors: tuple[int, int]
    accepts: bool = False
    is_running: bool = False
    # Its last answer since it accepts requests.
    condition: Condition | None = None

    @classmethod
    async def spawn(cls, number: int, listener: socket.socket) -> "Child":
        """It does its imports, and waits for its order. Raises OSError."""
        (ours, theirs), (refusals, refusing) = socket.socketpair(), socket.socketpair()
        with theirs, refusing:
            descriptors = theirs.fileno(), refusing.fileno()
            # A terminal sends Ctrl-C to every process of the job. The child inherits the mask, and hears only from us.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            try:
                process = subprocess.Popen(  # noqa: ASYNC220
                    # With our path and no other, or a folder named `db` where the user stands would be imported.
                    [sys.executable, "-P", "-m", "pipeline.supervisor.supervised"],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno(), *descriptors],
                )
            except OSError:
                ours.close()
                refusals.close()
                raise
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # Not awaited before the process has the listener, which a parent that stops meanwhile closes.
        return cls(number, process, await Link.over(ours), refusals, descriptors)

    def give(self, order: WorkerOrder) -> None:
        def write() -> None:
            assert self.process.stdin is not None
            # It may have died meanwhile.
            with suppress(OSError, ValueError):
                pickle.dump(order, self.process.stdin)
                self.process.stdin.flush()

        begin(write)

    async def ended(self) -> tuple[int, str]:
        """Its exit code, which is negative for a signal, and the error if it refused to work."""

        def wait() -> tuple[int, str]:
            with suppress(BrokenPipeError), self.process, self.refusals, self.refusals.makefile("rb") as stream:
                refusal = stream.read().decode(errors="replace")
                self.process.wait()
            return self.process.wait(), refusal

        return await asyncio.wrap_future(begin(wait))

    async def ask(self, question: Question, seconds: float) -> Condition | None:
        # What it says while it starts is out of date by the time that it counts.
        has_started = self.accepts
        if (condition := await self.link.ask(question, seconds)) is not None and has_started:
            self.condition = condition
        return condition

    def stop(self) -> None:
        self.process.terminate()
        # One that is suspended would never see it.
        self.process.send_signal(signal.SIGCONT)
