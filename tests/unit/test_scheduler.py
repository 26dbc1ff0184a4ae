"""When a chore is due, and how its outage is reported and ends."""

import asyncio
from threading import Event

from agents.runtime.health import Vitals
from agents.runtime.scheduler import Chore, Chores
from schemas.errors import Outage


def test_the_pause_follows_the_setting_the_idleness_and_an_outage():
    seconds = [2]
    chore = Chore(print, lambda: seconds[0], idle_seconds=5, retry_seconds=3)
    chore.began_at = 100
    assert (chore.due_at(idle=False), chore.due_at(idle=True)) == (102, 105)
    seconds[0] = 60
    assert (chore.due_at(idle=False), chore.due_at(idle=True)) == (160, 160)
    chore.failed_at = 110
    assert chore.due_at(idle=True) == 113


def test_a_long_chore_ends_its_outage_before_it_returns():
    vitals, faults, finish = Vitals(), [], Event()
    chores = Chores(vitals, lambda chore: True, faults.append)

    def scan():
        if not vitals.troubles:
            raise Outage("source", "gone")
        chores.note_recovery()
        finish.wait(60)

    async def story():
        chore = Chore(scan, 0, retry_seconds=0)
        chores.add(chore)
        await chores.tick()
        await chore.task
        assert [trouble.cause for trouble in vitals.troubles] == ["source_down"]
        await chores.tick()
        async with asyncio.timeout(30):
            while vitals.troubles:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        assert not chore.task.done()
        finish.set()
        await chore.task

    asyncio.run(story())
    assert faults == []
