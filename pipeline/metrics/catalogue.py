"""Every metric, once. `python -m pipeline.metrics.catalogue > docs/metrics.md` writes the reference."""

from enum import Enum
from typing import Literal

BATCH_SIZE_BUCKETS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000)


class Metric(Enum):
    """Its name, its type, its labels, and what it means."""

    QUEUED = "restock_queued_total", "counter", "queue", "Records that this worker has read."
    COMPLETED = "restock_completed_total", "counter", "queue", "Records that this worker has handled."
    DEPTH = (
        *("restock_queue_depth", "gauge", "queue"),
        "Records that this worker has read and not yet handled. It rises to the flow limits; the rest stays in Kafka.",
    )
    WORKERS_ACTIVE = "restock_workers_active", "gauge", "queue", "Partitions being worked on now."
    WORKERS_MAX = "restock_workers_max", "gauge", "queue", "Most partitions that may be worked on at once."
    WAIT = (
        *("restock_queue_wait_seconds", "gauge", "queue"),
        "Mean wait of the last 100 batches or retry records, less the configured delay. It rises under overload.",
    )
    BACKLOG = (
        *("restock_backlog", "gauge", "queue replica"),
        "Records in Kafka that the whole group has yet to commit, or rows in the outbox.",
    )
    CHANGES = "restock_changes_total", "counter", "op replica", "Changes applied, after merging within each window."
    BATCH_SIZE = "restock_batch_size", "histogram", "", "Objects in each batch that this batcher has sent."
    LOADS = (
        *("restock_looks_total", "counter", "replica"),
        "Objects read from the source for changes. It outruns the changes while they wait for their commit.",
    )
    WAITING = (
        *("restock_waiting_changes", "gauge", "replica"),
        "Changes that are not settled yet. It rises with long or rolled-back transactions.",
    )
    RETRIES = "restock_retries_total", "counter", "replica", "Changes handed back to the applier for another round."
    GIVEN_UP = "restock_given_up_total", "counter", "replica", "Changes that this worker has made dead letters."
    DEAD_LETTERS = (
        *("restock_dead_letters", "gauge", "replica"),
        "Open dead letters. Unreadable records belong to no replica, and have an empty label.",
    )
    DRIFT = (
        *("restock_drift_objects", "gauge", "replica"),
        "Objects found different, in types not proved equal since. Above 0, some writer does not announce its changes.",
    )
    DRIFT_FOUND = "restock_drift_found_total", "counter", "replica", "Objects that this worker's audit found different."
    AUDITED = (
        "restock_audit_keys_total",
        "counter",
        "replica",
        "Keys that this worker's audit has read.",
    )
    PROOF_AGE = (
        *("restock_proof_age_seconds", "gauge", "replica"),
        "Time since a type was last proved equal, for the oldest. Past two `verify.interval_ms`, the audit is behind.",
    )
    STALENESS = (
        *("restock_replica_staleness_seconds", "gauge", "replica"),
        "Age of the oldest change that has not reached the replica, or 0. It rises while anything is stuck.",
    )
    FINDING = (
        *("restock_finding", "gauge", "cause severity replica"),
        "1 for each finding of `restock status`, for all replicas.",
    )
    HEALTHY = "restock_healthy", "gauge", "", "1 if `restock status` finds no problem, else 0."

    def __init__(self, series: str, kind: Literal["counter", "gauge", "histogram"], labels: str, meaning: str) -> None:
        self.series, self.kind, self.labels, self.meaning = series, kind, labels.split(), meaning


_REFERENCE = """# Metrics

Every worker serves Prometheus text at `/metrics`, for the roles that it runs. Scrape them all.

| Metric | Type | Labels | Meaning |
|---|---|---|---|
{rows}

## Labels

| `queue` | Read by | Its wait runs from | To | Less |
|---|---|---|---|---|
| `cache-messages` | batcher | a window's first announcement | the batch being confirmed | `batch.delay_ms` |
| `batches` | applier | the same announcement | the start of the batch's turn | `batch.delay_ms` |
| `retry` | retrier | the end of a round | the start of the next | `retry.interval_ms` |

`restock_backlog` also has the queue `outbox`. The [runbook](runbook.md) explains each `cause` and `severity`.

## Adding up

Counters, the histogram, depths and worker counts describe one process: use `sum`. Every other gauge describes a whole
replica or group, and each of its workers repeats it: use `max`.

## Freshness

| Figures | Age |
|---|---|
| Counters, the histogram, depths, worker counts and waits | Current |
| Waiting changes, dead letters, drift, the outbox | A few seconds; more if counting them is slow |
| Backlog, staleness, findings, health | Current if Kafka answers within 0.4 s; else those of the scrape before |

A scrape never waits for a part that is down. While Kafka does not answer, backlogs are left out and staleness
rises with the clock. Staleness is `NaN` until it is first known.

## Alerts and dashboard

[alerts.yml](../deploy/monitoring/alerts.yml) holds the Prometheus rules, and
[dashboard.json](../deploy/monitoring/dashboard.json) a Grafana dashboard for a data source with the uid `prometheus`.
The tests hold both to the table above. The dashboard has not been opened in Grafana.

<!-- Written by `python -m pipeline.metrics.catalogue`. -->
"""


def reference() -> str:
    rows = (
        f"| `{one.series}` | {one.kind} | {', '.join(f'`{label}`' for label in one.labels)} | {one.meaning} |"
        for one in Metric
    )
    return _REFERENCE.format(rows="\n".join(rows))


if __name__ == "__main__":
    print(reference(), end="")
