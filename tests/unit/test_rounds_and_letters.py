"""Retry rounds follow the clock, and the dead-letter topic ends as the store has it."""

from concurrent.futures import Future
from contextlib import suppress

import pytest

from agents.apply.outbound import OutboundSender
from schemas.errors import Outage
from schemas.messages import BatchMessage, Group
from schemas.single_object import BATCH_MESSAGE
from tests.unit.test_agents import change, story
from tests.unit.worker import running
from tests.unit.world import World
from topics.catalogue import Catalogue
from topics.settings import KafkaSettings


def announce_creates(worker, ids):
    group = Group("item", "create", ids=ids, offsets=[0] * len(ids))
    worker.broker.append(
        worker.names.batches, 0, BATCH_MESSAGE.encode(BatchMessage("b", 0, 1, "c", "c", 0, 0, [group]))
    )


@story
async def test_a_crowd_that_was_rolled_back_is_given_up_on_when_the_rounds_would_end(tmp_path):
    """Each change can be loaded only every 20 s, as with 200,000 at the default rate. 200 loads would take an hour."""
    async with running(tmp_path, 1, load={"max_keys_per_second": 4}, retry={"attempts": 0}) as worker:
        announce_creates(worker, list(map(str, range(80))))
        await worker.work("applier")
        dead = []
        for _ in range(60 * 4):
            await worker.work("applier", 250)
            dead.append(worker.store.waiting.count("dead"))
    assert (dead[19 * 4], dead[-1]) == (0, 80)


@story
async def test_an_outage_is_not_counted_as_loads(tmp_path, monkeypatch):
    def gone(*_):
        raise Outage("source", "gone")

    async with running(tmp_path, 1) as worker:
        change(worker, [0], name=None, op="create", of=1)
        await worker.work("applier")
        with monkeypatch.context() as patched:
            patched.setattr(worker.source, "loads", gone)
            await worker.work("applier", 100)
        await worker.work("applier", 3_600_000)
        [one] = worker.store.waiting.page("looking", None, 10)
    assert (one.looks, one.attempts) == (2, 0)


@story
async def test_an_id_that_cannot_be_a_key_is_a_dead_letter_at_once(tmp_path):
    async with running(tmp_path, 1) as worker:
        announce_creates(worker, ["1", "one"])
        await worker.work("applier")
        [dead] = worker.store.waiting.page("dead", None, 10)
        assert (dead.id, dead.attempts, worker.store.waiting.count("looking")) == ("one", 1, 1)
        assert "cannot be a key" in dead.reason


class Topic:
    """The last record of each key. `meanwhile` runs once, between a sender's reading and its sending."""

    def __init__(self):
        self.letters, self.meanwhile, self.times_out = {}, None, False

    def send(self, records):
        meanwhile, self.meanwhile, sent = self.meanwhile, None, Future()
        if meanwhile:
            meanwhile()
        self.letters |= {one.key: one.value for one in records if one.topic.endswith("dead-letters")}
        sent.set_exception(Outage("broker", "timed out")) if meanwhile and self.times_out else sent.set_result(None)
        return sent


@pytest.mark.parametrize("times_out", [False, True])
@pytest.mark.parametrize("ends_open", [False, True])
def test_a_sender_that_wakes_late_leaves_each_letter_as_the_store_has_it(world_store, ends_open, times_out):
    world, topic = World(world_store), Topic()
    world.deliver = lambda: None
    frozen, successor = (OutboundSender(world_store, topic, Catalogue(KafkaSettings()), "default") for _ in range(2))

    def flush(sender):
        sender.owed.add(0)
        while sender.owed:
            with suppress(Outage):
                sender.send()

    def open_letter():
        world.source.commit("a", None)
        world.announce("a", "create", 1)
        world.run()

    def close_letter():
        world.source.commit("a", 1)
        world.announce("a", "refresh")
        world.run()

    open_letter()
    if ends_open:
        flush(successor)
        close_letter()
    topic.times_out = times_out
    topic.meanwhile = lambda: ((open_letter if ends_open else close_letter)(), flush(successor))

    flush(frozen)

    assert [value is not None for value in topic.letters.values()] == [ends_open]
    assert world_store.waiting.count("dead") == ends_open
