"""Pages of the change feed, from a real store."""

import asyncio
import json
import random
from contextlib import closing

import pytest
from msgspec.structs import replace

from agents.settings import BatchSettings
from db.settings import TypeSettings
from db.store.partitions import Partitions
from pipeline.operations import feed
from pipeline.operations.feed import FeedQuery, read_page
from pipeline.operations.feed_cursor import FeedCursor
from pipeline.web import feed_reads
from pipeline.web.feed_reads import FeedReads
from pipeline.web.store_reads import StoreReads
from schemas.errors import Refused
from tests.support.stores import SHAPE, found, load_result, open_store
from tests.support.waiting import eventually

TYPES = ("a", "b", "item")


@pytest.fixture
def store(tmp_path):
    with closing(open_store(f"sqlite:///{tmp_path}/store.db")) as store:
        found(store, partitions=3)
        store.definitions.declare({name: TypeSettings(table=name) for name in TYPES})
        yield store


@pytest.mark.parametrize("seed", range(16))
def test_a_reader_with_any_page_size_ends_equal_while_the_store_changes(store, monkeypatch, seed):
    # With these, the reader's worker remembers its writes, and another worker makes some.
    store.partitions.recent.is_kept = seed >= 8
    writers = [store.partitions] * 4 + [Partitions(store.database)]
    monkeypatch.setattr(feed, "PAGE_BYTES", 600)
    dice, stored, held, cursor = random.Random(seed), {}, {}, None
    wanted = dice.choice([None, frozenset("b"), frozenset(["a", "item"])])

    def write(step):
        loads = []
        for name in dice.sample(TYPES, dice.randint(1, 3)):
            ids = dice.sample(["", *map(str, range(40))], dice.randint(1, 25))
            names = {id_: f"{step:04}" + "x" * dice.choice([0, 0, 0, 300, 900]) for id_ in ids[3:]}
            loads.append(load_result(names, ids[:3], replace(SHAPE, type=name)))
            stored.update({(name, id_): names.get(id_) for id_ in ids})
        dice.choice(writers).commit(store.partitions.fences(), loads)

    def read():
        limit = dice.choice([1, 2, 7, 1000])
        page = read_page(store, FeedQuery(cursor and FeedCursor.parse(str(cursor)), wanted, limit))
        assert len(page.changes) <= limit
        assert sum(len(change.document) for change in page.changes[:-1]) <= 600 + 4 * limit
        for change in page.changes:
            document = json.loads(bytes(change.document))
            held[change.type, change.id] = document and document["name"]
            assert held[change.type, change.id] == stored[change.type, change.id]
        return page.cursor

    for step in range(25):
        write(step)
        for _ in range(dice.randint(0, 4)):
            cursor = read()
    while not (cursor := read()).caught_up:
        pass
    expected = {key: name for key, name in stored.items() if name and key[0] in (wanted or TYPES)}
    assert {key: name for key, name in held.items() if name} == expected


def test_a_cursor_that_was_cut_or_altered_is_refused(store):
    text = str(FeedCursor.at(store.changes.ends()))
    altered = text[:8] + ("A" if text[8] != "A" else "B") + text[9:]
    for wrong in ("", "é", "7", text[:-3], altered, str(FeedCursor(1, (1,), scanned=("item", "\0")))):
        with pytest.raises(Refused, match="not a cursor"):
            FeedCursor.parse(wrong)


def test_waiting_readers_share_the_polls_and_the_read(store, monkeypatch):
    query, calls = FeedQuery(FeedCursor.at(store.changes.ends()), None, 1000), []
    for name in ("ends", "present"):
        real = getattr(store.changes, name)
        monkeypatch.setattr(store.changes, name, lambda *given, n=name, r=real: calls.append(n) or r(*given))

    async def wait_together():
        reads = FeedReads(store, StoreReads(None))
        readers = asyncio.gather(*(reads.next_page(query, 60) for _ in range(2000)))
        await asyncio.to_thread(eventually, lambda: len(calls) >= 2)
        store.partitions.commit(store.partitions.fences(), [load_result({"1": "new"})])
        return await readers

    assert {json.loads(bytes(page.changes))[0]["id"] for page in asyncio.run(wait_together())} == {"1"}
    assert calls.count("present") == 1
    assert calls.count("ends") < 100


@pytest.mark.parametrize(("delay_ms", "seconds"), [(400, 0.02), (40, 0.01), (0, 0.005)])
def test_a_short_window_shortens_the_pause_between_polls(store, monkeypatch, delay_ms, seconds):
    query, pauses = FeedQuery(FeedCursor.at(store.changes.ends()), None, 1000), []
    reads = FeedReads(store, StoreReads(None), lambda: BatchSettings(delay_ms=delay_ms))
    monkeypatch.setattr(reads, "_until_written", lambda pause: pauses.append(pause) or asyncio.sleep(pause))
    asyncio.run(reads.next_page(query, 0.01))
    assert pauses[0] == seconds


def test_a_write_of_this_worker_ends_the_pause_between_polls(store, monkeypatch):
    monkeypatch.setattr(feed_reads, "_POLL_SECONDS", 600)
    query, polls, ends = FeedQuery(FeedCursor.at(store.changes.ends()), None, 1000), [], store.changes.ends
    monkeypatch.setattr(store.changes, "ends", lambda: (ends(), polls.append(1))[0])

    async def story():
        reads = FeedReads(store, StoreReads(None), lambda: BatchSettings(delay_ms=3_600_000))
        reader = asyncio.create_task(reads.next_page(query, 600))
        await asyncio.to_thread(eventually, lambda: polls)
        store.partitions.commit(store.partitions.fences(), [load_result({"1": "new"})])
        reads.wake()
        return await asyncio.wait_for(reader, 30)

    assert json.loads(bytes(asyncio.run(story()).changes))[0]["id"] == "1"


def test_what_this_worker_has_just_written_is_served_without_the_store(store, monkeypatch):
    store.partitions.recent.is_kept = True

    def write_and_read(names, absent=()):
        cursor = FeedCursor.at(store.changes.ends())
        store.partitions.commit(store.partitions.fences(), [load_result(names, absent)])
        page = read_page(store, FeedQuery(cursor, None, 1000))
        return {one.id: (json.loads(bytes(one.document)) or {}).get("name") for one in page.changes}

    write_and_read({"1": "old", "2": "old"})
    monkeypatch.setattr(store.database, "snapshot", None)
    assert write_and_read({"1": "new", "3": "new"}, ["2"]) == {"1": "new", "2": None, "3": "new"}
