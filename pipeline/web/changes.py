"""The change feed over HTTP: long polling, and server-sent events."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import msgspec
from aiohttp import hdrs, web
from msgspec import UNSET, Struct, UnsetType

from agents.lifecycle import Lifecycle
from agents.reconcile.shared_barrier import BarrierHeld
from pipeline.operations.feed import DEFAULT_LIMIT, MAX_LIMIT, NOW, FeedChange, FeedQuery, on_one_line, require_types
from pipeline.operations.feed_cursor import FeedCursor
from pipeline.web.feed_reads import NO_CHANGES, EncodedPage, FeedReads
from pipeline.web.objects import FRESH_WAIT_MS
from pipeline.web.parameters import read_parameters
from pipeline.web.store_reads import StoreReads, not_yet
from schemas.changes import LogGap
from schemas.errors import Outage, Refused

MAX_WAIT_MS = 60_000
MAX_STALENESS_MS = 24 * 3_600_000
EVENT_STREAM = "text/event-stream"
# Proxies close a connection that is silent, and only a write shows that its reader has gone.
_KEEP_ALIVE_SECONDS = 10.0
_STALLED_SECONDS = 60.0


class FeedFreshness(Struct):
    """A reader with all pages so far has everything captured or announced `age_ms` before this request arrived."""

    # Those that are kept fresh.
    types: list[str]
    # Null until a barrier has passed.
    age_ms: int | None
    # By type and id: the objects that are older than that, each with its own age.
    behind: dict[str, dict[str, int | None]]
    held_by: str | None


class FeedAnswer(Struct):
    changes: list[FeedChange]
    cursor: str
    caught_up: bool
    # For a request with `max_staleness_ms` that has caught up.
    freshness: FeedFreshness | UnsetType = UNSET


def routes(application: web.Application, lifecycle: Lifecycle) -> list[web.RouteDef]:
    route = _ChangesRoute(lifecycle)
    application.on_shutdown.append(route.close)
    return [web.get("/changes", route.get, allow_head=False)]


@dataclass
class _ChangesRoute:
    worker: Lifecycle
    _feed: FeedReads | None = None
    _hurried: "dict[frozenset[str], asyncio.Task[None]]" = field(default_factory=dict)

    async def get(self, request: web.Request) -> web.StreamResponse:
        given, streams = read_parameters(request), EVENT_STREAM in request.headers.get(hdrs.ACCEPT, "")
        after, limit = given.text("after"), given.number("limit", 1, MAX_LIMIT) or DEFAULT_LIMIT
        types = frozenset(name.strip() for text in given.many("types") for name in text.split(",")) or None
        fresh, wait_ms = given.flag("fresh"), given.number("wait_ms", 0, MAX_WAIT_MS)
        max_staleness_ms = given.number("max_staleness_ms", 1, MAX_STALENESS_MS)
        given.refuse_the_rest("The feed takes after, types, limit, wait_ms, fresh and max_staleness_ms")
        if streams and max_staleness_ms:
            raise Refused("max_staleness_ms is for long polling. Leave it out, or the Accept header.")
        # A browser comes back with the same URL, so the header must win.
        after = request.headers.get(hdrs.LAST_EVENT_ID) or after
        cursor = None if after is None or after == NOW else FeedCursor.parse(after)

        feed, held = self._open_feed(), frozenset(self.worker.context.settings.held_types)
        if types and not types <= held:
            await feed.reads.run(lambda: require_types(feed.store, types, has_cursor=cursor is not None))
        kept_fresh = held & types if types else held
        if fresh:
            await self.worker.freshness.wait(kept_fresh, (FRESH_WAIT_MS if wait_ms is None else wait_ms) / 1000)
        # Before the log's end is read, so that all which it vouches for is in the pages up to there.
        freshness = self._freshness(kept_fresh, max_staleness_ms) if max_staleness_ms else UNSET
        query = FeedQuery(await feed.present() if after == NOW else cursor, types, limit)
        seconds = 0 if fresh or streams else (wait_ms or 0) / 1000
        try:
            at_once = after == NOW and not seconds
            page = (
                EncodedPage(NO_CHANGES, query.cursor)
                if at_once and query.cursor
                else await feed.next_page(query, seconds)
            )
        except LogGap as gap:
            raise web.HTTPGone(text=_gone(gap)) from None
        if streams:
            return await _stream(request, feed, query, page)
        return web.Response(body=_body(page, freshness), content_type="application/json", charset="utf-8")

    async def close(self, _: web.Application) -> None:
        if self._feed is not None:
            self._feed.is_closing = True

    def _open_feed(self) -> FeedReads:
        if not self.worker.context.has_store:
            raise web.HTTPServiceUnavailable(text="This worker has no store. Ask one with the applier role.")
        if not self.worker.context.ready:
            raise not_yet("The replica is not ready: its first fill, or a change of its types, is under way.")
        if self._feed is None:
            # With threads of its own, so that followers and reads of objects do not wait for each other.
            self._feed = FeedReads(
                self.worker.store, StoreReads(self.worker), lambda: self.worker.context.settings.batch
            )
            self.worker.store.partitions.recent.is_kept = True
            self.worker.after_cycles.append(self._feed.wake)
        return self._feed

    def _freshness(self, types: frozenset[str], max_staleness_ms: int) -> FeedFreshness:
        vouched = self.worker.freshness.vouched(types, max_staleness_ms / 1000)
        if (vouched.age_ms is None or vouched.age_ms > max_staleness_ms / 2) and types not in self._hurried:
            self._hurried[types] = asyncio.create_task(self._hurry(types))
        return FeedFreshness(sorted(types), vouched.age_ms, vouched.behind, vouched.held_by)

    async def _hurry(self, types: frozenset[str]) -> None:
        """A window or a delay may be longer than the reader can wait, so this barrier closes them."""
        try:
            with suppress(BarrierHeld):
                await self.worker.freshness.wait(types, FRESH_WAIT_MS / 1000)
        except Exception as error:
            self.worker.health.fail(error)
        finally:
            del self._hurried[types]


async def _stream(request: web.Request, feed: FeedReads, query: FeedQuery, page: EncodedPage) -> web.StreamResponse:
    """One event for each page. A stream that ends is taken up again with its last id."""
    response = web.StreamResponse(headers={hdrs.CONTENT_TYPE: EVENT_STREAM, "X-Accel-Buffering": "no"})
    with suppress(ConnectionError, TimeoutError, Outage, web.HTTPServiceUnavailable):
        await response.prepare(request)
        event = b"retry: 1000\n" + _event(page)
        while not feed.is_closing:
            async with asyncio.timeout(_STALLED_SECONDS):
                await response.write(event)
            query = query._replace(cursor=page.cursor)
            try:
                page = await feed.next_page(query, _KEEP_ALIVE_SECONDS)
            except LogGap as gap:
                await response.write(b"event: gone\ndata: %s\n\n" % msgspec.json.encode({"error": _gone(gap)}))
                break
            event = b":\n\n" if page == (NO_CHANGES, query.cursor) else _event(page)
    return response


def _event(page: EncodedPage) -> bytes:
    return b"id: %s\ndata: %s\n\n" % (str(page.cursor).encode(), on_one_line(_body(page, UNSET)))


def _body(page: EncodedPage, freshness: FeedFreshness | UnsetType) -> bytes:
    caught_up = page.cursor.caught_up
    changes = cast(list[FeedChange], page.changes)
    return msgspec.json.encode(FeedAnswer(changes, str(page.cursor), caught_up, freshness if caught_up else UNSET))


def _gone(gap: LogGap) -> str:
    return f"The cursor cannot be continued: {gap}. Start again without one, and drop the objects that do not come."
