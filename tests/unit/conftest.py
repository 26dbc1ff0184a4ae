import pytest

from tests.support.servers.process import Server
from tests.support.stores import open_store


def refuse_a_server(*_):
    pytest.fail("A test in tests/unit gets no server. Move it to tests/integration.", pytrace=False)


@pytest.fixture(autouse=True)
def no_private_server(monkeypatch):
    monkeypatch.setattr(Server, "__init__", refuse_a_server)


@pytest.fixture(scope="session")
def no_shared_server():
    refuse_a_server()


kafka = postgres = mariadb = mysql = no_shared_server


@pytest.fixture(scope="module")
def world_store(tmp_path_factory):
    """One SQLite store for many worlds, each of which empties it."""
    store = open_store(f"sqlite:///{tmp_path_factory.mktemp('world')}/store.db")
    yield store
    store.close()
