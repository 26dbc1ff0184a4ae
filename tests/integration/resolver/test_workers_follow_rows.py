"""Whole workers: the ways in that pass through Kafka, and a fan-out through a kill."""

import json

import sqlalchemy as sa
from sqlalchemy.orm import Session, relationship, sessionmaker
from sqlalchemy.orm import declarative_base as new_base

from db.outbox.table import TABLE, create_table_sql
from restock_client import Publisher, track
from tests.integration.audit.findings import until_found
from tests.integration.resolver.conftest import ARTIST, TRACK, add_music
from tests.support.harness import ITEM_TYPES
from tests.support.samples import as_bytes, event

QUIET = {"verify": {"interval_ms": 0}}
Base = new_base()
LINKS = sa.Table(
    "playlist_track",
    Base.metadata,
    sa.Column("playlist_id", sa.ForeignKey("playlist.id"), primary_key=True),
    sa.Column("track_id", sa.ForeignKey("track.id"), primary_key=True),
)


class Artist(Base):
    __tablename__ = "artist"
    id = sa.Column(sa.Integer, primary_key=True)
    name = sa.Column(sa.String)


class Album(Base):
    __tablename__ = "album"
    id = sa.Column(sa.Integer, primary_key=True)
    title = sa.Column(sa.String)
    artist_id = sa.Column(sa.ForeignKey("artist.id"))


class Playlist(Base):
    __tablename__ = "playlist"
    id = sa.Column(sa.Integer, primary_key=True)


class Track(Base):
    __tablename__ = "track"
    id = sa.Column(sa.Integer, primary_key=True)
    playlists = relationship(Playlist, secondary=LINKS)


def comparisons(worker):
    return worker.http("/metrics")[1].partition("\nrestock_resolver_comparisons_total ")[2].split()[0]


def test_rows_from_files_and_from_the_client(system):
    source = add_music(system.source)
    source(create_table_sql("sqlite", TABLE))
    replica = system.replica(types={"track": TRACK, "artist": ARTIST}, **QUIET)
    worker = replica.start()
    replica.wait()

    def shown(track_id):
        replica.wait()
        document = replica.objects("track")[track_id]
        return document["album"]["artist"]["name"], [one["id"] for one in document["playlists"]]

    source("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    line = json.dumps({"table": "artist", "row": {"id": 1}})
    replica.run("publish", "--wait", stdin=line)
    assert replica.objects("track")["1"]["album"]["artist"]["name"] == "ABBA"
    assert "line 1: unknown table" in replica.run("publish", stdin=line.replace("artist", "artst"), code=2).stderr

    with Publisher(system.bootstrap_servers, prefix=system.prefix, sync=True) as publisher:
        source("UPDATE album SET artist_id = 2 WHERE id = 1")
        publisher.publish_row("album", {"id": 1, "artist_id": 2}, "update", before={"artist_id": 1}, committed=True)
        assert shown("1") == ("Blur", [1])
        assert replica.objects("artist")["1"]["albums"] == []

        for artist, how in ((1, {"publisher": publisher}), (2, {"outbox": True})):
            track(sessions := sessionmaker(source.engine), rows=True, **how)
            with sessions.begin() as session:
                session.get(Album, 1).artist_id = artist
                session.get(Track, 2).playlists = [session.get(Playlist, artist)]
            assert shown("2") == ({1: "ABBA", 2: "Blur"}[artist], [artist])
            assert [one["id"] for one in replica.objects("artist")["1"]["albums"]] == [1] * (artist == 1)
        assert comparisons(worker) == "0.0"

        # With no word of rows, a table that is only embedded is announced as if it were a type.
        with Session(source.engine) as session:
            track(session, publisher)
            session.get(Album, 1).title = "Waterloo"
            session.get(Track, 2).playlists = []
            session.commit()
        assert shown("2") == ("Blur", [])
        assert replica.objects("track")["1"]["album"]["title"] == "Waterloo"
    assert system.records("dead-letters") == []


def test_a_fan_out_yields_to_other_changes_and_outlives_its_worker(system):
    source, size = add_music(system.source), 30_000
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 10 UNION ALL SELECT i + 1 FROM n WHERE i < {size + 7})"
    source(f"{numbers} INSERT INTO track SELECT i, 'filler', 1, 1 FROM n")
    replica = system.replica(types={"track": TRACK}, kafka={"client": {"session.timeout.ms": 6000}}, **QUIET)
    worker = replica.start()
    replica.wait()
    replica.cancel_second_scan()
    # The store takes no refresh out of its queue, so the fan-out stops part of the way.
    replica.store("CREATE TRIGGER held BEFORE DELETE ON restock_refreshes BEGIN SELECT RAISE(IGNORE); END")

    source("UPDATE artist SET name = upper(name)")
    system.produce(("artist", json.dumps({"table": "artist", "rows": [{"id": 1}], "committed": True})))

    def progress():
        report = replica.json("status", code=None)
        return report if [one["objects"] for one in report["replicas"][0]["fan_outs"]] == [20_000] else None

    report = replica.until(progress)
    assert [(one["type"], one["table"]) for one in report["replicas"][0]["fan_outs"]] == [("track", "artist")]
    assert "fan_out" in [one["cause"] for one in report["findings"]]
    assert report["replicas"][0]["state"] == "behind"
    # As an object: a row whose join happens to be slow would queue behind the refreshes that are held.
    system.announce({"type": "track", "id": 3})
    replica.until(lambda: "BLUR" in replica.store("SELECT document FROM restock_objects WHERE id = '3'")[0][0])
    assert "are being followed to track (20,000 objects so far)" in replica.run("wait", "--timeout=2", code=1).stderr
    assert "A change to artist is still being followed" in replica.json("explain", "track", size)["notes"][0]

    worker.kill()
    replica.store("DROP TRIGGER held")
    worker = replica.start()
    replica.wait(120)
    assert {one["album"]["artist"]["name"] for one in replica.objects("track").values()} == {"ABBA", "BLUR"}
    worker.logged(f"Fan-out complete.*{size}")
    assert "Comparing with the source" not in worker.log


