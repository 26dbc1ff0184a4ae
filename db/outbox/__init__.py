"""The outbox: changes that the source's writers commit together with their data."""

from db.outbox.outbox import Outbox
from db.outbox.table import TABLE, OutboxRow

__all__ = ["TABLE", "Outbox", "OutboxRow"]
