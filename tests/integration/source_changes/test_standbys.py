"""The source is a standby, and no setting says so."""

import pytest
import sqlalchemy

from tests.integration.source_changes.stories import (
    SETTINGS,
    assert_reported_and_repaired,
    copy_files,
    finding,
    outside_transaction,
    update_and_announce,
)
from tests.support.harness import CREATE_ITEM, Sql
from tests.support.servers import MariaDB, MySQL, Postgres
from tests.support.waiting import eventually


class PostgresStandby(Postgres):
    ready_message = "ready to accept read-only connections"

    def __init__(self, primary):
        super().__init__(settings={"primary_conninfo": primary.admin_url})
        self._primary = primary

    def _prepare(self):
        super()._prepare()
        self._primary.stop()
        copy_files(self._primary.folder / "data", self.folder / "data")
        (self.folder / "data" / "standby.signal").touch()
        self._primary.start()


def on_port(url, server):
    return sqlalchemy.make_url(url).set(port=server.port).render_as_string(hide_password=False)


@pytest.fixture
def pair(new_system, own_postgres):
    """A system whose source is the primary, and its standby."""
    system = new_system(source_url=own_postgres.create_database())
    system.source(CREATE_ITEM)
    system.add_items(range(1, 201))
    with PostgresStandby(own_postgres) as standby:
        yield system, Sql(on_port(system.source.url, standby))


def assert_held_up_until_resumed(system, replica, resume, pause_outlasted=lambda: True):
    update_and_announce(system, range(1, 201))
    replica.until(lambda: finding(replica, "source_behind"))
    report = replica.json("status", code=1)
    assert report["replicas"][0]["state"] == "behind"
    replica.until(lambda: "source_behind" in replica.run("wait", "--timeout", "1.5", code=1).stderr)
    replica.until(pause_outlasted)
    resume()
    replica.wait()
    assert replica.objects() == system.items()


def test_replay_is_paused_and_resumed_and_then_the_standby_is_promoted(pair):
    system, standby = pair
    replica = system.replica(**SETTINGS)
    replica.run("capture", "install", "--outbox-only")
    replica.configure(source={"url": standby.url})
    worker = replica.start()
    standby("SELECT pg_wal_replay_pause()")
    eventually(lambda: standby("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    assert_held_up_until_resumed(system, replica, lambda: standby("SELECT pg_wal_replay_resume()"))

    standby("SELECT pg_promote()")
    with standby.transaction() as run:
        run("UPDATE item SET name = 'relayed' WHERE id = 1")
        run("INSERT INTO restock_outbox (type, id, op) VALUES ('item', '1', 'update')")
    replica.wait()
    assert replica.objects()["1"]["name"] == "relayed"
    assert "Comparing" not in worker.log
    assert "source_down" not in worker.log


@pytest.mark.long
def test_a_pause_that_outlasts_all_rounds_ends_in_a_compare(pair):
    system, standby = pair
    rounds = {"load": {"attempts": 5}, "retry": {"attempts": 0, "interval_ms": 500}}
    replica = system.replica(source={"url": standby.url}, **rounds, **SETTINGS)
    worker = replica.start()
    standby("SELECT pg_wal_replay_pause()")
    eventually(lambda: standby("SELECT pg_get_wal_replay_pause_state()") == [("paused",)])
    assert_held_up_until_resumed(
        system,
        replica,
        lambda: standby("SELECT pg_wal_replay_resume()"),
        lambda: not replica.store("SELECT 1 FROM restock_waiting UNION ALL SELECT 1 FROM restock_scans"),
    )
    assert "behind its primary for longer" in worker.log


@pytest.mark.long
def test_a_standby_that_delays_its_replay_is_behind(pair):
    system, standby = pair
    replica = system.replica(source={"url": standby.url}, **SETTINGS)
    replica.start()

    def delay(value):
        outside_transaction(
            standby, f"ALTER SYSTEM SET recovery_min_apply_delay = '{value}'", "SELECT pg_reload_conf()"
        )
        eventually(lambda: standby("SHOW recovery_min_apply_delay") == [(value,)])

    delay("1h")
    assert_held_up_until_resumed(system, replica, lambda: delay("0"))


@pytest.mark.long
def test_a_failover_loses_commits(pair):
    system, standby = pair
    replica = system.replica(**SETTINGS)
    worker = replica.start()
    standby("SELECT pg_promote()")
    update_and_announce(system, range(1, 101))
    replica.wait()
    worker.stop()
    system.source = standby
    standby("CREATE TABLE filler AS SELECT generate_series(1, 100000)")
    replica.configure(source={"url": standby.url})
    replica.start()
    assert_reported_and_repaired(system, replica, "has failed over")


@pytest.mark.long
@pytest.mark.parametrize(("kind", "primary_word"), [(MariaDB, "MASTER"), (MySQL, "SOURCE")])
def test_a_mysql_replica_stops_applying_and_goes_on(new_system, kind, primary_word):
    with kind(settings={"log-bin": "log", "server-id": 1}) as primary, kind(settings={"server-id": 2}) as second:
        admin = Sql(second.admin_url)
        link = {"HOST": "'127.0.0.1'", "PORT": primary.port, "USER": f"'{primary.username}'", "SSL": int(kind is MySQL)}
        options = ", ".join(f"{primary_word}_{name} = {value}" for name, value in link.items())
        change = "CHANGE MASTER" if kind is MariaDB else "CHANGE REPLICATION SOURCE"
        admin(f"{change} TO {options}, {primary_word}_PASSWORD = '{primary.password}'")
        admin("START REPLICA")
        system = new_system(source_url=primary.create_database())
        system.source(CREATE_ITEM)
        system.add_items(range(1, 201))
        name = system.source.url.rpartition("/")[2]
        eventually(lambda: admin(f"SELECT 1 FROM information_schema.tables WHERE table_schema = '{name}'"))
        eventually(lambda: admin(f"SELECT count(*) FROM {name}.item") == [(200,)])
        replica = system.replica(source={"url": on_port(system.source.url, second)}, **SETTINGS)
        replica.start()
        admin("STOP REPLICA SQL_THREAD")
        assert_held_up_until_resumed(system, replica, lambda: admin("START REPLICA"))
