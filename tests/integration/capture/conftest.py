from contextlib import closing

import pytest
from pydantic import SecretStr

from db.capture import Capture
from db.database import Database
from db.outbox import Outbox
from db.settings import SourceSettings, TypeSettings
from db.source import Source

INVOICE = {"table": "invoice", "children": {"lines": {"table": "line", "on": "invoice_id"}}}


def definitions(types):
    return {name: TypeSettings(**each) for name, each in types.items()}


class Shop:
    """A source database, as the application and as Restock see it."""

    def __init__(self, url):
        self.url = url
        self.database = Database("source", SecretStr(url), 5000)
        self.dialect = self.database.dialect
        self.capture = Capture(self.database)
        self.outbox = Outbox(self.database)

    def run(self, *statements):
        """Run them in one session, and return the last one's rows."""
        with self.database.connect() as connection:
            for statement in statements:
                result = connection.exec_driver_sql(statement, execution_options={"no_parameters": True})
            return [tuple(row) for row in result] if result.returns_rows else None

    def with_invoices(self):
        self.run(
            "CREATE TABLE invoice (id INTEGER PRIMARY KEY, total INTEGER)",
            "CREATE TABLE line (id INTEGER PRIMARY KEY, invoice_id INTEGER, price INTEGER)",
        )
        self.install(invoice=INVOICE)
        return self

    def source(self, **types):
        return closing(Source(SourceSettings(url=self.url), definitions(types)))

    def plan(self, **types):
        with self.source(**types) as source:
            return self.capture.plan(definitions(types), {name: source.shape(name).key for name in types})

    def install(self, **types):
        plan = self.plan(**types)
        self.capture.install(plan)
        return plan

    def announced(self):
        """Empty the outbox, and return its (type, id, op) in sorted order."""
        rows = self.outbox.take(10_000)
        self.outbox.delete(rows)
        return sorted((row.type, row.id, row.op) for row in rows)


@pytest.fixture
def open_shop():
    shops = []

    def open_(url):
        if url.startswith("sqlite"):
            store = Database("store", SecretStr(url), 5000)
            store.ping()
            store.close()
        shops.append(Shop(url))
        return shops[-1]

    yield open_
    for each in shops:
        each.database.close()


@pytest.fixture
def shop(open_shop, database_url):
    return open_shop(database_url)


@pytest.fixture(params=["postgresql", "mariadb"])
def server_shop(request, open_shop, new_database):
    return open_shop(new_database(request.param))


@pytest.fixture
def postgres_shop(open_shop, postgres_url):
    return open_shop(postgres_url)


@pytest.fixture
def sqlite_shop(open_shop, sqlite_url):
    return open_shop(sqlite_url)
