"""Events find their types and keys by what real databases say of their tables."""

from functools import partial

import pytest
from pydantic import SecretStr

from db.database import Database
from db.source.logged_tables import read_logged_tables
from schemas.formats import CacheDecoder, KnownChild, KnownType, Router
from tests.support.harness import Sql
from tests.support.samples import event, messages, reason

KEY = {"id": 1}


@pytest.fixture
def decoder_on(request):
    def create(url, **types):
        database = Database("source", SecretStr(url), 30_000)
        request.addfinalizer(database.close)
        return CacheDecoder(types, router=Router(types, partial(read_logged_tables, database), sleep=lambda _: None))

    return create


def reached(decoder, sent, key=KEY, **where):
    return sorted((one.type, *one.ids) for one in messages(sent, key, decoder, **where))


@pytest.mark.parametrize("key", [None, b"Struct{a=1,b=2}", {"note": "message.key.columns"}])
def test_the_primary_key_names_the_object_where_the_record_key_does_not(database_url, decoder_on, key):
    Sql(database_url)("CREATE TABLE pair (a INTEGER, b INTEGER, note VARCHAR(9), PRIMARY KEY (b, a))")
    decoder, row = decoder_on(database_url, pair=KnownType("pair")), {"a": 1, "b": 2, "note": "x"}
    for sent in (event("c", "pair", after=row), event("u", "pair", after=row), event("d", "pair", before=row)):
        assert reached(decoder, sent, key) == [("pair", '["2","1"]')]


def test_a_partition_reaches_the_types_that_show_its_rows(postgres_url, decoder_on):
    sql = Sql(postgres_url)
    sql("""
        CREATE SCHEMA parts;
        CREATE TABLE sale (id int PRIMARY KEY, shop int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF sale FOR VALUES FROM (0) TO (10) PARTITION BY RANGE (id);
        CREATE TABLE parts."Lowest" PARTITION OF low DEFAULT;
        CREATE TABLE shop (id int PRIMARY KEY);
        CREATE TABLE kiosk () INHERITS (shop)""")
    shop = KnownType("shop", children=(KnownChild("sale", None, ("shop",)),))
    decoder = decoder_on(postgres_url, sale=KnownType("sale"), low=KnownType("low"), shop=shop)
    row, everyone = {"id": 1, "shop": 5}, [("low", "1"), ("sale", "1"), ("shop", "5")]

    assert reached(decoder, event("c", "Lowest", after=row, schema="parts")) == everyone
    # With publish_via_partition_root.
    assert reached(decoder, event("c", "sale", after=row)) == everyone
    assert reached(decoder, event("c", "kiosk", after=KEY), None) == [("shop", "1")]
    assert reached(decoder, None, topic="shop.parts.Lowest") == everyone[:2]

    sql("CREATE TABLE high PARTITION OF sale DEFAULT")
    assert reached(decoder, event("c", "high", after=row)) == everyone[1:]


def test_a_namesake_reaches_only_its_own_types_on_postgresql(postgres_url, decoder_on):
    Sql(postgres_url)("""
        CREATE SCHEMA audit; CREATE SCHEMA other;
        CREATE TABLE item (id int PRIMARY KEY); CREATE TABLE "Item" (LIKE item INCLUDING ALL);
        CREATE TABLE audit.item (LIKE item INCLUDING ALL); CREATE TABLE other.item (LIKE item INCLUDING ALL)""")
    types = {"item": KnownType("item"), "upper": KnownType("Item"), "audited": KnownType("item", "audit")}
    decoder = decoder_on(postgres_url, **types, missing=KnownType("later"))

    assert reached(decoder, event("d", "item")) == [("item", "1")]
    assert reached(decoder, event("d", "Item")) == [("upper", "1")]
    assert reached(decoder, event("d", "item", schema="audit")) == [("audited", "1")]
    assert "no type reads the table 'other.item'" in reason(event("d", "item", schema="other"), KEY, decoder)
    assert reached(decoder, event("d", "later")) == [("missing", "1")]


def in_database(url, sent):
    return sent | {"source": {"connector": "mysql", "db": url.rpartition("/")[2], "table": sent["source"]["table"]}}


def test_a_namesake_reaches_only_its_own_types_on_mariadb(new_database, decoder_on):
    ours, other = new_database("mariadb"), new_database("mariadb")
    for url in (ours, other):
        Sql(url)("CREATE TABLE item (id INTEGER PRIMARY KEY) WITH SYSTEM VERSIONING")
    decoder = decoder_on(ours, item=KnownType("item"), other=KnownType("item", other.rpartition("/")[2]))

    assert reached(decoder, in_database(ours, event("d", "item"))) == [("item", "1")]
    assert reached(decoder, in_database(other, event("d", "item"))) == [("other", "1")]
    # The source may be a copy under another name.
    assert reached(decoder, in_database("/not_on_this_server", event("d", "item"))) == [("item", "1")]


@pytest.mark.parametrize("dialect", ["mariadb", pytest.param("mysql", marks=pytest.mark.long)])
def test_only_an_unsigned_key_that_comes_as_a_negative_number_is_turned_back(dialect, new_database, decoder_on):
    sql = Sql(url := new_database(dialect))
    sql("CREATE TABLE big (id BIGINT UNSIGNED, signed BIGINT, PRIMARY KEY (id, signed))")
    sql("CREATE TABLE line (id BIGINT PRIMARY KEY, Big BIGINT UNSIGNED, signed BIGINT)")
    decoder = decoder_on(url, big=KnownType("big", children=(KnownChild("line", None, ("Big", "signed")),)))
    key, expected = {"id": -1, "signed": -1}, [("big", f'["{2**64 - 1}","-1"]')]

    assert reached(decoder, in_database(url, event("d", "big")), key) == expected
    assert reached(decoder, None, key, topic=f"shop.{url.rpartition('/')[2]}.big") == expected
    line = event("c", "line", after={"id": -1, "Big": -1, "signed": -1})
    assert reached(decoder, in_database(url, line), {"id": -1}) == expected
