import json
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import make_url

from db.settings import SourceSettings, TypeSettings
from db.source import Source
from schemas.objects import Kind

# The column's type, a literal, and its JSON in the document.
VALUES = {
    "sqlite": [
        ("INTEGER", "9223372036854775807", "9223372036854775807"),
        ("INTEGER", "'seven'", '"seven"'),
        ("INTEGER", "9e999", '"Infinity"'),
        ("REAL", "0.1", "0.1"),
        ("REAL", "-9e999", '"-Infinity"'),
        ("NUMERIC(10,2)", "1.98", '"1.98"'),
        ("NUMERIC(10,2)", "2", '"2.00"'),
        ("NUMERIC(10,2)", "1.005", '"1.005"'),
        ("NUMERIC(10,2)", "9007199254740993", '"9007199254740993.00"'),
        ("NUMERIC(10,2)", "9e999", '"Infinity"'),
        ("NUMERIC(10,2)", "'free'", '"free"'),
        ("NUMERIC(10,2)", "X'00ff'", '"AP8="'),
        ("DECIMAL", "1e-7", '"0.0000001"'),
        ("BOOLEAN", "1", "true"),
        ("BOOLEAN", "2", "2"),
        ("TEXT", "'é' || char(10, 0, 8232)", '"é\\n\\u0000\u2028"'),
        ("TEXT", "X'00ff'", '"AP8="'),
        ("BLOB", "X'00ff'", '"AP8="'),
        ("DATE", "'2024-01-31'", '"2024-01-31"'),
        ("DATETIME", "'2024-01-31 23:59:00'", '"2024-01-31T23:59:00"'),
        ("DATETIME", "'2024-01-31 23:59:00.000000'", '"2024-01-31T23:59:00"'),
        ("DATETIME", "'2024-01-31 23:59:00.12'", '"2024-01-31T23:59:00.120000"'),
        ("DATETIME", "'2024-02-01 07:59:00+08:00'", '"2024-01-31T23:59:00+00:00"'),
        ("DATETIME", "'last week'", '"last week"'),
        ("DATETIME", "1706745540", "1706745540"),
        ("JSON", "'{\"a\":' || char(10) || '[1.10]}'", '{"a":[1.10]}'),
        ("JSON", "'{oops'", '"{oops"'),
        ("", "1.5", "1.5"),
    ],
    "postgresql": [
        ("bigint", "9223372036854775807", "9223372036854775807"),
        ("numeric", "123456789012345678901234567890.10", '"123456789012345678901234567890.10"'),
        ("numeric", "1e-7", '"0.0000001"'),
        ("numeric", "'NaN'", '"NaN"'),
        ("price", "2", '"2.00"'),
        ("money", "1234.5", '"1234.50"'),
        ("real", "1.1", "1.1"),
        ("float8", "0.30000000000000004", "0.30000000000000004"),
        ("float8", "'NaN'", '"NaN"'),
        ("float8", "'-Infinity'", '"-Infinity"'),
        ("boolean", "true", "true"),
        ("char(4)", "'é'", '"é"'),
        ("uuid", "'0A1B2C3D4E5F4A6B8C7D9E0F1A2B3C4D'", '"0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"'),
        ("bytea", r"'\x00ff'", '"AP8="'),
        ("date", "'0044-03-15 BC'", '"0044-03-15 BC"'),
        ("time", "'23:59:00.5'", '"23:59:00.500000"'),
        ("timetz", "'07:59+08'", '"23:59:00+00:00"'),
        ("timestamp", "'2024-01-31 23:59'", '"2024-01-31T23:59:00"'),
        ("timestamp", "'infinity'", '"infinity"'),
        ("timestamptz", "'2024-02-01 07:59:00.12+08'", '"2024-01-31T23:59:00.120000+00:00"'),
        ("interval", "'1 month 2 days 03:00:04.5'", '"P1M2DT3H4.5S"'),
        ("json", "E'{\"a\":\\n 0.1000000000000000000001, \"b\": 1e999}'",
         '{"a":0.1000000000000000000001,"b":1e999}'),
        ("jsonb", "'[1.10, \"x\"]'", '[1.10,"x"]'),
        ("mood", "'calm'", '"calm"'),
        ("int4range", "'[1,4]'", '"[1,5)"'),
        ("inet", "'10.0.0.1'", '"10.0.0.1"'),
        ("cidr", "'10.0.0.0/8'", '"10.0.0.0/8"'),
        ("macaddr", "'08002B010203'", '"08:00:2b:01:02:03"'),
        ("tsvector", "'cat:2 a:1'", "\"'a':1 'cat':2\""),
        ("bit(3)", "B'101'", '"101"'),
        ("point", "'(1,2)'", '"(1,2)"'),
        ("spot", "ROW(1, NULL)", '"(1,)"'),
        ("int[]", "'{{1,2},{3,NULL}}'", "[[1,2],[3,null]]"),
        ("text[]", "'{}'", "[]"),
        ("mood[]", "'{calm}'", '["calm"]'),
        ("float8[]", "'{NaN,1.5}'", '["NaN",1.5]'),
        ("price[]", "'{1.5}'", '["1.50"]'),
        ("money[]", "'{1.5}'", '["1.50"]'),
        ("bytea[]", r"ARRAY['\x00ff'::bytea, '', NULL]", '["AP8=","",null]'),
        ("timestamptz[]", "'{2024-02-01 07:59:00.12+08,infinity}'",
         '["2024-01-31T23:59:00.120000+00:00","infinity"]'),
        ("timetz[]", "'{07:59+08}'", '["23:59:00+00:00"]'),
        ("jsonb[]", "ARRAY['{\"a\": 1}'::jsonb]", '[{"a":1}]'),
        ("spot[]", "ARRAY[ROW(1, 2)::spot]", '["(1,2)"]'),
    ],
    "mariadb": [
        ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551615"),
        ("BOOLEAN", "TRUE", "1"),
        ("BIT(9)", "257", "257"),
        ("YEAR", "2024", "2024"),
        ("DECIMAL(40,2)", "123456789012345678901234567890.1", '"123456789012345678901234567890.10"'),
        ("DECIMAL(6,2) ZEROFILL", "2", '"2.00"'),
        ("FLOAT", "1.1", "1.1"),
        ("FLOAT", "16777216", "16777216.0"),
        ("DOUBLE", "0.30000000000000004", "0.30000000000000004"),
        ("CHAR(4)", "'é'", '"é"'),
        ("TEXT COLLATE utf8mb4_bin", "'[1]'", '"[1]"'),
        ("BLOB", "X'00ff'", '"AP8="'),
        ("BINARY(2)", "X'00ff'", '"AP8="'),
        ("UUID", "'0A1B2C3D4E5F4A6B8C7D9E0F1A2B3C4D'", '"0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d"'),
        ("INET6", "'::1'", '"::1"'),
        ("ENUM('calm')", "'calm'", '"calm"'),
        ("SET('a','b')", "'b,a'", '"a,b"'),
        ("JSON", "'{\"a\":\\n 1.10}'", '{"a":1.10}'),
        ("DATE", "'0000-00-00'", '"0000-00-00"'),
        ("TIME(1)", "'-838:00:00.5'", '"-838:00:00.500000"'),
        ("DATETIME", "'0000-00-00'", '"0000-00-00T00:00:00"'),
        ("DATETIME(3)", "'2024-01-31 23:59:00.12'", '"2024-01-31T23:59:00.120000"'),
        ("TIMESTAMP NULL", "'2024-01-31 23:59:00'", '"2024-01-31T23:59:00+00:00"'),
        ("TIMESTAMP NULL", "'0000-00-00'", '"0000-00-00T00:00:00+00:00"'),
        ("POINT", "POINT(0, 0)", '"AAAAAAEBAAAAAAAAAAAAAAAAAAAAAAAAAA=="'),
    ],
}  # fmt: skip


