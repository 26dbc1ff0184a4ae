"""Each way of announcing a row reaches the documents that show it, and compares a type only where it must."""

import json
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from agents import resolver
from agents.reconcile.barrier import Barrier
from agents.row_notes import to_changed_rows
from db.outbox import OutboxRow
from db.routing.path_index import PathIndex
from db.source import Source
from schemas.errors import Outage
from schemas.rows import encoded
from schemas.single_object import DEAD_LETTER
from tests.integration.resolver.conftest import ARTIST, TRACK, add_music
from tests.support.harness import Sql


def artist_names(replica):
    return {id_: track["album"]["artist"]["name"] for id_, track in replica.objects("track").items()}


def tracks_of(replica):
    artists = replica.objects("artist").items()
    return {id_: [track["id"] for album in one["albums"] for track in album["tracks"]] for id_, one in artists}


def reached(resolved):
    compared = {order.type: "compared" for order in resolved.fan_outs if order.comparison}
    return {group.type: sorted(group.ids) for group in resolved.groups} | compared


def event(table, op, before=None, after=None, **source):
    return {"op": op, "before": before, "after": after, "source": {"schema": "public", "table": table} | source}


def fanned_out(replica, settle=False):
    return Barrier(None, replica.store, None, hurry=lambda *_: None).fanned_out(replica.settings.types, settle)


def settle(replica):
    for _ in fanned_out(replica):
        replica.run_fan_outs(steps=3)


