"""From a real sample database to two live replicas, with only the commands that the README gives."""

import tomllib
from collections import Counter

from sqlalchemy import make_url

from tests.support.harness import Sql


def test_init_and_run_fill_two_replicas_that_then_follow_changes(new_system, chinook, postgres_url):
    system = new_system(source_url=f"sqlite:///{chinook}")
    replicas = [system.replica("files"), system.replica("server", postgres_url)]
    for replica in replicas:
        options = ["--bootstrap-servers", system.bootstrap_servers, "--store", replica.store.url]
        replica.run("init", system.source.url, "--force", *options)
        replica.settings = tomllib.loads(replica.config.read_text())
        replica.configure(kafka={"prefix": system.prefix}, replica={"name": replica.name}, http={"port": 0})
        replica.spawn()
    for replica in replicas:
        replica.workers[0].ready()

    source = source_objects(system.source, replicas[0].settings["types"])
    assert sum(map(len, source.values())) == 15_607
    for replica in replicas:
        assert_equal(replica, source)
        assert make_url(postgres_url).password not in replica.logs()

    system.source("INSERT INTO Artist VALUES (1000, 'Sigur Rós')")
    system.source("UPDATE Track SET Name = 'Renamed', UnitPrice = 1.29 WHERE TrackId = 1")
    system.source("DELETE FROM PlaylistTrack WHERE PlaylistId = 1 AND TrackId = 3402")
    changes = """
        {"type": "artist", "id": 1000, "op": "create"}
        {"type": "track", "id": 1, "op": "update"}
        {"type": "playlist_track", "id": [1, 3402], "op": "delete"}
    """
    replicas[0].run("publish", stdin=changes)

    source = source_objects(system.source, replicas[0].settings["types"])
    for replica in replicas:
        replica.wait()
        assert_equal(replica, source)
    assert replicas[1].json("get", "track", 1)["UnitPrice"] == "1.29"


def source_objects(source: Sql, types):
    """Every document by type and id, worked out here from Chinook's declared column types."""
    as_documented = {"NUMERIC(10,2)": "printf('%.2f', {})", "DATETIME": "replace({}, ' ', 'T')"}
    objects = {}
    for name, settings in types.items():
        columns = dict(source("SELECT name, type FROM pragma_table_info(:table)", {"table": settings["table"]}))
        selected = ", ".join(as_documented.get(kind, "{}").format(column) for column, kind in columns.items())
        key = settings["key"]
        id_ = key if isinstance(key, str) else f"json_array({', '.join(f'CAST({part} AS TEXT)' for part in key)})"
        rows = source(f"SELECT {id_}, {selected} FROM {settings['table']}")
        objects[name] = {str(row[0]): dict(zip(columns, row[1:], strict=True)) for row in rows}
    return objects


def assert_equal(replica, source):
    counts = Counter(name for (name,) in replica.store("SELECT type FROM restock_objects"))
    assert counts == {name: len(objects) for name, objects in source.items()}
    for name, objects in source.items():
        assert replica.objects(name) == objects
