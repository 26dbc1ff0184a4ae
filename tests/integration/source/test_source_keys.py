import json

import pytest

from schemas.limits import MAX_ID_CHARS
from tests.integration.source.conftest import objects, scan_all

UUID = "0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"
LATER_UUID = "f0000000-0000-4000-8000-000000000001"
TIMES = {
    "'2024-01-31 23:59:00'": "2024-01-31T23:59:00",
    "'2024-02-01 00:00:00.12'": "2024-02-01T00:00:00.120000",
}
AWARE = {literal: f"{own}+00:00" for literal, own in TIMES.items()}
UUIDS = {f"'{UUID}'": UUID, f"'{LATER_UUID}'": LATER_UUID}
DECIMALS = {"-0.5": "-0.50", "2": "2.00", "10.25": "10.25"}
DATES = {"'2023-12-31'": "2023-12-31", "'2024-01-31'": "2024-01-31"}
BLOBS = {"X'00ff'": "AP8=", "X'27'": "Jw=="}
HUGE = {str(n): str(n) for n in (2**64 - 2, 2**64 - 1)}

# The dialect, the column's type, each row's literal and id, other spellings, and what is no key.
KEYS = [
    ("sqlite", "NUMERIC(10,2)", DECIMALS, {"2": "2.00", "1025e-2": "10.25"}, "abc"),
    ("sqlite", "NUMERIC", {"0.1": "0.1", "2": "2"}, {"2.0": "2", "0.10": "0.1"}, "abc"),
    ("sqlite", "BLOB", BLOBS, {}, "not base64"),
    ("sqlite", "DATE", DATES, {}, None),
    ("sqlite", "BOOLEAN", {"0": "false", "1": "true"}, {"1": "true"}, "maybe"),
    ("sqlite", "DATETIME", {t: t.strip("'") for t in TIMES},
     {"2024-01-31T23:59:00": "2024-01-31 23:59:00"}, None),
    ("sqlite", "", {"7": "7", "0.1": "0.1", "'007'": "007", "X'ff'": "x'ff'"}, {}, None),
    ("sqlite", "INT", {"7": "7", "1.5": "1.5", "'seven'": "seven"}, {"07": "7"}, "eight"),
    ("sqlite", "TEXT", {"'7'": "7", "X'ff'": "x'ff'"}, {}, None),
    ("sqlite", "UUID", UUIDS, {}, None),
    ("postgresql", "smallint", {"-1": "-1", "7": "7"}, {"+7": "7"}, "40000"),
    ("postgresql", "uuid", UUIDS, {UUID.upper(): UUID, UUID.replace("-", ""): UUID}, "7"),
    ("postgresql", "numeric(10,2)", DECIMALS, {"2": "2.00"}, "abc"),
    ("postgresql", "numeric", {"1.50": "1.50", "2": "2"}, {"1.5": "1.50", "2.0": "2"}, "abc"),
    ("postgresql", "date", DATES | {"'infinity'": "infinity"}, {"20240131": "2024-01-31"}, "today"),
    ("postgresql", "time", {"'01:02'": "01:02:00", "'24:00'": "24:00:00"}, {"01:02": "01:02:00"}, "now"),
    ("postgresql", "timestamp", TIMES, {"2024-01-31 23:59": "2024-01-31T23:59:00"}, "2024-01-31T23:59+08:00"),
    ("postgresql", "timestamptz", AWARE, {"2024-02-01T07:59+08:00": "2024-01-31T23:59:00+00:00"}, "now"),
    ("postgresql", "bytea", {r"'\x00ff'": "AP8=", r"'\x27'": "Jw=="}, {}, "not base64"),
    ("postgresql", "boolean", {"false": "false", "true": "true"}, {"t": "true"}, "maybe"),
    ("postgresql", "inet", {"'10.0.0.2'": "10.0.0.2", "'10.0.0.10'": "10.0.0.10"},
     {"10.0.0.2/32": "10.0.0.2"}, "x"),
    ("mariadb", "BIGINT UNSIGNED", HUGE, {}, "-1"),
    ("mariadb", "INT(5) ZEROFILL", {"0": "0", "7": "7"}, {"00007": "7"}, "abc"),
    ("mariadb", "UUID", UUIDS, {UUID.upper(): UUID}, "7"),
    ("mariadb", "DECIMAL(10,2)", DECIMALS, {"2": "2.00"}, "2abc"),
    ("mariadb", "DECIMAL(30,0)", {str(10**25 + n): str(10**25 + n) for n in (1, 2)}, {}, "abc"),
    ("mariadb", "DATE", {"'0000-00-00'": "0000-00-00"} | DATES, {"20240131": "2024-01-31"}, "abc"),
    ("mariadb", "TIME", {"'-01:00'": "-01:00:00", "'838:00'": "838:00:00"}, {}, "abc"),
    ("mariadb", "DATETIME(3)", TIMES, {"2024-01-31 23:59": "2024-01-31T23:59:00"}, "abc"),
    ("mariadb", "TIMESTAMP(6)", AWARE, {"2024-02-01T07:59+08:00": "2024-01-31T23:59:00+00:00"}, "abc"),
    ("mariadb", "VARBINARY(9)", BLOBS, {}, "not base64"),
    ("mariadb", "BIT(9)", {"2": "2", "300": "300"}, {}, "abc"),
    ("mariadb", "ENUM('z','m','a')", {f"'{c}'": c for c in "zma"}, {"Z": "z"}, None),
    ("mariadb", "VARCHAR(9) CHARSET latin1", {"'é'": "é", "'z'": "z"}, {"É": "é"}, "😀"),
]  # fmt: skip


