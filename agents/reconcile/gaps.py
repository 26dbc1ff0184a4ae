"""Whatever kind of gap a replica finds, it is repaired and reported in the same way."""

from collections.abc import Callable

import structlog

from agents.rules.retry import RetryPolicy, repair
from db.store import Store
from schemas.clock import now_ms
from schemas.waiting import Scan

log = structlog.get_logger()


def repair_gap(
    store: Store, policy: RetryPolicy, gap: str, write: Callable[[list[Scan]], object] | None = None
) -> None:
    """Order the scans of every type. `write` stores them in the same transaction that moves past the gap.

    If it raises Conflict, another worker has moved on, the gap may not be one, and nothing is reported.
    """
    scans = [scan for name in store.partitions.fingerprints() for scan in repair(name, gap, now_ms(), policy)]
    if write is None:
        store.pending.order(scan=scans)
    else:
        write(scans)
    log.warning("The replica has a gap and repairs itself from the source", gap=gap)
