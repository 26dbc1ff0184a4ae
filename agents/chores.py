"""A worker's periodic work, all on one Faust timer: waking up is most of what an idle worker costs."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from agents.vitals import Vitals
from schemas.errors import Conflict

TICK_SECONDS = 0.25
# A worker counts as idle this long after its last work.
_BUSY_SECONDS = 5.0
_RETRY_SECONDS = 1.0


@dataclass(eq=False)
class Chore:
    """It blocks, so it runs in a thread, and never twice at once."""

    work: Callable[[], object]
    seconds: float
    idle_seconds: float
    when: Callable[[], object]
    began_at: float
    running: "asyncio.Task[None] | None" = None

    @property
    def name(self) -> str:
        return self.work.__qualname__


class Chores:
    def __init__(self, vitals: Vitals, fail: Callable[[BaseException], None]) -> None:
        self._vitals = vitals
        self._fail = fail
        self._chores: list[Chore] = []
        self._glances: list[Callable[[], object]] = []
        self._worked_at = time.monotonic()

    def every(
        self, seconds: float, work: Callable[[], object], when: Callable[[], object], idle_seconds: float = 0
    ) -> None:
        """A conflict is left to the next run; an outage brings that forward. An idle worker may run it less often."""
        self._chores.append(Chore(work, seconds, max(seconds, idle_seconds), when, time.monotonic()))

    def at_each_tick(self, glance: Callable[[], object]) -> None:
        """For what takes microseconds and never blocks. It runs on the event loop."""
        self._glances.append(glance)

    def note_work(self) -> None:
        self._worked_at = time.monotonic()

    async def tick(self) -> None:
        for glance in self._glances:
            glance()
        now = time.monotonic()
        idle = now > self._worked_at + _BUSY_SECONDS
        for chore in self._chores:
            pause = chore.idle_seconds if idle else chore.seconds
            if self._vitals.is_troubled(chore.name):
                pause = min(pause, _RETRY_SECONDS)
            # Half a tick early, so that the timer's jitter does not cost a whole one.
            if chore.running or now < chore.began_at + pause - TICK_SECONDS / 2:
                continue
            if chore.when():
                chore.began_at, chore.running = now, asyncio.create_task(self._run(chore))
            else:
                self._vitals.clear(chore.name)

    async def _run(self, chore: Chore) -> None:
        try:
            with self._vitals.surviving(chore.name):
                await asyncio.to_thread(chore.work)
        except Conflict:
            pass
        except Exception as error:
            self._fail(error)
        chore.running = None
