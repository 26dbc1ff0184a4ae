"""The diagnosis on facts that are made up: its edges, and which finding explains which."""

from collections import Counter

import pytest
from msgspec.structs import replace

from pipeline.status.facts import LATE_MS, Facts
from pipeline.status.summary import summarise
from pipeline.status.text import render
from schemas.control import (
    Batching,
    Claim,
    Heartbeat,
    OutboxFigures,
    QueueLoad,
    Starting,
    Stop,
    StoreFigures,
    Stuck,
    Trouble,
)
from topics.survey import GroupLag

NOW = 1_000_000
LATE = GroupLag(total=500, depth=100, oldest_at=NOW - LATE_MS, announced_at=NOW - 7_000)


def worker(replica="a", **changes):
    usual = Heartbeat(f"worker-{replica}", NOW, 1, ["applier", "batcher", "relay", "retrier"], {"item": "1"}, replica)
    queues = {name: QueueLoad() for name in ("cache-messages", "batches", "retry")}
    figures = {"types": ["item"], "keys": {"item": "k"}, "queues": queues, "store": StoreFigures(NOW)}
    return replace(usual, **figures | changes)


def report(*workers, applier=None, batcher=None, **changes):
    facts = Facts(NOW, 1.0, heartbeats=list(workers), claims={"a": Claim("store", 1)}, letters=Counter())
    facts.lags = {reader: GroupLag() for reader in facts.readers()}
    facts.lags |= {("applier", "a"): applier or GroupLag(), ("batcher", None): batcher or GroupLag()}
    return summarise(replace(facts, **changes))


def causes(*workers, **facts):
    return [finding.cause for finding in report(*workers, **facts).findings]


def test_a_backlog_is_late_only_past_its_configured_delay():
    assert causes(worker(), applier=replace(LATE, oldest_at=LATE.oldest_at + 1)) == []
    assert causes(worker(), batcher=LATE) == ["slow_consumer"]
    assert causes(worker(queues={"cache-messages": QueueLoad(delay_ms=1)}), batcher=LATE) == []


@pytest.mark.parametrize(
    ("cause", "beat", "facts"),
    [
        ("slow_consumer", {}, {}),
        ("broker_slow", {}, {"round_trip_ms": 500}),
        ("broker_down", {"at": 1}, {"broker_error": "a partition has no leader"}),
        ("store_down", {"troubles": [Trouble("store_down", "full", 5)]}, {}),
        ("resyncing", {"store": StoreFigures(NOW, filled=False)}, {}),
    ],
)
def test_a_late_backlog_gets_the_one_cause_that_explains_it(cause, beat, facts):
    assert causes(worker(**beat), applier=LATE, **facts) == [cause]


def test_a_worker_that_has_gone_silent_is_no_consumer_since_its_last_heartbeat():
    silent = worker(at=NOW - 9_000, troubles=[Trouble("store_down", "old news", 5)])
    [finding] = report(silent, worker("b"), applier=LATE).findings
    assert (finding.cause, finding.replica, finding.since) == ("no_consumer", "a", silent.at)


def stop(ago_ms, replica="a", planned=True):
    return Stop("old", NOW - ago_ms, 1, ["applier"], replica, planned, grace_ms=30_000)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (stop(29_999), "restarting"),
        (stop(30_000), "no_consumer"),
        (stop(1, planned=False), "no_consumer"),
        (stop(1, "b"), "no_consumer"),
    ],
)
def test_only_a_replicas_own_planned_stop_excuses_it_and_only_for_its_grace(last, cause):
    found = report(worker("b"), stops=[last])
    assert ([one.cause for one in found.findings], found.healthy) == ([cause], cause == "restarting")
    assert found.replicas[0].state == "stopped"


def test_a_planned_stop_does_not_excuse_the_crash_of_its_successor():
    assert causes(worker(at=NOW - 9_000), worker("b"), stops=[stop(20_000)]) == ["no_consumer"]


def test_a_planned_stop_excuses_the_backlog_that_it_caused_and_no_older_one():
    assert causes(worker(), applier=LATE, stops=[stop(LATE_MS)]) == ["restarting"]
    assert causes(worker(), applier=replace(LATE, oldest_at=NOW - 3 * LATE_MS), stops=[stop(LATE_MS)]) == [
        "slow_consumer"
    ]
    assert causes(worker(), batcher=LATE, stops=[stop(LATE_MS)]) == ["slow_consumer"]


