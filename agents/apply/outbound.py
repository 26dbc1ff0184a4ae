"""Sends the retry records and dead letters that store transactions owe to Kafka."""

from agents.runtime.context import Context
from agents.runtime.scheduler import TICK_SECONDS, PeriodicTask
from topics.producer import Outgoing

_RECORDS_PER_SEND = 500


class OutboundSender:
    """Works apart from the cycles, so that they never wait for the broker."""

    def __init__(self, context: Context) -> None:
        self.owed: set[int] = set()
        self._context = context
        context.scheduler.add(PeriodicTask(self._deliver, TICK_SECONDS, when=lambda: self.owed))

    def _deliver(self) -> None:
        context = self._context
        for partition in list(self.owed):
            owed = context.store.pending.outbound(partition, _RECORDS_PER_SEND)
            if owed:
                records = [Outgoing(context.names.topic(one.queue), one.key, one.value) for one in owed.values()]
                context.producer.send(records).result()
                context.store.pending.mark_sent(list(owed))
            if len(owed) < _RECORDS_PER_SEND:
                self.owed.discard(partition)
