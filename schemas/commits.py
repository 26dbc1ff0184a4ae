"""A database's log can show a commit before a snapshot does. A change from a log therefore names its commit."""

from collections.abc import Iterable

from msgspec import Struct

Commit = str
"""Only the source interprets one, and it takes a form that it does not know as UNNAMED."""

UNNAMED: Commit = "log"
"""A commit that nothing identifies."""

_TRANSACTION = "xid:"
# For one object. Batches and the store have to hold them.
MAX_COMMITS = 8
MAX_COMMIT_CHARS = 16


class Visibility(Struct, frozen=True):
    """Of the commits that were asked about before a load, those that the load may not show."""

    pending: frozenset[Commit] = frozenset()
    # The source has nothing to compare these with.
    unknown: frozenset[Commit] = frozenset()
    # How long one of those can stay invisible. None if the source sets no bound.
    unknown_for_ms: int | None = None


def of_transaction(transaction_id: int) -> Commit:
    """PostgreSQL's log has only the low 32 bits of an id, though some readers add the rest."""
    return f"{_TRANSACTION}{transaction_id % 2**32}"


def transaction_of(commit: Commit) -> int | None:
    number = commit.removeprefix(_TRANSACTION)
    return int(number) % 2**32 if number != commit and number.isdecimal() else None


def joined(earlier: Iterable[Commit], later: Iterable[Commit]) -> tuple[Commit, ...]:
    """An object's rows may be written by transactions that turn visible in another order, so each one counts."""
    commits = tuple(dict.fromkeys((*earlier, *later)))
    if len(commits) <= MAX_COMMITS:
        return commits
    return (UNNAMED, *[one for one in commits if one != UNNAMED][1 - MAX_COMMITS :])
