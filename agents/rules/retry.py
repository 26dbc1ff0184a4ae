"""The life of a waiting change: looks, rounds, and a dead letter or a watch."""

from msgspec import Struct
from msgspec.structs import replace

from agents.rules.merge import merge
from agents.rules.settle import Sight, is_shown, why_not_shown
from schemas.limits import shorten
from schemas.messages import Origin
from schemas.waiting import Change, Scan, Waiting

# If a retry record is lost, the applier starts the round itself, this much later.
ALARM_GRACE_MS = 30_000
PAUSED_TYPE_INTERVAL_MS = 2_000
SECOND_SCAN = "second scan after: "


class Patience(Struct, frozen=True):
    looks: int
    look_interval_ms: int
    rounds: int
    round_interval_ms: int

    @property
    def total_ms(self) -> int:
        """How long all rounds take: the longest transaction that we wait for."""
        return (self.rounds + 1) * self.looks * self.look_interval_ms + self.rounds * self.round_interval_ms


def arrive(
    old: Waiting | None,
    type_name: str,
    object_id: str,
    change: Change,
    *,
    origin: Origin | None,
    batch_offset: int,
    shown: bool,
    may_lag: bool,
    delay_ms: int,
    now: int,
    patience: Patience,
) -> Waiting:
    """Add a change to whatever already waits for its object. `shown` if this turn's look shows the change."""
    if old is None:
        one = Waiting(type_name, object_id, change, "looking", now, now + delay_ms, batch_offset, origin)
    elif old.state == "watched":
        due_at = min(old.due_at or now, now + delay_ms)
        one = Waiting(type_name, object_id, change, "looking", now, due_at, batch_offset, origin)
        one = replace(one, watch_until=old.watch_until)
    else:
        one = replace(old, change=merge(old.change, change))
        if not shown:
            # It gets all its looks. A look that is due sooner stays so, or a hot object would starve.
            due_at = min(old.due_at or now + delay_ms, now + delay_ms)
            one = replace(one, state="looking", due_at=due_at, looks=0, round=0)
    if delay_ms:
        one = replace(one, settle_after=now + delay_ms)
    if one.change.watch or may_lag:
        one = replace(one, change=replace(one.change, watch=False), watch_until=now + patience.total_ms)
    return one


def after_look(one: Waiting, sight: Sight, now: int, patience: Patience) -> Waiting | None:
    """What is left of a change after a look at its object. None if nothing is."""
    due = one.due_at is not None and one.due_at <= now
    if sight.paused is not None:
        if one.state == "dead" and not due:
            return one
        return replace(one, due_at=now + PAUSED_TYPE_INTERVAL_MS, reason=shorten(sight.paused))
    if now < one.settle_after:
        return replace(one, due_at=one.settle_after) if due else one
    if (failure := sight.failed.get(one.id)) is not None:
        # Looking again in a moment would not mend it.
        one = replace(one, reason=shorten(failure))
        return _end_round(one, now, patience) if due or one.state in ("looking", "watched") else one
    change = one.change
    if is_shown(change.op, change.version, change.committed, one.id, sight.present):
        return _watch(one, due, now, patience)
    reason = why_not_shown(change.op, change.version, one.id, sight.present)
    if not due:
        return one
    if one.looks + 1 >= patience.looks:
        return _end_round(replace(one, reason=reason), now, patience)
    return replace(one, state="looking", looks=one.looks + 1, due_at=now + patience.look_interval_ms, reason=reason)


def repair(type_name: str, reason: str, now: int, patience: Patience, committed: bool = False) -> list[Scan]:
    """Scan now, and again once any transaction that is open now has had all its time."""
    if committed:
        return [Scan(type_name, reason, now)]
    # Rounded up, so that a burst of orders shares one second scan.
    step = patience.round_interval_ms
    later = -(-(now + patience.total_ms) // step) * step
    return [Scan(type_name, reason, now), Scan(type_name, SECOND_SCAN + reason, later)]


def _end_round(one: Waiting, now: int, patience: Patience) -> Waiting:
    one = replace(one, looks=0, attempts=one.attempts + 1)
    if one.round >= patience.rounds:
        return replace(one, state="dead", due_at=None, lettered=True)
    return replace(one, state="parked", round=one.round + 1, due_at=now + patience.round_interval_ms + ALARM_GRACE_MS)


def _watch(one: Waiting, due: bool, now: int, patience: Patience) -> Waiting | None:
    if now >= one.watch_until:
        return None
    if one.state == "watched" and not due:
        return one
    looks = one.looks + 1 if one.state == "watched" else 0
    pause = min(
        patience.look_interval_ms << min(looks, 32),
        max(patience.round_interval_ms, patience.look_interval_ms),
    )
    due_at = min(now + pause, one.watch_until)
    watched = Waiting(one.type, one.id, Change(), "watched", one.since, due_at, one.batch_offset, one.origin, looks)
    return replace(watched, watch_until=one.watch_until)
