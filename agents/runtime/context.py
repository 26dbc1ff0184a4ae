"""What the agents of one worker share."""

import asyncio
import os
import secrets
import socket
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

from agents.runtime.health import Health
from agents.runtime.scheduler import PeriodicTask, Scheduler
from agents.settings import AgentSettings
from db.source import Source
from db.store import Store
from schemas.clock import now_ms
from topics.cluster import Cluster, Layout, Topic
from topics.control import Control
from topics.producer import Outgoing, RecordProducer

Role = Literal["batcher", "applier", "retrier", "relay"]


class Context:
    def __init__(self, settings: AgentSettings, roles: Collection[Role]) -> None:
        # Replaced whole when a live setting changes, so read it afresh for each piece of work.
        self.settings = settings
        self.roles = sorted(roles)
        self.worker_id = f"{socket.gethostname()[:64]}-{os.getpid()}-{secrets.token_hex(3)}"
        self.started_at = now_ms()
        self.health = Health()
        self.scheduler = Scheduler(self.health, self._may_run, self.fail)
        self.cluster = Cluster(settings.kafka)
        self.names = self.cluster.names
        self.producer = RecordProducer(self.cluster.clients)
        self.layout: Layout = {}
        # The topics and the live settings are known.
        self.connected = False
        # The source and the store have been checked too.
        self.started = False
        # The first fill is complete, and the store holds nothing that the settings exclude.
        self.ready = False
        self._loop = asyncio.get_running_loop()
        self.failure: asyncio.Future[BaseException] = self._loop.create_future()

    @property
    def has_store(self) -> bool:
        return "applier" in self.roles or "retrier" in self.roles

    @property
    def batch_topic(self) -> Topic:
        return self.layout[self.names.batches]

    @cached_property
    def source(self) -> Source:
        return Source(self.settings.source, self.settings.types)

    @cached_property
    def store(self) -> Store:
        return Store(self.settings.store)

    @cached_property
    def control(self) -> Control:
        return Control(self.cluster)

    def check_ready(self) -> None:
        identity = self.store.replica.identity()
        self.ready = bool(identity and identity.filled) and self.store.definitions.in_force(self.settings.held_types)

    async def send(self, records: Sequence[Outgoing]) -> None:
        """Returns once the broker has confirmed them all. Raises Outage."""
        await asyncio.wrap_future(self.producer.send(records))

    def fail(self, error: BaseException) -> None:
        """Stop the worker. May be called from any thread."""

        def keep_first() -> None:
            if not self.failure.done():
                self.failure.set_result(error)

        self._loop.call_soon_threadsafe(keep_first)

    def _may_run(self, task: PeriodicTask) -> bool:
        return self.started if task.needs_start else self.connected
