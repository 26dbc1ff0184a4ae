"""Reading objects over HTTP: by id, at a version, and by index."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar
from urllib.parse import quote, unquote, urlencode

import msgspec
from aiohttp import hdrs, web

from agents.lifecycle import Lifecycle
from pipeline.operations.read import NotYet, by_id, by_index
from schemas.errors import BadData, Outage, Refused

T = TypeVar("T")

MAX_WAIT_MS = 30_000
MAX_WAITERS = 1000
DEFAULT_LIMIT = 100
MAX_LIMIT = 1000
_POLL_SECONDS = 0.025
_READ_SECONDS = 5.0
# Readers have threads of their own, so that no number of them can keep the applier from the store.
_READ_THREADS = 8
# Before the name of a column that is called `limit` or `after`.
_COLUMN = "column."


def routes(lifecycle: Lifecycle) -> list[web.RouteDef]:
    reader = _Reader(lifecycle)
    return [web.get("/objects/{type}", reader.find), web.get(r"/objects/{type}/{id:[\s\S]*}", reader.get)]


class _Reader:
    def __init__(self, worker: Lifecycle) -> None:
        self._worker, self._context = worker, worker.context
        self._threads = ThreadPoolExecutor(_READ_THREADS, "read")
        # Each waiting request, with the type, id and version that it waits for.
        self._waiters: dict[asyncio.Future[None], tuple[str, str, int]] = {}
        self._poller: asyncio.Task[None] | None = None

    async def get(self, request: web.Request) -> web.Response:
        type_name, given = self._type(request), _parameters(request)
        version = _number(given, "min_version", -(2**63), 2**63 - 1)
        wait_ms = _number(given, "wait_ms", 0, MAX_WAIT_MS)
        if given:
            raise Refused(f"There is no parameter {min(given)!r} here. An object takes min_version and wait_ms.")
        if version is None and wait_ms is not None:
            raise Refused("wait_ms needs min_version, which says what to wait for.")
        if version is not None and self._context.settings.types[type_name].version is None:
            raise Refused(f"{type_name} has no versions. Set types.{type_name}.version, or leave min_version out.")
        typed, deadline = _id(request), time.monotonic() + (wait_ms or 0) / 1000
        while True:
            object_id, stored = await self._read(lambda: by_id(self._worker.store, type_name, typed))
            has = None if stored is None else stored.version
            if stored is not None and (version is None or (has is not None and has >= version)):
                headers = {} if has is None else {"Restock-Version": str(has)}
                return web.Response(text=stored.document, content_type="application/json", headers=headers)
            if version is None:
                raise web.HTTPNotFound(text=f"There is no {type_name} {object_id} in this replica.")
            if (left := deadline - time.monotonic()) <= 0:
                state = "is not here" if stored is None else "has no version" if has is None else f"is at version {has}"
                raise web.HTTPGatewayTimeout(text=f"{type_name} {object_id} {state}; version {version} has not come.")
            await self._wait(type_name, object_id, version, left)

    async def find(self, request: web.Request) -> web.Response:
        type_name, given = self._type(request), _parameters(request)
        limit, after = _number(given, "limit", 1, MAX_LIMIT) or DEFAULT_LIMIT, given.pop("after", None)
        values = {name.removeprefix(_COLUMN): text for name, text in given.items()}

        def page() -> bytes:
            found = by_index(self._worker.store, type_name, values, after, limit)
            listed = [one._asdict() | {"document": msgspec.Raw(one.document)} for one in found.objects]
            onward = urlencode(given | {"limit": limit, "after": found.after}, quote_via=quote)
            link = None if found.after is None else f"/objects/{type_name}?{onward}"
            return msgspec.json.encode({"objects": listed, "next": link})

        return web.Response(body=await self._read(page), content_type="application/json")

    def _type(self, request: web.Request) -> str:
        context, type_name = self._context, request.match_info["type"]
        if not context.has_store:
            raise web.HTTPServiceUnavailable(text="This worker has no store. Ask one with the applier role.")
        if type_name not in (held := context.settings.held_types):
            raise Refused(f"This replica has no type {type_name!r}. It has: {', '.join(sorted(held)) or 'none'}.")
        if not context.ready:
            raise _not_yet("The replica is not ready: its first fill, or a change of its types, is under way.")
        return type_name

    async def _read(self, read: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_READ_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._threads, read)
        except TimeoutError:
            raise Outage("store", f"no answer in {_READ_SECONDS:g} s") from None
        except NotYet as reason:
            raise _not_yet(str(reason)) from None
        except BadData as error:
            raise Refused(f"The store cannot take that value: {error}") from None

    async def _wait(self, type_name: str, object_id: str, version: int, seconds: float) -> None:
        """Until the version may have come. Another worker may be the one to write it, so only the store can tell."""
        if len(self._waiters) >= MAX_WAITERS:
            raise _not_yet(f"{MAX_WAITERS} requests are waiting for a version already.")
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = (type_name, object_id, version)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            self._waiters.pop(waiter, None)

    async def _poll(self) -> None:
        """One statement for each type, however many wait."""
        while self._waiters:
            await asyncio.sleep(_POLL_SECONDS)
            waiting = dict(self._waiters)
            try:
                versions = await self._read(partial(self._versions, list(waiting.values())))
            except Outage:
                # Each finds out for itself, and answers.
                versions = None
            for waiter, (type_name, object_id, wanted) in waiting.items():
                has = wanted if versions is None else versions[type_name].get(object_id)
                if has is not None and has >= wanted and waiter in self._waiters:
                    del self._waiters[waiter]
                    waiter.set_result(None)

    def _versions(self, wanted: list[tuple[str, str, int]]) -> dict[str, dict[str, int | None]]:
        ids: dict[str, set[str]] = defaultdict(set)
        for type_name, object_id, _ in wanted:
            ids[type_name].add(object_id)
        return {name: self._worker.store.objects.versions(name, list(some)) for name, some in ids.items()}


def _id(request: web.Request) -> str:
    """From the path as it was sent, so that it is decoded exactly once."""
    try:
        return unquote(request.rel_url.raw_path.split("/", 3)[3], errors="strict").encode().decode()
    except UnicodeError:
        raise Refused("The id is not UTF-8. Write a percent sign in it as %25.") from None


def _parameters(request: web.Request) -> dict[str, str]:
    if len(given := dict(request.query)) < len(request.query):
        raise Refused("A parameter is given twice. Make one request for each value.")
    try:
        "".join([*given, *given.values()]).encode()
    except UnicodeError:
        raise Refused("A parameter is not UTF-8.") from None
    return given


def _number(given: dict[str, str], name: str, least: int, most: int) -> int | None:
    if (text := given.pop(name, None)) is None:
        return None
    with suppress(ValueError):
        if least <= (number := int(text)) <= most:
            return number
    raise Refused(f"{name} must be a whole number from {least} to {most}.")


def _not_yet(reason: str) -> web.HTTPException:
    return web.HTTPServiceUnavailable(text=reason, headers={hdrs.RETRY_AFTER: "1"})
