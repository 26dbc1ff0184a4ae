"""Keeps a group's marks in a second group, which nobody joins.

The first group's metadata has no room: workers of release 1 take anything but the topic's id for another topic.
"""

import time
from contextlib import suppress

from confluent_kafka import Consumer, KafkaException, TopicPartition

from schemas.marks import Mark, as_text

_INTERVAL_SECONDS = 0.1


class MarkCommits:
    """For one thread. A commit that is lost only makes the next owner read a little again."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._unsent: dict[tuple[str, int], TopicPartition] = {}
        self._sent_at = 0.0

    def add(self, partition: tuple[str, int], offset: int, topic_id: str, mark: Mark | None) -> None:
        self._unsent[partition] = TopicPartition(*partition, offset, metadata=f"{topic_id} {as_text(mark)}")

    def send_if_due(self) -> None:
        if self._unsent and time.monotonic() > self._sent_at + _INTERVAL_SECONDS:
            self._send()

    def close(self) -> None:
        if self._unsent:
            self._send()
        self._consumer.close()

    def _send(self) -> None:
        with suppress(KafkaException):
            self._consumer.commit(offsets=list(self._unsent.values()), asynchronous=True)
            self._unsent.clear()
            # Serves the callbacks, which would otherwise queue for ever.
            self._consumer.consume(100, 0)
        self._sent_at = time.monotonic()
