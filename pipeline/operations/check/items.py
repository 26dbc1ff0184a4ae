"""One line of the check's report, and how a failure becomes one."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from schemas.errors import BadData, Conflict, Outage, Refused, TypeOutage

Result = Literal["ok", "warning", "problem"]
# For the first question to a server. One that is frozen would otherwise take its whole `timeout_ms`.
REACH_MS = 5_000


class CheckItem(Struct):
    # Such as `source`, `types.invoice.key` or `kafka.topics`. Several items may have one name.
    name: str
    result: Result
    detail: str
    remedy: str | None = None
    # The remedy's statements, for an administrator of that database.
    sql: list[str] = []


def from_message(name: str, result: Result, message: str, otherwise: str) -> CheckItem:
    """Restock's messages give the cause, then the remedy. `otherwise` is for those of one sentence."""
    cause, stop, remedy = message.partition(". ")
    return CheckItem(name, result, f"{cause}.", remedy) if stop else CheckItem(name, result, message, otherwise)


def trying(name: str, remedy: str, items: Iterable[CheckItem], result: Result = "problem") -> Iterator[CheckItem]:
    """The items up to a failure, which is one more and stops no other."""
    try:
        yield from items
    except (Refused, TypeOutage) as error:
        yield from_message(name, result, str(error), remedy)
    except (Outage, BadData, Conflict) as error:
        yield CheckItem(name, result, str(error), remedy)