def test_a_batcher_with_other_embeds_holds_up_wait_and_what_it_missed_is_repaired(system):
    source = add_music(system.source)
    replica = system.replica(types={"track": TRACK}, **QUIET)
    fewer = TRACK | {"embed": {"album": {"table": "album"}}}
    older = system.replica("older", types={"track": fewer}).spawn("batcher")
    applier = replica.start("applier")
    replica.until(lambda: replica.store("SELECT 1 FROM restock_scans WHERE reason LIKE 'a batcher%'"))
    replica.store("DELETE FROM restock_scans WHERE code = 'second'")

    source("UPDATE artist SET name = 'ABBA' WHERE id = 1")
    system.produce(("artist", json.dumps({"table": "artist", "row": {"id": 1}, "optional": True})))
    replica.until(lambda: "a batcher has other settings" in replica.run("wait", "--timeout=2", code=1).stderr)
    assert applier.http("/objects/track/1?fresh=true&wait_ms=500")[0] == 504
    assert "config_mismatch" in [one["cause"] for one in replica.json("status", code=1)["findings"]]

    # The repair that is owed outlasts the worker that found it so.
    assert applier.stop() == older.stop() == 0
    assert replica.objects("track")["1"]["album"]["artist"]["name"] == "Abba"
    replica.start()
    replica.wait()
    assert replica.objects("track")["1"]["album"]["artist"]["name"] == "ABBA"


def test_a_batcher_needs_the_source_for_embeds(system):
    replica = system.replica(types={"track": TRACK})
    del replica.settings["source"]
    replica.configure()
    assert "types.track shows rows of other tables" in replica.run("run", "--role=batcher", code=2).stderr


def test_events_that_a_batcher_without_the_source_leads_to_no_query_are_named_and_then_repaired(system):
    system.add_items([1])
    types = ITEM_TYPES | {"loud": {"query": "SELECT id, upper(name) AS name FROM item", "key": "id"}}
    replica, sourceless = system.replica(types=types, **QUIET), system.replica("sourceless", types=types)
    del sourceless.settings["source"]
    sourceless.configure()
    batcher = sourceless.spawn("batcher")
    replica.start("applier")
    replica.cancel_second_scan()
    # Until such an event comes, the application may well announce the query's objects itself.
    replica.wait()

    system.source("UPDATE item SET name = 'renamed'")
    system.produce((b'{"id":1}', as_bytes(event("r", "item", after={"id": 1}))))
    until_found(replica, "config_mismatch", "events for item do not reach types.loud")
    assert "other settings for loud" in replica.run("wait", "--timeout=2", code=1).stderr

    assert batcher.stop() == 0
    replica.start("batcher")
    replica.wait()
    assert replica.objects("loud")["1"]["name"] == "RENAMED"


def test_a_query_follows_its_table_through_a_batcher_that_cannot_reach_the_source(system, tmp_path):
    system.add_items([1])
    types = ITEM_TYPES | {"loud": {"query": "SELECT id, upper(name) AS name FROM item", "key": "id"}}
    replica, cut_off = system.replica(types=types, **QUIET), system.replica("cut-off", types=types)
    cut_off.configure(source={"url": f"sqlite:///{tmp_path}/elsewhere/source.db"})
    cut_off.spawn("batcher")
    replica.start("applier")
    replica.cancel_second_scan()
    replica.wait()

    system.source("UPDATE item SET name = 'renamed'")
    system.produce((b"item:1", b'{"type": "item", "id": 1, "committed": true}'))
    replica.wait()

    assert replica.objects("loud")["1"]["name"] == "RENAMED"
