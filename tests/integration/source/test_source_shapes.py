import uuid

import pytest
from sqlalchemy import make_url

from schemas.errors import Refused, TypeOutage
from schemas.objects import Kind
from tests.integration.source.conftest import objects, scan_all


def stock(shop):
    shop.run(
        "CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(9), password VARCHAR(9), revision INTEGER)",
        "CREATE TABLE line (item_id INTEGER)",
        "INSERT INTO item VALUES (1, 'pen', 'hunter2', 4)",
    )
    return shop


def lines(**settings):
    return {"table": "line", "on": "item_id", "key": "item_id"} | settings


MISTAKES = [
    ({"table": "items"}, "no table items that this user can see. Did you mean item?"),
    ({"schema": "nowhere"}, "nowhere"),
    ({"table": "line"}, "table line has no primary key. Set `key`"),
    ({"key": "idd"}, "`key` names column idd, which table item does not have. Did you mean id?"),
    ({"key": ["id", "id"]}, "names a column twice"),
    ({"version": "Revision"},
     "`version` names column Revision, which table item does not have. Did you mean revision?"),
    ({"version": "name"}, "version column name holds text values"),
    ({"version": "revision", "exclude": "revision"}, "which is excluded"),
    ({"columns": ["nmae"]}, "`columns` names column nmae"),
    ({"exclude": ["pasword"]},
     "`exclude` names column pasword, which table item does not have. Did you mean password?"),
    ({"exclude": ["name"], "indexes": [["name"]]},
     "`indexes` names column name, which the document does not have"),
    ({"query": "SELECT id FROM nowhere", "key": "id"}, "nowhere"),
    ({"query": "SELECT id FROM item WHERE", "key": "id"}, "syntax"),
    ({"query": "DELETE FROM item", "key": "id"}, "syntax"),
    ({"query": "SELECT id, name AS id FROM item", "key": "id"}, "column"),
    ({"children": {"lines": lines(on="item")}}, "children.lines: `on` names column item"),
    ({"children": {"lines": lines(on=["item_id"] * 2)}}, "does not match the parent's key (id)"),
    ({"children": {"name": lines()}}, "children.name: the document has a column of that name"),
]  # fmt: skip


def test_each_mistake_gets_one_line_that_names_it(shop):
    stock(shop)
    for settings, expected in MISTAKES:
        source = shop.source(**settings)
        with pytest.raises(TypeOutage) as outage:
            source.shape("item")
        assert str(outage.value).startswith("types.item: ")
        assert expected in str(outage.value)
        assert "\n" not in str(outage.value)
        source.close()
    with pytest.raises(Refused, match="no type other"):
        source.shape("other")


def test_the_key_is_always_kept_and_the_version_always_read(shop):
    loaded = stock(shop).source(columns=["name"], version="revision").load("item", ["1"])
    assert (loaded.documents, loaded.versions) == (['{"id":1,"name":"pen"}'], [4])
    assert list(shop.source(exclude=["id", "password"]).shape("item").fields) == ["id", "name", "revision"]


def test_the_fingerprint_follows_the_documents_and_nothing_else(shop):
    def fingerprint(**settings):
        return shop.source(**settings).shape("item").fingerprint

    stock(shop)
    changes = [
        {},
        {"key": "name"},
        {"version": "revision"},
        {"exclude": "name"},
        {"children": {"a": lines()}},
    ]
    assert len({fingerprint(**settings) for settings in changes}) == len(changes)
    # A release that changes these refills every replica.
    released = {"sqlite": "202cd24f3bc7e5b0", "postgresql": "e7842385f4e401df", "mysql": "202cd24f3bc7e5b0"}[
        shop.dialect
    ]
    assert fingerprint() == fingerprint(indexes=[["name"]], delay_ms=5, key="id") == released


@pytest.mark.parametrize("relation", [{}, {"query": "SELECT * FROM item", "key": "id"}], ids=["table", "query"])
def test_a_column_added_and_another_dropped_are_followed(shop, relation):
    source = stock(shop).source(**relation)
    before = source.shape("item")
    assert source.shape("item", refresh=True) is before

    shop.run("ALTER TABLE item ADD COLUMN size INTEGER DEFAULT 7")
    assert source.shape("item") is before
    assert source.shape("item", refresh=True).fingerprint != before.fingerprint
    shop.run("ALTER TABLE item DROP COLUMN password")
    loaded = source.load("item", ["1"])
    assert objects(loaded) == {"1": {"id": 1, "name": "pen", "revision": 4, "size": 7}}
    assert loaded.shape is source.shape("item")
    shop.run("ALTER TABLE item DROP COLUMN name")
    assert scan_all(source, 9)[0] == {"1": {"id": 1, "revision": 4, "size": 7}}


