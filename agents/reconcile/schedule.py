"""When the audit reads the next page of a type. It is given the time."""

from agents.reconcile.compare import PAGE_OBJECTS
from agents.settings import VerifySettings
from db.store.comparisons import AuditPass

_PAGES_PER_PASS = 100
# Smaller pages would cost more in statements than they save in bursts.
_LEAST_PAGE_OBJECTS = 500


def _keys_in_pass(objects: int) -> int:
    """Each object is read once from either side."""
    return 2 * objects


def page_objects(objects: int, settings: VerifySettings) -> int:
    even = max(_LEAST_PAGE_OBJECTS, _keys_in_pass(objects) // _PAGES_PER_PASS)
    return min(even, PAGE_OBJECTS, settings.max_keys_per_second)


def next_page_at(one: AuditPass, objects: int, settings: VerifySettings) -> int:
    """The end of the page's share of the interval, so that nothing is read again just after a fill.

    `objects` is the type's size when it was last compared. What it has gained since is read as the interval ends.
    """
    if one.step in ("count", "delete"):
        # Deleted rows are being served meanwhile, so only the rate holds these back.
        return 0
    share = (one.keys_read + page_objects(objects, settings)) / max(1, _keys_in_pass(objects))
    return one.scheduled_at + round(settings.interval_ms * min(1, share))
