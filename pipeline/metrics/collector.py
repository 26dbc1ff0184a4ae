"""The catalogue's values at one scrape. It reads only memory."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from agents.lifecycle import Lifecycle
from pipeline.metrics.catalogue import BATCH_SIZE_BUCKETS, Metric
from pipeline.metrics.meters import Meters
from pipeline.status.facts import QUEUE_OF_ROLE
from pipeline.status.reporter import Reporter

Sample = tuple[Metric, tuple[str, ...], float]


class WorkerCollector(Collector):
    def __init__(self, lifecycle: Lifecycle, meters: Meters, reporter: Reporter) -> None:
        self._lifecycle, self._meters, self._reporter = lifecycle, meters, reporter
        self._replica = lifecycle.context.settings.replica.name

    def collect(self) -> Iterator[Family]:
        values: dict[Metric, dict[tuple[str, ...], float]] = defaultdict(dict)
        for metric, labels, value in (*self._of_queues(), *self._of_roles(), *self._of_report()):
            values[metric][labels] = value
        for metric, samples in values.items():
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            family = kind(metric.series, metric.meaning, labels=metric.labels)
            for labels, value in samples.items():
                family.add_metric(labels, value)
            yield family
        if "batcher" in self._meters.queues:
            bounds = [*(str(float(bound)) for bound in BATCH_SIZE_BUCKETS), "+Inf"]
            buckets = list(zip(bounds, accumulate(self._meters.batch_sizes), strict=True))
            sizes = Metric.BATCH_SIZE
            yield HistogramMetricFamily(sizes.series, sizes.meaning, buckets, self._meters.objects_sent)

    def _of_queues(self) -> Iterator[Sample]:
        for role, meter in self._meters.queues.items():
            queue, flow = (QUEUE_OF_ROLE[role],), meter.flow
            yield Metric.QUEUED, queue, flow.records_read
            yield Metric.COMPLETED, queue, flow.records_handled
            yield Metric.DEPTH, queue, meter.depth
            yield Metric.WORKERS_ACTIVE, queue, flow.workers.used
            yield Metric.WORKERS_MAX, queue, flow.workers.limit()
            yield Metric.WAIT, queue, meter.wait_seconds

    def _of_roles(self) -> Iterator[Sample]:
        meters, replica = self._meters, (self._replica,)
        if "batcher" in meters.queues:
            yield Metric.DEAD_LETTERS, ("",), self._lifecycle.dead_letters.records
        if "retrier" in meters.queues:
            yield Metric.RETRIES, replica, meters.retries
        if "applier" in meters.queues:
            yield from ((Metric.CHANGES, (op, *replica), count) for op, count in meters.changes.items())
            yield Metric.LOADS, replica, meters.loads
            yield Metric.GIVEN_UP, replica, meters.given_up
            yield Metric.DRIFT_FOUND, replica, self._lifecycle.audit.drift_found
            yield Metric.AUDITED, replica, self._lifecycle.audit.keys_read
            staleness = self._reporter.staleness_seconds()
            yield Metric.STALENESS, replica, math.nan if staleness is None else staleness
        if store := self._lifecycle.sampler.store_figures:
            yield Metric.WAITING, replica, store.waiting
            yield Metric.DEAD_LETTERS, replica, store.dead
            yield Metric.DRIFT, replica, store.drift
            if proved_at := min(filter(None, store.proved_at.values()), default=None):
                yield Metric.PROOF_AGE, replica, (store.at - proved_at) / 1000

    def _of_report(self) -> Iterator[Sample]:
        if report := self._reporter.last:
            yield Metric.HEALTHY, (), report.healthy
            yield from ((Metric.BACKLOG, (queue.name, queue.replica or ""), queue.depth) for queue in report.queues)
            yield from ((Metric.FINDING, (one.cause, one.severity, one.replica or ""), 1) for one in report.findings)
