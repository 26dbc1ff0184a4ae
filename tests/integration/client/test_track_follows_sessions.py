"""Most stories run twice: through a publisher to Kafka, and through the outbox."""

import asyncio
import json
import uuid
from datetime import datetime

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from restock_client import DeliveryError, Publisher, Tracked, track
from tests.integration.client import models
from tests.integration.client.models import INVOICES, Invoice, Line, Note, Playlist, Region, Track, Video, Voucher
from tests.support.waiting import eventually


class Application:
    def __init__(self, url, publisher=None, topic=None):
        self.engine = models.new_engine(url)
        self.publisher, self.topic = publisher, topic
        self.opened = []

    def track(self, sessions, types=INVOICES):
        track(sessions, self.publisher, outbox=self.publisher is None, types=types)
        return sessions

    def session(self, types=INVOICES):
        self.opened.append(self.track(sessionmaker(self.engine), types)())
        return self.opened[-1]

    def announced(self):
        """What was announced since the last call, as sorted "op type id [vVERSION]"."""
        if self.publisher:
            self.publisher.flush()
            changes = self.topic.changes()
            assert all(change.committed for change in changes)
        else:
            with self.engine.begin() as connection:
                changes = connection.execute(sa.select(models.outbox)).all()
                connection.execute(sa.delete(models.outbox))
        return sorted(f"{c.op} {c.type} {c.id}" + (f" v{c.version}" if c.version else "") for c in changes)

    def close(self):
        for session in self.opened:
            session.close()
        self.engine.dispose()


@pytest.fixture(scope="module")
def publisher(module_topic):
    with Publisher(module_topic.servers, prefix=module_topic.prefix) as publisher:
        yield publisher


@pytest.fixture(params=["publisher", "outbox"])
def new_app(request):
    def create(url):
        if request.param == "outbox":
            app = Application(url)
        else:
            app = Application(url, *map(request.getfixturevalue, ("publisher", "module_topic")))
            app.announced()
        request.addfinalizer(app.close)
        return app

    return create


@pytest.fixture
def app(new_app, sqlite_url):
    return new_app(sqlite_url)


@pytest.fixture
def session(app):
    """Invoice 1 has line 1 and note 1, and invoice 2 is empty. The commit has expired them all."""
    session = app.session()
    session.add_all([Invoice(id=1, lines=[Line(id=1)], notes=[Note(id=1)]), Invoice(id=2)])
    session.commit()
    assert app.announced() == ["create invoice 1", "create invoice 2"]
    return session


def test_only_what_commits_is_announced_through_nested_savepoints(new_app, database_url):
    app = new_app(database_url)
    session = app.session()
    session.add(Invoice(id=1, revision=1))
    undone = session.begin_nested()
    with session.begin_nested():
        session.add(Invoice(id=2))
    undone.rollback()
    with session.begin_nested():
        session.add(Invoice(id=3))
        with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
            session.add(Invoice(id=4))
            session.flush()
            session.add(Line(id=1, invoice_id=None))
    session.begin_nested()  # Still open at the commit.
    session.add(Invoice(id=5))
    session.commit()

    assert app.announced() == ["create invoice 1 v1", "create invoice 3", "create invoice 5"]
    assert sorted(session.scalars(sa.select(Invoice.id))) == [1, 3, 5]


@pytest.mark.parametrize("ending", ["rollback", "close"])
def test_a_released_savepoint_goes_down_with_its_transaction(app, session, ending):
    with session.begin_nested():
        session.add(Invoice(id=3))
    getattr(session, ending)()
    session.add(Invoice(id=4))
    session.commit()
    assert app.announced() == ["create invoice 4"]


def test_a_commit_that_the_database_refuses_announces_nothing(new_app, postgres_url):
    app = new_app(postgres_url)
    session = app.session()
    session.execute(sa.text('ALTER TABLE "Invoice" ADD UNIQUE (total) DEFERRABLE INITIALLY DEFERRED'))
    session.add_all([Invoice(id=1), Invoice(id=2)])
    session.flush()
    with pytest.raises(sa.exc.IntegrityError):
        session.commit()
    session.rollback()
    assert app.announced() == []


def move_expired_line(session):
    line, second = session.get(Line, 1), session.get(Invoice, 2)
    session.expire(line)
    line.invoice = second


def move_expired_line_by_column(session):
    line = session.get(Line, 1)
    session.expire(line)
    line.invoice_id = 2


