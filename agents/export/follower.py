"""All the work of one sink in one process, a step at a time."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import structlog
from msgspec import Struct
from msgspec.structs import replace

from agents.export.cycle import ExportCycle, Exported
from agents.export.definitions import definition_of
from agents.export.scans import SinkScans
from agents.export.target import TargetClaim
from agents.rules.sinks import after_loss, restarted
from agents.settings import AgentSettings
from db.store import Store
from schemas.changes import LogGap
from schemas.clock import now_ms
from schemas.errors import Conflict, Outage, Refused
from schemas.exports import HeldSink, SinkDefinition, SinkPartition
from schemas.sinks import Flushed, Sink

log = structlog.get_logger()

_PROBE_MS = 2_000
_SCAN_MS = 100
# Several times what a worker needs to notice a restore.
_AWAIT_EPOCH_MS = 10_000


class ExportStep(Struct):
    exported: Exported | None = None
    # Another step may find more to do at once.
    has_more: bool = False


@dataclass
class SinkFollower:
    """A worker has one for each sink. The fences also let a command run one, with or without workers."""

    name: str
    sink: Sink
    store: Store
    settings: Callable[[], AgentSettings]
    # When the target was asked the small question that it has yet to answer.
    asked_at: int | None = None
    _probe_at: int = 0
    # As last read.
    _fences: dict[int, int] = field(default_factory=dict)
    # The epoch in which one went back, and until when nothing is sent in it.
    _restored: tuple[int | None, int] = (None, 0)

    @cached_property
    def _definition(self) -> SinkDefinition:
        return definition_of(self.name, self.settings())

    @cached_property
    def _cycle(self) -> ExportCycle:
        return ExportCycle(self.name, self.sink, self.store)

    @cached_property
    def _scans(self) -> SinkScans:
        return SinkScans(self.name, self.sink, self.store)

    def step(self, numbers: Collection[int]) -> ExportStep:
        """For these partitions. Raises Conflict or Outage."""
        held, owned = self._read(numbers)
        if held is None:
            return ExportStep()
        try:
            if held.marker is not None:
                return self._follow(held, owned)
            if 0 in numbers:
                TargetClaim(self.name, self.sink, self.store).make(held, self.settings())
            self._let_the_log_go(numbers)
            return ExportStep(has_more=0 in numbers and self.store.exports.held.get(self.name) != held)
        except Refused as refused:
            raise Outage("sink", str(refused)) from None
        except Outage as outage:
            self._probe_at = 0
            if outage.part == "sink":
                self._let_the_log_go(numbers)
            raise
        except Flushed as flushed:
            if held.marker is None:
                raise self.sink.outage(flushed) from None
            self._restart(held, str(flushed), after_loss)
        except LogGap as gap:
            self._restart(held, f"the change log has a gap: {gap}", _after_gap)
        return ExportStep(has_more=True)

    def _follow(self, held: HeldSink, owned: Mapping[int, SinkPartition]) -> ExportStep:
        settings, now, step = self.settings(), now_ms(), ExportStep()
        if not owned:
            return step
        # First, so that an outage is met before any document is read.
        if now >= self._probe_at:
            self._probe(held, owned)
        ends = self.store.changes.ends()
        if self._awaits_epoch(held, owned, now) and ends.epoch == held.epoch:
            return step
        work = self._cycle.find_work(held, owned, ends, now)
        if work.is_probed:
            self._probe(held, owned)
        if work.before:
            step = ExportStep(self._cycle.run(held, work, settings), has_more=work.may_leave_more(owned))
        if 0 in owned:
            step.has_more |= self._scan(held)
        return step

    def _awaits_epoch(self, held: HeldSink, owned: Mapping[int, SinkPartition], now: int) -> bool:
        """Only a restore lowers a fence. What the backup had yet to send is older than what the target has by now."""
        if any(one.fence < self._fences.get(number, 0) for number, one in owned.items()):
            self._restored = held.epoch, now + _AWAIT_EPOCH_MS
        self._fences = {number: one.fence for number, one in owned.items()}
        restored_in, until = self._restored
        return held.epoch == restored_in and now < until

    def _scan(self, held: HeldSink) -> bool:
        """Pages for a moment, and then live changes again. Returns whether there were any."""
        until, has_advanced, current = now_ms() + _SCAN_MS, False, held
        while now_ms() < until and self._scans.advance(current, self.settings().verify, now_ms()):
            has_advanced, latest = True, self.store.exports.held.get(self.name)
            if latest is None or (latest.marker, latest.definition) != (held.marker, held.definition):
                break
            current = latest
        return has_advanced

    def _probe(self, held: HeldSink, owned: Mapping[int, SinkPartition]) -> None:
        assert held.marker is not None
        self.asked_at = now_ms()
        try:
            self.sink.probe(held.marker, {number: one.acknowledged for number, one in owned.items()})
        finally:
            self.asked_at = None
        self._probe_at = now_ms() + _PROBE_MS

    def _restart(self, held: HeldSink, reason: str, rule: Callable[[HeldSink, str, int], HeldSink]) -> None:
        with self.store.exports.held.editing(self.name) as edit:
            # A worker that has woken with an old marker has found nothing new.
            if edit.held.marker != held.marker:
                return
            edit.held = rule(edit.held, reason, now_ms())
        log.warning("A sink is sent everything again", sink=self.name, reason=reason)

    def _let_the_log_go(self, numbers: Collection[int]) -> None:
        """The log is kept for a sink that is behind. Past changes.retention_ms, the sink keeps the ids itself."""
        changes, oldest_kept = self.store.changes, now_ms() - self.settings().changes.retention_ms
        with suppress(Conflict, LogGap):
            while True:
                held, owned = self._read(numbers)
                oldest = changes.backlog({number: one.position for number, one in owned.items()}).oldest_at
                if held is None or held.epoch is None or oldest is None or oldest >= oldest_kept:
                    return
                self._cycle.set_aside(held, owned, changes.ends(), oldest)

    def _read(self, numbers: Collection[int]) -> tuple[HeldSink | None, dict[int, SinkPartition]]:
        """None unless the store defines the sink as we do."""
        exports = self.store.exports
        # In this order: whoever changes the marker or the definition also moves the fences.
        owned = {number: one for number, one in exports.progress.partitions(self.name).items() if number in numbers}
        held = exports.held.get(self.name)
        return held if held and held.active and held.definition == self._definition else None, owned


def _after_gap(held: HeldSink, reason: str, now: int) -> HeldSink:
    return restarted(replace(held, epoch=None), reason, now)
