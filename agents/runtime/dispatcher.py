"""Connects a feed to a Faust channel: one read in flight for each partition, within the flow limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import faust

from agents.runtime.context import Context
from agents.runtime.partition_queue import MAX_READ_BYTES, Lane, Read, S, size_of
from schemas.clock import now_ms
from schemas.errors import BadData, Conflict, Outage
from schemas.messages import Record
from topics.budget import Budget
from topics.consumer import Cursor, Feed, Place

R = TypeVar("R")

_MAX_BACKOFF_MS = 2_000


@dataclass
class Limits:
    """Functions, because most of these are live settings."""

    workers: Callable[[], int]
    # Records read but not yet given to a worker.
    queued: Callable[[], int]
    # Records given to workers and not yet handled.
    unacked: Callable[[], int]
    read_size: Callable[[], int]
    after_read: Callable[[int], None] = lambda count: None


class Stage(Generic[S]):
    def __init__(
        self,
        app: faust.App,
        context: Context,
        name: str,
        group: str,
        topics: list[str],
        limits: Limits,
        new_state: Callable[[], S],
    ) -> None:
        self.name = name
        self.channel = app.channel()
        self.lanes: dict[Place, Lane[S]] = {}
        self.limits = limits
        self.workers = Budget(lambda: max(1, limits.workers()))
        self.queued = Budget(limits.queued)
        self.unacked = Budget(limits.unacked)
        # An equal share for each stage, so that an applier in an outage cannot starve the batcher beside it.
        shares = len(set(context.roles) - {"relay"})
        self.bytes = Budget(lambda: max(1, context.settings.flow.max_bytes // shares))
        self.records_read = 0
        self.records_handled = 0
        # Of recent records. It starts high, so that the first read is careful.
        self.mean_record_bytes = 16_384.0
        self.draining = False
        self.feed = Feed(context.cluster.clients, group, topics, self)
        self._context = context
        self._new_state = new_state
        self._loop = asyncio.get_running_loop()
        self._ready: dict[Lane[S], None] = {}
        self._changed = asyncio.Event()
        app.task(traced=False)(self._dispatch)

    # For the agent.

    async def handle(self, read: Read[S], work: Callable[[Read[S]], Awaitable[list[R]]]) -> list[R]:
        """Do the work. What it leaves unhandled, in an outage too, stays first in the lane."""
        lane, activity = read.lane, self._activity(read.lane)
        self._context.chores.note_work()
        try:
            results = [] if lane.revoked else await work(read)
        except Conflict:
            results = []
            self._want(lane)
        except (Outage, BadData) as outage:
            results = []
            self._context.vitals.report_outage(activity, outage)
            lane.failures += 1
            lane.rest_until(now_ms() + min(_MAX_BACKOFF_MS, 50 << min(lane.failures, 10)))
        else:
            self._context.vitals.clear(activity)
            lane.failures = 0
        self._release(read)
        return results

    def seek(self, lane: Lane[S], offset: int | None) -> None:
        """Forget what was read, and read on from this offset. With None, the agent must place the lane again."""
        self._give_back(len(lane.records), lane.bytes)
        lane.records, lane.bytes = [], 0
        lane.cursor = None if offset is None else Cursor(lane.place, offset)
        if lane.cursor is not None and not lane.revoked:
            lane.next_offset = lane.acknowledged = lane.cursor.offset
            self.feed.seek(lane.cursor)

    def acknowledge(self, lane: Lane[S], offset: int) -> None:
        """Move the group's offset. Call it only when the work before `offset` is durable."""
        if lane.cursor is not None:
            lane.acknowledged = offset
            self.feed.commit(lane.cursor, offset, lane.topic_id)

    # For the worker.

    def wake_all(self) -> None:
        for lane in self.lanes.values():
            lane.resting = False
            lane.wake()
        self.feed.nudge()

    async def drain(self, deadline: float) -> None:
        """Stop reading, finish what was read until the monotonic deadline, and leave the group."""
        self.draining = True
        self.wake_all()
        while time.monotonic() < deadline and any(self._working(lane) for lane in self.lanes.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await asyncio.to_thread(self.feed.close, 2.0)

    # For the feed, in its thread.

    def assigned(self, place: Place) -> None:
        self._loop.call_soon_threadsafe(self._add_lane, place)

    def revoked(self, place: Place) -> None:
        self._loop.call_soon_threadsafe(self._remove_lane, place)

    def read(self, cursor: Cursor, records: Sequence[Record], next_offset: int) -> None:
        size = size_of(records)
        if records:
            self.mean_record_bytes = max(1, size / len(records))
        self.queued.take(len(records))
        self.bytes.take(size)
        self._loop.call_soon_threadsafe(self._arrive, cursor, records, next_offset, size)

    def failed(self, error: BaseException) -> None:
        self._context.fail(error)

    def room(self) -> int:
        synchronous = self.limits.workers() == 0
        if self.draining or (synchronous and (self.queued.used or self.unacked.used)):
            return 0
        # A lane takes one read at a time, so reading further ahead would only move the backlog into memory.
        useful = max(0, (len(self.lanes) + 1) * MAX_READ_BYTES - self.bytes.used)
        fitting = -int(-min(self.bytes.room, useful) // self.mean_record_bytes)
        return min(self.limits.read_size(), self.queued.room, fitting)

    def got(self, count: int) -> None:
        self.limits.after_read(count)

    # On the event loop.

    async def _dispatch(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            for lane in list(self._ready):
                if not (self.workers.room and self.unacked.room) or self._context.failure.done():
                    break
                if lane in self._ready and not lane.busy:
                    await self.channel.put(self._begin(lane))  # type: ignore[arg-type]

    def _begin(self, lane: Lane[S]) -> Read[S]:
        del self._ready[lane]
        lane.cancel_alarm()
        lane.busy = True
        read = lane.take(self.unacked.room)
        self.workers.take(1)
        self.unacked.take(len(read.records))
        self._give_back(len(read.records), 0)
        return read

    def _release(self, read: Read[S]) -> None:
        lane = read.lane
        left = read.records[read.handled :] if read.cursor is lane.cursor else []
        size = size_of(left)
        lane.records[:0] = left
        lane.bytes += size
        lane.busy = False
        self.records_handled += len(read.records) - len(left)
        self.queued.take(len(left))
        self.unacked.give(len(read.records))
        self.workers.give(1)
        self._give_back(0, read.bytes - size)
        # Faust keeps each agent's last value alive.
        read.records = []
        if lane.resting:
            self._ready.pop(lane, None)
        elif lane.records:
            self._want(lane)
        if lane.revoked:
            self._context.vitals.clear(self._activity(lane))
        self._changed.set()

    def _arrive(self, cursor: Cursor, records: Sequence[Record], next_offset: int, size: int) -> None:
        lane = self.lanes.get(cursor.place)
        if lane is None or lane.cursor is not cursor:
            self._give_back(len(records), size)
            return
        self.records_read += len(records)
        lane.records += records
        lane.bytes += size
        lane.next_offset = next_offset
        lane.wake()

    def _add_lane(self, place: Place) -> None:
        self.lanes[place] = Lane(place, self._new_state(), self._want)
        self.lanes[place].wake()

    def _remove_lane(self, place: Place) -> None:
        lane = self.lanes.pop(place)
        lane.revoked = True
        lane.cancel_alarm()
        self._ready.pop(lane, None)
        self.seek(lane, None)
        self._context.vitals.clear(self._activity(lane))

    def _want(self, lane: Lane[S]) -> None:
        if not lane.revoked:
            self._ready[lane] = None
            self._changed.set()

    def _give_back(self, records: int, size: int) -> None:
        self.queued.give(records)
        self.bytes.give(size)
        self.feed.nudge()

    def _working(self, lane: Lane[S]) -> bool:
        return not lane.failures and (lane.busy or lane in self._ready)

    def _activity(self, lane: Lane[S]) -> str:
        return f"{self.name} {lane.place.topic}[{lane.partition}]"
