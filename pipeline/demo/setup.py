"""Sets the demo up, and takes it down again however it ends."""

import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from db.demo_shop import TYPES, Shop
from pipeline.demo.replica import DemoReplica
from pipeline.demo.story import PRODUCTS, DemoFailed, Story
from topics.announcer import Announcer
from topics.cluster import Cluster
from topics.embedded import EmbeddedBroker
from topics.producer import RecordProducer

# The batcher serves every replica, and a second one would only make the group rebalance.
_ROLES = {"north": ["batcher", "applier", "retrier"], "south": ["applier", "retrier"]}
_SETTINGS: dict[str, Any] = {
    "types": TYPES,
    "http": {"port": 0},
    "batch": {"delay_ms": 100},
    "load": {"attempts": 10, "interval_ms": 100},
    "retry": {"attempts": 2, "interval_ms": 500},
}


def run_demo() -> None:
    """Raises DemoFailed, after printing the end of the workers' logs."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="restock-demo-")))
        shop = stack.enter_context(closing(Shop(folder / "shop.db", PRODUCTS)))
        address = stack.enter_context(EmbeddedBroker(folder).find_or_host())
        # The workers find the broker through the folder, and stop by themselves if this process is killed.
        settings = _SETTINGS | {"source": {"url": shop.url}}
        replicas = [stack.enter_context(closing(DemoReplica(folder, name, settings, _ROLES[name]))) for name in _ROLES]
        cluster = Cluster(replicas[0].settings.kafka.model_copy(update={"bootstrap_servers": address}))
        topic = cluster.names.cache_messages
        producer = stack.enter_context(closing(RecordProducer(cluster.clients)))
        try:
            Story(shop, replicas, Announcer(producer, topic, cluster.layout()[topic].partitions)).tell()
        except DemoFailed:
            for replica in replicas:
                print(f"\nThe log of {replica.name} ends:", *replica.log.splitlines()[-20:], sep="\n", file=sys.stderr)
            raise
