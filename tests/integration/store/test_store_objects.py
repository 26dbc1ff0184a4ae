"""Writing objects under the fences, on each of the three databases."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest
from msgspec.structs import replace

from schemas.errors import BadData, Conflict
from schemas.messages import Outbound
from schemas.objects import LoadResult
from schemas.waiting import Checkpoint
from tests.support.harness import Sql
from tests.support.stores import SHAPE, load_result, names_in, open_store

REFUSING = {
    "sqlite": "CREATE TRIGGER refuse BEFORE INSERT ON restock_objects WHEN new.id IN ('13', '77')"
    " BEGIN SELECT RAISE(ABORT, 'unlucky'); END",
    "postgresql": "ALTER TABLE restock_objects ADD CONSTRAINT unlucky CHECK (id NOT IN ('13', '77'))",
    "mysql": "ALTER TABLE restock_objects ADD CONSTRAINT unlucky CHECK (id NOT IN ('13', '77'))",
}


def write(store, *loads):
    store.partitions.commit(store.partitions.fences(), loads)


def numbered(count, name="item"):
    return {str(number): name for number in range(1, count + 1)}


def test_a_write_needs_every_fence_to_be_as_it_was_read(store):
    stale = store.partitions.fences()
    later = store.partitions.commit({1: stale[1]}, [load_result({"1": "later"})])

    with pytest.raises(Conflict):
        store.partitions.commit(stale, [load_result({"1": "earlier"})], [Checkpoint(0, 5, {})])

    assert names_in(store) == {"1": "later"}
    assert store.partitions.fences() == stale | later
    assert store.partitions.states()[0].position == 0


def test_a_refused_object_is_isolated_and_acknowledges_nothing(store, database_url):
    write(store, load_result({"gone": "old"}))
    Sql(database_url)(REFUSING[store.database.dialect])
    loaded, before = load_result(numbered(100), absent=["gone"]), store.partitions.states()[0]

    with pytest.raises(BadData):
        store.partitions.commit(
            {0: before.fence}, [loaded], [Checkpoint(0, 5, {}, outbound=[Outbound("retry", b"k", b"v")])]
        )
    assert (store.partitions.states()[0], names_in(store)) == (before, {"gone": "old"})

    fences, refused = store.partitions.write_apart({0: before.fence}, loaded)
    assert fences == {0: store.partitions.fences()[0]}
    assert refused.keys() == {"13", "77"}
    assert "unlucky" in refused["13"]
    assert names_in(store).keys() == numbered(100).keys() - refused.keys()


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_no_plan_is_kept_from_when_the_store_was_small(store):
    for _ in range(20):
        write(store, load_result({"1": "kept"}, absent=["2"]))

    with store.database.connect() as connection:
        assert connection.exec_driver_sql("SELECT statement FROM pg_prepared_statements").all() == []


def test_a_nul_character_costs_at_most_its_own_object(store):
    names = numbered(1000) | {"500": "before\0after"}
    _, refused = store.partitions.write_apart(store.partitions.fences(), load_result(names))
    assert list(refused) == (["500"] if store.database.dialect == "postgresql" else [])
    assert names_in(store) == {id_: name for id_, name in names.items() if id_ not in refused}


def test_ids_that_differ_in_case_accents_or_spaces_are_different_objects(store):
    names = {id_: id_ for id_ in ["Key", "key", "kéy", "key ", "1", "01", "🙂", "🙃", "%s", "'\\", "é" * 512]}
    write(store, load_result(names))
    assert names_in(store) == names

    write(store, load_result({}, absent=["key", "🙂", "KEY"]))
    assert names_in(store).keys() == names.keys() - {"key", "🙂"}


def test_the_stored_spellings_of_a_loose_key_are_found(store):
    loose = replace(SHAPE, loose_key=True)
    write(store, load_result({"Kéy": "", "key": "", "other": ""}, shape=loose))
    assert store.objects.other_spellings("item", ["KEY "]) == {"Kéy", "key"}

    write(store, load_result({}, absent=["Kéy"], shape=loose))
    assert store.objects.other_spellings("item", ["KEY "]) == {"key"}

    write(store, load_result({"1.50": "", "2.0": "", "20": ""}, shape=loose))
    assert store.objects.other_spellings("item", ["1.5", "2"]) == {"1.50", "2.0"}


def test_wide_rows_and_many_composite_keys_hit_no_limit(store):
    wide = {f"column_{number}": number for number in range(70)}
    ids = [f'["{number}","1"]' for number in range(12_345)]
    documents = [json.dumps(wide)] * 1000 + ["{}"] * (len(ids) - 1000)
    write(store, LoadResult(SHAPE, ids, [2**63 - 1] * len(ids), documents))

    stored = store.objects.get("item", ids)
    assert len(stored) == len(ids)
    assert (stored[ids[999]].version, json.loads(stored[ids[999]].document)) == (2**63 - 1, wide)
    write(store, LoadResult(SHAPE, absent=ids))
    assert store.objects.count("item") == 0


def test_two_workers_that_write_the_same_ids_in_opposite_orders_never_deadlock(store, database_url):
    def work(name, step):
        loaded, written = load_result(dict(list(numbered(500, name).items())[::step])), 0
        with closing(open_store(database_url)) as own:
            while written < 5:
                fences = dict(list(own.partitions.fences().items())[::step])
                try:
                    own.partitions.commit(fences, [loaded])
                    written += 1
                except Conflict as conflict:
                    assert "fence" in str(conflict), "the database reported a deadlock"

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, ["up", "down"], [1, -1]))

    assert names_in(store) in (numbered(500, "up"), numbered(500, "down"))


def test_large_objects_among_small_ones_are_read_a_few_at_a_time(store, monkeypatch):
    names = numbered(200) | {str(n): "x" * 1_000_000 for n in range(20)}
    for object_id in range(20):
        write(store, load_result({str(object_id): names[str(object_id)]}))
    write(store, load_result({object_id: name for object_id, name in names.items() if len(name) < 100}))
    get, asked = store.objects.get, []
    monkeypatch.setattr(store.objects, "get", lambda name, ids: asked.append(len(ids)) or get(name, ids))

    assert dict(store.objects.each("item", [*names, "absent"])) == get("item", list(names))
    assert asked == [5, 5, 5, 5]


def test_an_equal_object_is_not_written_and_any_other_is(store):
    def applied_at(version, number):
        write(store, LoadResult(SHAPE, ["1"], [version], [f'{{"id": "1", "name": {number}}}']))
        return store.objects.get("item", ["1"])["1"].applied_at

    steps = [(None, "1.0"), (None, "1.0"), (1, "1.0"), (1, "1.0"), (1, "1.00"), (1, '"a"'), (1, '"A"')]
    times = [applied_at(*step) for step in steps]
    assert [later > earlier for earlier, later in pairwise(times)] == [False, True, False, True, True, True]
