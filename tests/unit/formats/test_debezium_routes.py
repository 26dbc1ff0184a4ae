"""When the batcher asks for the source's catalogue, and what it does without one."""

import pytest

from schemas.errors import Outage
from schemas.formats import CacheDecoder, KnownType, Router
from schemas.formats.debezium_routes import MAX_AGE_SECONDS, READ_INTERVAL_SECONDS, UNKNOWN_MAX_AGE_SECONDS
from schemas.tables import SourceTables, TableFacts
from tests.support.samples import event, messages, reason, record

TYPES = {"item": KnownType("item")}
KEY = {"id": 1}


class Catalogue:
    def __init__(self):
        self.now, self.reads, self.down, self.names = 0.0, [], False, ["item"]
        self.decoder = CacheDecoder(TYPES, router=Router(TYPES, self.read, lambda: self.now, self.sleep))

    def sleep(self, seconds):
        self.now += seconds

    def read(self, named):
        self.reads.append(self.now)
        if self.down:
            raise Outage("source", "it is down")
        facts = TableFacts(("id",), frozenset(("public", name) for name in self.names))
        return SourceTables(dict.fromkeys(named, facts), frozenset(["public"]))

    def ids(self, sent, key=KEY):
        return [one for message in messages(sent, key, self.decoder) for one in message.ids]


@pytest.fixture
def catalogue():
    return Catalogue()


def test_only_events_need_the_catalogue_and_it_is_kept_for_a_while(catalogue):
    assert catalogue.ids({"type": "item", "id": 1}) == ["1"]
    assert catalogue.ids(None, b"item:1") == []
    assert catalogue.reads == []
    for catalogue.now in (0, MAX_AGE_SECONDS, MAX_AGE_SECONDS + 1):
        assert catalogue.ids(event("d", "item")) == ["1"]
    assert catalogue.reads == [0, MAX_AGE_SECONDS + 1]


def test_a_partition_that_is_newer_than_the_catalogue_waits_for_the_next_read(catalogue):
    catalogue.ids(event("d", "item"))
    catalogue.names.append("item_2")
    assert catalogue.ids(event("d", "item_2")) == ["1"]
    assert catalogue.reads == [0, READ_INTERVAL_SECONDS]


def test_a_flood_of_unknown_tables_costs_one_read_and_no_wait(catalogue):
    records = [record(event("d", f"other_{number}"), KEY) for number in range(50)]
    for _ in range(3):
        assert len(catalogue.decoder.decode_all(records).rejected) == 50
    assert (catalogue.reads, catalogue.now) == ([0], 0)

    catalogue.names.append("other_7")
    catalogue.now += UNKNOWN_MAX_AGE_SECONDS + 1
    assert catalogue.ids(event("d", "other_7")) == ["1"]


def test_while_the_source_is_down_only_events_that_need_its_catalogue_pause(catalogue):
    catalogue.down = True
    assert catalogue.ids(event("d", "item")) == ["1"]
    for sent, key in [
        (event("d", "item_2"), KEY),
        (event("c", "item", after=KEY), None),
        (event("d", "item", schema=None), {"id": -1}),
    ]:
        with pytest.raises(Outage, match="it is down"):
            catalogue.ids(sent, key)
    assert len(catalogue.reads) == 1

    catalogue.down = False
    catalogue.now += UNKNOWN_MAX_AGE_SECONDS + 1
    assert catalogue.ids(event("c", "item", after=KEY), None) == ["1"]
    catalogue.down = True
    catalogue.now += MAX_AGE_SECONDS + 1
    assert catalogue.ids(event("c", "item", after=KEY), None) == ["1"]


def test_a_batcher_with_no_source_says_what_a_partition_needs():
    assert "if it is a partition, give the batcher source.url" in reason(event("d", "Track_2"), KEY)