def test_a_column_that_changes_its_type_under_a_busy_source_is_followed(shop_on):
    shop = stock(shop_on("postgresql"))
    source = shop.source()
    for _ in range(10):
        source.load("item", ["1"])
    shop.run("ALTER TABLE item ALTER revision TYPE numeric(5,1), ALTER id TYPE text")
    assert objects(source.load("item", ["1"]))["1"].items() >= {"id": "1", "revision": "4.0"}.items()


@pytest.mark.parametrize("settings", [{"columns": ["revision"]}, {"version": "revision"}, {"indexes": ["revision"]}])
def test_a_dropped_column_that_the_settings_name_pauses_the_type_until_it_is_back(shop, settings):
    source = stock(shop).source(**settings)
    source.shape("item")
    shop.run("ALTER TABLE item DROP COLUMN revision")
    with pytest.raises(TypeOutage, match="names column revision"):
        source.load("item", ["1"])
    shop.run("ALTER TABLE item ADD COLUMN revision INTEGER")
    assert source.load("item", ["1"]).ids == ["1"]


def test_a_renamed_secret_pauses_the_type(shop):
    source = stock(shop).source(exclude="password")
    source.shape("item")
    shop.run("ALTER TABLE item RENAME COLUMN password TO password_hash")
    with pytest.raises(TypeOutage, match="Did you mean password_hash"):
        source.shape("item", refresh=True)


def test_a_dropped_table_is_an_outage_and_not_a_mass_delete(shop):
    source = stock(shop).source()
    source.shape("item")
    shop.run("DROP TABLE item")
    for read in (source.load, source.present):
        with pytest.raises(TypeOutage, match="no table item"):
            read("item", ["1"])


def test_sqlite_tells_blobs_from_columns_without_a_type_and_lists_no_search_index(shop_on):
    shop = shop_on("sqlite")
    shop.run("CREATE TABLE item (id PRIMARY KEY, photo BLOB)", "CREATE VIRTUAL TABLE search USING fts5(body)")
    shop.run("CREATE VIEW shown AS SELECT id, photo AS picture FROM item")
    for table in ("item", "shown"):
        source = shop.source(table=table, key="id")
        assert list(source.shape("item").fields.values()) == [Kind.ANY, Kind.BYTES]
    assert list(source.tables()) == ["item"]


def test_a_key_that_makes_no_exact_ids_is_refused(shop):
    shop.run("CREATE TABLE item (id DOUBLE PRECISION PRIMARY KEY)")
    with pytest.raises(TypeOutage, match="key column id holds float"):
        shop.source().shape("item")


def test_a_view_in_another_schema(shop_on):
    shop = stock(shop_on("postgresql"))
    shop.run('CREATE SCHEMA "Sales"', 'CREATE VIEW "Sales"."Item" AS SELECT id, name FROM item')
    source = shop.source(table="Item", schema="Sales", key="id")
    assert (objects(source.load("item", ["1"])), source.count("item")) == ({"1": {"id": 1, "name": "pen"}}, 1)


@pytest.mark.parametrize("dialect", ["postgresql", "mariadb"])
def test_grants_on_single_columns_are_enough_and_a_revoked_one_pauses_the_type(shop_on, dialect):
    shop, user = stock(shop_on(dialect)), f"reader_{uuid.uuid4().hex[:8]}"
    shop.run(f"CREATE USER {user} {'PASSWORD' if dialect == 'postgresql' else 'IDENTIFIED BY'} 'reads'")
    shop.run("ALTER TABLE item ADD COLUMN extra JSON", "UPDATE item SET extra = '[1]'")
    shop.run(f"GRANT SELECT (id, name, revision, extra) ON item TO {user}", f"GRANT SELECT ON line TO {user}")
    url = make_url(shop.url).set(username=user, password="reads").render_as_string(hide_password=False)
    source = shop.source(url, exclude="password")

    expected = {"1": {"id": 1, "name": "pen", "revision": 4, "extra": [1]}}
    assert objects(source.load("item", ["1"])) == scan_all(source, 9)[0] == expected
    assert source.count("item") == 1
    with pytest.raises(TypeOutage, match="`exclude` names column nmae"):
        shop.source(url, exclude=["password", "nmae"]).shape("item")
    with pytest.raises(TypeOutage, match="`exclude` names column other"):
        shop.source(url, table="line", key="item_id", exclude="other").shape("item")
    shop.run(f"REVOKE SELECT (id, name, revision, extra) ON item FROM {user}")
    with pytest.raises(TypeOutage, match=r"(?i)grant SELECT"):
        source.load("item", ["1"])
