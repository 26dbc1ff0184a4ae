"""Each agent's step, and the shared apply cycle, with no broker and no waiting."""

import asyncio
import json
from contextlib import contextmanager
from functools import wraps
from threading import Event
from unittest.mock import patch

import pytest

from agents.apply.dispatcher import (
    ALONE_MS,
    CYCLES_FOR_ONE_WRITER,
    FULL_BYTES,
    GATHER_MS,
    INTERVAL_MS,
    OVERLAP_MS,
    SLOW_ALONE_MS,
    next_cycle,
)
from agents.rules.pace import SLOW_MS
from agents.runtime.partition_queue import PartitionQueue
from schemas.errors import Conflict, Outage
from schemas.messages import BatchMessage, Group
from schemas.single_object import BATCH_MESSAGE, DEAD_LETTER
from tests.support.stores import names_in
from tests.unit.worker import running, until
from topics.consumer import Cursor, Partition
from topics.placement import partition_of


def story(test):
    @wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


def id_in(partition, partitions=3):
    return next(str(id_) for id_ in range(1000) if partition_of("item", str(id_), partitions) == partition)


def change(worker, partitions, name="new", op="refresh", of=3):
    """Write one row of each partition, and put its batch in the topic."""
    for number in partitions:
        if name:
            worker.sql("REPLACE INTO item VALUES (:id, 1, :name)", {"id": id_in(number, of), "name": name})
        at = len(worker.broker.logs[Partition(worker.names.batches, number)])
        batch = BatchMessage(
            "b", 0, of, "cache", "cache", 0, at, [Group("item", op, ids=[id_in(number, of)], offsets=[at])]
        )
        worker.broker.append(worker.names.batches, number, BATCH_MESSAGE.encode(batch))


def offsets(worker, topic):
    return [offset for partition, offset in sorted(worker.broker.offsets.items()) if partition.topic == topic]


def spy(owner, method):
    return patch.object(owner, method, wraps=getattr(owner, method))


@contextmanager
def holding(source, object_id, times=100):
    """A load of this object sees the source, and then hangs until the block ends. Yields the loads that hang."""
    load, release, held = source.loads, Event(), []

    def slow(type_name, ids):
        loaded = list(load(type_name, ids))
        if object_id in ids and len(held) < times:
            held.append(ids)
            release.wait(60)
        return loaded

    with patch.object(source, "loads", slow):
        try:
            yield held
        finally:
            release.set()


@story
async def test_the_batcher_holds_a_window_for_its_delay_and_acknowledges_only_what_was_sent(tmp_path):
    async with running(tmp_path, partitions=1, batch={"delay_ms": 400}) as worker:
        names, broker = worker.names, worker.broker
        for value in ({"id": 1}, {"id": 2}, {"id": 1}):
            broker.append(names.cache_messages, 0, json.dumps({"type": "item"} | value).encode())
        broker.append(names.cache_messages, 0, b"not a message")
        await worker.work("batcher")
        await worker.work("batcher", 399)
        assert (broker.logs[names.batches, 0], offsets(worker, names.cache_messages)) == ([], [0])

        await worker.work("batcher", 1)

        [batch] = [BATCH_MESSAGE.decode(record.value()) for record in broker.logs[names.batches, 0]]
        [letter] = [DEAD_LETTER.decode(record.value()) for record in broker.logs[names.dead_letters, 0]]
        assert (batch.groups[0].ids, letter.record_value) == (["1", "2"], b"not a message")
        assert offsets(worker, names.cache_messages) == [4]


@story
async def test_a_window_that_the_broker_does_not_take_is_read_again(tmp_path):
    async with running(tmp_path, partitions=1, batch={"delay_ms": 0}) as worker:
        names, broker = worker.names, worker.broker
        broker.outage = Outage("broker", "gone")
        broker.append(names.cache_messages, 0, b'{"type": "item", "id": 1}')
        await worker.work("batcher")
        assert ([one.cause for one in worker.health.troubles], offsets(worker, names.cache_messages)) == (
            ["broker_down"],
            [0],
        )

        broker.outage = None
        await worker.work("batcher", 100)

        assert (len(broker.logs[names.batches, 0]), offsets(worker, names.cache_messages)) == (1, [1])
        assert worker.health.troubles == []