def test_named_rows(music, in_process):
    replica = in_process(music, {"track": TRACK, "artist": ARTIST})

    music("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    assert reached(replica.send({"table": "artist", "row": {"id": 1}})) == {"artist": ["1"], "track": ["1", "2"]}
    assert artist_names(replica) == {"1": "ABBA", "2": "ABBA", "3": "Blur"}

    music("UPDATE track SET album_id = 2 WHERE id = 2")
    replica.send({"table": "TRACK", "row": {"ID": 2, "album_id": 2}, "before": {"album_id": 1}})
    assert tracks_of(replica) == {"1": [1], "2": [2, 3]}

    music("INSERT INTO track VALUES (4, 'Fool', 1, 2)")
    replica.send({"table": "track", "row": {"id": 4}, "op": "create"})
    assert tracks_of(replica)["2"] == [2, 3, 4]

    unseen = {"table": "artist", "row": {"id": 1}, "op": "update", "changed": ["fans"], "committed": True}
    assert reached(replica.send(unseen)) == {"artist": ["1"]}
    assert not replica.compared()

    # Its old album is not known.
    assert reached(replica.send({"table": "track", "row": {"id": 4}, "op": "update"}))["artist"] == "compared"
    assert reached(replica.send({"table": "playlist", "op": "resync"})) == {"track": "compared"}


def test_a_bad_row_stops_no_other(music, in_process):
    replica = in_process(music, {"track": TRACK})
    music("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    replica.send(
        {"table": "artists", "row": {"id": 1}},
        {"table": "artist", "row": {}},
        {"table": "artist", "row": {"id": "one\0"}},
        {"table": "artist", "row": {"id": 1}},
        {"table": "unread", "row": {"id": 1}, "optional": True},
    )
    assert artist_names(replica)["1"] == "ABBA"
    assert replica.compared() == {"track"}
    unknown, empty = (DEAD_LETTER.decode(letter.value).reason for letter in replica.letters)
    assert "no type reads 'artists' (did you mean 'artist'?)" in unknown
    assert "names no row" in empty


@pytest.mark.parametrize(
    ("dialect", "own", "outer", "value", "spelling"),
    [
        ("sqlite", "TEXT COLLATE NOCASE", "TEXT", "nz", "NZ"),
        ("sqlite", "INTEGER", "TEXT", "7", "007"),
        ("mariadb", "INTEGER", "VARCHAR(9)", "7", "007"),
        ("mariadb", "VARCHAR(9) COLLATE utf8mb4_unicode_ci", "VARCHAR(9) COLLATE utf8mb4_general_ci", "ss", "ß"),
    ],
)
def test_a_join_that_matches_other_spellings_compares(new_database, in_process, dialect, own, outer, value, spelling):
    source = Sql(new_database(dialect))
    source(f"CREATE TABLE land (code {own} PRIMARY KEY)")
    source(f"CREATE TABLE town (id INTEGER PRIMARY KEY, code {outer}, twin {own})")
    source(f"INSERT INTO land VALUES ('{value}')")
    source(f"INSERT INTO town VALUES (1, '{spelling}', NULL)")
    land, twin = ({"table": "land", "on": {"code": column}} for column in ("code", "twin"))
    types = {
        "town": {"table": "town", "embed": {"land": land, "same": twin}},
        "by_code": {"table": "town", "key": "code", "embed": {"land": land}},
        "exact": {"table": "town", "embed": {"same": twin}},
    }
    replica = in_process(source, types)
    assert replica.objects("town")["1"]["land"] is not None
    replica.send(*({"table": "land", "row": {"code": value}, "committed": True, "for_type": name} for name in types))
    assert replica.compared() == {"town", "by_code"}
    assert "the whole type is compared after each change" in replica.source.warnings("town")[-1]
    assert replica.source.warnings("exact") == []


def test_what_capture_notes_for_a_type_that_the_relay_lacks_is_not_lost(sqlite_url, in_process):
    source = add_music(Sql(sqlite_url))
    replica = in_process(source, {"track": TRACK, "page": {"query": "SELECT id FROM album", "key": "id"}})
    source("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    note = '{"table": "artist", "row": {"id": "1"}}'
    rows = [OutboxRow(0, 0, name, note, "row", None) for name in ("track", "\udcff", "newer")]
    changes, _ = to_changed_rows([*rows, OutboxRow(0, 0, "page", "dependency", "resync", None)], types=())
    resolved = replica.send(*(json.loads(record) for change in changes for record in encoded(change)))
    assert reached(resolved) == {"track": ["1", "2"], "page": "compared", "newer": "compared"}
    assert replica.compared() == {"page"}


def test_a_failing_type_stops_no_other(music, in_process):
    replica = in_process(music, {"track": TRACK, "artist": ARTIST})
    replica.paths.refresh()
    music("ALTER TABLE playlist_track RENAME TO gone")
    music("UPDATE track SET name = 'Lion' WHERE id = 1")
    replica.send({"table": "playlist", "row": {"id": 1}}, {"table": "track", "row": {"id": 1, "album_id": 1}})
    replica.run_fan_outs()
    assert replica.objects("artist")["1"]["albums"][0]["tracks"][0]["name"] == "Lion"
    assert replica.compared() == {"track"}


def test_an_object_refreshes_what_embeds_its_table(music, in_process):
    replica = in_process(music, {"track": TRACK, "artist": ARTIST})
    music("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    replica.send({"type": "artist", "id": 1, "op": "update"})
    assert artist_names(replica)["1"] == "ABBA"

    # No type has these names. They are what `track` calls the tables.
    music("INSERT INTO playlist_track VALUES (2, 3)")
    replica.send({"type": "playlist_track", "id": [2, 3], "op": "create"})
    assert replica.objects("track")["3"]["playlists"] == [{"id": 2, "name": "Loud"}]
    assert not replica.compared()

    replica.send({"type": "track", "id": 1, "op": "update"})
    assert replica.compared() == {"artist"}


def test_a_cascade_that_nobody_announces_compares_the_type(music, in_process):
    replica = in_process(music, {"track": TRACK})
    replica.send({"table": "playlist", "row": {"id": 2}, "committed": True})
    assert not replica.compared()
    music("DELETE FROM playlist WHERE id = 2")
    replica.send({"table": "playlist", "row": {"id": 2}, "committed": True})
    assert replica.compared() == {"track"}


def test_rows_that_are_announced_before_their_commit(music, in_process):
    replica = in_process(music, {"track": TRACK, "artist": ARTIST})
    with music.transaction() as run:
        run("INSERT INTO playlist_track VALUES (2, 2)")
        run("UPDATE album SET artist_id = 1 WHERE id = 2")
        run("UPDATE track SET name = 'Lion', version = 2 WHERE id = 1")
        replica.send(
            {"table": "playlist_track", "row": {"playlist_id": 2, "track_id": 2}},
            {"table": "playlist_track", "row": {"playlist_id": 2, "track_id": 1}},
            {"table": "album", "row": {"id": 2, "artist_id": 1}, "before": {"artist_id": 2}, "op": "update"},
            {"type": "track", "id": 1, "op": "update", "version": 2},
        )
        settle(replica)
        assert {one.state for one in replica.store.fan_outs.figures()[0]} == {"waiting"}
    settle(replica)
    assert replica.objects("track")["2"]["playlists"] == [{"id": 2, "name": "Loud"}]
    assert artist_names(replica)["3"] == "Abba"
    assert replica.objects("artist")["1"]["albums"][0]["tracks"][0]["name"] == "Lion"
    # The link that never came is only watched.
    assert replica.store.fan_outs.last_serial()
    assert replica.store.fan_outs.figures() == ([], 0)


def test_a_hot_row_fans_out_once_for_all_its_changes(sqlite_url, in_process, monkeypatch):
    monkeypatch.setattr(resolver, "OBJECTS_PER_ROW", 1)
    source = add_music(Sql(sqlite_url))
    replica = in_process(source, {"track": TRACK})
    for name in ("A", "AB", "ABBA"):
        source("UPDATE artist SET name = :name WHERE id = 1", {"name": name})
        assert len(replica.send({"table": "artist", "row": {"id": 1}, "committed": True}).fan_outs) == 1
    replica.run_fan_outs(steps=2)
    assert [one.objects for one in replica.store.fan_outs.figures()[0]] == [2]
    assert artist_names(replica)["2"] == "ABBA"


def test_rows_outlast_an_outage_of_the_source(tmp_path, in_process):
    source = add_music(Sql(f"sqlite:///{tmp_path}/source.db"))
    replica = in_process(source, {"track": TRACK})
    replica.paths.refresh()
    source("UPDATE artist SET name = upper(name)")
    (tmp_path / "source.db").rename(tmp_path / "away.db")
    replica.send({"table": "artist", "row": {"id": 1}, "committed": True}, {"table": "artist", "row": {"id": 2}})
    with pytest.raises(Outage):
        replica.run_fan_outs()
    (tmp_path / "away.db").rename(tmp_path / "source.db")
    settle(replica)
    assert artist_names(replica) == {"1": "ABBA", "2": "ABBA", "3": "BLUR"}
    assert not replica.compared()


@contextmanager
def batcher_started_in_an_outage(replica, folder):
    (folder / "source.db").rename(folder / "away.db")
    with closing(Source(replica.settings.source, replica.settings.types)) as source:
        replica.resolver.paths = replica.decoder.paths = PathIndex(source, replica.settings.types)
        yield lambda: (folder / "away.db").rename(folder / "source.db")


@pytest.mark.parametrize(
    "message",
    [
        {"table": "artist", "rows": [{"id": "1"}], "committed": True, "for_type": "track"},
        {"table": "artist", "row": {"id": 1}, "committed": True},
        {"table": "artist", "row": {"id": 1}},
        {"table": "track", "rows": [{"id": 1}, {"id": 2}]},
        {"type": "artist", "id": 1},
    ],
)
def test_rows_cost_no_comparison_in_a_batcher_that_has_not_reached_the_source(tmp_path, in_process, message):
    source = add_music(Sql(f"sqlite:///{tmp_path}/source.db"))
    replica = in_process(source, {"track": TRACK, "artist": {"table": "artist", "key": "id"}})
    source("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    with batcher_started_in_an_outage(replica, tmp_path) as end_outage:
        replica.batch(message)
        end_outage()
    assert replica.resolver.paths.outage
    replica.apply_batches()
    replica.run_fan_outs()
    assert artist_names(replica) == {"1": "ABBA", "2": "ABBA", "3": "Blur"}
    assert not replica.compared()


def test_a_row_that_is_gone_is_followed_at_once_after_such_an_outage(tmp_path, in_process):
    source = add_music(Sql(f"sqlite:///{tmp_path}/source.db"))
    replica = in_process(source, {"track": TRACK})
    source("DELETE FROM playlist_track")
    with batcher_started_in_an_outage(replica, tmp_path) as end_outage:
        replica.batch({"table": "playlist_track", "row": {"playlist_id": 1, "track_id": 1}})
        end_outage()
    replica.apply_batches()
    replica.run_fan_outs(steps=6)
    assert replica.objects("track")["1"]["playlists"] == []


@pytest.mark.parametrize("message", [{"type": "artist", "id": 1}, {"table": "artist", "row": {"id": 1}}])
def test_a_view_is_compared_although_its_batcher_never_reaches_the_source(tmp_path, in_process, message):
    source = add_music(Sql(f"sqlite:///{tmp_path}/source.db"))
    source("CREATE VIEW loud AS SELECT id, upper(name) AS name FROM artist")
    types = {"loud": {"table": "loud", "key": "id"}, "artist": {"table": "artist", "key": "id"}, "track": TRACK}
    replica = in_process(source, types)
    with batcher_started_in_an_outage(replica, tmp_path) as end_outage:
        for _ in range(3):
            replica.batch(message, {"table": "album", "row": {"id": 1}})
        end_outage()
    replica.apply_batches()
    barrier = Barrier(Mock(), replica.store, None).fanned_out(["loud"])
    assert "wait for the source to show which types read that table" in next(barrier)
    replica.run_fan_outs()
    assert list(barrier) == []
    assert replica.compared() == {"loud"}


@pytest.mark.parametrize(("op", "compared"), [("delete", {"post"}), ("refresh", {"post"}), ("update", set())])
def test_a_cascade_is_made_up_for_although_its_batcher_never_reaches_the_source(tmp_path, in_process, op, compared):
    source = Sql(f"sqlite:///{tmp_path}/source.db")
    source("CREATE TABLE author (id integer PRIMARY KEY)")
    source("CREATE TABLE post (id integer PRIMARY KEY)")
    source(
        "CREATE TABLE comment (id integer PRIMARY KEY, post_id integer REFERENCES post (id),"
        " author_id integer REFERENCES author (id) ON DELETE CASCADE)"
    )
    post = {"table": "post", "key": "id", "embed": {"comments": {"table": "comment"}}}
    replica = in_process(source, {"author": {"table": "author", "key": "id"}, "post": post})
    with batcher_started_in_an_outage(replica, tmp_path) as end_outage:
        replica.batch({"type": "author", "id": 1, "op": op, "committed": True})
        end_outage()
    replica.apply_batches()
    replica.run_fan_outs()
    assert replica.compared() == compared


def test_a_view_is_compared_when_an_object_of_its_table_changes(music, in_process):
    music("CREATE VIEW loud AS SELECT id, upper(name) AS name FROM artist")
    replica = in_process(music, {"loud": {"table": "loud", "key": "id"}, "artist": {"table": "artist"}})
    replica.send({"type": "artist", "id": 1})
    assert replica.compared() == {"loud"}
    replica.send({"type": "loud", "id": 1})
    assert not replica.compared()


def test_the_three_forms_of_depends_on(music, in_process):
    page = {
        "query": """SELECT album.id, artist.name, (SELECT count(*) FROM track WHERE album_id = album.id) AS tracks,
            (SELECT count(*) FROM playlist) AS playlists FROM album JOIN artist ON artist.id = artist_id""",
        "key": "id",
        "depends_on": [
            {"table": "track", "key": "album_id"},
            {"table": "artist", "via": "SELECT id AS other FROM album WHERE artist_id = :id AND title <> ':id%'"},
            {"table": "album"},
        ],
    }
    replica = in_process(music, {"page": page})
    music("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    music("UPDATE track SET album_id = NULL WHERE id = 3")
    replica.send(
        {"table": "artist", "rows": [{"id": 1}, {"id": 9}]},
        {"table": "track", "row": {"id": 3, "album_id": None}, "before": {"album_id": 2}},
    )
    assert [(one["name"], one["tracks"]) for one in replica.objects("page").values()] == [("ABBA", 2), ("Blur", 0)]
    assert not replica.compared()
    for table in ("album", "playlist"):
        assert reached(replica.send({"table": table, "row": {"id": 1}})) == {"page": "compared"}

    with music.transaction() as run:
        run("INSERT INTO playlist VALUES (3, 'Early')")
        replica.send({"table": "playlist", "row": {"id": 3}, "op": "create"})
        settle(replica)
        replica.compared()
    settle(replica)
    assert replica.compared() == {"page"}


def test_debezium_events_of_postgresql(postgres_url, in_process):
    source = add_music(Sql(postgres_url))
    source("ALTER TABLE artist REPLICA IDENTITY FULL")
    replica = in_process(source, {"track": TRACK, "artist": ARTIST})
    abba, key = {"id": 1, "name": "Abba", "fans": 0}, {"id": 1}

    assert reached(replica.send(event("artist", "u", abba, abba | {"fans": 1}, txId=3), key=key)) == {}

    with source.transaction() as run:
        run("UPDATE artist SET name = 'ABBA' WHERE id = 1")
        [(transaction,)] = run("SELECT txid_current()")
        replica.send(event("artist", "u", abba, abba | {"name": "ABBA"}, txId=transaction), key=key)
        settle(replica)
        # This track comes to show the row while no snapshot has its change.
        source("UPDATE track SET album_id = 1 WHERE id = 3")
        replica.send({"table": "track", "row": {"id": 3, "album_id": 1}, "before": {"album_id": 2}, "committed": True})
    settle(replica)
    assert set(artist_names(replica).values()) == {"ABBA"}
    assert not replica.compared()

    # The table logs no old values, so the album that the track has left is unknown.
    replica.send(event("track", "u", None, {"id": 1, "name": "Tiger", "version": 1, "album_id": 1}, txId=3), key=key)
    assert replica.compared() == {"artist"}
    # PostgreSQL logs the rows of a cascade.
    replica.send(event("playlist", "d", {"id": 2, "name": None}, txId=3), key={"id": 2})
    assert not replica.compared()
    replica.send(event("playlist_track", "t", txId=3))
    assert replica.compared() == {"track"}


@pytest.mark.parametrize("dialect", ["mariadb", pytest.param("mysql", marks=pytest.mark.long)])
def test_debezium_events_of_mysql(dialect, new_database, in_process):
    source = add_music(Sql(new_database(dialect)))
    replica, place = in_process(source, {"track": TRACK}), {"schema": None, "db": source.url.rpartition("/")[2]}
    source("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    abba = {"id": 1, "name": "Abba", "fans": 0}
    resolved = replica.send(event("artist", "u", abba, abba | {"name": "ABBA"}, **place), key={"id": 1})
    assert artist_names(replica)["1"] == "ABBA"
    # Nothing says whether the commit was visible.
    assert [one.repeat_after_ms for one in resolved.fan_outs] == [10_000]
    assert not replica.compared()

    replica.send(event("playlist", "d", {"id": 1, "name": "Pop"}, **place), key={"id": 1})
    assert replica.compared() == {"track"}
