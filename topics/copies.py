"""How many copies our topics should have, and how many of them must hold a record before it is confirmed."""

from typing import NamedTuple

from topics.settings import KafkaSettings

SAFE_COPIES = 3
SAFE_IN_SYNC = 2


class Copies(NamedTuple):
    """None leaves it to the brokers."""

    replication_factor: int | None
    min_insync_replicas: int | None


def wanted_copies(settings: KafkaSettings, brokers: int = SAFE_COPIES) -> Copies:
    factor, in_sync = settings.replication_factor, settings.min_insync_replicas
    if factor is None and (brokers >= SAFE_COPIES or (in_sync or 1) > 1):
        factor = max(SAFE_COPIES, in_sync or 1)
    return Copies(factor, in_sync or (SAFE_IN_SYNC if (factor or 1) >= SAFE_COPIES else None))


def copies_to_try(settings: KafkaSettings) -> list[Copies]:
    """Our defaults give way to a small cluster or to its policy, and the user's settings do not.

    The cluster is left to say that it is too small, because it also counts the brokers that are down just now.
    """
    best, least = wanted_copies(settings), wanted_copies(settings, brokers=1)
    in_sync = settings.min_insync_replicas
    return list(
        dict.fromkeys([best, Copies(best.replication_factor, in_sync), Copies(least.replication_factor, in_sync)])
    )
