"""A connection forwards nothing ever again, and nobody is told. New connections work."""

from contextlib import suppress

from schemas.errors import Outage
from tests.support.servers.proxy import KafkaProxy
from tests.support.waiting import eventually
from topics.cluster import Cluster
from topics.settings import KafkaSettings


def test_a_kafka_client_gives_up_a_severed_connection(system):
    system.create_topic("batches")
    with KafkaProxy(system.bootstrap_servers) as proxy:
        cluster = Cluster(KafkaSettings(bootstrap_servers=proxy.bootstrap_servers, prefix=system.prefix))

        def ends():
            with suppress(Outage):
                return cluster.ends(system.topic("batches"), [0])

        eventually(ends)
        assert proxy.sever()
        assert ends() is None
        # librdkafka's own default would take a minute.
        assert eventually(ends, 40) == {0: 0}
