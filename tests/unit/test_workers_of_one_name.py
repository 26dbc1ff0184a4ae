"""Whether a worker takes another of its replica's name for one that writes to another store."""

from contextlib import closing
from unittest.mock import Mock

import pytest

from agents.monitors.identity import IdentityMonitor
from schemas.clock import now_ms
from schemas.control import Heartbeat
from schemas.errors import Refused
from tests.support.stores import open_store


@pytest.fixture
def store(tmp_path):
    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        store.replica.establish("east", "topic", {0: 0}, {}, 0)
        yield store


def worker(store, worker_id, started_at):
    context = Mock(worker_id=worker_id, started_at=started_at)
    context.settings.replica.name = "east"
    control = Mock(**{"heartbeats.return_value": {}, "claims.return_value": {"east": store.replica.identity()}})
    monitor = IdentityMonitor(context, store, Mock(), control, Mock())
    monitor.claim(store.replica.identity())
    return monitor


def hear_from_older(monitor, beats):
    store_id = monitor.store.replica.identity().store_id
    for beat in beats:
        heartbeat = Heartbeat("older", now_ms(), 1, ["applier"], {}, replica="east", store_id=store_id, beat=beat)
        monitor.control.heartbeats.return_value = {"older": heartbeat}
        monitor.check()


def test_heartbeats_that_arrive_after_their_worker_has_left_stop_no_other(store):
    older = worker(store, "older", 1)
    older.check()
    older.leave()
    assert not store.replica.has_workers()

    hear_from_older(worker(store, "newer", 2), [1, 2])

    assert store.replica.beats() == {"older": 2, "newer": 3}


def test_a_worker_gives_way_to_an_older_one_that_beats_in_a_clone_of_its_store(store):
    with pytest.raises(Refused, match="is in use by worker older"):
        hear_from_older(worker(store, "newer", 2), [1, 2])