@story
async def test_the_retrier_starts_a_round_an_hour_later_and_no_sooner(tmp_path):
    async with running(tmp_path, partitions=1, load={"attempts": 1}, retry={"interval_ms": 3_600_000}) as worker:
        change(worker, [0], name=None, op="create", of=1)
        await worker.work("applier")
        [owed] = worker.store.pending.outbound(0, 10).values()
        worker.broker.append(worker.names.retry, 0, owed.value)
        await worker.work("retrier")
        await worker.work("retrier", 3_599_999)
        assert (worker.store.waiting.count("parked"), offsets(worker, worker.names.retry)) == (1, [0])

        await worker.work("retrier", 1)

        assert (worker.store.waiting.count("looking"), offsets(worker, worker.names.retry)) == (1, [1])


@story
async def test_all_ready_partitions_share_one_load_and_one_transaction(tmp_path):
    async with running(tmp_path) as worker:
        change(worker, range(3))
        with spy(worker.source, "loads") as load, spy(worker.store.database, "transaction") as transaction:
            await worker.work("applier")

        assert (load.call_count, transaction.call_count) == (1, 1)
        assert names_in(worker.store) == {id_in(number): "new" for number in range(3)}
        assert [state.position for state in worker.store.partitions.states().values()] == [1, 1, 1]
        assert offsets(worker, worker.names.batches) == [1, 1, 1]


@story
async def test_a_cycle_has_no_more_partitions_than_apply_workers(tmp_path):
    async with running(tmp_path, apply={"workers": 2}) as worker:
        await worker.work("applier", 100)
        worker.clock.advance(100)
        change(worker, range(3))
        with spy(worker.source, "loads") as load:
            await worker.work("applier")
            await worker.work("applier", INTERVAL_MS)
        assert [len(call.args[1]) for call in load.call_args_list] == [2, 1]


@story
async def test_after_a_shared_cycle_the_first_batch_waits_a_moment_for_the_others(tmp_path):
    async with running(tmp_path) as worker:
        change(worker, range(3))
        await worker.work("applier")
        worker.clock.advance(100)
        with spy(worker.source, "loads") as load:
            for partitions in ([0], [1, 2], [0]):
                change(worker, partitions, f"after {load.call_count}")
                await worker.work("applier")
            assert [len(call.args[1]) for call in load.call_args_list] == [3]
            await worker.work("applier", GATHER_MS)
        assert offsets(worker, worker.names.batches) == [3, 2, 2]


@story
async def test_a_store_with_one_writer_gets_few_cycles_at_once_unless_they_are_slow(tmp_path):
    async with running(tmp_path, partitions=4) as worker:
        applier, load, release = worker.dispatchers["applier"], worker.source.loads, Event()
        applier.has_one_writer = True
        with patch.object(worker.source, "loads", lambda *asked: release.wait(30) and load(*asked)):
            try:
                for partition in range(4):
                    change(worker, [partition], of=4)
                    worker.broker.deliver(applier)
                    await until(lambda partition=partition: applier.flow.records_read > partition)
                    await until(lambda: not applier._changed.is_set())
                    worker.clock.advance(OVERLAP_MS)
                    await until(lambda: not applier._changed.is_set())
                assert applier.flow.workers.used == CYCLES_FOR_ONE_WRITER
                worker.clock.advance(SLOW_MS)
                await until(lambda: applier.flow.workers.used == 4)
            finally:
                release.set()
            await until(lambda: offsets(worker, worker.names.batches) == [1, 1, 1, 1])


@story
async def test_a_large_cycle_is_not_taken_back_as_soon_as_a_small_one(tmp_path, monkeypatch):
    monkeypatch.setattr("agents.apply.dispatcher.FULL_BYTES", 150)
    async with running(tmp_path) as worker:
        applier = worker.dispatchers["applier"]
        with holding(worker.source, id_in(1)) as held:
            change(worker, range(3))
            worker.broker.deliver(applier)
            await until(lambda: held)
            worker.clock.advance(3 * SLOW_MS)
            assert not any(queue.alone_until for queue in applier.queues.values())
            worker.clock.advance(SLOW_MS)
            await until(lambda: offsets(worker, worker.names.batches) == [1, 0, 1])


