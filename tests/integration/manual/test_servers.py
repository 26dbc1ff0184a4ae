"""The servers that the other tests rely on behave as those tests assume."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from confluent_kafka import Consumer, KafkaError, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.servers import Proxy
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]


def test_each_new_database_is_empty(database_url):
    engine = sqlalchemy.create_engine(database_url.replace("mysql:", "mysql+pymysql:"))
    assert sqlalchemy.inspect(engine).get_table_names() == []
    engine.dispose()


@pytest.mark.parametrize("protocol", ["PLAINTEXT", "SASL_PLAINTEXT", "SASL_SSL"])
def test_a_record_crosses_each_listener(kafka, prefix, protocol):
    login = {
        "sasl.mechanism": "PLAIN",
        "sasl.username": kafka.sasl_username,
        "sasl.password": kafka.sasl_password,
    }
    client = {"security.protocol": protocol} | {
        "PLAINTEXT": {"bootstrap.servers": kafka.bootstrap_servers},
        "SASL_PLAINTEXT": {"bootstrap.servers": kafka.sasl_bootstrap_servers, **login},
        "SASL_SSL": {
            "bootstrap.servers": kafka.sasl_ssl_bootstrap_servers,
            "ssl.ca.location": kafka.ssl_ca_location,
            **login,
        },
    }[protocol]
    admin = AdminClient(client)
    admin.create_topics([NewTopic(prefix, 1)])[prefix].result(30)
    producer = Producer(client)
    producer.produce(prefix, b"hello")
    assert producer.flush(30) == 0
    with Consumer({**client, "group.id": prefix, "auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe([prefix])
        assert consumer.poll(30).value() == b"hello"


def test_the_broker_makes_no_topic_by_itself(kafka, prefix):
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    assert producer.list_topics(prefix, 30).topics[prefix].error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART


def test_a_killed_server_comes_back_with_its_port_and_data(own_postgres):
    url = own_postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
    own_postgres.kill()
    assert own_postgres.pid is None
    own_postgres.restart()
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT n FROM kept").fetchall() == [(7,)]


def test_mysql_is_mysql_9_and_not_mariadb(mysql_url):
    engine = sqlalchemy.create_engine(mysql_url.replace("mysql:", "mysql+pymysql:"))
    assert sqlalchemy.inspect(engine).get_table_names() == []
    assert (engine.dialect.is_mariadb, engine.dialect.server_version_info[0]) == (False, 9)
    engine.dispose()


@pytest.mark.long
@pytest.mark.parametrize("fixture", ["own_mariadb", "own_mysql"])
def test_a_killed_mariadb_or_mysql_comes_back_with_its_data(request, fixture):
    server = request.getfixturevalue(fixture)
    url = server.create_database().replace("mysql:", "mysql+pymysql:")
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE kept AS SELECT 7 AS n")
    server.kill()
    server.start()
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT n FROM kept").all() == [(7,)]


def test_clients_of_pgbouncer_take_turns_on_one_server_connection(new_pgbouncer, postgres_url):
    url = new_pgbouncer(postgres_url, pool_size=1).url
    with psycopg.connect(url, autocommit=True) as first, psycopg.connect(url, autocommit=True) as second:
        assert len({client.execute("SELECT pg_backend_pid()").fetchone() for client in (first, second)}) == 1


def test_a_server_goes_when_its_owner_is_killed(own_postgres):
    script = "from tests.support.servers import Postgres; s = Postgres().start(); print(s.folder, s.admin_url); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", script], cwd=ROOT, **pipes) as owner:
        folder, url = owner.stdout.readline().split()
        connection = psycopg.connect(url)
        owner.kill()
    eventually(lambda: not Path(folder).exists())
    with pytest.raises(psycopg.OperationalError):
        connection.execute("SELECT 1")


def test_a_cut_proxy_drops_and_refuses_connections_until_restored(postgres_url):
    with Proxy(postgres_url) as proxy:
        connection = psycopg.connect(proxy.url)
        proxy.cut()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
        with pytest.raises(psycopg.OperationalError, match="refused"):
            psycopg.connect(proxy.url)
        proxy.restore()
        with psycopg.connect(proxy.url) as connection:
            assert connection.execute("SELECT 1").fetchone() == (1,)


def test_a_hung_proxy_holds_a_query_until_restored(postgres_url):
    with ThreadPoolExecutor() as pool, Proxy(postgres_url) as proxy, psycopg.connect(proxy.url) as connection:
        proxy.hang()
        query = pool.submit(connection.execute, "SELECT 1")
        try:
            with pytest.raises(TimeoutError):
                query.result(0.3)
        finally:
            proxy.restore()
        assert query.result(30).fetchone() == (1,)


@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_a_missing_server_is_skipped_except_in_ci(tmp_path, ci, outcome):
    test = f"{__file__}::test_the_broker_makes_no_topic_by_itself"
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TEST_")}
    environment |= {"PATH": str(tmp_path), "TEST_SERVERS": "local", "CI": ci}
    command = [sys.executable, "-m", "pytest", test]
    output = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    assert outcome in output
    assert "install Java 17" in output