def change_expired_line(session):
    line = session.get(Line, 1)
    session.expire(line)
    line.quantity = Line.quantity + 1


def replace_line_under_its_key(session):
    session.delete(session.get(Line, 1))
    session.add(Line(id=1, invoice_id=2))


def edit(model, key, **values):
    def change(session):
        row = session.get(model, key)
        for name, value in values.items():
            setattr(row, name, value)

    return change


BOTH = ["update invoice 1", "update invoice 2"]
STORIES = {
    "update": (edit(Invoice, 1, total=5, revision=7), ["update invoice 1 v7"]),
    "no net change": (edit(Invoice, 1, total=0), []),
    "version made in SQL": (edit(Invoice, 1, revision=Invoice.total + 1), ["update invoice 1"]),
    "key change": (edit(Invoice, 2, id=3), ["create invoice 3", "delete invoice 2"]),
    "delete with children": (lambda s: s.delete(s.get(Invoice, 1)), ["delete invoice 1"]),
    "child added": (lambda s: s.add(Line(invoice_id=2)), ["update invoice 2"]),
    "child changed": (edit(Line, 1, quantity=2), ["update invoice 1"]),
    "expired child changed": (change_expired_line, ["update invoice 1"]),
    "child deleted": (lambda s: s.delete(s.get(Line, 1)), ["update invoice 1"]),
    "orphan deleted": (edit(Invoice, 1, lines=[]), ["update invoice 1"]),
    "child set loose": (edit(Invoice, 1, notes=[]), ["update invoice 1"]),
    "child without a parent": (lambda s: s.add(Note()), []),
    "child moved": (edit(Line, 1, invoice_id=2), BOTH),
    "child moved in SQL": (edit(Line, 1, invoice_id=Line.invoice_id + 1), BOTH),
    "child moved by its new parent": (lambda s: edit(Invoice, 2, notes=[s.get(Note, 1)])(s), BOTH),
    "expired child moved": (move_expired_line, BOTH),
    "expired child moved by column": (move_expired_line_by_column, BOTH),
    "child replaced under its key": (replace_line_under_its_key, BOTH),
    "type that is not tracked": (lambda s: s.add(Track()), []),
    "bulk statement, which hooks miss": (lambda s: s.execute(sa.update(Invoice).values(total=9)), []),
}


@pytest.mark.parametrize(("change", "expected"), STORIES.values(), ids=STORIES)
def test_a_write_announces_the_objects_whose_documents_change(app, session, change, expected):
    change(session)
    session.commit()
    assert app.announced() == expected


def test_by_default_every_table_is_a_type_links_and_subclasses_too(app):
    session = app.session(types=None)
    playlist = Playlist(tracks=[video := Video()])
    session.add(playlist)
    session.commit()
    link = 'playlist_track ["1","1"]'
    assert app.announced() == ["create playlist 1", f"create {link}", "create track 1", "create video 1"]

    video.width = 640
    session.commit()
    assert app.announced() == ["update track 1", "update video 1"]

    session.delete(playlist)
    session.commit()
    assert app.announced() == ["delete playlist 1", f"delete {link}"]


def test_a_link_row_announces_the_parent_that_embeds_it(app):
    session = app.session([Tracked(Playlist, name="mix", children=[Playlist.tracks])])
    session.add_all([first := Playlist(id=1, tracks=[song := Track()]), second := Playlist(id=2)])
    session.commit()
    app.announced()

    assert song.playlists == [first]
    song.playlists = [second]
    session.commit()
    assert app.announced() == ["update mix 1", "update mix 2"]


def test_a_type_may_have_another_key_than_the_primary_one(app):
    session = app.session([Tracked(Invoice, key=Invoice.total)])
    session.add(invoice := Invoice(id=1, total=10))
    session.commit()
    invoice.total = 20
    session.commit()
    assert app.announced() == ["create invoice 10", "create invoice 20", "delete invoice 10"]


def test_an_id_is_the_key_as_the_database_stores_it(database_url):
    app = Application(database_url)
    session = app.session([Voucher])
    session.add(Voucher(token=uuid.uuid4(), region=Region.NORTH, code="abc"))
    session.commit()
    [announced] = app.announced()
    stored = session.execute(sa.text("SELECT token, region, code, issued FROM voucher")).one()
    app.close()
    assert json.loads(announced.removeprefix("create voucher ")) == [
        part.isoformat() if isinstance(part, datetime) else str(part) for part in stored
    ]


