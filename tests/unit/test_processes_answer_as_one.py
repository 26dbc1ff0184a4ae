"""The parent's decisions, with no process."""

import asyncio
import math
import subprocess
import sys
from dataclasses import dataclass
from unittest.mock import AsyncMock, Mock

from prometheus_client.parser import text_string_to_metric_families

from pipeline.metrics.merge import MergedMetrics
from pipeline.process.probes import Condition
from pipeline.supervisor.child import Child
from pipeline.supervisor.restarts import RestartDelay
from pipeline.supervisor.whole import Whole
from tests.support.harness import ROOT


def scrape(count, healthy=1, staleness="0"):
    return f"""# TYPE restock_queued_total counter
restock_queued_total{{queue="batches"}} {count}
# TYPE restock_queue_depth gauge
restock_queue_depth{{queue="batches"}} {count}
# TYPE restock_dead_letters gauge
restock_dead_letters{{replica="a"}} {count}
# TYPE restock_healthy gauge
restock_healthy {healthy}
# TYPE restock_replica_staleness_seconds gauge
restock_replica_staleness_seconds{{replica="a"}} {staleness}
# TYPE restock_batch_size histogram
restock_batch_size_bucket{{le="+Inf"}} {count}
restock_batch_size_count {count}
restock_batch_size_sum {count}
"""


def values(text):
    samples = (one for family in text_string_to_metric_families(text) for one in family.samples)
    return {one.name.removeprefix("restock_"): one.value for one in samples if one.name.startswith("restock_")}


def test_shares_are_added_and_shared_facts_are_not():
    merged = MergedMetrics()
    merged.note(1, scrape(3, healthy=0, staleness="NaN"))
    merged.note(2, scrape(4, staleness="2.5"))

    added = dict.fromkeys(["queued_total", "queue_depth", "batch_size_bucket", "batch_size_count", "batch_size_sum"], 7)
    assert values(merged.text([1, 2], {})) == added | {
        "dead_letters": 4,
        "healthy": 0,
        "replica_staleness_seconds": 2.5,
    }
    assert math.isnan(values(merged.text([1], {}))["replica_staleness_seconds"])


def test_a_counter_keeps_what_a_silent_or_dead_worker_counted_and_a_gauge_does_not():
    merged = MergedMetrics()
    merged.note(1, scrape(3))
    merged.note(2, scrape(4))
    silent = values(merged.text([1], {}))
    merged.retire(2)

    assert (silent["queued_total"], silent["queue_depth"]) == (7, 3)
    assert values(merged.text([1], {})) == silent


@dataclass(eq=False)
class FakeChild:
    number: int
    condition: Condition | None
    accepts: bool = True
    is_running: bool = True
    answers: bool = True

    async def ask(self, question, seconds):
        return self.condition if self.answers else None


def test_the_whole_is_ready_once_all_are_and_stays_so_while_one_is_replaced():
    one, two = FakeChild(1, Condition(ready=True, caught_up=True)), FakeChild(2, None, accepts=False)
    whole = Whole(2, {1: one, 2: two})

    def seen():
        condition = asyncio.run(whole.probe("caught_up"))
        return condition.ready, condition.caught_up, condition.troubles

    assert seen() == (False, True, [])
    two.accepts, two.condition, whole.has_started = True, Condition(ready=False, troubles=["store_down"]), True
    assert seen() == (False, False, ["store_down"])
    two.condition, two.answers = Condition(ready=True), False
    assert seen() == (True, True, ["process_slow"])
    whole.remove(two)
    assert seen() == (True, True, ["process_down"])
    whole.remove(one)
    assert seen() == (False, False, ["process_down"])


def test_the_delay_doubles_up_to_a_limit_and_starts_again_after_a_long_life():
    delay = RestartDelay()

    assert [delay.after(1) for _ in range(9)] == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert delay.after(3600) == 0.25


def test_the_parent_loads_no_agent_and_no_database():
    script = "import sys, pipeline.cli, pipeline.supervisor.parent; print(*sys.modules)"

    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True)

    assert not {"agents.parts", "aiohttp", "faust", "psycopg", "sqlalchemy"} & set(done.stdout.split())


def test_what_a_replacement_said_while_it_started_does_not_make_the_whole_unready():
    replacement = Child(2, Mock(), AsyncMock(**{"ask.return_value": Condition(ready=False)}), Mock(), (1, 2))

    async def answer_while_it_begins_to_accept(*_):
        replacement.accepts = True
        return Condition(ready=True)

    other = Child(1, Mock(), Mock(ask=answer_while_it_begins_to_accept), Mock(), (1, 2), accepts=True)
    asyncio.run(replacement.ask("health", 1))

    assert asyncio.run(Whole(2, {1: other, 2: replacement}, has_started=True).probe("health")).ready
