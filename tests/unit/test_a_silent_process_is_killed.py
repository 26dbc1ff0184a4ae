"""How many pings the parent lets a worker miss."""

import asyncio
from unittest.mock import Mock

import pytest

from pipeline.supervisor.parent import Parent
from pipeline.supervisor.whole import Whole


@pytest.mark.parametrize(("accepts_after", "pings"), [(0, 12), (30, 42), (1000, 60)])
def test_a_worker_that_never_answers_is_killed_and_has_longer_while_it_starts(accepts_after, pings):
    child, asked = Mock(number=1, descriptors=(1, 2), accepts=not accepts_after), []

    async def ask(question, _seconds):
        asked.append(question)
        child.accepts = len(asked) >= accepts_after

    child.ask = ask
    asyncio.run(Parent(Mock(), ["batcher"], Mock(), Whole(1))._order_and_watch(child))

    child.process.kill.assert_called_once()
    assert len(asked) == pings