def test_a_key_that_cannot_be_announced_fails_before_the_commit(app):
    session = app.session([Voucher])
    session.add(Voucher(token=uuid.uuid4(), region=Region.NORTH, code="x" * 600))
    with pytest.raises(ValueError, match="limit is 512"):
        session.commit()
    session.rollback()
    assert session.scalars(sa.select(Voucher)).all() == []


@pytest.mark.parametrize(
    "make",
    [
        Session,
        lambda engine: scoped_session(sessionmaker(engine)),
    ],
)
def test_other_sessions_of_the_process_are_left_alone(app, make):
    for id, session in enumerate([app.track(make(app.engine)), make(app.engine)]):
        session.add(Invoice(id=id))
        session.commit()
    assert app.announced() == ["create invoice 0"]


@pytest.mark.parametrize("kind", ["maker", "session", "class", "scoped"])
def test_async_sessions_are_followed_too(new_app, postgres_url, kind):
    async def story():
        engine = create_async_engine(models.with_driver(postgres_url))
        session = {
            "maker": lambda: app.track(async_sessionmaker(engine))(),
            "session": lambda: app.track(AsyncSession(engine)),
            "class": lambda: app.track(type("Own", (AsyncSession,), {}))(engine),
            "scoped": lambda: app.track(async_scoped_session(async_sessionmaker(engine), lambda: 1))(),
        }[kind]()
        async with session, AsyncSession(engine) as untracked:
            session.add_all([Invoice(id=1, lines=[line := Line()]), Invoice(id=2)])
            savepoint = await session.begin_nested()
            session.add(Invoice(id=3))
            await session.flush()
            await savepoint.rollback()
            await session.commit()
            line.invoice_id = 2  # Expired, and an async session cannot load it here.
            await session.commit()
            untracked.add(Invoice(id=4))
            await untracked.commit()
        await engine.dispose()

    app = new_app(postgres_url)
    asyncio.run(story())
    assert app.announced() == ["create invoice 1", "create invoice 2", *BOTH]


def test_an_async_commit_waits_for_kafka_without_stopping_the_event_loop(absent_topic, postgres_url):
    async def story():
        engine = create_async_engine(models.with_driver(postgres_url))
        async with AsyncSession(engine) as session:
            track(session, publisher)
            session.add(Invoice(id=1))
            commit = asyncio.create_task(session.commit())
            await asyncio.to_thread(eventually, lambda: publisher.stats().depth)
            assert not commit.done()
            await asyncio.to_thread(absent_topic.create)
            await commit
            assert publisher.stats().delivered == 1
        await engine.dispose()

    models.new_engine(postgres_url).dispose()
    with Publisher(absent_topic.servers, prefix=absent_topic.prefix, sync=True) as publisher:
        asyncio.run(story())


def test_many_flushes_announce_an_object_once_and_not_before_the_commit(publisher, module_topic, sqlite_url):
    app = Application(sqlite_url, publisher, module_topic)
    session = app.session()
    session.add(invoice := Invoice(id=1))
    for invoice.revision in (1, 2, 3):
        session.flush()
    assert app.announced() == []
    session.commit()
    assert app.announced() == ["create invoice 1 v3"]
    app.close()


def test_a_failed_announcement_says_that_the_commit_stands(closed_port, sqlite_url):
    with Publisher(f"127.0.0.1:{closed_port}", sync=True, timeout_ms=50) as publisher:
        app = Application(sqlite_url, publisher)
        session = app.session()
        with pytest.raises(DeliveryError, match="transaction has committed") as failure, session.begin():
            session.add(Invoice(id=1))
    assert failure.value.changes == [("invoice", "1", "create", None, True)]
    assert session.scalars(sa.select(Invoice.id)).all() == [1]
    app.close()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"outbox": False}, "either a Publisher or outbox"),
        ({"sessions": "Session"}, "Cannot track a str"),
        ({"types": [dict]}, "mapped to one table"),
        ({"types": [Tracked(Invoice, key="id")]}, "not a mapped column"),
        ({"types": [Tracked(Invoice, version=Line.quantity)]}, "not a column of the tracked table"),
        ({"types": [Tracked(Line, children=[Line.invoice])]}, "from parent to children"),
        ({"types": [Tracked(Invoice, children=[(Line.id, Line.invoice_id)])]}, "one attribute for each"),
    ],
)
def test_a_wrong_description_is_refused_at_once(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        track(**{"sessions": sessionmaker(), "outbox": True, **arguments})
