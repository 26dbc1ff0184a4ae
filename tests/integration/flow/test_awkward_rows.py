"""Times, spellings of keys, and wide rows, from the source to the store on Apache Kafka."""

import pytest
from sqlalchemy import make_url


@pytest.mark.parametrize(
    ("source", "aware", "naive", "in_shanghai"),
    [
        ("postgresql", "timestamptz", "timestamp", {"options": "-c TimeZone=Asia/Shanghai"}),
        ("mariadb", "TIMESTAMP(6)", "DATETIME(6)", {"init_command": "SET time_zone = '+08:00'"}),
    ],
    ids=["postgresql", "mariadb"],
)
def test_an_instant_is_kept_and_a_naive_time_stays_naive(
    new_system, new_database, postgres_url, source, aware, naive, in_shanghai
):
    url = make_url(new_database(source)).update_query_dict(in_shanghai).render_as_string(hide_password=False)
    system = new_system(source_url=url)
    system.source(f"CREATE TABLE event (id INTEGER PRIMARY KEY, aware {aware}, naive {naive})")
    insert = "INSERT INTO event VALUES (:id, '2024-02-01 07:59:00.000123', '2024-02-01 07:59:00.000123')"
    system.source(insert, {"id": 1})
    replica = system.replica(store_url=postgres_url, types={"event": {"table": "event"}})
    replica.start(env={"TZ": "UTC"})

    system.source(insert, {"id": 2})
    system.announce({"type": "event", "id": 2, "op": "create"})
    replica.wait()

    times = {"aware": "2024-01-31T23:59:00.000123+00:00", "naive": "2024-02-01T07:59:00.000123"}
    assert replica.objects("event") == {"1": {"id": 1, **times}, "2": {"id": 2, **times}}
    report = replica.json("verify")
    assert [report[count] for count in ("checked", "missing", "stale", "extra")] == [2, 0, 0, 0]


def test_keys_are_as_exact_in_a_mariadb_store_as_they_are_in_the_source(new_system, mariadb_url):
    system = new_system("mariadb")
    for table, collation in [("exact", "utf8mb4_bin"), ("loose", "utf8mb4_general_ci")]:
        system.source(f"CREATE TABLE {table} (id VARCHAR(20) COLLATE {collation} PRIMARY KEY)")
    types = {table: {"table": table} for table in ("exact", "loose")}
    replica = system.replica(store_url=mariadb_url, types=types, kafka={"partitions": 3})
    replica.start()
    system.source("INSERT INTO exact VALUES ('Key'), ('key')")
    system.source("INSERT INTO loose VALUES ('key'), ('Mixed')")

    system.announce(
        {"type": "exact", "ids": ["Key", "key"], "op": "create"},
        {"type": "loose", "ids": ["KEY", "MIXED"], "op": "create"},
    )
    replica.wait()
    assert replica.objects("exact") == {"Key": {"id": "Key"}, "key": {"id": "key"}}
    assert replica.objects("loose") == {"key": {"id": "key"}, "Mixed": {"id": "Mixed"}}

    system.source("DELETE FROM loose")
    system.announce({"type": "loose", "ids": ["KEY", "mixed"], "op": "delete"})
    replica.wait()
    assert replica.objects("loose") == {}
    assert system.records("dead-letters") == []


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "mariadb"])
def test_a_thousand_rows_of_seventy_columns_with_composite_keys_arrive_and_go(new_system, new_database, dialect):
    system = new_system(dialect)
    columns = [f"c{number}" for number in range(70)]
    system.source(f"CREATE TABLE wide ({', '.join(f'{name} INTEGER' for name in columns)}, PRIMARY KEY (c0, c1))")
    replica = system.replica(
        store_url=new_database(dialect), types={"wide": {"table": "wide"}}, kafka={"partitions": 1}
    )
    replica.start()
    rows = [range(first, first + 70) for first in range(1000)]
    system.source(f"INSERT INTO wide VALUES {', '.join(str(tuple(row)) for row in rows)}")
    ids = [list(row[:2]) for row in rows]

    system.announce({"type": "wide", "ids": ids, "op": "create"})
    replica.wait()
    assert replica.objects("wide") == {f'["{row[0]}","{row[1]}"]': dict(zip(columns, row, strict=True)) for row in rows}

    system.source("DELETE FROM wide")
    system.announce({"type": "wide", "ids": ids, "op": "delete"})
    replica.wait()
    assert replica.objects("wide") == {}
