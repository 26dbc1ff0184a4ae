"""Notices topics that were deleted, created again or given more partitions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from agents.reconcile.gaps import repair_gap
from agents.runtime.context import Context
from db.store import Store
from db.store.replica import Identity
from schemas.clock import now_ms
from schemas.errors import Outage, Refused
from topics.cluster import Cluster, Layout
from topics.placement import partition_of

log = structlog.get_logger()


@dataclass
class TopicMonitor:
    context: Context
    cluster: Cluster
    # Starts the producer and the consumers afresh.
    rejoin: Callable[[], None]

    def adopt(self, store: Store) -> Identity:
        """The store's identity. A new store notes the log's end now, before its fill begins."""
        context, topic = self.context, self.context.batch_topic
        name = context.settings.replica.name
        if store.identity_of(name) is None:
            ends = self.cluster.ends(context.names.batches, range(topic.partitions))
            store.replica.establish(name, topic.id, ends, self._input_ids(context.layout), now_ms())
        identity = store.identity_of(name)
        assert identity is not None
        return identity

    def align(self, store: Store) -> None:
        context = self.context
        old = store.replica.identity()
        if old is None or old.follows(*context.batch_topic, self._input_ids(context.layout)):
            return
        # Asked after reading the store, so that we never undo what a better-informed worker has done.
        layout = self._present_layout()
        topic, inputs = layout[context.names.batches], self._input_ids(layout)
        if old.follows(*topic, inputs):
            return
        new = replace(old, topic_id=topic.id, partitions=topic.partitions, input_topics=old.input_topics | inputs)
        place = partial(partition_of, partitions=topic.partitions)
        follow = partial(store.replica.follow_topics, old, new, place=place)
        if gap := self._why_repair(old, new):
            repair_gap(store, context.settings.retry_policy, gap, follow)
        else:
            follow([])

    def _present_layout(self) -> Layout:
        try:
            return self.cluster.ensure_topics()
        except Refused as refusal:
            # The topic was there when we started, so whoever deleted it may be about to create it again.
            raise Outage("broker", str(refusal)) from None

    def _why_repair(self, old: Identity, new: Identity) -> str | None:
        batches = self.context.names.batches
        if old.topic_id != new.topic_id:
            return f"{batches} is a new topic, so the old one's unread records are lost"
        if old.partitions != new.partitions:
            return f"{batches} has gone from {old.partitions} to {new.partitions} partitions"
        replaced = [name for name, topic_id in old.input_topics.items() if new.input_topics[name] != topic_id]
        return f"{replaced[0]} is a new topic, so the old one's unread records are lost" if replaced else None

    def watch(self) -> None:
        context = self.context
        old, new = context.layout, self._present_layout()
        if new == old:
            return
        changed = sorted(name for name in old | new if old.get(name) != new.get(name))
        log.warning("Topics have changed; joining the groups again", topics=changed)
        context.layout = new
        self.rejoin()

    def _input_ids(self, layout: Layout) -> dict[str, str]:
        return {name: layout[name].id for name in self.context.names.inputs if name in layout}
