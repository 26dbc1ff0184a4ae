"""Notices DDL that changes rows or values without writing them, and orders a compare of the types concerned."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog

from agents.monitors.definitions import DefinitionMonitor
from agents.monitors.source import POLL_SECONDS
from agents.rules.retry import repair
from agents.runtime.context import Context
from db.source.inspector import SourceInspector
from db.source.inspector.signatures import Signature
from db.store import Store
from db.store.source_memory import SourceChange
from schemas.clock import now_ms
from schemas.errors import BadData, Conflict, Outage

log = structlog.get_logger()

_SLOWEST_POLL_SECONDS = 15.0
# The shares of the time that reading the catalogue may take: of this worker's core, and of the source's.
_CPU_SHARE, _SOURCE_SHARE = 0.004, 0.04


@dataclass
class SignatureMonitor:
    """Compares the types whose signature has changed. Their columns are taken up first, because `wait` relies on it."""

    context: Context
    inspector: SourceInspector
    store: Store
    definitions: DefinitionMonitor
    _seen: Mapping[str, Signature] = field(default_factory=dict)
    # The types whose signature the store is known to have as in `_seen`.
    _noted: set[str] = field(default_factory=set)
    _pauses: deque[float] = field(default_factory=lambda: deque([0.0], maxlen=3))

    def seconds_between_checks(self) -> float:
        """Longer where the catalogue is always slow to read, and not just once."""
        return min(max(POLL_SECONDS, min(self._pauses)), _SLOWEST_POLL_SECONDS)

    def follow(self) -> None:
        began, cpu_began = time.monotonic(), time.thread_time()
        try:
            present = self.inspector.signatures()
        except (Outage, BadData):
            # Workers must come to agree on the definitions, whatever the source does.
            self.definitions.follow()
            raise
        cpu, elapsed = time.thread_time() - cpu_began, time.monotonic() - began
        self._pauses.append(max(cpu / _CPU_SHARE, elapsed / _SOURCE_SHARE))
        changed = (
            set() if present is self._seen else {name for name in present if present[name] != self._seen.get(name)}
        )
        self._seen, self._noted = present, self._noted - changed
        self.definitions.follow(changed)
        if names := self.definitions.in_force() - self._noted:
            self._note(names)
        self._noted = set(self.definitions.in_force())

    def _note(self, names: set[str]) -> None:
        known, policy = self.store.source_memory.signatures(), self.context.settings.retry_policy
        # Again, since another worker may have noted a later state than the one that we saw.
        if self.inspector.signatures() is not self._seen:
            raise Conflict("the source's catalogue is changing")
        remembered = {name: self._seen[name].to_remember(known.get(name)) for name in sorted(names)}
        remembered = {name: one for name, one in remembered.items() if one != known.get(name)}
        changes = {
            name: change
            for name in remembered
            if name in known and (change := self._seen[name].change_since(known[name], self.inspector.holds_rows))
        }
        now = now_ms()
        # DDL waits for the transactions that are open, but a dump's rows come after its tables.
        scans = [
            scan for name, one in changes.items() for scan in repair(name, one.reason, now, policy, not one.replaced)
        ]
        replaced = [SourceChange(f"In the source, {one.reason}.", now) for one in changes.values() if one.replaced]
        if remembered:
            self.store.source_memory.swap_signatures(known, remembered, scans, next(iter(replaced), None))
        for name, change in changes.items():
            log.info("The source has changed under a type", type=name, reason=change.reason)
