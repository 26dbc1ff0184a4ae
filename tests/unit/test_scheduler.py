"""When a periodic task is due, and how its outage is reported and ends."""

import asyncio
from functools import partial
from threading import Event
from unittest.mock import Mock

import pytest

from agents.runtime import scheduler as scheduling
from agents.runtime.health import Health
from agents.runtime.scheduler import PeriodicTask, Scheduler
from schemas.errors import Outage


def test_the_pause_follows_the_setting_the_idleness_and_an_outage():
    seconds = [2]
    task = PeriodicTask("print", print, lambda: seconds[0], idle_seconds=5, retry_seconds=3)
    task.began_at = 100
    assert (task.due_at(idle=False), task.due_at(idle=True)) == (102, 105)
    seconds[0] = 60
    assert (task.due_at(idle=False), task.due_at(idle=True)) == (160, 160)
    task.failed_at = 110
    assert task.due_at(idle=True) == 113


def test_a_long_task_ends_its_outage_before_it_returns():
    health, finish = Health(), Event()

    def scan():
        if not health.troubles:
            raise Outage("source", "gone")
        health.note_recovery()
        finish.wait(60)

    async def story():
        task = PeriodicTask("scan", scan, 0, retry_seconds=0)
        scheduler = Scheduler([task], health, lambda task: True)
        await scheduler.tick()
        await task.running
        assert [trouble.cause for trouble in health.troubles] == ["source_down"]
        await scheduler.tick()
        async with asyncio.timeout(30):
            while health.troubles:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert not task.running.done()
        finish.set()
        await task.running

    asyncio.run(story())
    assert not health.failure.done()


@pytest.mark.parametrize(
    ("is_idle", "late_seconds", "begun"), [(False, 0, [2, 3, 4]), (False, 5, [4, 4, 4]), (True, 0, [4, 4, 4])]
)
def test_seldom_tasks_of_a_busy_worker_begin_at_different_ticks(monkeypatch, is_idle, late_seconds, begun):
    monkeypatch.setattr(scheduling, "time", Mock(monotonic=lambda: 1000))
    ran = set()
    tasks = [
        PeriodicTask(name, partial(ran.add, name), seconds) for name, seconds in zip("abcd", (2, 2, 60, 1), strict=True)
    ]
    for task in tasks:
        task.began_at = 1000 - task.seconds - late_seconds
    scheduler = Scheduler(tasks, Mock(wraps=Health(), is_idle=is_idle), lambda task: True)

    async def tick():
        await scheduler.tick()
        await asyncio.gather(*(task.running for task in tasks if task.running))
        return len(ran)

    assert [asyncio.run(tick()) for _ in begun] == begun
