"""Sets the demo up, and takes it down again however it ends."""

import signal
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from db.demo_shop import TYPES, Shop
from pipeline.config.settings import LogSettings
from pipeline.demo.replica import started_replica
from pipeline.demo.scenario import PRODUCTS, DemoFailed, Scenario
from pipeline.process import logs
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
    logs.configure(LogSettings(level="error"))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _exit_on_signal)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="restock-demo-")))
        shop = stack.enter_context(closing(Shop(folder / "shop.db", timeout=10)))
        shop.create(PRODUCTS)
        address = stack.enter_context(EmbeddedBroker(folder).find_or_host())
        # The workers find the broker through the folder, and stop by themselves if this process is killed.
        settings = _SETTINGS | {"source": {"url": f"sqlite:///{folder}/shop.db"}}
        replicas = [stack.enter_context(started_replica(folder, name, settings, _ROLES[name])) for name in _ROLES]
        cluster = Cluster(replicas[0].settings.kafka.model_copy(update={"bootstrap_servers": address}))
        topic = cluster.names.cache_messages
        producer = stack.enter_context(closing(RecordProducer(cluster.clients)))
        try:
            Scenario(shop, replicas, Announcer(producer, topic, cluster.layout()[topic].partitions)).run()
        except DemoFailed:
            for replica in replicas:
                lines = replica.log.read_text(errors="replace").splitlines()
                print(f"\nThe log of {replica.name} ends:", *lines[-20:], sep="\n", file=sys.stderr)
            raise


def _exit_on_signal(number: int, _frame: object) -> None:
    # A second signal would cut the clean-up short.
    signal.signal(number, signal.SIG_IGN)
    raise SystemExit(128 + number)
