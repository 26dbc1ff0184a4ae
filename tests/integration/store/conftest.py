import pytest

from tests.support.stores import found, open_store


@pytest.fixture
def store(database_url):
    """A filled store with two partitions, on each of the three databases."""
    store = open_store(database_url)
    found(store, partitions=2)
    yield store
    store.close()
