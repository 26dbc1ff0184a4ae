import pytest

from tests.unit.stores import found, open_store


@pytest.fixture(scope="module")
def world_store(tmp_path_factory):
    """One SQLite store for many worlds, each of which empties it."""
    store = open_store(f"sqlite:///{tmp_path_factory.mktemp('world')}/store.db")
    yield store
    store.close()


@pytest.fixture
def store(database_url):
    """A filled store with two partitions, on each of the three databases."""
    store = open_store(database_url)
    found(store, partitions=2)
    yield store
    store.close()
