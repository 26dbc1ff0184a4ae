"""How an operator loads of a system: `restock status` from another machine, /status, and /metrics."""

import json
import threading
import time
from contextlib import contextmanager
from itertools import count

from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import Replica
from tests.support.waiting import eventually


def afar(system, bootstrap_servers=None):
    """A machine that has only the Kafka settings."""
    folder = system.folder / "afar"
    folder.mkdir(exist_ok=True)
    kafka = {"bootstrap_servers": bootstrap_servers or system.bootstrap_servers, "prefix": system.prefix}
    return Replica(folder, "afar", {"kafka": kafka})


def status(machine):
    """The report, checked for what every report must hold."""
    done = machine.run("status", "--json", code=None)
    assert done.returncode in (0, 1) and not done.stderr, done.stderr
    report = json.loads(done.stdout)
    assert report["healthy"] == (done.returncode == 0)
    assert all(one["action"] and one["detail"] and one["since"] > 0 for one in report["findings"])
    return report


def causes(report):
    return {(finding["cause"], finding["replica"]) for finding in report["findings"]}


def status_when(machine, condition, timeout=60):
    reports = []

    def ask():
        # Each call is a process, so they are spaced out.
        time.sleep(0.5 if reports else 0)
        reports.append(status(machine))
        return condition(reports[-1])

    eventually(ask, timeout, lambda: json.dumps(reports[-1], indent=1))
    return reports[-1]


def naming(machine, *wanted):
    """The first report with exactly these pairs of cause and replica."""
    return status_when(machine, lambda report: causes(report) == set(wanted))


def until_current(machine):
    """A worker reports that it is filled a heartbeat or two after it is ready."""
    return status_when(machine, lambda report: not report["findings"] and replica_in(report)["state"] == "current")


def replica_in(report, name="default"):
    return next(one for one in report["replicas"] if one["name"] == name)


def served_status(worker):
    code, body = worker.http("/status")
    assert code == 200, body
    return json.loads(body)


def scrape(worker):
    code, body = worker.http("/metrics")
    assert code == 200, body
    return list(text_string_to_metric_families(body))


def metric(worker, name, **labels):
    """The sum of the matching samples, or None if there are none."""
    values = [
        sample.value
        for family in scrape(worker)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


@contextmanager
def trickle(system, per_second):
    """Announces one refresh after another, for as long as the block runs."""
    stop = threading.Event()

    def announce():
        for number in count():
            if stop.wait(1 / per_second):
                return
            system.announce({"id": number % 10 + 1})

    thread = threading.Thread(target=announce)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