@story
async def test_a_slow_partition_drops_out_and_later_shares_cycles_again(tmp_path):
    async with running(tmp_path) as worker:
        applier = worker.dispatchers["applier"]
        with holding(worker.source, id_in(1)) as held:
            change(worker, range(3))
            worker.broker.deliver(applier)
            await until(lambda: held)
            worker.clock.advance(SLOW_MS)
            await until(lambda: offsets(worker, worker.names.batches) == [1, 0, 1])

            worker.clock.advance(ALONE_MS)
            change(worker, [0, 2], "newer")
            worker.broker.deliver(applier)
            await until(lambda: applier._timer is not None)
            worker.clock.advance(GATHER_MS)
            await until(lambda: offsets(worker, worker.names.batches) == [2, 0, 2])
        await until(lambda: offsets(worker, worker.names.batches) == [2, 1, 2])
        assert names_in(worker.store) == {id_in(0): "newer", id_in(1): "new", id_in(2): "newer"}

        await worker.work("applier", SLOW_ALONE_MS)
        worker.clock.advance(100)
        change(worker, range(3))
        with spy(worker.source, "loads") as load:
            await worker.work("applier")
        assert load.call_count == 1


@story
async def test_the_fence_refuses_a_cycle_that_was_taken_back_and_wakes_with_old_documents(tmp_path):
    async with running(tmp_path) as worker:
        with holding(worker.source, id_in(1), times=1) as held:
            change(worker, range(3), "old")
            worker.broker.deliver(worker.dispatchers["applier"])
            await until(lambda: held)
            change(worker, range(3), "new")
            await worker.work("applier", SLOW_MS)
            worker.outcomes.clear()
        await until(lambda: worker.outcomes)

        assert set(names_in(worker.store).values()) == {"new"}
        assert isinstance(worker.outcomes[0].error, Conflict)


@pytest.mark.parametrize("fault", ["its fence moves", "its load fails"])
@story
async def test_one_partitions_fault_holds_up_no_other(tmp_path, fault):
    async with running(tmp_path) as worker:
        load, partitions, faults = worker.source.loads, worker.store.partitions, []

        def faulty(type_name, ids):
            if id_in(1) in ids and len(faults) < 2:
                faults.append(ids)
                if fault == "its load fails":
                    raise Outage("source", "one connection broke")
                partitions.commit({1: partitions.fences()[1]}, [])
            return load(type_name, ids)

        change(worker, range(3))
        with patch.object(worker.source, "loads", faulty):
            await worker.work("applier")
        assert list(map(len, faults)) == [3, 1]
        assert offsets(worker, worker.names.batches) == [1, fault == "its fence moves", 1]

        await worker.work("applier", 100)
        assert (offsets(worker, worker.names.batches), worker.health.troubles) == ([1, 1, 1], [])


@pytest.mark.parametrize(
    ("sizes", "alone", "not_before", "workers", "chosen"),
    [
        pytest.param([10, 10, 10], [], 0, 5, [0, 1, 2], id="a trickle shares"),
        pytest.param([10, 10, 10], [], 101, 5, [], id="but not right after the last cycle"),
        pytest.param([10, FULL_BYTES, 10], [], 101, 5, [0, 1], id="a full cycle does not wait"),
        pytest.param([10, 10, 10], [1], 101, 5, [1], id="nor does a partition that goes alone"),
        pytest.param([10, 10, 10], [1], 101, 1, [], id="unless it would take the last worker from an earlier one"),
        pytest.param([10, 10, 10], [1], 0, 5, [0, 2], id="it does not go before those that need not wait"),
        pytest.param([10, 10, 10], [0], 0, 1, [0], id="and they do not go before it"),
    ],
)
def test_which_partitions_go_next(sizes, alone, not_before, workers, chosen):
    ready = [
        PartitionQueue(n, None, Cursor(n, 0), bytes=size, alone_until=200 * (n in alone))
        for n, size in enumerate(sizes)
    ]
    assert [one.partition for one in next_cycle(ready, workers, 100, not_before)] == chosen
