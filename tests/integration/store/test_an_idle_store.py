"""An idle worker asks its store little, and still notices everything at its next look."""

import math
from contextlib import closing

import pytest
from msgspec.structs import replace
from sqlalchemy import event, text

from agents.monitors import figures
from agents.monitors.figures import Sampler
from db.store.comparisons import Verdict
from db.store.counts import ObjectCounts
from schemas.clock import now_ms
from schemas.control import Drift
from schemas.waiting import Scan
from tests.support.stores import open_store


@pytest.fixture
def statements(store):
    sent = []
    event.listen(store.database.engine, "before_cursor_execute", lambda _, __, sql, *___: sent.append(sql))
    return sent


def test_figures_cost_one_statement_until_there_is_work_or_a_finding(store, statements, monkeypatch):
    monkeypatch.setattr(figures, "_COUNTING_SHARE", math.inf)
    sampler = Sampler(store)

    def look():
        statements.clear()
        sampler.sample_store(is_idle=True)
        return sampler.store_figures

    store.pending.order(scan=[Scan("item", "for later", now_ms() + 3_600_000)])
    first = look()
    assert replace(look(), at=first.at) == first
    assert len(statements) == 1

    store.pending.order(scan=[Scan("item", "asked for", 0)])
    assert look().resync == "item: asked for"
    store.database.write(text("DELETE FROM restock_scans"))
    assert look().resync is None

    store.comparisons.record({"item": Verdict(drift=Drift("item", 2, 0, 5, []))})
    assert look().drift == 2
    store.comparisons.record({"item": Verdict(drift=Drift("item", 3, 0, 5, []))})
    assert look().drift == 3

    store.counts.note(ObjectCounts(1, 0, {"item": 7}))
    assert look().objects == {"item": 7}
    store.counts.note(ObjectCounts(1, 0, {"item": 8}))
    assert look().objects == {"item": 8}


def test_a_beat_follows_only_the_last_one_in_the_same_store_and_format(store):
    identity, replica = store.replica.identity(), store.replica
    replica.beat("w", 1, 0)

    assert replica.beat_again("w", 1, identity, 0)
    assert not replica.beat_again("w", 3, identity, 0)
    assert not replica.beat_again("w", 2, replace(identity, store_id="another"), 0)
    store.database.write(text("UPDATE restock_migrations SET version_num = '9999'"))
    assert not replica.beat_again("w", 2, identity, 0)
    assert replica.beats() == {"w": 2}


def test_a_checkpoint_moves_commits_into_the_sqlite_file(tmp_path):
    path = tmp_path / "store.db"
    with closing(open_store(f"sqlite:///{path}")) as store:
        store.pending.order(scan=[Scan("item", "only in the log so far", 0)])
        assert b"only in the log so far" not in path.read_bytes()
        store.checkpoint()
        assert b"only in the log so far" in path.read_bytes()
