"""What the stories of a changing source share."""

import shutil
import subprocess

from tests.support.harness import Sql
from tests.support.mishaps import SHORT_SESSION

# The audit would repair what these tests leave to be noticed.
SETTINGS = {"verify": {"interval_ms": 0}, "kafka": {"client": SHORT_SESSION}}


def finding(replica, cause):
    found = replica.json("status", code=None)["findings"]
    return next((one for one in found if one["cause"] == cause), None)


def update_and_announce(system, ids, version=2, source=None):
    (source or system.source)(f"UPDATE item SET version = {version}, name = 'new' WHERE id IN {tuple(ids)}")
    system.announce(*({"id": id_, "op": "update", "committed": True} for id_ in ids))


def assert_reported_and_repaired(system, replica, words):
    assert words in replica.until(lambda: finding(replica, "source_changed"))["detail"]
    replica.wait()
    assert replica.objects() == system.items()


def copy_files(origin, target):
    """With their owner, which a PostgreSQL server insists on."""
    shutil.rmtree(target, ignore_errors=True)
    subprocess.run(["cp", "-a", origin, target], check=True)


def outside_transaction(sql: Sql, *statements):
    with sql.engine.connect().execution_options(isolation_level="AUTOCOMMIT", no_parameters=True) as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
