"""The applier's dispatcher, which hands out the reads of all ready partitions together."""

import asyncio
from functools import partial
from itertools import accumulate

from agents.rules.pace import SLOW_MS
from agents.runtime.dispatcher import Dispatcher
from agents.runtime.partition_queue import Outcome, PartitionQueue, Read, S

# Batch records with about 15,000 objects.
FULL_BYTES = 240_000
# Under a trickle, cycles begin at least this far apart, so that each serves many partitions.
INTERVAL_MS = 3
# A window's batches arrive one after another. After a shared cycle, the first waits this long for the rest.
GATHER_MS = 8
# The next cycle waits for a running one, but no longer than this.
OVERLAP_MS = 100
# With one writer: a cycle that writes, one that is ready to, and one that loads.
CYCLES_FOR_ONE_WRITER = 3
# How long a partition goes alone after a cycle that failed or was slow, and after a slow one of its own.
ALONE_MS, SLOW_ALONE_MS = 5_000, 60_000


class CycleDispatcher(Dispatcher[S]):
    """A shared cycle that fails or is slow is taken back, and each partition goes alone for a while.

    The slow cycle is not stopped. It is like a frozen worker: if it writes after its successor, the fence refuses it.
    """

    # The store takes one transaction at a time.
    has_one_writer = False

    def __post_init__(self) -> None:
        super().__post_init__()
        # For each read in flight: from when its cycle is slow, and if that is shared, the timer that takes it back.
        self._cycles: dict[Read[S], tuple[int, asyncio.Handle | None]] = {}
        # By the first read of each cycle in flight.
        self._began: dict[Read[S], int] = {}
        self._latest: list[Read[S]] = []
        self._latest_at = self._ready_since = 0
        self._timer: asyncio.Handle | None = None

    def _next_reads(self, ready: list[PartitionQueue[S]]) -> list[Read[S]]:
        now, running = self.clock.now_ms(), any(read in self._in_flight for read in self._latest)
        # A clock that was set back must not stop the work.
        self._latest_at = min(self._latest_at, now)
        not_before = self._latest_at + (OVERLAP_MS if running else INTERVAL_MS)
        self._ready_since = min(self._ready_since or now, now) if ready else 0
        if len(self._latest) > 1 and len(ready) < min(len(self.queues), self.flow.workers.limit()):
            not_before = max(not_before, self._ready_since + GATHER_MS)
        if self.has_one_writer and (free_at := self._writer_free_at(now)):
            chosen, not_before = [], free_at
        else:
            chosen = next_cycle(ready, self.flow.workers.room, now, not_before)
        if self._timer is not None:
            self._timer.cancel()
        if not chosen:
            self._timer = self.clock.call_at(not_before, self._changed.set) if ready else None
            return []
        # Those that are left over have waited already.
        self._ready_since = now - GATHER_MS if len(chosen) < len(ready) else 0
        reads = [self._take(queue) for queue in chosen if self.flow.unacked.room]
        slow_at = now + slow_after_ms(sum(self._in_flight[read][1] for read in reads))
        timer = self.clock.call_at(slow_at, partial(self._take_back, reads)) if len(reads) > 1 else None
        self._cycles.update(dict.fromkeys(reads, (slow_at, timer)))
        self._began.update(dict.fromkeys(reads[:1], now))
        if now >= chosen[0].alone_until:
            self._latest, self._latest_at = reads, now
        return reads

    def _writer_free_at(self, now: int) -> int | None:
        """A further cycle would only wait, and is larger if it begins later. A slow one may wait for the source."""
        began = sorted(at for at in self._began.values() if at <= now < at + SLOW_MS)
        return began[-CYCLES_FOR_ONE_WRITER] + SLOW_MS if len(began) >= CYCLES_FOR_ONE_WRITER else None

    def _act_on(self, outcome: Outcome[S]) -> None:
        (slow_at, timer), now = self._cycles.pop(outcome.read), self.clock.now_ms()
        self._began.pop(outcome.read, None)
        queue, slow = self._in_flight[outcome.read][0], now >= slow_at
        if outcome.error is not None or slow:
            queue.alone_until = max(queue.alone_until, now + (SLOW_ALONE_MS if slow and timer is None else ALONE_MS))
        if timer is not None:
            timer.cancel()
            # Alone, each partition shows whether the error was its own.
            outcome = outcome if outcome.error is None else Outcome(outcome.read, run_at=0)
        super()._act_on(outcome)

    def _take_back(self, reads: list[Read[S]]) -> None:
        for read in reads:
            self._act_on(Outcome(read, run_at=0))


def slow_after_ms(batch_bytes: int) -> int:
    """A backlog's cycles are large. One that was taken back for that alone would read the source twice."""
    return SLOW_MS * (1 + min(3, 4 * batch_bytes // FULL_BYTES))


def next_cycle(ready: list[PartitionQueue[S]], most: int, now: int, not_before: int) -> list[PartitionQueue[S]]:
    """Up to `most` of the partitions, which are in the order in which they became ready. None if they should wait."""
    # Finding where to start asks the broker, which the others need not wait for.
    alone = {one: None for one in ready if now < one.alone_until or one.cursor is None}
    if not ready or ready[0] in alone:
        return ready[:1]
    sharing = [one for one in ready if one not in alone][:most]
    for count, size in enumerate(accumulate(one.bytes for one in sharing), 1):
        if size >= FULL_BYTES:
            # Under a backlog waiting gains nothing, and one cycle can load while another writes.
            return sharing[:count]
    # While they wait, a later partition may pass them, but not take the last worker.
    return sharing if now >= not_before else list(alone)[: min(1, most - 1)]
