"""An application's models, for the tests of `track`."""

import enum
import uuid
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from restock_client import Tracked


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "Invoice"
    id: Mapped[int] = mapped_column("InvoiceId", primary_key=True, autoincrement=False)
    total: Mapped[int] = mapped_column(default=0)
    revision: Mapped[int | None]
    lines: Mapped[list["Line"]] = relationship(back_populates="invoice", cascade="all, delete-orphan")
    notes: Mapped[list["Note"]] = relationship()


class Line(Base):
    __tablename__ = "InvoiceLine"
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[int] = mapped_column(sa.ForeignKey(Invoice.id))
    quantity: Mapped[int] = mapped_column(default=1)
    invoice: Mapped[Invoice] = relationship(back_populates="lines")


class Note(Base):
    __tablename__ = "note"
    id: Mapped[int] = mapped_column(primary_key=True)
    invoice_id: Mapped[int | None] = mapped_column(sa.ForeignKey(Invoice.id))


playlist_track = sa.Table(
    "PlaylistTrack",
    Base.metadata,
    sa.Column("playlist_id", sa.ForeignKey("playlist.id"), primary_key=True),
    sa.Column("track_id", sa.ForeignKey("track.id"), primary_key=True),
)


class Track(Base):
    __tablename__ = "track"
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "track"}
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(sa.String(10))
    playlists: Mapped[list["Playlist"]] = relationship(secondary=playlist_track, back_populates="tracks")


class Video(Track):
    __tablename__ = "video"
    __mapper_args__ = {"polymorphic_identity": "video"}
    id: Mapped[int] = mapped_column(sa.ForeignKey(Track.id), primary_key=True)
    width: Mapped[int] = mapped_column(default=0)


class Playlist(Base):
    __tablename__ = "playlist"
    id: Mapped[int] = mapped_column(primary_key=True)
    tracks: Mapped[list[Track]] = relationship(secondary=playlist_track, back_populates="playlists")


class Region(enum.Enum):
    NORTH = 1


class Upper(sa.TypeDecorator):
    impl = sa.String(10)
    cache_ok = True

    def process_bind_param(self, value, dialect):
        return value.upper()


class Voucher(Base):
    __tablename__ = "voucher"
    token: Mapped[uuid.UUID] = mapped_column(primary_key=True)
    region: Mapped[Region] = mapped_column(primary_key=True)
    code: Mapped[str] = mapped_column(Upper, primary_key=True)
    issued: Mapped[datetime] = mapped_column(primary_key=True, default=datetime(2024, 2, 29, 1, 2, 3))


outbox = sa.Table(
    "restock_outbox",
    Base.metadata,
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("type", sa.String(48), nullable=False),
    sa.Column("id", sa.String(512)),
    sa.Column("op", sa.String(10), nullable=False),
    sa.Column("version", sa.BigInteger),
)

INVOICES = [Tracked(Invoice, version=Invoice.revision, children=[Invoice.lines, Note.invoice_id])]


def with_driver(url):
    return url.replace("mysql://", "mysql+pymysql://").replace("postgresql://", "postgresql+psycopg://")


def new_engine(url):
    engine = sa.create_engine(with_driver(url))
    if engine.name == "sqlite":  # Left alone, the sqlite3 module begins too late for savepoints.
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        sa.event.listen(engine, "connect", lambda driver, _: driver.execute("PRAGMA synchronous = OFF"))
    Base.metadata.create_all(engine)
    return engine
