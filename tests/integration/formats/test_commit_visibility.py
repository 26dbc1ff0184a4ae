"""What real servers say of a commit that their log has shown."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from pydantic import SecretStr

from db.database import Database
from db.source.visibility import read_visibility
from schemas.commits import MARGIN_MS, UNNAMED, Visibility, of_transaction
from tests.conftest import own_server
from tests.support.harness import Sql
from tests.support.servers import MariaDB, MySQL, Postgres
from tests.support.waiting import eventually


@pytest.fixture
def visibility_at(request):
    def create(url):
        database = Database("source", SecretStr(url), 30_000)
        request.addfinalizer(database.close)
        return partial(read_visibility, database)

    return create


def transaction_id(run):
    return run("SELECT txid_current()")[0][0]


def test_only_an_open_transaction_is_pending_and_another_servers_is_unknown(postgres_url, visibility_at):
    sql, visibility = Sql(postgres_url), visibility_at(postgres_url)
    before = transaction_id(sql)
    with sql.transaction() as older, sql.transaction(commit=False) as newest:
        numbers = [transaction_id(older), transaction_id(sql), transaction_id(newest), before, 0, before + 10**8]
        first, _, last, _, _, foreign = commits = list(map(of_transaction, numbers))
        strange = {foreign, UNNAMED, "gtid:0-1-7"}
        assert visibility({*commits, *strange}) == Visibility({first, last}, strange, MARGIN_MS)
    assert visibility(commits).pending == set()


def run_as_server(server, program, *arguments):
    path = server._initdb.resolve().with_name(program)
    subprocess.run([path, *arguments], cwd=server.folder, check=True, capture_output=True, **server._account)


def test_a_commit_that_waits_for_a_standby_is_pending_in_any_epoch(own_postgres, visibility_at):
    own_postgres.stop()
    run_as_server(own_postgres, "pg_resetwal", "--epoch=7", "data")
    own_postgres.start()
    sql, visibility = Sql(own_postgres.admin_url), visibility_at(own_postgres.admin_url)
    sql("CREATE TABLE item (id int)")
    with sql.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as admin, ThreadPoolExecutor() as pool:
        admin.exec_driver_sql("ALTER SYSTEM SET synchronous_standby_names = 'silent'")
        own_postgres.stop()
        admin.invalidate()
        own_postgres.start()
        writing = pool.submit(sql, "INSERT INTO item VALUES (1)")
        waiting = "SELECT pid, backend_xid::text::int8 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        [(pid, number)] = eventually(lambda: sql(waiting))
        try:
            commit = of_transaction(number)
            assert of_transaction(7 * 2**32 + number) == commit
            assert visibility([commit]) == Visibility({commit}, set(), None)
            # One that does not wait overtakes it.
            sql("SET LOCAL synchronous_commit = local; INSERT INTO item VALUES (2)")
            assert visibility([commit, of_transaction(number + 1)]).pending == {commit}
        finally:
            sql(f"SELECT pg_cancel_backend({pid})")
        writing.result()
    assert visibility([commit]).pending == set()


class Standby(Postgres):
    ready_message = "ready to accept read-only connections"

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def _prepare(self):
        super()._prepare()
        (self.folder / "data").rename(self.folder / "unused")
        run_as_server(self, "pg_basebackup", "-RD", "data", "--no-sync", "-c", "fast", "-d", self._primary.admin_url)


def test_a_standby_includes_a_commit_once_it_has_replayed_it(own_postgres, visibility_at):
    primary = Sql(own_postgres.admin_url)
    primary("CREATE TABLE item (id int)")

    def write(run):
        run("INSERT INTO item VALUES (1)")
        return of_transaction(transaction_id(run))

    with Standby(own_postgres) as server:
        standby, visibility = Sql(server.admin_url), visibility_at(server.admin_url)
        with primary.transaction() as slow:
            overtaken, quick = write(slow), write(primary)
            eventually(lambda: visibility([overtaken, quick]).pending == {overtaken})
            standby("SELECT pg_wal_replay_pause()")
            eventually(lambda: standby("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
        later = write(primary)
        assert visibility([overtaken, quick, later]) == Visibility({overtaken, later}, set(), None)

        standby("SELECT pg_wal_replay_resume()")
        eventually(lambda: not visibility([overtaken, later]).pending)
        assert standby("SELECT count(*) FROM item") == [(3,)]


@pytest.mark.parametrize("kind", [MariaDB, pytest.param(MySQL, marks=pytest.mark.long)])
def test_mysql_has_nothing_to_compare_and_says_how_long_a_commit_may_wait(kind, visibility_at):
    with own_server(kind) as server:
        sql, visibility = Sql(server.admin_url), visibility_at(server.admin_url)
        commits = {UNNAMED, of_transaction(7)}
        assert visibility(commits) == Visibility(set(), commits, MARGIN_MS)
        if kind is MySQL:
            sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
        name = "rpl_semi_sync_source" if kind is MySQL else "rpl_semi_sync_master"
        sql(f"SET GLOBAL {name}_timeout = 45000, {name}_enabled = 1")
        assert visibility(commits).unknown_for_ms == 45_000 + MARGIN_MS
