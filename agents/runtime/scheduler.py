"""A worker's periodic work, all on one Faust timer: waking up is most of what an idle worker costs."""

import asyncio
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from agents.runtime.health import Health
from schemas.errors import Cancelled, Conflict

TICK_SECONDS = 0.25
# A worker counts as idle this long after its last work.
_BUSY_SECONDS = 5.0

_running: ContextVar["PeriodicTask"] = ContextVar("chore")


@dataclass(eq=False)
class PeriodicTask:
    """It blocks, so it runs in a thread, and never twice at once. A conflict is left to its next run."""

    work: Callable[[], object]
    # From the start of one run to that of the next. A function, if that can change.
    seconds: float | Callable[[], float]
    when: Callable[[], object] = lambda: True
    # Without this, it also runs in a worker that has reached Kafka and still waits for a database.
    needs_start: bool = True
    # The least time between runs while the worker is idle.
    idle_seconds: float = 0
    # The time from an outage to the next run, whatever the others are.
    retry_seconds: float = 1.0

    began_at: float = field(default_factory=time.monotonic, init=False)
    failed_at: float | None = field(default=None, init=False)
    task: "asyncio.Task[None] | None" = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.work.__qualname__

    def due_at(self, idle: bool) -> float:
        if self.failed_at is not None:
            return self.failed_at + self.retry_seconds
        seconds = self.seconds() if callable(self.seconds) else self.seconds
        return self.began_at + (max(seconds, self.idle_seconds) if idle else seconds)


class Scheduler:
    def __init__(
        self, health: Health, may_run: Callable[[PeriodicTask], bool], fail: Callable[[BaseException], None]
    ) -> None:
        self._health = health
        self._may_run = may_run
        self._fail = fail
        self._tasks: list[PeriodicTask] = []
        self._glances: list[Callable[[], object]] = []
        self._worked_at = time.monotonic()

    def add(self, *scheduler: PeriodicTask) -> None:
        self._tasks += scheduler

    def at_each_tick(self, glance: Callable[[], object]) -> None:
        """For what takes microseconds and never blocks. It runs on the event loop."""
        self._glances.append(glance)

    def note_work(self) -> None:
        self._worked_at = time.monotonic()

    def note_recovery(self) -> None:
        """For a long periodic task, after each step that worked: an outage that it met earlier is over."""
        if task := _running.get(None):
            self._health.clear(task.name)

    async def tick(self) -> None:
        for glance in self._glances:
            glance()
        now = time.monotonic()
        idle = now > self._worked_at + _BUSY_SECONDS
        for task in self._tasks:
            # Half a tick early, so that the timer's jitter does not cost a whole one.
            if task.task or now < task.due_at(idle) - TICK_SECONDS / 2:
                continue
            if self._may_run(task) and task.when():
                task.began_at, task.task = now, asyncio.create_task(self._run(task))
            else:
                self._health.clear(task.name)

    async def _run(self, task: PeriodicTask) -> None:
        _running.set(task)
        try:
            with self._health.surviving(task.name):
                await asyncio.to_thread(task.work)
        except (Conflict, Cancelled):
            pass
        except Exception as error:
            self._fail(error)
        task.failed_at = time.monotonic() if self._health.is_troubled(task.name) else None
        task.task = None
