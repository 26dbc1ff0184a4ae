"""The programs in examples/, with the service behind them."""

import tomllib

from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from restock_client import Tracked, track
from tests.integration.client.examples import SHOP, run_java_producer, run_shop


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "item"

    id: Mapped[int] = mapped_column(primary_key=True)
    version: Mapped[int]
    name: Mapped[str]


def test_the_shop_and_then_the_java_producer_keep_a_replica_fresh(new_system, tmp_path):
    system = new_system(source_url=f"sqlite:///{tmp_path}/shop.db")
    broker = system.bootstrap_servers, system.prefix
    settings = tomllib.loads((SHOP / "restock.toml").read_text())
    replica = system.replica(types=settings["types"])
    run_shop(tmp_path, *broker, "--tables-only")
    replica.start()

    run_shop(tmp_path, *broker)
    replica.wait()

    lines = replica.json("get", "invoice", 1)["lines"]
    assert [(line["item"], line["price"]) for line in lines] == [("Tea", "4.50"), ("Teapot", "19.00")]
    assert replica.objects("customer") == {"1": {"id": 1, "email": "buyer@example.com"}}

    system.source("DELETE FROM invoice_line WHERE item = 'Tea'")
    system.source("INSERT INTO invoice VALUES (2, 1)")
    run_java_producer(*broker, "invoice", "update", 1, 2)
    replica.wait()

    items = {id_: [line["item"] for line in invoice["lines"]] for id_, invoice in replica.objects("invoice").items()}
    assert items == {"1": ["Teapot"], "2": []}


def test_tracked_sessions_reach_a_replica_through_the_outbox_alone(new_system):
    system = new_system("postgresql")
    system.add_items([1, 2])
    replica = system.replica()
    replica.run("capture", "install", "--outbox-only")
    replica.start()
    engine = create_engine(system.source.engine.url)
    sessions = sessionmaker(engine)
    track(sessions, outbox=True, types=[Tracked(Item, version=Item.version)])

    with sessions() as session:
        session.add(Item(id=3, version=1, name="new"))
        renamed = session.get(Item, 1)
        renamed.name, renamed.version = "renamed", 2
        session.delete(session.get(Item, 2))
        session.commit()
        session.add(Item(id=4, version=1, name="rolled back"))
        session.flush()
        session.rollback()
    engine.dispose()
    replica.wait()

    assert replica.objects() == system.items()
    assert {id_: item["name"] for id_, item in replica.objects().items()} == {"1": "renamed", "3": "new"}
    assert system.source("SELECT * FROM restock_outbox") == []