@pytest.mark.parametrize("relation", [{}, {"query": "SELECT * FROM item", "key": "id"}], ids=["table", "query"])
@pytest.mark.parametrize("dialect", VALUES)
def test_every_encoding_is_exact_and_the_same_in_a_load_and_a_scan(shop_on, dialect, relation):
    shop = shop_on(dialect)
    if dialect == "postgresql":
        shop.run("CREATE TYPE mood AS ENUM ('calm')", "CREATE DOMAIN price AS numeric(10,2)")
        shop.run("CREATE TYPE spot AS (x int, y int)")
    types, literals, expected = zip(*VALUES[dialect], strict=True)
    shop.run(
        f"CREATE TABLE item (id INTEGER PRIMARY KEY, {', '.join(f'c{n} {t}' for n, t in enumerate(types))})",
        f"INSERT INTO item VALUES (1, {', '.join(literals)}), (2{', NULL' * len(types)})",
    )
    documents = [
        f'{{"id":{id},' + ",".join(f'"c{n}":{value}' for n, value in enumerate(values)) + "}"
        for id, values in [(1, expected), (2, ["null"] * len(types))]
    ]
    source = shop.source(**relation)

    assert source.load("item", ["1"]).documents[0].split(',"c') == documents[0].split(',"c')
    assert source.load("item", ["2"]).documents == documents[1:]
    assert source.scan("item", None, 9).loaded.documents == documents


