"""Three Apache Kafka brokers, and a controller in a process of its own, which outlives any of them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.servers.kafka import QUICK_AND_SMALL, KafkaNode, new_cluster_id
from tests.support.servers.kafka_disk import cut_tails
from tests.support.servers.process import free_port
from tests.support.servers.proxy import Proxy
from tests.support.waiting import eventually

SMALL_JVM = ["-Xmx320m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]
CONTROLLER_ID = 100


class Broker(KafkaNode):
    """Clients are sent to `address`, which is `proxy`'s if there is one. `direct_address` goes around it."""

    def __init__(self, cluster_id, node_id, properties, proxied):
        self.node_id = node_id
        self.direct_address = f"127.0.0.1:{free_port()}"
        bound = f"127.0.0.1:{free_port()}"
        self.proxy = Proxy(f"kafka://{bound}") if proxied else None
        self.address = f"127.0.0.1:{self.proxy.port}" if proxied else bound
        own = {
            "process.roles": "broker",
            "node.id": node_id,
            "listeners": f"CLIENT://{bound},DIRECT://{self.direct_address}",
            "advertised.listeners": f"CLIENT://{self.address},DIRECT://{self.direct_address}",
            "inter.broker.listener.name": "DIRECT",
        }
        super().__init__(cluster_id, own | properties, SMALL_JVM)


class KafkaCluster:
    """`with KafkaCluster() as cluster:` has `brokers`, each with `stop`, `kill` and `start`.

    With `proxied`, `broker.proxy.hang()` silences the links of those who came by `bootstrap_servers`. The brokers
    themselves, and those who came by `direct_bootstrap_servers`, are spared. `settings` are properties of every node.
    """

    def __init__(self, proxied=False, settings=None):
        cluster_id, controller = new_cluster_id(), f"127.0.0.1:{free_port()}"
        properties = {
            **QUICK_AND_SMALL,
            "controller.quorum.voters": f"{CONTROLLER_ID}@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,CLIENT:PLAINTEXT,DIRECT:PLAINTEXT",
            "offsets.topic.replication.factor": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.min.isr": 2,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "background.threads": 2,
            "metadata.max.idle.interval.ms": 0,
            **(settings or {}),
        }
        own = {"process.roles": "controller", "node.id": CONTROLLER_ID, "listeners": f"CONTROLLER://{controller}"}
        self.controller = KafkaNode(cluster_id, own | properties, SMALL_JVM)
        self.brokers = [Broker(cluster_id, node_id, properties, proxied) for node_id in (1, 2, 3)]
        self.bootstrap_servers = ",".join(broker.address for broker in self.brokers)
        self.direct_bootstrap_servers = ",".join(broker.direct_address for broker in self.brokers)

    def __enter__(self):
        with ExitStack() as stack:
            for node in (self.controller, *self.brokers):
                stack.callback(node.close)
            for broker in self.brokers:
                if broker.proxy:
                    stack.enter_context(broker.proxy)
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def start(self):
        """Start whatever is not running, and return once every copy is in sync."""
        with ThreadPoolExecutor() as threads:
            list(threads.map(KafkaNode.start, (self.controller, *self.brokers)))
        eventually(self.is_in_sync, 120)

    def kill(self):
        """Crash all three brokers."""
        for broker in self.brokers:
            broker.kill()

    def is_in_sync(self):
        """Whether all three brokers are up, and every copy of every partition has caught up."""
        try:
            running = next(broker for broker in self.brokers if broker.pid)
            admin = AdminClient({"bootstrap.servers": running.direct_address, "log_level": 0})
            metadata = admin.list_topics(timeout=5)
        except (KafkaException, StopIteration):
            return False
        partitions = [partition for topic in metadata.topics.values() for partition in topic.partitions.values()]
        return len(metadata.brokers) == 3 and all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for p in partitions)

    def lose_tail(self, topic, records, partition=None):
        """Crash all brokers, and come back without the last `records` or more of each partition.

        Returns the new end offsets. For one broker alone, kill it and call `cut_tails([broker.data], ...)`.
        """
        self.kill()
        ends = cut_tails([broker.data for broker in self.brokers], topic, records, partition)
        self.start()
        return ends
