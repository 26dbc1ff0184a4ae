"""What the control topic carries, as JSON. Readers ignore fields that they do not know."""

from msgspec import Struct

HEARTBEAT_INTERVAL_MS = 2_000
# A worker that has been silent this long counts as gone.
SILENCE_MS = 8_000


class Trouble(Struct):
    """Why some of a worker's work is paused. `cause` is one of those that `restock status` names."""

    cause: str
    detail: str
    since: int


class Heartbeat(Struct):
    worker: str
    at: int
    started_at: int
    roles: list[str]
    # A digest of each type's settings, to tell workers that disagree.
    definitions: dict[str, str]
    # These three are None in a worker without a store.
    replica: str | None = None
    store_id: str | None = None
    # The last beat that the worker noted in its store.
    beat: int | None = None
    # The types that its replica holds.
    types: list[str] = []
    troubles: list[Trouble] = []

    @property
    def holds(self) -> dict[str, str]:
        return {name: self.definitions[name] for name in self.types}

    def is_live(self, now: int) -> bool:
        return now - self.at < SILENCE_MS


class Claim(Struct):
    """The store that a replica's name stands for."""

    store_id: str
    at: int
