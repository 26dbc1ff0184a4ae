"""The operator page, and the routes behind its dead letters and live settings. The rest of it comes from /status."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from agents.lifecycle import Lifecycle
from pipeline.config.layers import Config
from pipeline.operations import dead_letters, live_settings
from pipeline.operations.connections import Connections
from schemas.errors import Refused
from schemas.messages import DeadLetter

log = structlog.get_logger()

T = TypeVar("T")

_PAGE_FOLDER = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# Requests that hang on a database must not use up the threads that the agents need.
_MOST_AT_ONCE = 16
_PREVIEW_BYTES = 2000
_ECHO_SECONDS = 2.0


class _Filter(msgspec.Struct, forbid_unknown_fields=True):
    kind: Literal["changes", "records"] | None = None
    reason: str | None = None


class _Order(_Filter):
    letter_ids: frozenset[str] = frozenset()
    all: bool = False
    dry_run: bool = False


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    key: str
    value: str


class _Unset(msgspec.Struct, forbid_unknown_fields=True):
    key: str


def routes(lifecycle: Lifecycle, config: Config) -> list[web.RouteDef]:
    context, places = lifecycle.context, asyncio.Semaphore(_MOST_AT_ONCE)

    def in_thread(work: Callable[[Connections, T], object], shape: type[T]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            asked = await _parse(request, shape)
            if not context.started:
                raise web.HTTPServiceUnavailable(text="This worker has not finished starting. /status says why.")
            if places.locked():
                raise web.HTTPTooManyRequests(text=f"{_MOST_AT_ONCE} requests are under way. Try again in a moment.")
            async with places:
                answer = await asyncio.to_thread(lambda: work(Connections.within(lifecycle, config), asked))
            return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

        return handle

    return [
        *(_file_route(path) for path in _PAGE_FOLDER.iterdir() if path.suffix in _MEDIA_TYPES),
        web.get("/page/dead-letters", in_thread(_list_letters, _Filter)),
        web.post("/page/dead-letters/replay", in_thread(partial(_resolve, dead_letters.replay), _Order)),
        web.post("/page/dead-letters/discard", in_thread(partial(_resolve, dead_letters.discard), _Order)),
        web.get("/page/settings", in_thread(_list_settings, object)),
        web.post("/page/settings/set", in_thread(_set, _Change)),
        web.post("/page/settings/unset", in_thread(_unset, _Unset)),
    ]


def _file_route(path: Path) -> web.RouteDef:
    body = path.read_bytes()

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=_MEDIA_TYPES[path.suffix], charset="utf-8")

    return web.get("/" if path.name == "index.html" else f"/page/{path.name}", handle)


async def _parse(request: web.Request, shape: type[T]) -> T:
    try:
        if request.method == "POST":
            return msgspec.json.decode(await request.read(), type=shape)
        return msgspec.convert(dict(request.query), shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refused(f"The request is not as docs/http.md describes: {error}") from None


def _list_letters(connections: Connections, asked: _Filter) -> object:
    limit = live_settings.in_force(connections).browse.limit
    with closing(dead_letters.find(connections, dead_letters.Selection(reason=asked.reason, kind=asked.kind))) as found:
        shown = [_preview(letter) for letter in islice(found, limit + 1)]
    return {
        "replica": connections.settings.replica.name if connections.has_store else None,
        "letters": shown[:limit],
        "more": len(shown) > limit,
    }


def _preview(letter: DeadLetter) -> dict[str, object]:
    """As `restock dlq list --json` has it, but for people: a record is its beginning, as text."""
    record = letter.record_value or b""
    return dead_letters.as_json(letter) | {
        # JavaScript rounds large integers.
        "version": None if letter.version is None else str(letter.version),
        "origin": letter.origin and str(letter.origin),
        "record_key": (letter.record_key or b"").decode(errors="backslashreplace"),
        "record_value": record[:_PREVIEW_BYTES].decode(errors="backslashreplace"),
        "bytes_left_out": max(0, len(record) - _PREVIEW_BYTES),
    }


def _resolve(
    action: Callable[[Connections, dead_letters.Selection, bool], dead_letters.Handled],
    connections: Connections,
    order: _Order,
) -> dead_letters.Handled:
    if bool(order.letter_ids) == order.all:
        raise Refused('Give either "letter_ids" or "all": true.')
    handled = action(
        connections, dead_letters.Selection(order.letter_ids, reason=order.reason, kind=order.kind), order.dry_run
    )
    if not order.dry_run:
        log.info("Dead letters handled over HTTP", action=action.__name__, **msgspec.structs.asdict(handled))
    return handled


def _list_settings(connections: Connections, _: object) -> object:
    shown = [
        {
            "key": one.key,
            "value": "none" if one.value is None else str(one.value),
            "source": Path(one.source).name,
            "meaning": one.meaning,
        }
        # There may be hundreds of types, so theirs come last.
        for one in sorted(live_settings.show(connections), key=lambda one: one.key.startswith("types."))
        if one.live
    ]
    return {"settings": shown}


def _set(connections: Connections, asked: _Change) -> object:
    before = live_settings.overrides(connections)
    warnings = live_settings.change(connections, asked.key, asked.value)
    _await_echo(connections, before)
    return {"warnings": warnings}


def _unset(connections: Connections, asked: _Unset) -> object:
    before = live_settings.overrides(connections)
    if was_set := live_settings.unset(connections, asked.key):
        _await_echo(connections, before)
    return {"was_set": was_set}


def _await_echo(connections: Connections, before: object) -> None:
    """The worker hears of its own change from the control topic. Until then the next request would not see it."""
    deadline = time.monotonic() + _ECHO_SECONDS
    while live_settings.overrides(connections) == before and time.monotonic() < deadline:
        time.sleep(0.05)
