"""A first `restock run` with a mistake in its settings says which, and stops."""

import pytest

from tests.support.servers import DatabaseAddress

PASSWORD = "hunter2-is-wrong"
MISTAKES = {
    "no url": ({"source": {"url": f"shop:{PASSWORD}"}}, "source.url is not a database URL"),
    "scheme": ({"source": {"url": f"postgress://me:{PASSWORD}@127.0.0.1:PORT/shop"}}, "postgress://"),
    "source file": ({"source": {"url": "sqlite:///absent.db"}}, "absent.db"),
    "source port": ({"source": {"url": f"postgresql://me:{PASSWORD}@127.0.0.1:PORT/shop"}}, "source.url"),
    "store port": ({"store": {"url": f"mysql://me:{PASSWORD}@127.0.0.1:PORT/replica"}}, "store.url"),
    "table": ({"types": {"item": {"table": "items"}}}, "no table items"),
    "column": ({"types": {"item": {"table": "item", "version": "verison"}}}, "column verison"),
    "broker": ({"kafka": {"bootstrap_servers": "127.0.0.1:PORT"}}, "kafka.bootstrap_servers 127.0.0.1:"),
    "property": ({"kafka": {"client": {"sasl.pasword": PASSWORD}}}, "sasl.pasword"),
    "setting": ({"source": {"pasword": PASSWORD}}, "source.pasword is not a setting"),
    "value": ({"batch": {"delay_ms": "soon"}}, "batch.delay_ms"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(system, closed_port, mistake):
    sections, cause = MISTAKES[mistake]
    replica = system.replica(**sections)
    replica.config.write_text(replica.config.read_text().replace(":PORT", f":{closed_port}"))

    done = replica.run("run", code=2)

    [line] = (done.stdout + done.stderr).splitlines()
    assert cause in line
    assert PASSWORD not in line


@pytest.mark.parametrize("dialect", ["postgresql", "mariadb"])
def test_init_names_a_wrong_database_password_without_showing_it(new_system, new_database, dialect):
    url = new_database(dialect).replace(DatabaseAddress.password, PASSWORD)

    done = new_system(bootstrap_servers=False).replica().run("init", url, "--force", code=2)

    [line] = (done.stdout + done.stderr).splitlines()
    assert "source.url" in line and "password" in line
    assert PASSWORD not in line
