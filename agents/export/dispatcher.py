"""Says when the exporter works on each sink: after an apply cycle, while it has more, and now and then besides."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from agents.runtime.health import Health
from agents.settings import BatchSettings
from schemas.errors import BadData, Conflict, Outage

# For what others leave in the store: orders, due rounds, a purge.
_POLL_SECONDS = 0.25
_IDLE_POLL_SECONDS = 0.5
# From one step's start to the next, so that a trickle does not cost the store two transactions for each change.
_GATHER_SECONDS = 0.02
_MAX_BACKOFF_SECONDS = 2.0
_DRAIN_SECONDS = 1.0
# A conflict is no fault. So many in a row are one: the target refuses our sequences.
_CONFLICTS = 20


@dataclass
class ExportOutcome:
    sink: str
    has_more: bool = False
    error: Outage | BadData | Conflict | None = None


@dataclass
class _SinkQueue:
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    outcomes: asyncio.Queue[ExportOutcome] = field(default_factory=asyncio.Queue)
    failures: int = 0
    conflicts: int = 0
    is_busy: bool = False


@dataclass(eq=False)
class ExportDispatcher:
    """A sink has one event with the agent at a time."""

    names: Collection[str]
    health: Health
    may_run: Callable[[], bool]
    batch: Callable[[], BatchSettings]
    _queues: dict[str, _SinkQueue] = field(default_factory=lambda: defaultdict(_SinkQueue))

    async def dispatch(self, put: Callable[[Any], Awaitable[object]]) -> None:
        await asyncio.gather(*(self._dispatch(name, put) for name in self.names))

    def finish(self, outcome: ExportOutcome) -> None:
        """The agent's sink."""
        self._queues[outcome.sink].outcomes.put_nowait(outcome)

    def wake(self) -> None:
        """The applier may have written."""
        for queue in self._queues.values():
            queue.woken.set()

    async def drain(self) -> None:
        """Lets the sinks that answer have what the applier wrote last. The next owner sends the rest."""
        deadline, queues = time.monotonic() + _DRAIN_SECONDS, self._queues.values()
        self.wake()
        while time.monotonic() < deadline and any(  # noqa: ASYNC110
            not queue.failures and (queue.is_busy or queue.woken.is_set()) for queue in queues
        ):
            await asyncio.sleep(0.02)

    async def _dispatch(self, name: str, put: Callable[[Any], Awaitable[object]]) -> None:
        queue = self._queues[name]
        while not self.health.failure.done():
            queue.woken.clear()
            began, outcome = time.monotonic(), ExportOutcome(name)
            if self.may_run():
                queue.is_busy = True
                await put(name)
                outcome = await queue.outcomes.get()
                self._weigh(queue, outcome)
            queue.is_busy = outcome.has_more
            if outcome.error is not None:
                doublings = min(queue.failures + queue.conflicts // 4, 10)
                await asyncio.sleep(min(_MAX_BACKOFF_SECONDS, 0.01 * 2**doublings))
                continue
            if not outcome.has_more:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_POLL_SECONDS if self.health.is_idle else _POLL_SECONDS):
                        await queue.woken.wait()
            await asyncio.sleep(max(0, began + self.batch().pause_seconds(_GATHER_SECONDS) - time.monotonic()))

    def _weigh(self, queue: _SinkQueue, outcome: ExportOutcome) -> None:
        name, error = outcome.sink, outcome.error
        queue.conflicts = queue.conflicts + 1 if isinstance(error, Conflict) else 0
        if queue.conflicts >= _CONFLICTS:
            error = Outage("sink", f"{error}, repeatedly. Compare the workers' clocks, or find the other writer.")
        if error is None:
            queue.failures = 0
            self.health.clear(f"sink {name}")
        elif not isinstance(error, Conflict):
            queue.failures += 1
            self.health.report_outage(f"sink {name}", error, sink=name)
