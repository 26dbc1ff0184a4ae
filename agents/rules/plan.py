"""One partition's part in an apply cycle, as decisions: what to load, and what to note once the load is in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, repeat

from msgspec import Struct

from agents.rules.letters import closing, object_letter, opening, retry_records
from agents.rules.repeats import as_scans, as_stored
from agents.rules.retry import RetryPolicy, after_load, arrive, repair, rescans, resync, with_visibility
from agents.rules.settle import LoadSummary, are_all_present, is_shown
from schemas.commits import Commit, Visibility
from schemas.fan_outs import ANY_TYPE, FanOut, StoredFanOut
from schemas.messages import RESYNC_ID, REWOUND, BatchMessage, Commits, Group, Origin
from schemas.waiting import Checkpoint, ExpectedChange, Key, Refresh, Scan, Waiting

ByType = dict[str, dict[str, Waiting]]


class Policy(Struct, frozen=True):
    replica: str
    retry_policy: RetryPolicy
    # The types that the replica holds, each with its delay.
    delays_ms: Mapping[str, int]
    may_lag: bool = False


class _Arrival(Struct):
    batch: BatchMessage
    batch_offset: int
    group: Group
    # Changes up to this cache-message offset have been here before.
    seen_through: int


class Plan:
    """Gathers batches, due changes and refreshes. `wanted` is what to load; `checkpoint` is what to write."""

    def __init__(self, policy: Policy, partition: int, position: int, seen: Mapping[str, int], now: int) -> None:
        self.partition = partition
        self.position = position
        self.batches: list[BatchMessage] = []
        self.due_changes = 0
        self.working_since = now
        # Dicts as ordered sets: sources read keys faster in the order in which they were written.
        self.wanted: dict[str, dict[str, None]] = defaultdict(dict)
        self.delayed: dict[str, dict[str, None]] = defaultdict(dict)
        # Those of `wanted` that only a watch or a refresh asks for.
        self.unannounced: dict[str, set[str]] = defaultdict(set)
        self._policy = policy
        self._seen = dict(seen)
        self._now = now
        self._arrivals: list[_Arrival] = []
        self._stored: ByType = defaultdict(dict)
        self._refreshes: list[Key] = []
        self._refreshes_done: list[int] = []
        self._handed_over: list[Refresh] = []
        self._scans: list[Scan] = []
        self._fan_outs: list[StoredFanOut] = []
        # Types to scan for changes from a log, each with whether the resync is our own, and the commits of those.
        self._logged_scans: dict[tuple[str, bool], set[Commit]] = defaultdict(set)
        self._visibility = Visibility()

    @property
    def size(self) -> int:
        return sum(map(len, (*self.wanted.values(), *self.delayed.values())))

    def announced(self, type_name: str) -> list[str]:
        """The ids that came from applications, in whatever spelling they chose."""
        groups = (arrival.group for arrival in self._arrivals)
        looking = (one.id for one in self._stored[type_name].values() if one.origin is not None)
        return [*(id_ for group in groups if group.type == type_name for id_ in group.ids), *looking]

    def expects_rows(self, type_name: str) -> bool:
        """Whether a missing row could leave one of its changes unsettled."""
        arrived = [arrival.group for arrival in self._arrivals if arrival.group.type == type_name]
        changes: list[Group | ExpectedChange] = [*arrived, *(one.change for one in self._stored[type_name].values())]
        return any(one.op in ("create", "update") and not one.committed for one in changes)

    def deletes(self, type_name: str) -> dict[str, bool]:
        """The ids whose delete is not settled yet, each with whether it was marked `committed`."""
        stored = self._stored[type_name].values()
        found = {one.id: one.change.committed for one in stored if one.change.op == "delete" and one.state != "watched"}
        for arrival in self._arrivals:
            if (group := arrival.group).type == type_name and group.op == "delete":
                changes = zip(group.ids, group.offsets, strict=True)
                found |= {id_: group.committed for id_, offset in changes if offset > arrival.seen_through}
        return found

    def commits(self) -> set[Commit]:
        """Ask the source about these before the load, and give its answer to `add_visibility`."""
        arrived = chain.from_iterable((arrival.group.commits or {}).values() for arrival in self._arrivals)
        stored = (one.change.commits for of_type in self._stored.values() for one in of_type.values())
        return set(chain(*arrived, *stored, *self._logged_scans.values()))

    def add_visibility(self, visibility: Visibility) -> None:
        self._visibility = visibility
        for (type_name, is_own), commits in self._logged_scans.items():
            self._scans += rescans(type_name, commits, visibility, self._now, self._policy.retry_policy, is_own)

    def add_batch(self, offset: int, batch: BatchMessage, partitions: int) -> None:
        if offset > self.position:
            self.add_gap(f"batches {self.position} to {offset - 1} of partition {self.partition} never arrived")
        self.position = offset + 1
        if batch.gap is not None:
            self.add_gap(batch.gap)
        origin = f"{batch.origin_topic_id}/{batch.origin_partition}"
        seen_through = self._seen.get(origin, -1)
        self._seen[origin] = -1 if batch.origin_through == REWOUND else max(seen_through, batch.origin_through)
        self.batches.append(batch)
        if batch.fan_out and (batch.fan_out.type == ANY_TYPE or batch.fan_out.type in self._policy.delays_ms):
            self._add_fan_out(batch.fan_out)
        for group in batch.groups:
            delay_ms = self._policy.delays_ms.get(group.type)
            if delay_ms is None:
                continue
            if group.op == "resync":
                committed = group.committed and not self._policy.may_lag
                self._scans += resync(group.type, self._now, self._policy.retry_policy, committed, is_own=group.watch)
                self._logged_scans[group.type, group.watch].update((group.commits or {}).get(RESYNC_ID, ()))
            elif batch.partitions != partitions:
                # Its objects belong to other partitions now, and our fence would not protect them.
                self._order(group.type, "a batch was placed by another partition count")
            else:
                (self.delayed if delay_ms else self.wanted)[group.type].update(dict.fromkeys(group.ids))
                self._arrivals.append(_Arrival(batch, offset, group, seen_through))

    def add_gap(self, reason: str) -> None:
        for type_name in self._policy.delays_ms:
            self._order(type_name, reason)

    def add_refreshes(self, refreshes: Mapping[int, Refresh]) -> None:
        self._refreshes_done += refreshes
        for order in refreshes.values():
            if order.partition != self.partition:
                self._handed_over.append(order)
            elif order.type in self._policy.delays_ms:
                self._refreshes.append((order.type, order.id))
                self._want(order.type, order.id)

    def hand_over(self, refreshes: Iterable[Refresh]) -> None:
        self._handed_over += refreshes

    def add_stored(self, changes: Iterable[Waiting], load: bool) -> None:
        """Waiting changes from the store: those that are due, and those of the objects in this cycle."""
        for one in changes:
            self._stored[one.type][one.id] = one
            self.due_changes += load
            if load and one.type in self._policy.delays_ms:
                self._want(one.type, one.id)
            if one.is_announced:
                self.unannounced[one.type].discard(one.id)

    def checkpoint(self, summaries: Mapping[str, LoadSummary]) -> Checkpoint:
        """Changes nothing here, so it can be asked again when the store has refused an object."""
        changes: ByType = defaultdict(dict, {name: dict(stored) for name, stored in self._stored.items()})
        for arrival in self._arrivals:
            self._receive(arrival, changes[arrival.group.type], summaries.get(arrival.group.type))
        for type_name, object_id in self._refreshes:
            summary = summaries.get(type_name)
            # An id that is no longer a key has just had its object removed, which is all that was wanted.
            failed = summary and (summary.paused or (object_id in summary.failed and object_id not in summary.invalid))
            if failed and object_id not in changes[type_name]:
                one = Waiting(type_name, object_id, ExpectedChange(), "looking", self._now, self._now, -1)
                changes[type_name][object_id] = one

        policy = self._policy
        checkpoint = Checkpoint(self.partition, self.position, self._seen, scans=self._scans, fan_outs=self._fan_outs)
        checkpoint.refreshes, checkpoint.refreshes_done = self._handed_over, self._refreshes_done
        for type_name, of_type in changes.items():
            wanted = self.wanted.get(type_name, {})
            for object_id, one in of_type.items():
                if one.change.commits:
                    one = with_visibility(one, self._visibility, self._now, policy.retry_policy)
                left = one if type_name in policy.delays_ms else None
                if object_id in wanted:
                    left = after_load(one, summaries[type_name], self._now, policy.retry_policy, self.working_since)
                stored = self._stored[type_name].get(object_id)
                if left is None and stored is not None:
                    checkpoint.settled.append((type_name, object_id))
                elif left is not None and left != stored:
                    checkpoint.waiting.append(left)
                if left is not None and left.attempts > one.attempts:
                    (checkpoint.dead if left.state == "dead" else checkpoint.parked).append(left)
                elif one.lettered and not (left and left.lettered):
                    checkpoint.outbound.append(closing(policy.replica, (type_name, object_id)))
        interval_ms = policy.retry_policy.round_interval_ms
        checkpoint.outbound += [opening(object_letter(policy.replica, one, self._now)) for one in checkpoint.dead]
        checkpoint.outbound += retry_records(policy.replica, self.partition, checkpoint.parked, self._now, interval_ms)
        return checkpoint

    def _receive(self, arrival: _Arrival, changes: dict[str, Waiting], summary: LoadSummary | None) -> None:
        group, batch, policy = arrival.group, arrival.batch, self._policy
        delay_ms = policy.delays_ms[group.type]
        if delay_ms or (summary and summary.paused):
            summary = None
        watch = group.watch or policy.may_lag
        unseen = _unseen(group, self._visibility)
        for object_id, version, offset, shown in _not_done(group, changes, summary, watch, unseen):
            commits = unseen.get(object_id, ())
            change = ExpectedChange(group.op, version, group.committed, group.watch, offset, commits)
            if offset <= arrival.seen_through:
                # Sent twice: it may have been overtaken since, so it must not wait. Watching is free of that risk.
                change, shown = ExpectedChange(watch=watch or not shown, commits=commits), summary is not None
            changes[object_id] = arrive(
                changes.get(object_id),
                group.type,
                object_id,
                change,
                origin=Origin(batch.origin_topic, batch.origin_partition, offset),
                batch_offset=arrival.batch_offset,
                shown=shown and self._visibility.pending.isdisjoint(commits),
                may_lag=policy.may_lag,
                delay_ms=delay_ms,
                now=self._now,
                policy=policy.retry_policy,
            )

    def _add_fan_out(self, order: FanOut) -> None:
        when = self._now, self._policy.retry_policy, self._policy.may_lag
        if order.comparison is None:
            self._fan_outs += as_stored(order, *when)
        else:
            self._scans += as_scans(order.type, order.comparison, *when, order.repeat_after_ms)

    def _want(self, type_name: str, object_id: str) -> None:
        """Call it after the batches have been added."""
        if object_id not in self.wanted[type_name]:
            self.wanted[type_name][object_id] = None
            self.unannounced[type_name].add(object_id)

    def _order(self, type_name: str, reason: str) -> None:
        self._scans += repair(type_name, reason, self._now, self._policy.retry_policy)


def _unseen(group: Group, visibility: Visibility) -> Commits:
    """The commits that the load may not include. There are seldom any."""
    if not group.commits or not (visibility.pending or visibility.unknown):
        return {}
    return {
        object_id: left
        for object_id, commits in group.commits.items()
        if (left := tuple(one for one in commits if one in visibility.pending or one in visibility.unknown))
    }


def _not_done(
    group: Group, changes: Mapping[str, Waiting], summary: LoadSummary | None, watch: bool, unseen: Commits
) -> Iterator[tuple[str, int | None, int, bool]]:
    """The changes that leave a trace. Most are shown by the load and have no past, and cost only this test."""
    op, committed = group.op, group.committed
    members = zip(group.ids, group.versions or repeat(None), group.offsets, strict=False)
    if summary is None:
        yield from ((*member, False) for member in members)
        return
    present, failed = summary.present, summary.failed
    if not (watch or changes or failed or unseen):
        if committed or op == "refresh":
            return
        if op != "delete" and are_all_present(group.ids, group.versions, present):
            return
    for object_id, version, offset in members:
        shown = is_shown(op, version, committed, object_id, present)
        if watch or not shown or object_id in changes or object_id in failed or object_id in unseen:
            yield object_id, version, offset, shown
