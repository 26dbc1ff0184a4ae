"""Waits until this replica has settled all that was published before now."""

import time
from collections.abc import Iterator, Mapping

from agents.reconcile.barrier import Barrier
from agents.reconcile.source_barrier import SourceBarrier
from db.capture import Capture
from db.settings import TypeSettings
from pipeline.operations.connections import Connections
from pipeline.operations.publish.spool import KeySpool
from pipeline.process.terminal import print_note
from schemas.errors import Outage

_INSPECT_SECONDS = 0.5
_TELL_AFTER_SECONDS = 4.0
_TELL_EVERY_SECONDS = 15.0


def wait_until_settled(connections: Connections, timeout: float, only: KeySpool | None = None) -> str | None:
    """None when it is so; at the time-out, what is still awaited."""
    began = time.monotonic()
    tell_at = began + _TELL_AFTER_SECONDS
    for waiting_for in _awaited(connections, only):
        if (now := time.monotonic()) > began + timeout:
            return waiting_for
        if now > tell_at:
            print_note(f"Waiting: {waiting_for}")
            tell_at = now + _TELL_EVERY_SECONDS
        time.sleep(0.05)
    return None


def _awaited(connections: Connections, only: KeySpool | None) -> Iterator[str]:
    types = {name: one for name, one in connections.settings.held_types.items() if only is None or name in only.types}
    while True:
        try:
            if only is None:
                yield from _captured(connections, types)
            source = None
            if connections.settings.source.url is not None:
                source = SourceBarrier(connections.source, connections.store)
            barrier = Barrier(connections.cluster, connections.store, connections.outbox, source)
            yield from barrier.settled(types, None if only is None else only.pages_of_keys())
            return
        except Outage as outage:
            yield str(outage)
            time.sleep(0.15)


def _captured(connections: Connections, types: Mapping[str, TypeSettings]) -> Iterator[str]:
    """No barrier can follow a change that goes unannounced."""
    source = connections.settings.source
    if source.url is not None and not source.may_lag:
        capture = Capture(connections.source.database)
        while (found := capture.inspect(types)).problems:
            yield f"capture is incomplete; run `restock capture install`. {found.summary}"
            time.sleep(_INSPECT_SECONDS)
