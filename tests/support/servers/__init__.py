"""Real Apache Kafka, PostgreSQL and MariaDB servers for the tests, the fault run and the benchmarks."""

from tests.support.servers.addresses import DatabaseAddress, KafkaAddress
from tests.support.servers.kafka import Kafka
from tests.support.servers.mariadb import MariaDB
from tests.support.servers.maven import classpath
from tests.support.servers.postgres import Postgres
from tests.support.servers.process import NotInstalled, free_port
from tests.support.servers.proxy import Proxy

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
