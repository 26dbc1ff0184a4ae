"""Real Apache Kafka, PostgreSQL and MariaDB servers for the tests, the fault run and the benchmarks."""

from tests.servers.addresses import DatabaseAddress, KafkaAddress
from tests.servers.kafka import Kafka
from tests.servers.mariadb import MariaDB
from tests.servers.maven import classpath
from tests.servers.postgres import Postgres
from tests.servers.process import NotInstalled, free_port
from tests.servers.proxy import Proxy

__all__ = [
    "DatabaseAddress",
    "Kafka",
    "KafkaAddress",
    "MariaDB",
    "NotInstalled",
    "Postgres",
    "Proxy",
    "classpath",
    "free_port",
]
