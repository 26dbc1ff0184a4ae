"""Sends the retry records and dead letters that store transactions owe to Kafka."""

from dataclasses import dataclass, field

from db.store.pending import PendingWork
from topics.catalogue import Catalogue
from topics.producer import Outgoing, RecordProducer

_RECORDS_PER_SEND = 500


@dataclass
class OutboundSender:
    """Works apart from the cycles, so that they never wait for the broker."""

    pending: PendingWork
    producer: RecordProducer
    names: Catalogue
    # The partitions that owe records.
    owed: set[int] = field(default_factory=set)

    def send(self) -> None:
        for partition in list(self.owed):
            if owed := self.pending.outbound(partition, _RECORDS_PER_SEND):
                records = [Outgoing(self.names.topic(one.queue), one.key, one.value) for one in owed.values()]
                self.producer.send(records).result()
                self.pending.mark_sent(list(owed))
            if len(owed) < _RECORDS_PER_SEND:
                self.owed.discard(partition)
