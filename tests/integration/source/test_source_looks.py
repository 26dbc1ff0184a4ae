from concurrent.futures import ThreadPoolExecutor

from db.source.session import Table
from tests.integration.source.conftest import objects, scan_all


def stock(shop, count=3):
    shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(40), revision INTEGER)")
    shop.fill("item", [(n, f"item {n}", n * 10) for n in range(1, count + 1)])
    return shop.source(version="revision")


def test_a_load_puts_each_id_in_one_place(shop):
    loaded = stock(shop).load("item", ["1", "9", "002", "008", "1abc", "9" * 30, "", "1\0"])

    assert (loaded.ids, loaded.versions) == (["1"], [10])
    assert loaded.documents == ['{"id":1,"name":"item 1","revision":10}']
    assert loaded.absent == ["9"]
    assert (loaded.aliases, loaded.alias_versions) == ({"002": "2", "008": "8"}, {"002": 20})
    assert set(loaded.failed) == loaded.invalid == {"1abc", "9" * 30, "", "1\0"}
    assert "column id holds integers" in loaded.failed["1abc"]


def test_a_load_at_nothing_finds_nothing(shop):
    source = stock(shop)
    assert objects(source.load("item", [])) == {}
    assert source.present("item", []) == set()


def test_each_load_sees_the_latest_commit(shop):
    source = stock(shop)
    assert source.load("item", ["1"]).versions == [10]
    shop.run("UPDATE item SET revision = 11 WHERE id = 1")
    assert source.load("item", ["1"]).versions == [11]


def test_a_scan_resumes_in_another_process_after_its_last_row_is_deleted(shop):
    first = stock(shop, 4).scan("item", None, 2)
    shop.run("DELETE FROM item WHERE id <= 2")
    second = shop.source(version="revision").scan("item", first.cursor, 2)

    assert (first.loaded.ids, second.loaded.ids, second.cursor) == (["1", "2"], ["3", "4"], None)


def test_a_scan_starts_again_when_the_key_has_changed(shop):
    cursor = stock(shop).scan("item", None, 2).cursor
    assert shop.source(key="name").scan("item", cursor, 9).loaded.ids == ["item 1", "item 2", "item 3"]


def test_present_count_and_tables(shop):
    source = stock(shop)
    shop.run("CREATE TABLE pair (a INTEGER, b INTEGER, PRIMARY KEY (b, a))", "CREATE TABLE log (line TEXT)")
    shop.run("CREATE VIEW names AS SELECT name FROM item")

    assert source.present("item", ["1", "02", "4", "x"]) == {"1"}
    assert source.count("item") == 3
    assert source.tables() == {
        "item": Table(("id", "name", "revision"), ("id",)),
        "log": Table(("line",), ()),
        "pair": Table(("a", "b"), ("b", "a")),
    }


def test_a_query_keeps_its_percent_signs_question_marks_and_comments(shop):
    stock(shop)
    query = "SELECT id, '%s ? $1 {0} :x' AS marks FROM item WHERE id % 2 = 1 -- odd ones\n;"
    source = shop.source(query=query, key="id")
    expected = {str(n): {"id": n, "marks": "%s ? $1 {0} :x"} for n in (1, 3)}

    assert objects(source.load("item", ["1", "2", "3"])) == expected
    assert scan_all(source, 1) == (expected, {})
    assert source.count("item") == 2


def test_names_are_never_taken_for_sql(shop):
    quote = shop.admin.engine.dialect.identifier_preparer.initial_quote
    table, key, other = "order %s; --", "select {0}", 'a"b`c\\ é'
    quoted = [quote + name.replace(quote, quote * 2) + quote for name in (table, key, other)]
    shop.run("CREATE TABLE {} ({} VARCHAR(9) PRIMARY KEY, {} INTEGER)".format(*quoted))
    shop.fill(quoted[0], [("k", 1)])
    source = shop.source(table=table)

    assert objects(source.load("item", ["k"])) == scan_all(source, 5)[0] == {"k": {key: "k", other: 1}}


def test_a_thousand_rows_of_seventy_columns(shop):
    shop.run(f"CREATE TABLE item (id INTEGER PRIMARY KEY, {', '.join(f'c{n} INTEGER' for n in range(69))})")
    shop.fill("item", [range(n, n + 70) for n in range(1000)])
    found = objects(shop.source().load("item", [str(n) for n in range(1000)]))

    assert {id: list(row.values()) for id, row in found.items()} == {
        str(n): list(range(n, n + 70)) for n in range(1000)
    }


def test_more_composite_keys_than_a_statement_can_bind(shop):
    shop.run("CREATE TABLE item (a INTEGER, b VARCHAR(9), PRIMARY KEY (a, b))")
    shop.fill("item", [(n % 7, f"k{n}") for n in range(1000)])
    ids = [f'["{n % 7}","k{n}"]' for n in range(20_000)]
    loaded = shop.source().load("item", ids)

    assert (set(loaded.ids), loaded.absent) == (set(ids[:1000]), ids[1000:])


def test_threads_share_a_source(shop):
    source = stock(shop, 40)
    with ThreadPoolExecutor(4) as pool:
        versions = list(pool.map(lambda n: source.load("item", [str(n)]).versions, range(1, 41)))
    assert versions == [[n * 10] for n in range(1, 41)]
