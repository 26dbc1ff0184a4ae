import pytest

from schemas.errors import TypeOutage
from schemas.limits import MAX_DOCUMENT_BYTES, MAX_NESTING
from tests.integration.source.conftest import objects, scan_all

IDS = [str(n) for n in range(1, 21)]


def stock(shop, declared):
    shop.run(f"CREATE TABLE item (id INTEGER PRIMARY KEY, body {declared})")
    shop.run(f"INSERT INTO item (id) VALUES ({'), ('.join(IDS)})")


def assert_fails_alone(source, bad, reason):
    loaded = source.load("item", [*IDS, "99"])
    assert (set(loaded.ids), list(loaded.failed), loaded.absent) == (set(IDS) - {bad}, [bad], ["99"])
    assert reason in loaded.failed[bad]
    assert not loaded.invalid
    assert scan_all(source, 6) == (objects(loaded), loaded.failed)
    assert source.present("item", IDS) == set(IDS)
    assert list(source.load("item", [f"0{bad}"]).failed) == [f"0{bad}"]


def test_a_row_for_which_the_query_fails(shop):
    stock(shop, "INTEGER")
    expression, reason = {
        "sqlite": ("json(CASE id WHEN 7 THEN '{' ELSE '1' END)", "malformed JSON"),
        "postgresql": ("1 / (id - 7)", "division by zero"),
        "mysql": ("9223372036854775807 + (id = 7)", "out of range"),
    }[shop.dialect]
    assert_fails_alone(shop.source(query=f"SELECT id, {expression} AS x FROM item", key="id"), "7", reason)


def test_a_version_that_no_store_can_hold(shop_on):
    shop = shop_on("mariadb")
    stock(shop, "BIGINT UNSIGNED")
    shop.run(f"UPDATE item SET body = {2**63} WHERE id = 4")
    assert_fails_alone(shop.source(version="body"), "4", "the version is above")


def test_text_that_is_not_utf8(shop_on):
    shop = shop_on("sqlite")
    stock(shop, "TEXT")
    shop.run("UPDATE item SET body = CAST(X'736563726574ff' AS TEXT) WHERE id = 6")
    source = shop.source()

    assert_fails_alone(source, "6", "UTF-8 column 'body'")
    assert "secret" not in source.load("item", ["6"]).failed["6"]


@pytest.mark.parametrize("key", [["id"], ["id", "n"]])
def test_a_scan_passes_keys_that_are_not_utf8_or_hold_nul(shop_on, key):
    shop = shop_on("sqlite")
    shop.run("CREATE TABLE item (id TEXT PRIMARY KEY, n INTEGER DEFAULT 1)")
    shop.run("INSERT INTO item (id) VALUES ('a'), (CAST(X'62ff' AS TEXT)), ('c' || char(0)), ('d')")
    found, failed = scan_all(shop.source(key=key), 1)

    assert [document["id"] for document in found.values()] == ["a", "d"]
    assert len(failed) == 2


def test_a_document_past_the_size_limit(shop):
    stock(shop, "LONGTEXT" if shop.dialect == "mysql" else "TEXT")
    count = MAX_DOCUMENT_BYTES // 2
    text = f"replace(hex(zeroblob({count})), '00', 'é')" if shop.dialect == "sqlite" else f"repeat('é', {count})"
    shop.run(f"UPDATE item SET body = {text} WHERE id = 3")
    assert_fails_alone(shop.source(), "3", f"the limit is {MAX_DOCUMENT_BYTES}")


@pytest.mark.parametrize("depth", [MAX_NESTING, 5000])
@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_a_document_past_the_nesting_limit(shop_on, dialect, depth):
    shop = shop_on(dialect)
    stock(shop, "JSON")
    # The document itself is one level, and brackets in a string are none.
    deepest = "[" * (MAX_NESTING - 1) + '"\\"[[[["' + "]" * (MAX_NESTING - 1)
    shop.run(f"UPDATE item SET body = '{deepest}' WHERE id = 2")
    shop.run(f"UPDATE item SET body = '{'[' * depth}{']' * depth}' WHERE id = 3")
    assert_fails_alone(shop.source(), "3", f"nested more than {MAX_NESTING} deep")


def test_a_filter_that_fails_for_one_row_pauses_the_scan_but_not_the_loads(shop_on):
    shop = shop_on("postgresql")
    stock(shop, "int DEFAULT 1")
    shop.run("UPDATE item SET body = 0 WHERE id = 7")
    source = shop.source(query="SELECT id FROM item WHERE (SELECT 1 / body) = 1", key="id")

    assert list(source.load("item", IDS).failed) == ["7"]
    assert source.present("item", IDS) == set(IDS) - {"7"}
    with pytest.raises(TypeOutage, match="keys cannot be listed: division by zero"):
        scan_all(source, 50)


def test_half_a_surrogate_pair_which_mariadb_takes_for_text(shop_on):
    shop = shop_on("mariadb")
    stock(shop, "VARCHAR(9) CHARACTER SET ucs2")
    shop.run("UPDATE item SET body = _ucs2 X'D800' WHERE id = 6")
    assert_fails_alone(shop.source(), "6", "not UTF-8")
