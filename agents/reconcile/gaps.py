"""Whatever kind of gap a replica finds, it is repaired and reported in the same way."""

from collections.abc import Callable

import structlog

from agents.rules.retry import repair
from agents.runtime.context import Context
from schemas.clock import now_ms
from schemas.waiting import Scan

log = structlog.get_logger()


def repair_gap(context: Context, gap: str, write: Callable[[list[Scan]], object]) -> None:
    """Order the scans of every type. `write` stores them, in the same transaction that moves past the gap.

    If it raises Conflict, another worker has moved on, the gap may not be one, and nothing is reported.
    """
    now, retry_policy = now_ms(), context.settings.retry_policy
    write([scan for name in context.store.partitions.fingerprints() for scan in repair(name, gap, now, retry_policy)])
    log.warning("The replica has a gap and repairs itself from the source", gap=gap)