def test_a_sqlite_value_is_written_the_same_whatever_its_neighbours(shop_on):
    shop = shop_on("sqlite")
    literals = [literal for _, literal, _ in VALUES["sqlite"]] + ["NULL", "''", "0", "1e22", "0.1 + 0.2"]
    types = sorted({declared for declared, _, _ in VALUES["sqlite"]})
    shop.run(f"CREATE TABLE item (id INTEGER PRIMARY KEY, {', '.join(f'c{n} {t}' for n, t in enumerate(types))})")
    shop.run(*(f"INSERT INTO item VALUES ({n}{f', {value}' * len(types)})" for n, value in enumerate(literals)))
    source = shop.source()
    one_by_one = [source.load("item", [str(n)]).documents[0] for n in range(len(literals))]

    assert source.scan("item", None, 99).loaded.documents == one_by_one


@pytest.mark.parametrize("dialect", ["postgresql", "mariadb"])
def test_a_source_in_shanghai_keeps_the_instant_and_leaves_a_naive_time_alone(shop_on, dialect):
    shop = shop_on(dialect)
    if dialect == "postgresql":
        shop.run("CREATE TABLE item (id int PRIMARY KEY, aware timestamptz, naive timestamp)")
        shop.run("SET TimeZone = 'Asia/Shanghai'")
        session = {"options": "-c TimeZone=Asia/Shanghai -c DateStyle=German"}
    else:
        shop.run("CREATE TABLE item (id INT PRIMARY KEY, aware TIMESTAMP(6), naive DATETIME(6))")
        shop.run("SET time_zone = '+08:00'")
        session = {"init_command": "SET time_zone = '+08:00'"}
    shop.fill("item", [(1, "2024-02-01 07:59:00.123456", "2024-02-01 07:59:00.123456")])
    source = shop.source(make_url(shop.url).update_query_dict(session).render_as_string(hide_password=False))

    expected = '{"id":1,"aware":"2024-01-31T23:59:00.123456+00:00","naive":"2024-02-01T07:59:00.123456"}'
    assert source.load("item", ["1"]).documents == source.scan("item", None, 9).loaded.documents == [expected]
    assert list(source.shape("item").fields.values()) == [Kind.INTEGER, Kind.TIMESTAMPTZ, Kind.TIMESTAMP]


def test_all_of_chinook(chinook):
    settings = SourceSettings(url=f"sqlite:///{chinook}")
    with closing(Source(settings, {})) as source:
        types = {name: TypeSettings(table=name) for name in source.tables()}
    with closing(Source(settings, types)) as source:
        scans = {name: source.scan(name, None, 10_000).loaded for name in types}
        for name, scan in scans.items():
            assert sorted(source.load(name, scan.ids).documents) == sorted(scan.documents)
    with closing(sqlite3.connect(chinook)) as plain:
        expected = plain.execute(
            "SELECT printf('%.2f', Total), strftime('%Y-%m-%dT%H:%M:%S', InvoiceDate) FROM Invoice ORDER BY InvoiceId"
        ).fetchall()

    assert sum(len(scan.ids) for scan in scans.values()) == 15_607
    assert [(i["Total"], i["InvoiceDate"]) for i in map(json.loads, scans["Invoice"].documents)] == expected


@pytest.mark.long
def test_a_mysql_vector_is_an_array_of_numbers(shop_on):
    shop = shop_on("mysql")
    shop.run("CREATE TABLE item (id INTEGER PRIMARY KEY, v VECTOR(3))")
    shop.run("INSERT INTO item VALUES (1, STRING_TO_VECTOR('[1.1, -2, 3e20]')), (2, NULL)")
    assert shop.source().load("item", ["1", "2"]).documents == ['{"id":1,"v":[1.1,-2.0,3e20]}', '{"id":2,"v":null}']
