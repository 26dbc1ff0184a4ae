"""Warns, again and again, while dead letters are open."""

import logging
from itertools import islice

import structlog

from agents.runtime.context import Context
from agents.runtime.scheduler import PeriodicTask
from db.scratch import Scratch
from schemas.clock import now_ms
from topics.dead_letters import OpenLetters, is_unreadable_record

log = structlog.get_logger()

_COUNT_EVERY_MS = 5_000


class DeadLetterMonitor:
    """An applier counts its replica's letters in the store; a batcher counts unreadable records in the topic."""

    def __init__(self, context: Context) -> None:
        self.objects = 0
        self.records = 0
        self._context = context
        self._unreadable: OpenLetters | None = None
        self._topic_id = ""
        self._warned_at = 0
        context.scheduler.add(PeriodicTask(self._remind, self._seconds_between_counts))

    def _seconds_between_counts(self) -> float:
        return min(_COUNT_EVERY_MS, self._context.settings.dead_letters.log_interval_ms) / 1000

    def _remind(self) -> None:
        context, now = self._context, now_ms()
        if "applier" in context.roles:
            self.objects = context.store.waiting.count("dead")
        if "batcher" in context.roles:
            self.records = len(self._follow_topic())
        if self.objects + self.records and now >= self._warned_at + context.settings.dead_letters.log_interval_ms:
            self._warned_at = now
            log.warning("Dead letters are open; see `restock dlq list`", objects=self.objects, records=self.records)
            if log.is_enabled_for(logging.DEBUG):
                self._list()

    def _follow_topic(self) -> OpenLetters:
        topic = self._context.layout[self._context.names.dead_letters]
        if self._unreadable is None or topic.id != self._topic_id:
            if self._unreadable is not None:
                self._unreadable.close()
            self._unreadable = OpenLetters(self._context.cluster, topic.partitions, is_unreadable_record, Scratch())
            self._topic_id = topic.id
        self._unreadable.catch_up()
        return self._unreadable

    def _list(self, most: int = 1000) -> None:
        for one in self._context.store.waiting.page("dead", None, most) if self.objects else ():
            log.debug("Open dead letter", type=one.type, id=one.id, attempts=one.attempts, reason=one.reason)
        for letter in islice(self._unreadable or (), most):
            log.debug("Open dead letter", origin=str(letter.origin), attempts=letter.attempts, reason=letter.reason)