@pytest.mark.parametrize(
    ("dialect", "declared", "rows", "aliases", "no_key"), KEYS, ids=[" ".join(k[:2]) for k in KEYS]
)
def test_every_kind_of_key_alone_and_in_a_pair(shop_on, dialect, declared, rows, aliases, no_key):
    shop = shop_on(dialect)
    shop.run(f"CREATE TABLE item (id {declared} PRIMARY KEY, n INTEGER)")
    shop.run(f"INSERT INTO item VALUES {', '.join(f'({literal}, 1)' for literal in rows)}")

    def pair(text):
        return json.dumps(["1", text], separators=(",", ":"), ensure_ascii=False)

    for source, id_of in [(shop.source(), str), (shop.source(key=["n", "id"]), pair)]:
        own = [id_of(text) for text in rows.values()]
        no_keys = [id_of(no_key)] if no_key else []
        asked = own + [id_of(text) for text in aliases] + no_keys
        loaded = source.load("item", asked)

        assert set(loaded.ids) == source.present("item", asked) == set(own)
        assert loaded.aliases == {id_of(other): id_of(text) for other, text in aliases.items()}
        assert loaded.alias_versions.keys() == loaded.aliases.keys()
        assert (list(loaded.failed), loaded.absent) == (no_keys, [])
        assert scan_all(source, 1) == (objects(loaded), {})


def test_text_keys_stay_text(shop):
    texts = [
        "a'b",
        'a"b',
        "a\\b",
        "a,b",
        "{}",
        "NULL",
        "",
        "%s",
        "a\nb",
        "😀",
        "x'00'",
        "\\u0000",
        "007",
        "7",
    ]
    collation = "CHARSET utf8mb4 COLLATE utf8mb4_nopad_bin" if shop.dialect == "mysql" else ""
    shop.run(f"CREATE TABLE item (id VARCHAR(20) {collation} PRIMARY KEY)")
    with shop.admin.connect() as connection:
        mark = "?" if shop.dialect == "sqlite" else "%s"
        connection.exec_driver_sql(f"INSERT INTO item VALUES ({mark})", [(text,) for text in texts])
    source = shop.source()
    loaded = source.load("item", [*texts, "') OR 1=1 --", "A'B"])

    assert objects(loaded) == scan_all(source, 1)[0] == {text: {"id": text} for text in texts}
    assert loaded.absent == ["') OR 1=1 --", "A'B"]
    assert not source.shape("item").loose_key


def test_other_spellings_of_a_composite_key(shop):
    shop.run("CREATE TABLE item (a INTEGER, b INTEGER, PRIMARY KEY (a, b))", "INSERT INTO item VALUES (1, 3402)")
    wrong = ["1", '["1"]', '["1","2","3"]', '["1","x"]', "[1,null]", '["1","2"]\n["1","3"]', "", "[" * 500]
    source = shop.source()
    loaded = source.load("item", ["[1, 3402]", '["01","5"]', *wrong])

    assert loaded.ids == loaded.absent == []
    assert loaded.aliases == {"[1, 3402]": '["1","3402"]', '["01","5"]': '["1","5"]'}
    assert loaded.alias_versions == {"[1, 3402]": None}
    assert list(loaded.failed) == wrong
    assert "JSON array of 2" in loaded.failed["1"]
    assert all(list(source.load("item", [one]).failed) == [one] for one in wrong)


