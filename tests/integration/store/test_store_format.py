"""The store's tables, on each of the three databases."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import event

from db.store.migrate import FORMATS, VERSION_TABLE, stored_format
from db.store.tables import metadata
from schemas.errors import Refused
from tests.support.harness import Sql
from tests.support.stores import open_store


def test_the_migrations_make_the_declared_tables(store):
    with store.database.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_a_store_from_a_newer_release_is_refused(store, database_url):
    Sql(database_url)(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    for use in (store.migrate, lambda: store.identity_of("default")):
        with pytest.raises(Refused, match=r"format 9999, from a newer release.*Upgrade Restock"):
            use()


def test_another_replicas_store_is_refused(store):
    assert store.identity_of("default").name == "default"
    with pytest.raises(Refused, match="belongs to replica 'default'"):
        store.identity_of("other")


def set_up(url, barrier):
    barrier.wait(60)
    with closing(open_store(url)) as store:
        return stored_format(store.database), store.replica.establish("default", "topic", {0: 0}, {}, 0).store_id


def test_workers_that_start_together_set_up_one_store(database_url):
    forks = multiprocessing.get_context("forkserver")
    with forks.Manager() as manager, ProcessPoolExecutor(3, forks) as pool:
        outcomes = set(pool.map(set_up, [database_url] * 3, [manager.Barrier(3)] * 3))
    assert [found for found, _ in outcomes] == [FORMATS[-1]]


def test_the_next_worker_to_get_the_lock_sees_what_the_last_one_wrote(mariadb_url):
    seen = []
    with closing(open_store(mariadb_url)) as first, closing(open_store(mariadb_url)) as second:

        @event.listens_for(first.database.engine, "after_cursor_execute", named=True)
        def load_once_the_lock_is_free(statement, **_):
            if "RELEASE_LOCK" in statement:
                seen.append(second.replica.identity())

        identity = first.replica.establish("default", "topic", {0: 0}, {}, 0)
    assert seen == [identity]
