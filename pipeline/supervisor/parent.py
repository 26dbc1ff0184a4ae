"""The parent: starts the workers, replaces those that end, and stops them."""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import structlog

from pipeline.config.layers import Config
from pipeline.process.listener import listen, url_of
from pipeline.supervisor.child import Child, WorkerOrder
from pipeline.supervisor.restarts import RestartDelay
from pipeline.supervisor.whole import Whole
from schemas.errors import Refused
from topics.embedded import IN_MEMORY_WARNING, EmbeddedBroker

if TYPE_CHECKING:
    from agents.runtime.context import Role

log = structlog.get_logger()

# A worker gives itself 8 s, and Docker gives us 10.
_STOP_SECONDS = 9.0
_PING_SECONDS = 5.0
# Counted, and not timed, so that suspending the whole machine kills nobody.
_PINGS_MISSED = 12
# Its imports can take long on a crowded machine.
_PINGS_MISSED_AT_START = 60
# Of workers that exit by themselves before any has run.
_FAILED_STARTS = 3


def run_workers(config: Config, roles: "Collection[Role]", count: int) -> NoReturn:
    """Raises Refused with the error of the first worker that refuses to work."""
    if count > (partitions := config.settings.kafka.partitions):
        log.warning(f"kafka.partitions is {partitions}, so with {count} processes some may get no partition")
    with ExitStack() as stack:
        listener = stack.enter_context(listen(config.settings.http))
        if config.settings.kafka.bootstrap_servers is None:
            # Here it outlives every worker. They find it as they would any other's.
            stack.enter_context(EmbeddedBroker(config.folder).find_or_host())
            log.warning(IN_MEMORY_WARNING)
        code = asyncio.run(Parent(config, roles, listener, Whole(count)).run())
    sys.exit(code)


@dataclass
class Parent:
    config: Config
    roles: "Collection[Role]"
    listener: socket.socket
    whole: Whole
    _stopping: asyncio.Event = field(default_factory=asyncio.Event)
    # The others wait for the first, so that one alone makes the tables and topics, or finds the settings wrong.
    _first_accepts: asyncio.Event = field(default_factory=asyncio.Event)
    _has_run: bool = False
    _failed_starts: int = 0
    _refusal: str = ""
    _code: int = 0

    async def run(self) -> int:
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._stopping.set)
        async with asyncio.TaskGroup() as group:
            keepers = [group.create_task(self._keep(number + 1)) for number in range(self.whole.wanted)]
            await self._stopping.wait()
            await self._stop(keepers)
        if self._refusal:
            raise Refused(self._refusal)
        return self._code

    async def _keep(self, number: int) -> None:
        delay = RestartDelay()
        while not self._stopping.is_set():
            began = time.monotonic()
            how = await self._run_one(number)
            if not self._stopping.is_set():
                seconds = delay.after(time.monotonic() - began)
                log.warning("A process has ended and will be replaced", process=number, how=how, in_seconds=seconds)
                self.whole.replaced += 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), seconds)

    async def _run_one(self, number: int) -> str:
        """Returns how it ended."""
        try:
            child = self.whole.children[number] = await Child.spawn(number, self.listener)
        except OSError as error:
            if not self.whole.has_started:
                self._refuse(f"Process {number} cannot be started: {error.strerror}. Ask for fewer --processes.")
            return f"it could not be started: {error.strerror}"
        if self._stopping.is_set():
            child.stop()
        async with asyncio.TaskGroup() as group:
            group.create_task(child.link.serve(self.whole.probe, partial(self._note_start, child)))
            watching = group.create_task(self._order_and_watch(child))
            code, refusal = await child.ended()
            watching.cancel()
        self.whole.remove(child)
        self._note_end(code, refusal)
        return f"exit code {code}" if code >= 0 else f"signal {-code}"

    async def _order_and_watch(self, child: Child) -> None:
        if child.number > 1:
            await self._first_accepts.wait()
        descriptors = self.listener.fileno(), *child.descriptors
        child.give(
            WorkerOrder(child.number, self.config, self.roles, *descriptors, self._has_run, not self.whole.accepting)
        )
        # The others answer /healthz, so no orchestrator would end one that is frozen.
        missed = 0
        while missed < (_PINGS_MISSED if child.accepts else _PINGS_MISSED_AT_START):
            was_starting = not child.accepts
            if await child.ask("health", _PING_SECONDS) is None:
                missed = 0 if was_starting and child.accepts else missed + 1
            else:
                missed = 0
                await asyncio.sleep(_PING_SECONDS)
        log.error("A process does not answer and is killed", process=child.number, pid=child.process.pid)
        child.process.kill()

    def _note_start(self, child: Child, is_running: bool) -> None:
        whole = self.whole
        child.accepts, child.is_running = True, is_running
        self._has_run |= is_running
        self._first_accepts.set()
        if not whole.has_started and sum(one.is_running for one in whole.children.values()) == whole.wanted:
            whole.has_started = True
            if not self._stopping.is_set():
                log.info("Running", processes=whole.wanted, roles=sorted(self.roles), http=url_of(self.listener))

    def _note_end(self, code: int, refusal: str) -> None:
        if code == 2 and refusal:
            self._refuse(refusal)
        elif self._stopping.is_set():
            # One that was still starting had no handler yet, and nothing to drain.
            self._code |= code not in (0, -signal.SIGTERM)
        elif code > 0 and not self._has_run:
            self._failed_starts += 1
            if self._failed_starts == _FAILED_STARTS:
                log.error("No worker can start. The errors above say why")
                self._code = 1
                self._stopping.set()

    def _refuse(self, error: str) -> None:
        self._refusal = self._refusal or error
        self._stopping.set()

    async def _stop(self, keepers: list[asyncio.Task[None]]) -> None:
        if not self._refusal:
            log.info("Stopping")
        for child in self.whole.children.values():
            child.stop()
        # So that a client is turned away once the workers have let go of it too, and does not wait.
        self.listener.close()
        await asyncio.wait(keepers, timeout=_STOP_SECONDS)
        for child in self.whole.children.values():
            log.error("A process has not stopped in time and is killed", process=child.number, pid=child.process.pid)
            child.process.kill()
