"""Reads the change feed for requests. Those that wait share one poll, and those at one cursor share one read."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from agents.settings import BatchSettings
from db.store import Store
from pipeline.operations.feed import FeedQuery, read_page
from pipeline.operations.feed_cursor import FeedCursor
from pipeline.web.store_reads import StoreReads, not_yet
from schemas.changes import LogPosition

MAX_WAITING = 10_000
_POLL_SECONDS, _IDLE_POLL_SECONDS, _IDLE_AFTER_SECONDS = 0.02, 0.05, 2.0
_LEAST_PAUSE_SECONDS = 0.001
# More would only take the GIL from the applier.
_READS_AT_ONCE = 2
_QUEUE_SECONDS = 20.0
NO_CHANGES = msgspec.Raw(b"[]")


class EncodedPage(NamedTuple):
    changes: msgspec.Raw
    cursor: FeedCursor


@dataclass
class _Poll:
    """One read of the log's ends. It began after its requests came, so no page is older than what they have."""

    ends: LogPosition
    pages: "dict[FeedQuery, asyncio.Task[EncodedPage]]" = field(default_factory=dict)


@dataclass
class FeedReads:
    """For the event loop. A read raises LogGap or Outage."""

    store: Store
    reads: StoreReads
    batch: Callable[[], BatchSettings] = BatchSettings
    is_closing: bool = False
    # Each with its cursor and its deadline.
    _waiting: "dict[asyncio.Future[_Poll], tuple[FeedCursor, float]]" = field(default_factory=dict)
    _poller: "asyncio.Task[None] | None" = None
    _written: asyncio.Event = field(default_factory=asyncio.Event)
    _turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_READS_AT_ONCE))

    def wake(self) -> None:
        """This worker has written."""
        self._written.set()

    async def present(self) -> FeedCursor:
        return FeedCursor.at(await self.reads.run(self.store.changes.ends))

    async def next_page(self, query: FeedQuery, seconds: float) -> EncodedPage:
        """It waits so long for a change. A reader that has just caught up is told so at once."""
        deadline, was_behind = time.monotonic() + seconds, not (query.cursor and query.cursor.caught_up)
        while True:
            if seconds and query.cursor and query.cursor.caught_up:
                page = await self._when_changed(query, query.cursor, deadline)
            else:
                page = await self._read(query, None)
            is_news = page.changes != NO_CHANGES or (was_behind and page.cursor.caught_up)
            if is_news or self.is_closing or time.monotonic() >= deadline:
                return page
            query = query._replace(cursor=page.cursor)

    async def _when_changed(self, query: FeedQuery, cursor: FeedCursor, deadline: float) -> EncodedPage:
        if len(self._waiting) >= MAX_WAITING:
            raise not_yet(f"{MAX_WAITING} requests are waiting for changes already. Ask another worker.")
        waiter: asyncio.Future[_Poll] = asyncio.get_running_loop().create_future()
        self._waiting[waiter] = cursor, deadline
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            poll = await waiter
        finally:
            self._waiting.pop(waiter, None)
        if cursor == FeedCursor.at(poll.ends):
            return EncodedPage(NO_CHANGES, cursor)
        if query not in poll.pages:
            poll.pages[query] = asyncio.create_task(self._read(query, poll.ends))
        return await asyncio.shield(poll.pages[query])

    async def _poll(self) -> None:
        """Another worker may be the one to write, so only the store can tell."""
        last, changed_at, was_ours = None, 0.0, False
        while waiting := dict(self._waiting):
            is_woken = self._written.is_set()
            self._written.clear()
            try:
                poll = _Poll(await self.reads.run(self.store.changes.ends))
            except Exception as error:
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_exception(error)
            else:
                end, now = FeedCursor.at(poll.ends), time.monotonic()
                for waiter, (cursor, deadline) in waiting.items():
                    if (cursor != end or now >= deadline or self.is_closing) and not waiter.done():
                        waiter.set_result(poll)
                if end != last:
                    last, changed_at, was_ours = end, now, is_woken or self._written.is_set()
            pause = _POLL_SECONDS if was_ours else self.batch().pause_seconds(_POLL_SECONDS)
            await self._until_written(
                _IDLE_POLL_SECONDS if time.monotonic() > changed_at + _IDLE_AFTER_SECONDS else pause
            )

    async def _until_written(self, seconds: float) -> None:
        # For the cycle's other partitions, which wake us too.
        await asyncio.sleep(_LEAST_PAUSE_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._written.wait()

    async def _read(self, query: FeedQuery, ends: LogPosition | None) -> EncodedPage:
        def read() -> EncodedPage:
            page = read_page(self.store, query, ends)
            return EncodedPage(msgspec.Raw(msgspec.json.encode(page.changes)), page.cursor)

        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise not_yet("The store is too slow for the feed's readers. Try again, or ask another worker.") from None
        try:
            return await self.reads.run(read)
        finally:
            self._turns.release()