@pytest.mark.parametrize(
    ("dialect", "declared", "other"),
    [
        ("sqlite", "TEXT COLLATE NOCASE", "KEY"),
        ("sqlite", "TEXT COLLATE RTRIM", "key  "),
        ("postgresql", "citext", "KEY"),
        ("postgresql", "char(8)", "key  "),
        ("mariadb", "VARCHAR(8)", "KÉY "),
        ("mariadb", "VARCHAR(8) COLLATE utf8mb4_bin", "key "),
    ],
)
def test_a_key_announced_in_another_spelling_is_one_object_and_not_missing(shop_on, dialect, declared, other):
    shop = shop_on(dialect)
    if declared == "citext":
        shop.run("CREATE EXTENSION citext")
    shop.run(f"CREATE TABLE item (id {declared} PRIMARY KEY, v INTEGER)", "INSERT INTO item VALUES ('key', 5)")
    source = shop.source(version="v")
    gone = [f"gone{n}" for n in range(150)]
    alone, together = source.load("item", [other]), source.load("item", [*gone, other, "key"])

    assert source.shape("item").loose_key
    assert (alone.ids, together.ids, alone.absent, together.absent) == ([], ["key"], [], gone)
    assert alone.aliases == together.aliases == {other: "key"}
    assert alone.alias_versions == together.alias_versions == {other: 5}
    assert source.present("item", [other]) == set()


def test_a_key_that_matches_two_rows_fails_alone_and_rows_without_a_key_are_no_objects(shop):
    shop.run("CREATE TABLE item (id INTEGER)", "INSERT INTO item VALUES (NULL), (1), (2), (2), (2), (3)")
    source = shop.source(key="id")
    loaded = source.load("item", ["1", "2", "3"])

    assert "more than one row" in loaded.failed["2"]
    for limit in (1, 2, 3, 9):
        assert scan_all(source, limit) == (objects(loaded), loaded.failed)


def test_an_id_past_the_limit_fails_alone(shop):
    longest, too_long = "a" * MAX_ID_CHARS, "b" * (MAX_ID_CHARS + 1)
    shop.run("CREATE TABLE item (id VARCHAR(600) PRIMARY KEY)")
    shop.fill("item", [(longest,), (too_long,), ("c",)])
    source = shop.source()
    loaded = source.load("item", [longest, too_long, "c"])

    assert set(loaded.ids) == {longest, "c"}
    assert f"the limit is {MAX_ID_CHARS}" in loaded.failed[too_long]
    assert scan_all(source, 1) == (objects(loaded), loaded.failed)


@pytest.mark.parametrize("second", ["INTEGER", "VARCHAR(9)", "loose"])
def test_loads_and_scans_use_the_whole_of_a_composite_index(shop, second, monkeypatch):
    if second == "loose":
        second = "TEXT COLLATE NOCASE" if shop.dialect == "sqlite" else "CHAR(9)"
    shop.run(f"CREATE TABLE item (a INTEGER, b {second}, c INTEGER, PRIMARY KEY (a, b))")
    shop.fill("item", [(n % 2, n, n) for n in range(5000)])
    shop.run("ANALYZE TABLE item" if shop.dialect == "mysql" else "ANALYZE item")
    source = shop.source()
    cursor = source.scan("item", None, 1000).cursor
    fetch, plans = source._session_class.fetch, []

    def explain_and_fetch(session, sql, params=()):
        explain = "EXPLAIN QUERY PLAN" if shop.dialect == "sqlite" else "EXPLAIN"
        plans.append(str(fetch(session, f"{explain} {sql}", params)))
        return fetch(session, sql, params)

    monkeypatch.setattr(source._session_class, "fetch", explain_and_fetch)
    if shop.dialect == "sqlite":
        monkeypatch.setattr(
            source._session_class,
            "fetch_bounded",
            lambda session, selection, rest, params: session.fetch(f"SELECT {selection.sql} {rest}", params),
        )
    assert len(source.load("item", ['["0","2"]', '["1","7"]']).ids) == 2
    assert len(source.scan("item", cursor, 5).loaded.ids) == 5

    loaded, scan = {
        "sqlite": ("(a=? AND b=?)", "((a,b)>(?,?))"),
        "postgresql": ("Index Cond: ((a = ", "Index Cond: ((ROW(a, "),
        "mysql": ("'range', 'PRIMARY', 'PRIMARY'",) * 2,
    }[shop.dialect]
    assert loaded in plans[0]
    assert scan in plans[-1]


def test_a_short_id_whose_own_spelling_is_past_the_limit_fails_alone(shop_on):
    shop = shop_on("postgresql")
    shop.run("CREATE TABLE item (id NUMERIC PRIMARY KEY)", "INSERT INTO item VALUES (1)")
    loaded = shop.source().load("item", ["1e999", "1"])

    assert loaded.ids == ["1"]
    assert f"the limit is {MAX_ID_CHARS}" in loaded.failed["1e999"]


