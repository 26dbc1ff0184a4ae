"""Keeps recent figures of the store and the outbox, for the heartbeat and the metrics."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from agents.lifecycle import Lifecycle
from agents.runtime.scheduler import PeriodicTask
from pipeline.status.facts import LATE_MS
from pipeline.status.probes import read_outbox, read_store
from schemas.clock import now_ms
from schemas.control import HEARTBEAT_INTERVAL_MS, Heartbeat, OutboxFigures, StoreFigures, Trouble

# Counting a million waiting changes is slow, and may take only this share of the time.
_COUNTING_SHARE = 0.05


class Sampler:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self.store: StoreFigures | None = None
        self.outbox: OutboxFigures | None = None
        self._context = context = lifecycle.context
        # When each database was asked the small question that it has yet to answer.
        self._asked_at: dict[str, int] = {}
        self._count_after = 0.0
        self._sampling_store = Lock()
        seconds = HEARTBEAT_INTERVAL_MS / 1000
        if "applier" in context.roles:
            context.scheduler.add(PeriodicTask(self._sample_store, seconds))
        # Appliers too, or no one would see the outbox grow when the relay is gone.
        if {"applier", "relay"} & set(context.roles):
            context.scheduler.add(PeriodicTask(self._sample_outbox, seconds))
        lifecycle.heartbeat_monitor.contributors.append(self._contribute)

    def hanging(self) -> list[Trouble]:
        """A database that has frozen is named long before its statements time out."""
        return [
            Trouble(f"{part}_down", f"{part}.url has not answered for {(now_ms() - since) // 1000} s", since)
            for part, since in self._asked_at.copy().items()
            if now_ms() - since >= LATE_MS
        ]

    def refresh(self) -> None:
        """Ask the store now, unless it is being asked already. Raises Outage."""
        if self._context.started and "applier" in self._context.roles and not self._sampling_store.locked():
            self._sample_store()

    def _sample_store(self) -> None:
        with self._sampling_store:
            self._read_store()

    def _read_store(self) -> None:
        with self._asking("store"):
            identity = self._context.store.replica.identity()
        if identity is not None and (started := time.monotonic()) >= self._count_after:
            self.store = read_store(self._context.store, identity, self.store)
            self._count_after = started + min(30, (time.monotonic() - started) / _COUNTING_SHARE)

    def _sample_outbox(self) -> None:
        with self._asking("source"):
            self.outbox = read_outbox(self._context.source.database)

    @contextmanager
    def _asking(self, part: str) -> Iterator[None]:
        self._asked_at[part] = now_ms()
        try:
            yield
        finally:
            del self._asked_at[part]

    def _contribute(self, heartbeat: Heartbeat) -> None:
        heartbeat.store, heartbeat.outbox = self.store, self.outbox
        heartbeat.troubles = [*heartbeat.troubles, *self.hanging()]
