"""Scans that take long: their pace, and what an outage in the middle of one costs."""

import time

from agents.reconcile import runner
from schemas.errors import Outage
from schemas.waiting import Scan
from tests.support.waiting import eventually


def fail_once(source, after_pages):
    """Returns the cursor of each page that is asked for."""
    cursors, scan = [], source.scan

    def flaky(type_name, cursor, limit):
        # A page of one is the check for a wiped store.
        if limit > 1:
            cursors.append(cursor)
            if len(cursors) == after_pages + 1:
                raise Outage("source", "gone for a moment")
        return scan(type_name, cursor, limit)

    source.scan = flaky
    return cursors


def test_the_audit_keeps_its_pace_and_reports_no_outage_that_is_over(system, inner):
    system.add_items(range(5000))
    worker = inner(system.replica(verify={"max_keys_per_second": 20}))
    cursors, began = fail_once(worker.parts.source, after_pages=0), time.monotonic()
    worker.set("verify.interval_ms", 1)

    eventually(lambda: len(cursors) >= 4)

    assert not worker.has_trouble("source_down")
    # Two pages, of 16 and 20 objects, have been paid for. A slow machine can only take longer.
    assert time.monotonic() - began >= 36 / 20
    worker.set("verify.interval_ms", 0)


def test_a_repair_goes_on_where_an_outage_stopped_it(system, inner, monkeypatch):
    monkeypatch.setattr(runner, "_NOTE_EVERY_SECONDS", 0)
    system.add_items(range(1000))
    replica = system.replica()
    worker = inner(replica)
    system.source("UPDATE item SET name = 'unannounced'")
    cursors = fail_once(worker.parts.source, after_pages=2)

    worker.parts.store.pending.order(scan=[Scan("item", "a test asks for it", 0)])

    replica.wait()
    assert replica.objects() == system.items()
    assert cursors[3] == cursors[2] is not None
