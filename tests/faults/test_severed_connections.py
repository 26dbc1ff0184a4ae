"""A connection forwards nothing ever again, and nobody is told. New connections work."""

from contextlib import closing, suppress

import pytest

from db.settings import StoreSettings
from db.store import Store
from schemas.errors import Outage
from tests.support.servers.proxy import KafkaProxy, Proxy
from tests.support.stores import found, load_result, names_in, open_store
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


def test_a_writer_that_is_severed_in_the_middle_of_a_statement_loses_its_partition(postgres_url):
    with closing(open_store(postgres_url)) as store:
        found(store)
    with (
        Proxy(postgres_url) as proxy,
        closing(Store(StoreSettings(url=proxy.url, timeout_ms=1000))) as severed,
        closing(Store(StoreSettings(url=postgres_url, timeout_ms=1000))) as successor,
    ):
        proxy.sever_after = 100_000
        with pytest.raises(Outage):
            severed.partitions.commit(severed.partitions.fences(), [load_result({"1": "vast" * 200_000})])

        def writes():
            with suppress(Outage):
                return successor.partitions.commit(successor.partitions.fences(), [load_result({"1": "new"})])

        eventually(writes, 30)
        assert names_in(successor) == {"1": "new"}
