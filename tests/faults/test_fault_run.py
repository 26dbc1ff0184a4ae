"""The short form of `make faults`, and proof that its checker sees what it claims to."""

import pytest

from tests.conftest import skip_or_fail
from tests.faults import checker
from tests.faults.chaos import KINDS
from tests.faults.run import fault_run
from tests.faults.writer import TABLES
from tests.support.servers import NotInstalled
from tests.support.stores import open_store


def test_one_fault_of_each_kind_breaks_no_promise(tmp_path):
    try:
        summary = fault_run(tmp_path, faults=len(KINDS), changes=20_000, seed=1, say=print)
    except NotInstalled as missing:
        skip_or_fail(missing)
    assert summary["passed"], summary
    assert summary["faults_by_kind"].keys() == set(KINDS)


def put(serial, born):
    return (
        "INSERT INTO restock_objects VALUES ('item', '1', 1,"
        f"jsonb_build_object('id', 1, 'version', 1, 'serial', {serial}, 'born', {born}), now())"
        " ON CONFLICT (type, id) DO UPDATE SET document = excluded.document"
    )


DIE, REMOVE = "INSERT INTO death VALUES (1, 1)", "DELETE FROM restock_objects"


@pytest.mark.parametrize(
    ("steps", "went_back"),
    [
        pytest.param([put(1, 1), put(2, 1), DIE, REMOVE], False, id="forwards"),
        pytest.param([put(2, 1), put(1, 1)], True, id="an older state"),
        pytest.param([put(1, 1), DIE, REMOVE, put(2, 1)], True, id="back from the dead"),
        pytest.param([put(1, 1), REMOVE, DIE], True, id="removed while alive"),
    ],
)
def test_the_checker_sees_a_step_back_that_was_mended_since(postgres_url, steps, went_back):
    open_store(postgres_url).close()
    for script in [TABLES, checker.TRIGGERS, *steps, "INSERT INTO item VALUES (1, 1, 3, 3)"]:
        checker.execute(postgres_url, script)
    assert checker.different(postgres_url, postgres_url) == {"1"}

    checker.execute(postgres_url, put(3, 3))
    assert not checker.different(postgres_url, postgres_url)
    assert checker.gone_back(postgres_url, postgres_url) == ({"1"} if went_back else set())
