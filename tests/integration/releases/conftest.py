import pytest

from tests.releases import snapshot


@pytest.fixture(params=snapshot.RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def restore(release, new_system, new_database):
    """`restore(dialect)` is the system and the replica as that release left them, for today's code to run."""

    def create(dialect):
        system = new_system(source_url=new_database(dialect))
        return system, snapshot.restore(release / dialect, system, new_database(dialect))

    return create
