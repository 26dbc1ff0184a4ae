"""Orders of events in which a simpler rule leaves a replica wrong."""

import pytest

from tests.support.stores import names_in
from tests.unit.world import World


def with_a_row_at_version_2(store, **options):
    world = World(store, **options)
    world.source.commit("a", 2)
    world.announce("a", "create", 2)
    world.run()
    assert names_in(store) == {"a": 1}
    return world


def ends_equal_without_a_letter(world):
    world.run()
    return not world.different() and not world.ever_lettered


@pytest.mark.parametrize("one_window", [True, False])
def test_an_open_transaction_deletes_a_row_and_creates_it_at_a_lower_version(world_store, one_window):
    world = with_a_row_at_version_2(world_store)
    world.announce("a", "delete", 2)
    if not one_window:
        world.flow()
    world.announce("a", "create", 1)
    world.run(1000)

    world.source.commit("a", 1)

    assert ends_equal_without_a_letter(world)
    assert world_store.objects.get("item", ["a"])["a"].version == 1


@pytest.mark.parametrize("committed", [False, True])
def test_a_window_that_hides_a_delete_still_replaces_a_higher_version_that_waits(world_store, committed):
    world = with_a_row_at_version_2(world_store)
    for version in (3, None, 1):
        world.source.commit("a", version)
    world.announce("a", "update", 3)
    world.flow()

    world.announce("a", "delete", 3, committed)
    world.announce("a", "create", 1, committed)

    assert ends_equal_without_a_letter(world)


def test_a_frozen_batcher_sends_an_old_create_after_the_delete_has_settled(world_store):
    world = World(world_store)
    world.source.commit("a", 1)
    world.announce("a", "create", 1)
    held, _ = world.close_window()
    world.flow()
    world.source.commit("a", None)
    world.announce("a", "delete", 1)
    world.run()

    world.batches += held

    assert ends_equal_without_a_letter(world)


def test_a_worker_that_saw_the_row_wakes_after_another_has_applied_its_delete(world_store):
    world = with_a_row_at_version_2(world_store)
    world.announce("a", "update", 2)
    world.batch()
    wake = world.freeze_before_the_write()
    world.source.commit("a", None)
    world.announce("a", "delete", 2)
    world.run()

    wake()

    assert names_in(world_store) == {}
    world.source.commit("a", 1)
    world.announce("a", "create", 1)
    assert ends_equal_without_a_letter(world)


def test_a_worker_that_saw_no_row_wakes_after_another_has_applied_its_create(world_store):
    world = World(world_store)
    world.announce("a", "create", 1)
    world.batch()
    wake = world.freeze_before_the_write()
    world.source.commit("a", 1)
    world.run()

    wake()

    assert names_in(world_store) == {"a": 1}


def test_a_crash_between_load_and_write_acknowledges_nothing(world_store):
    world = with_a_row_at_version_2(world_store)
    before = world_store.partitions.states()[0]
    world.source.commit("a", 3)
    world.announce("a", "update", 3)
    world.batch()

    world.freeze_before_the_write()

    assert world_store.partitions.states()[0] == before
    assert ends_equal_without_a_letter(world)


def test_a_hot_object_neither_starves_nor_loses_its_delay(world_store):
    world = with_a_row_at_version_2(world_store, delay_ms=250)
    for version in range(3, 13):
        world.announce("a", "update")
        world.run(100)
        world.source.commit("a", version)
    assert names_in(world_store)["a"] >= 7

    world.announce("a", "update")
    world.run(249)
    world.source.commit("a", 13)
    assert ends_equal_without_a_letter(world)


def test_a_lagging_source_shows_a_committed_change_later(world_store):
    world = with_a_row_at_version_2(world_store, lag_ms=900)
    world.source.commit("a", 3)
    world.announce("a", "update", committed=True)
    assert ends_equal_without_a_letter(world)


def test_a_transaction_that_outlasts_the_rounds_leaves_a_letter_that_a_later_load_closes(world_store):
    world = World(world_store)
    world.announce("a", "create", 1)
    world.run()
    world.source.commit("a", 1)
    assert world.different() == world.lettered() == {"a"}

    world.announce("a", "refresh")
    world.run()
    assert world.different() == world.lettered() == set()
