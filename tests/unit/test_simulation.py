"""Random transactions, messages, crashes and freezes against the real rules and store. See docs/faults.md."""

import os
from dataclasses import dataclass, field

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.unit.world import World

# Mostly one object, since it takes several changes to the same one to go wrong.
ids = st.sampled_from("aaab")
counts = st.sampled_from([None, 1, 2])
picks = st.integers(0, 20)
EARLY = ("early", "early, no version")
WAYS = ("early", "early", *EARLY, "late", "late, no version", "committed", "refresh")


@dataclass
class Transaction:
    began: int
    version: int | None
    ops: list = field(default_factory=list)
    after_commit: list = field(default_factory=list)
    # It announced, before its commit, an update that any load shows.
    blind: bool = False


class Simulation(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.world = store, None
        self.open, self.in_transit, self.frozen = {}, [], []
        self.highest = dict.fromkeys("ab", 0)
        # Objects whose last commit is outside the stated limits, and those for which a dead letter is in order.
        self.left_to_verify, self.may_be_lettered = set(), set()
        self.disordered = set()

    @initialize(
        delay_ms=st.sampled_from([0, 0, 250]),
        lag_ms=st.sampled_from([0, 0, 0, 150]),
        max_size=st.sampled_from([1000, 1]),
        in_order=st.booleans(),
        first=st.sampled_from([2, None]),
    )
    def start(self, delay_ms, lag_ms, max_size, in_order, first):
        self.world, self.delay_ms, self.lag_ms = World(self.store, delay_ms, lag_ms, max_size), delay_ms, lag_ms
        self.in_order = in_order
        if first:
            self.world.source.commit("a", first)
            self.world.announce("a", "create", first)
            self.world.run()
            self.highest["a"] = first

    @rule(
        id_=ids,
        writes=st.lists(st.tuples(st.booleans(), st.sampled_from(WAYS), st.booleans()), min_size=1, max_size=3),
        then=st.sampled_from(["flow", "commit", "commit and flow", "stay open"]),
    )
    def write(self, id_, writes, then):
        for flip, way, held_up in writes:
            self._write(id_, flip, way, held_up)
        if "commit" in then:
            self._commit(id_)
        if "flow" in then:
            self.world.flow()

    @precondition(lambda self: self.open)
    @rule(pick=picks, commit=st.sampled_from([True, True, False]))
    def end_transaction(self, pick, commit):
        id_ = sorted(self.open)[pick % len(self.open)]
        if commit:
            self._commit(id_)
        elif len((undone := self.open.pop(id_)).after_commit) < len(undone.ops):
            self.may_be_lettered.add(id_)

    @precondition(lambda self: self.in_transit)
    @rule(pick=picks)
    def a_message_arrives_out_of_order(self, pick):
        self.world.announce(*self.in_transit.pop(pick % len(self.in_transit)))

    @precondition(lambda self: self.world.cache_messages)
    @rule(pick=picks)
    def a_message_is_repeated(self, pick):
        messages = self.world.cache_messages
        messages.append(messages[-1 if self.in_order else pick % len(messages)])
        if not self.in_order:
            self.disordered.update(messages[-1].ids)

    @precondition(lambda self: self.world.batched < len(self.world.cache_messages))
    @rule(count=counts, fate=st.sampled_from(["commits", "commits", "crashes", "freezes"]), sent=st.integers(0, 2))
    def batcher(self, count, fate, sent):
        if fate == "commits":
            self.world.batch(count)
            return
        batches, _ = self.world.close_window(count)
        self.world.batches += batches[:sent]
        if fate == "freezes":
            self.frozen.append(lambda: self.world.batches.extend(batches[sent:]))

    @rule(count=counts, due_limit=st.sampled_from([100, 1, 0]))
    def applier(self, count, due_limit):
        self.world.cycle(count, due_limit)

    @rule(count=counts, looked=st.sampled_from([True, True, False]), crashes=st.sampled_from([False, False, True]))
    def applier_stops(self, count, looked, crashes):
        self.world.batch(count)
        thaw = (self.world.freeze_before_the_write if looked else self.world.freeze_before_the_load)(count)
        if not crashes:
            self.frozen.append(thaw)

    @precondition(lambda self: self.frozen)
    @rule(pick=picks)
    def a_worker_wakes(self, pick):
        self.frozen.pop(pick % len(self.frozen))()

    @rule(crash=st.booleans(), alarms_lost=st.booleans())
    def courier_and_retrier(self, crash, alarms_lost):
        self.world.deliver(crash)
        if alarms_lost:
            self.world.retries.clear()
        self.world.ring()

    @rule(ms=st.sampled_from([100, 300, 1000, 3000]), working=st.booleans())
    def time_passes(self, ms, working):
        if working:
            self.world.run(ms)
            return
        self.world.now += ms
        if ms >= 1000:
            # A change whose successor is held up for most of the rounds is rightly given up on, for a while.
            self.may_be_lettered.update(
                id_ for one in self.world.cache_messages[self.world.batched :] for id_ in one.ids
            )

    def teardown(self):
        if (world := self.world) is None:
            return
        for id_ in sorted(self.open):
            self._commit(id_)
        for message in self.in_transit:
            world.announce(*message)
        world.run()
        for wake in self.frozen:
            wake()
            world.run()
        assert world.different() <= world.lettered() | self.left_to_verify, "silently stale"
        assert world.lettered() == {one.id for one in world.store.waiting.page("dead", None, 10)}
        assert world.ever_lettered <= self.may_be_lettered | self.disordered, "a needless dead letter"

    def _write(self, id_, flip, way, held_up):
        """`flip` turns an update into a delete, and makes a create start its versions again."""
        own = self.open.setdefault(id_, Transaction(self.world.now, self.world.source.version(id_)))
        if own.version is None:
            op = "create"
            version = own.version = 1 if flip else self.highest[id_] + 1
        elif flip:
            op, version, own.version = "delete", own.version, None
        else:
            op = "update"
            version = own.version = own.version + 1
        self.highest[id_] = max(self.highest[id_], version)
        own.ops.append(op)
        if way == "refresh" and op != "update":
            # A refresh replaces nothing, so it cannot tell a waiting change that its row has come or gone since.
            self.may_be_lettered.add(id_)
        if self.in_order and own.after_commit and way in EARLY:
            way = "late"
        message = (id_, "refresh" if way == "refresh" else op, None if "no version" in way else version)
        message = (*message, way == "committed")
        if way not in EARLY:
            own.after_commit.append((message, held_up))
            return
        own.blind |= op == "update" and way == "early, no version"
        if own.after_commit:
            self.disordered.add(id_)
        self._send(message, held_up)

    def _send(self, message, held_up):
        if held_up and not self.in_order:
            self.disordered.add(message[0])
            self.in_transit.append(message)
        else:
            self.world.announce(*message)

    def _commit(self, id_):
        own = self.open.pop(id_)
        self.world.source.commit(id_, own.version)
        for message, held_up in own.after_commit:
            self._send(message, held_up)
        unseen_ms, retry_policy = self.world.now - own.began + self.lag_ms, self.world.settings.retry_policy
        # The last load of the last round comes two intervals before `total_ms`.
        outlasts_rounds = unseen_ms >= retry_policy.total_ms - 2 * retry_policy.load_interval_ms
        if outlasts_rounds:
            self.may_be_lettered.add(id_)
        too_early = own.blind and unseen_ms >= self.delay_ms and (not self.lag_ms or outlasts_rounds)
        recreates = {"create", "delete"} <= set(own.ops)
        self.left_to_verify.discard(id_)
        if too_early or (outlasts_rounds and (recreates or self.lag_ms or id_ in self.disordered)):
            self.left_to_verify.add(id_)


def test_replicas_converge_and_never_go_back_whatever_happens(world_store):
    run_state_machine_as_test(
        seed(int(os.environ.get("SIMULATION_SEED", 1)))(lambda: Simulation(world_store)),
        settings=settings(
            max_examples=int(os.environ.get("SIMULATION_RUNS", 100)),
            stateful_step_count=25,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
