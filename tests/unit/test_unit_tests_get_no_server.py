import pytest


@pytest.mark.parametrize(
    "fixture", ["kafka", "system", "postgres_url", "mariadb_url", "mysql_url", "own_kafka", "own_mysql", "pgbouncer"]
)
def test_asking_for_a_server_here_fails(request, fixture):
    with pytest.raises(pytest.fail.Exception, match="tests/integration"):
        request.getfixturevalue(fixture)
