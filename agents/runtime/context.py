"""Who a worker is, and what changes under it while it runs. It holds no connection."""

import os
import secrets
import socket
from collections.abc import Collection
from typing import Literal

from agents.settings import AgentSettings
from schemas.clock import now_ms
from topics.catalogue import Catalogue
from topics.cluster import Layout, Topic

Role = Literal["batcher", "applier", "retrier", "relay"]


class Context:
    def __init__(self, settings: AgentSettings, roles: Collection[Role]) -> None:
        # Replaced whole when a live setting changes, so read it afresh for each piece of work.
        self.settings = settings
        self.roles = sorted(roles)
        self.has_store = "applier" in roles or "retrier" in roles
        self.worker_id = f"{socket.gethostname()[:64]}-{os.getpid()}-{secrets.token_hex(3)}"
        self.started_at = now_ms()
        self.names = Catalogue(settings.kafka)
        self.layout: Layout = {}
        # The topics and the live settings are known.
        self.connected = False
        # The source and the store have been checked too.
        self.started = False
        # The first fill is complete, and the store holds nothing that the settings exclude.
        self.ready = False

    @property
    def batch_topic(self) -> Topic:
        return self.layout[self.names.batches]
