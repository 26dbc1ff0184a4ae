"""What the stories of the audit and the guard ask of `restock status`."""

from tests.integration.status.watching import served_status, status


def finding(report, cause):
    return next((one for one in report["findings"] if one["cause"] == cause), None)


def until_found(replica, cause, saying=""):
    """The finding, once the newest worker reports it with these words."""

    def look():
        found = finding(served_status(replica.workers[-1]), cause)
        return found if found and saying in found["detail"] else None

    return replica.until(look)


def until_ended(replica, cause):
    replica.until(lambda: not finding(served_status(replica.workers[-1]), cause))


def proved_at(report):
    return {one["name"]: one["proved_at"] for one in report["types"]}


def assert_held(replica, count, stored):
    found = until_found(replica, "mass_delete", f"{count} of {stored} in item")
    assert "verify --repair --allow-deletes" in found["action"]
    assert not status(replica)["healthy"]
    assert "Not settled" in replica.run("wait", "--timeout", 0.5, code=1).stderr
    assert len(replica.objects()) >= stored
