"""Apache Kafka from Maven Central, as one KRaft node."""

import base64
import uuid
from pathlib import Path

from tests.support.servers.addresses import KafkaAddress
from tests.support.servers.certificate import write_certificate
from tests.support.servers.kafka_disk import cut_tails
from tests.support.servers.maven import classpath
from tests.support.servers.process import Server, find_program, free_port, run_to_end

QUICK_START = ["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
FULL_SPEED = ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
LOGGING = [
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
]
# Given a listener named SASL_* or *SSL, the apache/kafka image demands a JAAS file or a Java key store.
PROTOCOLS = {"CONTROLLER": "PLAINTEXT", "PLAINTEXT": "PLAINTEXT", "SASL": "SASL_PLAINTEXT", "TLS": "SASL_SSL"}
QUICK_AND_SMALL = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    "offsets.topic.num.partitions": 2,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
}


def broker_properties(bound, advertised, key_file):
    """The broker's settings. `bound` and `advertised` map listener names to host:port."""
    user, password = KafkaAddress.sasl_username, KafkaAddress.sasl_password
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{user}="{password}";'
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{bound['CONTROLLER']}",
        "controller.listener.names": "CONTROLLER",
        "listeners": ",".join(f"{name}://{address}" for name, address in bound.items()),
        "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
        "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in PROTOCOLS.items()),
        "inter.broker.listener.name": "PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl.plain.sasl.jaas.config": login,
        "listener.name.tls.plain.sasl.jaas.config": login,
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": key_file,
        **QUICK_AND_SMALL,
    }


def new_cluster_id():
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class KafkaNode(Server):
    """One JVM of a KRaft cluster. The logs of its topics are in `data`, and the cluster's metadata is apart."""

    ready_message = "Kafka Server started"

    def __init__(self, cluster_id, properties, flags=QUICK_START):
        Server.__init__(self)
        java = find_program("java", "install Java 17 or later (apt-get install default-jdk-headless)")
        self._java = [java, *LOGGING, "-cp", classpath(Path(__file__).with_name("pom.xml"))]
        self._cluster_id = cluster_id
        self._properties = properties
        self._flags = flags

    @property
    def data(self):
        return self.folder / "data"

    def _prepare(self):
        properties = {
            "log.dirs": self.data,
            "metadata.log.dir": self.folder / "metadata",
            # After a kill, the node waits out its own old session before it can register again.
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            **self._properties,
        }
        lines = (f"{name}={value}\n" for name, value in properties.items())
        (self.folder / "server.properties").write_text("".join(lines))
        arguments = ["format", f"--cluster-id={self._cluster_id}", "--config=server.properties"]
        run_to_end([*self._java, *QUICK_START, "kafka.tools.StorageTool", *arguments], cwd=self.folder)

    def _command(self):
        return [*self._java, *self._flags, "kafka.Kafka", "server.properties"]


class Kafka(KafkaNode, KafkaAddress):
    """`full_speed` trades a slower start for the JVM's best compiler. `settings` are broker properties."""

    def __init__(self, full_speed=False, settings=None):
        KafkaNode.__init__(self, new_cluster_id(), settings or {}, FULL_SPEED if full_speed else QUICK_START)
        self.port = free_port()
        self.bootstrap_servers = f"127.0.0.1:{self.port}"
        self.sasl_bootstrap_servers = f"127.0.0.1:{free_port()}"
        self.sasl_ssl_bootstrap_servers = f"127.0.0.1:{free_port()}"
        self.ssl_ca_location = None

    def lose_tail(self, topic, records, partition=None):
        """Crash, and come back without the last `records` or more of each partition. Returns the new end offsets."""
        self.kill()
        ends = cut_tails([self.data], topic, records, partition)
        self.start()
        return ends

    def _prepare(self):
        certificate, key_file = write_certificate(self.folder, "127.0.0.1")
        self.ssl_ca_location = str(certificate)
        listeners = {
            "PLAINTEXT": self.bootstrap_servers,
            "SASL": self.sasl_bootstrap_servers,
            "TLS": self.sasl_ssl_bootstrap_servers,
            "CONTROLLER": f"127.0.0.1:{free_port()}",
        }
        self._properties = broker_properties(listeners, listeners, key_file) | self._properties
        super()._prepare()