def test_a_worker_may_be_starting_only_for_its_grace():
    starting = worker(None, store=None, started_at=NOW - 29_999, starting=Starting("a", 30_000))
    assert causes(starting) == ["restarting"] * 2
    assert causes(replace(starting, started_at=NOW - 30_000)) == ["no_consumer"] * 2


def test_a_replica_is_not_called_current_until_a_worker_has_reported_on_its_store():
    assert [one.state for one in report(worker(store=None), worker("b")).replicas] == ["unknown", "current"]


def test_one_replicas_outage_does_not_excuse_another():
    found = report(worker(), worker("b", troubles=[Trouble("store_down", "full", 5)]), applier=LATE)
    assert [(one.cause, one.replica) for one in found.findings] == [("store_down", "b"), ("slow_consumer", "a")]
    assert [one.state for one in found.replicas] == ["behind", "paused"]


@pytest.mark.parametrize(("written", "seconds"), [(10, 5), (30, None), (40, None)])
def test_the_time_to_catch_up_allows_for_what_keeps_arriving(written, seconds):
    busy = worker(queues={"batches": QueueLoad(completed_per_second=30)})
    [replica] = report(busy, applier=LATE, written_per_second={"applier": written}).replicas
    assert (replica.catch_up_seconds, replica.staleness_seconds) == (seconds, 7)


def test_a_replica_is_not_caught_up_while_the_batcher_is_behind():
    assert report(worker(), batcher=LATE).replicas[0].catch_up_seconds is None
    draining = worker(queues={"cache-messages": QueueLoad(completed_per_second=10)})
    assert report(draining, batcher=LATE).replicas[0].catch_up_seconds == 10


def test_tiny_batches_draw_advice_only_when_an_applier_is_late():
    tiny = worker(batching=Batching(batches=50, objects=60, since=5))
    assert causes(tiny) == []
    assert causes(tiny, applier=LATE) == ["slow_consumer", "batches_tiny"]


def test_waiting_changes_are_stale_only_if_the_source_cannot_be_read():
    store = StoreFigures(NOW, waiting=1, waiting_since=NOW - 9_000)
    assert report(worker(store=store)).replicas[0].staleness_seconds == 0
    paused = worker(store=store, troubles=[Trouble("source_down", "types.item: no such table", 5)])
    assert report(paused).replicas[0].staleness_seconds == 9
    assert causes(worker(store=replace(store, waiting_since=NOW - 100))) == []


def test_a_missing_retrier_is_a_notice_and_only_while_it_is_needed():
    without = worker(roles=["applier", "batcher"])
    assert causes(without) == []
    needed = report(replace(without, store=StoreFigures(NOW, retrying=1)))
    assert (needed.healthy, [one.cause for one in needed.findings]) == (True, ["no_consumer"])


def test_an_old_outbox_is_not_the_relays_fault_while_kafka_is_down():
    stalled = worker(outbox=OutboxFigures(NOW, 3, LATE_MS))
    assert causes(stalled) == ["relay_stalled"]
    assert causes(stalled, broker_error="refused") == ["broker_down"]


def test_replicas_may_keep_different_columns_but_not_different_keys():
    assert causes(worker(), worker("b", definitions={"item": "2"})) == []
    assert causes(worker(), worker(definitions={"item": "2"})) == ["config_mismatch"]
    assert causes(worker(), worker("b", keys={"item": "other"})) == ["config_mismatch"] * 2


def test_the_text_holds_no_control_characters_from_a_detail():
    text = render(report(worker(troubles=[Trouble("source_down", "\x1b[2J\nHealthy.", NOW - 600_000)])))
    assert "problem: source_down in replica a, for 10 min\n  \\x1b[2J\\nHealthy.\n" in text


@pytest.mark.parametrize(("age_ms", "found"), [(LATE_MS - 1, []), (LATE_MS, ["source_down"])])
def test_a_type_that_only_its_loads_find_paused_is_a_problem_and_blames_no_transaction(age_ms, found):
    paused = Stuck(3, NOW - age_ms, "item 1", "types.item: permission denied for function price")
    assert causes(worker(store=StoreFigures(NOW, waiting=3, waiting_since=paused.since, paused=paused))) == found
