"""On a query or a view, a missing row may be hidden by the WHERE."""

import pytest

from tests.unit.world import World


@pytest.fixture
def world(world_store):
    world = World(world_store)
    world.source.filtered = True
    return world


def state(world):
    return next((one.state for one in world.store.waiting.of("item", ["1"])), None)


@pytest.mark.parametrize("early", [False, True])
def test_a_soft_delete_is_settled_by_the_load_that_removes_the_object(world, early):
    world.source.commit("1", 1)
    world.announce("1", "create", 1)
    world.flow()
    world.announce("1", "update", 2)
    if early:
        world.flow()
        assert state(world) == "looking"
    world.source.commit("1", None)
    world.run(100 * early)
    assert (state(world), world.different()) == ("watched", set())
    world.run()
    assert (state(world), world.ever_lettered) == (None, set())


@pytest.mark.parametrize("op", ["create", "update"])
@pytest.mark.parametrize("commits_after_ms", [50, 1300, None])
def test_a_row_that_the_replica_never_held_is_waited_for_and_then_watched(world, op, commits_after_ms):
    world.announce("1", op, 1)
    world.flow()
    assert state(world) == "looking"
    if commits_after_ms:
        world.run(commits_after_ms)
        world.source.commit("1", 1)
    world.run()
    assert (state(world), world.different(), world.ever_lettered) == (None, set(), set())


@pytest.mark.parametrize(("filtered", "version"), [(False, None), (True, 1)])
def test_a_row_missing_from_a_table_or_a_version_that_never_comes_is_still_a_letter(world, filtered, version):
    world.source.filtered = filtered
    world.source.commit("1", version)
    world.announce("1", "update", 2)
    world.run()
    assert world.lettered() == {"1"}
