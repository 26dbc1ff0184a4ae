"""Questions to the store and the source, asked by a worker every few seconds and by `restock status` once."""

from db.database import Database
from db.outbox import Outbox
from db.store import Store
from db.store.replica import Identity
from schemas.clock import now_ms
from schemas.control import OutboxFigures, StoreFigures
from schemas.errors import BadData, Outage


def read_store(store: Store, identity: Identity, before: StoreFigures | None = None) -> StoreFigures:
    now, tally = now_ms(), store.waiting.tally()
    looking, parked, dead = tally["looking"], tally["parked"], tally["dead"]
    figures = StoreFigures(
        at=now,
        waiting=looking.count + parked.count,
        retrying=parked.count,
        waiting_since=min(filter(None, (looking.oldest_since, parked.oldest_since)), default=None),
        dead=dead.count,
        dead_since=dead.oldest_since,
        drift=identity.drift,
        filled=identity.filled,
    )
    if scans := store.pending.due_scans(now):
        figures.resync = f"{', '.join(scan.type for scan in scans)}: {scans[0].reason}"
        figures.resync_since = min(scan.due_at for scan in scans)
    elif before and before.resync and store.pending.refresh_serials():
        # The comparison is over, but what it found is still being refreshed.
        figures.resync, figures.resync_since = before.resync, before.resync_since
    return figures


def read_outbox(source: Database) -> OutboxFigures | None:
    """None if the source answers and the outbox cannot be read: only a relay needs that grant."""
    try:
        return OutboxFigures(now_ms(), *Outbox(source).backlog())
    except (Outage, BadData):
        source.ping()
        return None
