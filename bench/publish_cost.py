"""What one `publish` costs its caller, asynchronous against synchronous: python -m bench.publish_cost

It starts its own Apache Kafka, and exits 1 if the asynchronous mean is over a twentieth of the synchronous.
"""

import argparse
import statistics
import sys
import time

from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from restock_client import Publisher
from tests.support.servers import Kafka

REQUIRED_RATIO = 20
TOPIC = "restock.cache-messages"
PARTITIONS = 6
BULK_CALL_SIZE = 10_000


def time_calls(publisher: Publisher, calls: int, sync: bool) -> list[float]:
    """Microseconds in each of these back-to-back calls, waits for the GIL and for room included."""
    costs = []
    for id in range(calls):
        started = time.perf_counter()
        publisher.publish("track", id, "update", version=id, sync=sync)
        costs.append((time.perf_counter() - started) * 1e6)
    publisher.flush()
    return costs


def bulk_rate(publisher: Publisher, changes: int) -> float:
    """Confirmed changes per second through `publish_many`."""
    started = time.perf_counter()
    for first in range(0, changes, BULK_CALL_SIZE):
        publisher.publish_many("track", range(first, min(first + BULK_CALL_SIZE, changes)), "update")
    publisher.flush()
    return changes / (time.perf_counter() - started)


def describe(name: str, costs: list[float]) -> str:
    return (
        f"{name:<13}{len(costs):>9,} calls  mean {statistics.fmean(costs):8.1f} us"
        f"  median {statistics.median(costs):8.1f} us  p99 {statistics.quantiles(costs, n=100)[-1]:8.1f} us"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each mode takes")
    parser.add_argument("--calls", type=int, default=1000, help="synchronous calls a round")
    parser.add_argument("--burst", type=int, default=20_000, help="asynchronous calls a round")
    parser.add_argument("--bulk", type=int, default=1_000_000, help="changes to send with publish_many")
    options = parser.parse_args()

    synchronous: list[float] = []
    asynchronous: list[float] = []
    with Kafka(full_speed=True) as kafka, Publisher(kafka.bootstrap_servers) as publisher:
        admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
        admin.create_topics([NewTopic(TOPIC, PARTITIONS)])[TOPIC].result()
        del admin  # Or it complains when the broker stops.
        time_calls(publisher, options.calls * 3, sync=True)  # A cold JVM would flatter the ratio.
        for _ in range(options.rounds):
            synchronous += time_calls(publisher, options.calls, sync=True)
            asynchronous += time_calls(publisher, options.burst, sync=False)
        rate = bulk_rate(publisher, options.bulk)

    ratio = statistics.fmean(synchronous) / statistics.fmean(asynchronous)
    print(describe("synchronous", synchronous))
    print(describe("asynchronous", asynchronous))
    print(f"A synchronous call costs {ratio:.0f} asynchronous ones; at least {REQUIRED_RATIO} is required.")
    print(f"publish_many: {options.bulk:,} changes confirmed at {rate:,.0f} a second")
    return 0 if ratio >= REQUIRED_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
