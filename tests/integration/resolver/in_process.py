"""The decoder, the resolver, the apply cycle and the fan-outs of one replica, called in turn with no broker."""

import json
from itertools import count

from agents.apply.cycle import ApplyCycle, PartitionWork
from agents.decoding import RecordDecoder, cache_decoder
from agents.resolve.fan_outs import FanOutRunner
from agents.resolver import Resolver
from agents.runtime.context import Context
from agents.runtime.health import Health
from agents.settings import AgentSettings
from db.routing.path_index import PathIndex
from db.source import Source
from schemas.clock import now_ms
from schemas.messages import BatchMessage
from tests.support.harness import Sql
from tests.support.samples import record
from tests.support.stores import open_store
from topics.consumer import Partition
from topics.placement import refreshes_of


class InProcess:
    """No comparison ever runs here, so a document is right only if its change was routed."""

    def __init__(self, source_url, store_url, types, **sections):
        self.settings = AgentSettings.model_validate({"source": {"url": source_url}, "types": types} | sections)
        self.source, self.store = Source(self.settings.source, self.settings.types), open_store(store_url)
        self.store.replica.establish("default", "topic", {0: 0}, {}, 0)
        self.store.definitions.declare(self.settings.types)
        for name in types:
            self.store.definitions.adopt(self.source.shape(name), self.store.definitions.all()[name], [])
        self.store.replica.mark_filled()

        context, self.paths = Context(self.settings, ["batcher"]), PathIndex(self.source, self.settings.types)
        self.decoder = RecordDecoder(
            cache_decoder(self.settings, lambda: self.decoder.paths), context.names, self.paths
        )
        self.resolver = Resolver(context, self.paths, lambda: False)
        self.steps_left = 0
        self.runner = FanOutRunner(context, self.paths, self.store, Health(), self._may_step, self._apply)
        self._sql, self._offsets, self.letters, self._batches = Sql(store_url), count(), [], []
        for name in types:
            self.store.pending.order(refresh=refreshes_of(name, self.source.scan(name, None, 100_000).loaded.ids, 1))
        self._apply()
        self.compared()

    def send(self, *messages, key=None):
        """One window. Returns what the resolver made of it."""
        resolved = self.batch(*messages, key=key)
        self.apply_batches()
        return resolved

    def batch(self, *messages, key=None):
        records = [
            record(json.dumps(one).encode(), key and json.dumps(key).encode(), offset=at)
            for at, one in enumerate(messages)
        ]
        groups, unresolved, letters = self.decoder.decode(Partition("cache", 0), "topic", records)
        self.letters += letters
        resolved = self.resolver.resolve(unresolved)
        for group in (groups := groups + resolved.groups):
            group.offsets = [next(self._offsets)] * len(group.ids)
        self._batches += [BatchMessage("b", 0, 1, "cache", "topic", 0, -1, groups)]
        self._batches += [BatchMessage("f", 0, 1, "cache", "topic", 0, -1, fan_out=one) for one in resolved.fan_outs]
        return resolved

    def apply_batches(self):
        while self._batches:
            self._apply(self._batches.pop(0))

    def run_fan_outs(self, steps=1000):
        self.steps_left = steps
        self.runner.run_due()

    def compared(self):
        """The types for which a comparison has been ordered since the last call."""
        names = {name for (name,) in self._sql("SELECT type FROM restock_scans")}
        self._sql("DELETE FROM restock_scans")
        return names

    def objects(self, type_name):
        rows = self._sql("SELECT id, document FROM restock_objects WHERE type = :type", {"type": type_name})
        return {id_: json.loads(document) for id_, document in rows}

    def close(self):
        self.source.close()
        self.store.close()

    def _may_step(self):
        self.steps_left -= 1
        return self.steps_left >= 0

    def _apply(self, batch=None):
        while (state := self.store.partitions.states()[0]).has_refreshes or batch:
            work = PartitionWork(state, [(state.position, batch)] if batch else [])
            ApplyCycle(self.source, self.store).run([work], self.settings, now_ms())
            batch = None