@pytest.mark.parametrize("key", [["id"], ["id", "n"], ["n", "id"], ["id", "path"]])
def test_a_key_whose_type_is_off_the_search_path_is_compared_as_it_is_sorted(shop_on, key):
    shop = shop_on("postgresql")
    shop.run(
        "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE SCHEMA far; CREATE EXTENSION ltree SCHEMA far",
        f"CREATE TABLE item (id ext.citext, n int, path far.ltree DEFAULT 'a.b', PRIMARY KEY ({', '.join(key)}))",
        "CREATE TABLE line (n int PRIMARY KEY, item_id ext.citext)",
        "INSERT INTO item SELECT CASE WHEN n % 3 = 0 THEN 'K' ELSE 'k' END || n, n % 2 FROM generate_series(1, 60) n",
        "INSERT INTO line VALUES (1, 'k3')",
    )
    source = shop.source(children={"lines": {"table": "line", "on": "item_id"}} if key == ["id"] else {})
    found, failed = scan_all(source, 7)

    assert (len(found), failed) == (60, {})
    assert objects(source.load("item", list(found))) == found
    own = next(one for one, document in found.items() if document["id"] == "K3")
    assert source.load("item", [own.replace("K", "k")]).aliases == {own.replace("K", "k"): own}
    if key == ["id"]:
        assert found["K3"]["lines"] == [{"n": 1, "item_id": "k3"}]


@pytest.mark.parametrize("dialect", ["mariadb", pytest.param("mysql", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("declared", "ids"),
    [
        ("DATE", ["0000-00-00", "2024-00-00", "2024-02-29", "2024-02-30", "2024-03-01"]),
        ("DATETIME(3)", ["0000-00-00T00:00:00", "2024-02-30T01:02:03.500000", "2024-03-01T01:02:03.500000"]),
        ("TIMESTAMP", ["0000-00-00T00:00:00+00:00", "2024-03-01T00:00:00+00:00"]),
    ],
)
def test_a_day_that_no_calendar_has_is_a_key_on_mysql(shop_on, dialect, declared, ids):
    shop = shop_on(dialect)
    stored = [one.replace("T", " ").removesuffix("+00:00") for one in ids]
    shop.run("SET sql_mode = 'ALLOW_INVALID_DATES'", f"CREATE TABLE item (id {declared} PRIMARY KEY)")
    shop.fill("item", [(one,) for one in stored])
    source = shop.source()
    expected = {one: {"id": one} for one in ids}

    assert scan_all(source, 1) == (expected, {})
    assert objects(source.load("item", ids)) == expected
    assert [source.load("item", [one]).ids for one in ids] == [[one] for one in ids]
    assert {source.load("item", [one]).aliases.get(one, one) for one in stored} == set(ids)
    assert source.load("item", ["2024-13-01", "infinity"]).invalid == {"2024-13-01", "infinity"}


def test_only_the_database_knows_which_ids_an_enum_cannot_have(shop_on):
    shop = shop_on("postgresql")
    shop.run("CREATE TYPE mood AS ENUM ('calm', 'wild')", "CREATE TABLE item (id mood PRIMARY KEY)")
    loaded = shop.source().load("item", ["calm", "7"])
    assert (loaded.absent, loaded.invalid) == (["calm"], {"7"})


def test_an_id_is_not_judged_by_the_key_that_a_migration_has_just_replaced(shop_on):
    shop = shop_on("postgresql")
    shop.run("CREATE TABLE item (id int PRIMARY KEY)")
    source = shop.source()
    source.shape("item")
    shop.run("ALTER TABLE item ALTER id TYPE text", "INSERT INTO item VALUES ('abc')")
    assert source.load("item", ["abc"]).ids == ["abc"]


def test_a_scan_passes_a_key_that_is_not_utf8_in_a_postgresql_database_without_an_encoding(shop_on, open_shop):
    other = shop_on("postgresql")
    other.run(f"CREATE DATABASE {other.admin.url.database}_ascii ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    shop = open_shop(f"{other.url}_ascii")
    shop.run("CREATE TABLE item (id text PRIMARY KEY)", r"INSERT INTO item VALUES ('a'), ('é'), ('z')")
    shop.run(r"INSERT INTO item VALUES (convert_from('\x62ff', 'SQL_ASCII'))")
    for limit in (1, 9):
        found, failed = scan_all(shop.source(), limit)
        assert (set(found), len(failed)) == ({"a", "z", "é"}, 1)
