"""The mark of a partition that has moved to another worker is checked once, and then forgotten."""

import asyncio
from unittest.mock import Mock

import pytest

from agents.monitors.former_partitions import FormerPartitionMonitor
from schemas.errors import Outage
from schemas.marks import Mark
from tests.support.stores import TOPIC_ID
from tests.unit.worker import running, until
from topics.consumer import Partition
from topics.gaps import Place, Start

MARK = Mark(7, 1, 1)
LOST = Start(8, None, "lost its tail", rewound=True)


async def lose_partition(worker, answers):
    dispatcher, partition = worker.dispatchers["batcher"], Partition(worker.names.cache_messages, 1)
    dispatcher.queues[partition].cursor.mark = MARK
    dispatcher.revoked(partition)
    await until(dispatcher.former_marks)
    return FormerPartitionMonitor(worker.context, Mock(starts=Mock(side_effect=answers)), dispatcher, Mock()), partition


@pytest.mark.parametrize("start", [LOST, Start(8, MARK)])
def test_it_outlasts_an_outage_and_orders_one_repair_at_most(tmp_path, start):
    async def story():
        async with running(tmp_path) as worker:
            monitor, partition = await lose_partition(worker, [Outage("broker", "gone"), {1: start}])
            monitor.check()
            with pytest.raises(Outage):
                monitor.check()
            monitor.check()
            await until(lambda: not monitor.dispatcher.former_marks())
            monitor.check()
            monitor.gaps.starts.assert_called_with(partition.topic, {1: Place.after(MARK)})
            assert [call.args for call in monitor.repair.call_args_list] == [
                (partition, TOPIC_ID, LOST)
            ] * start.rewound

            worker.broker.batcher_start = Mock(return_value=Start(0))
            monitor.dispatcher.assigned(partition)
            await until(lambda: worker.broker.batcher_start.called)
            assert worker.broker.batcher_start.call_args.args[-1] is None

    asyncio.run(story())


def test_a_partition_that_soon_comes_back_is_checked_at_its_start_instead(tmp_path):
    async def story():
        async with running(tmp_path) as worker:
            monitor, partition = await lose_partition(worker, [])
            monitor.check()
            worker.broker.batcher_start = Mock(return_value=Start(0))
            monitor.dispatcher.assigned(partition)
            await until(lambda: worker.broker.batcher_start.called)
            monitor.check()
            assert worker.broker.batcher_start.call_args.args[-1] == MARK
            assert not monitor.gaps.starts.called

    asyncio.run(story())
