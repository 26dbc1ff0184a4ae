"""A database's log can show a commit before a snapshot does. A change from a log therefore names its commit."""

from msgspec import Struct

Commit = str
"""A form that the source does not know counts as UNNAMED, so there is room for others."""

UNNAMED: Commit = "log"
"""A commit that nothing identifies."""

# Without replication to wait for, a commit turns visible a moment after it is logged. This allows for a stall.
MARGIN_MS = 10_000

# The clocks of a record's producer and of a worker may differ by so much.
_SKEW_MS = 60_000

_TRANSACTION = "xid:"
_LOGGED_BY = "log:"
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

    def at(self, now: int) -> "Visibility":
        """Without the unknown commits that have had their time, so that a backlog needs no watching."""
        if self.unknown_for_ms is None:
            return self
        since = (now - self.unknown_for_ms - _SKEW_MS) // 1000
        recent = (one for one in self.unknown if (_number(one, _LOGGED_BY) or since) >= since)
        return Visibility(self.pending, frozenset(recent), self.unknown_for_ms)


def logged_by(time_ms: int) -> Commit:
    """A commit of which we know only that it was in the log by then."""
    return f"{_LOGGED_BY}{time_ms // 1000}" if 0 < time_ms < 10**14 else UNNAMED


def of_transaction(transaction_id: int) -> Commit:
    """PostgreSQL's log has only the low 32 bits of an id, though some readers add the rest."""
    return f"{_TRANSACTION}{transaction_id % 2**32}"


def transaction_of(commit: Commit) -> int | None:
    number = _number(commit, _TRANSACTION)
    return None if number is None else number % 2**32


def _number(commit: Commit, prefix: str) -> int | None:
    digits = commit.removeprefix(prefix)
    return int(digits) if digits != commit and digits.isdecimal() else None


def joined(earlier: tuple[Commit, ...], later: tuple[Commit, ...]) -> tuple[Commit, ...]:
    """An object's rows may be written by transactions that turn visible in another order, so each one counts."""
    if not earlier:
        return later
    commits = tuple(dict.fromkeys((*earlier, *later)))
    if len(commits) <= MAX_COMMITS:
        return commits
    return (UNNAMED, *[one for one in commits if one != UNNAMED][1 - MAX_COMMITS :])
