"""Tell Restock which database objects an application has changed."""

from typing import TYPE_CHECKING

from restock_client._changes import Change
from restock_client._errors import DeliveryError, PublishError, QueueFullError
from restock_client._publisher import Publisher
from restock_client._queue import Stats

__all__ = [
    "Change",
    "DeliveryError",
    "PublishError",
    "Publisher",
    "QueueFullError",
    "Stats",
    "Tracked",
    "track",
]

if TYPE_CHECKING:
    from restock_client._rules import Tracked
    from restock_client._tracking import track
else:

    def __getattr__(name: str) -> object:
        # SQLAlchemy is optional, so the two names that need it load on first use.
        if name not in ("Tracked", "track"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from restock_client import _tracking

        return getattr(_tracking, name)
