"""Runs a worker's periodic tasks, all on one Faust timer: waking up is most of what an idle worker costs."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agents.runtime.health import Health
from schemas.errors import Cancelled, Conflict

TICK_SECONDS = 0.25
# In a busy worker, tasks that are due together would hold up its changes together. So of those that run seldom, only
# one begins at each tick, unless the others are late.
_SELDOM_SECONDS, _LATE_SECONDS = 1.5, 1.0


@dataclass(eq=False)
class PeriodicTask:
    """It blocks, so it runs in a thread, and never twice at once. A conflict is left to its next run."""

    # An outage is reported under this name.
    name: str
    work: Callable[[], object]
    # From the start of one run to that of the next. A function, if that can change.
    seconds: float | Callable[[], float] = TICK_SECONDS
    when: Callable[[], object] = lambda: True
    # Without this, it also runs in a worker that has reached Kafka and still waits for a database.
    needs_start: bool = True
    # The least time between runs while the worker is idle.
    idle_seconds: float = 0
    # The time from an outage to the next run, whatever the others are.
    retry_seconds: float = 1.0
    # It takes microseconds and never blocks, so it runs on the event loop, at every tick.
    on_loop: bool = False

    began_at: float = field(default_factory=time.monotonic, init=False)
    failed_at: float | None = field(default=None, init=False)
    running: "asyncio.Task[None] | None" = field(default=None, init=False)
    # It was asked for while it ran, perhaps too late for that run.
    again: bool = field(default=False, init=False)

    def due_at(self, idle: bool) -> float:
        if self.failed_at is not None:
            return self.failed_at + self.retry_seconds
        seconds = self.seconds() if callable(self.seconds) else self.seconds
        return self.began_at + (max(seconds, self.idle_seconds) if idle else seconds)


@dataclass
class Scheduler:
    tasks: Sequence[PeriodicTask]
    health: Health
    may_run: Callable[[PeriodicTask], bool]

    async def tick(self) -> None:
        now, idle, has_begun_seldom = time.monotonic(), self.health.is_idle, False
        for task in self.tasks:
            if task.on_loop:
                task.work()
            # Half a tick early, so that the timer's jitter does not cost a whole one.
            elif task.running or now < (due_at := task.due_at(idle)) - TICK_SECONDS / 2:
                continue
            elif self.may_run(task) and task.when():
                is_seldom = not idle and task.failed_at is None and due_at > task.began_at + _SELDOM_SECONDS
                if is_seldom and has_begun_seldom and now < due_at + _LATE_SECONDS:
                    continue
                has_begun_seldom |= is_seldom
                task.began_at, task.running = now, asyncio.create_task(self._run(task))
            else:
                self.health.forget(task.name)

    def run_now(self, name: str) -> None:
        """Without waiting for its time, unless its last run met an outage. Call it on the event loop."""
        for task in self.tasks:
            if task.name != name or task.failed_at is not None:
                continue
            if task.running:
                task.again = True
            elif self.may_run(task) and task.when():
                task.began_at, task.running = time.monotonic(), asyncio.create_task(self._run(task))

    async def _run(self, task: PeriodicTask) -> None:
        try:
            with self.health.surviving(task.name):
                await asyncio.to_thread(task.work)
        except (Conflict, Cancelled):
            pass
        except Exception as error:
            self.health.fail(error)
        task.failed_at = time.monotonic() if self.health.is_troubled(task.name) else None
        again, task.again, task.running = task.again, False, None
        if again:
            self.run_now(task.name)
