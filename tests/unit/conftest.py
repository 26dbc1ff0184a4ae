import pytest

from tests.support.stores import open_store


@pytest.fixture(scope="module")
def world_store(tmp_path_factory):
    """One SQLite store for many worlds, each of which empties it."""
    store = open_store(f"sqlite:///{tmp_path_factory.mktemp('world')}/store.db")
    yield store
    store.close()
