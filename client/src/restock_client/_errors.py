"""What can go wrong after a call has passed its checks."""

from collections.abc import Iterable

from restock_client._changes import Change


class PublishError(Exception):
    """The changes in `changes` are not known to have reached Kafka. Sending them again is harmless."""

    def __init__(self, message: str, changes: Iterable[Change] = ()) -> None:
        super().__init__(message)
        self.changes = list(changes)


class QueueFullError(PublishError):
    """The queue had no room, and none of the call's changes was queued."""


class DeliveryError(PublishError):
    """Kafka refused the changes, or did not confirm them in time."""
