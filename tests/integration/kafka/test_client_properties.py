"""What [kafka.client] says reaches librdkafka, and what librdkafka reports is told apart by its code."""

import pytest
from confluent_kafka import KafkaError

from tests.support.servers.proxy import KafkaProxy
from topics.cluster import Cluster
from topics.settings import KafkaSettings
from topics.survey import Survey


def test_a_property_with_an_underscore_is_passed_on(system):
    replica = system.replica(kafka={"client": {"log_level": 3}})
    replica.run("topics", "create")

    refusal = replica.run("topics", "plan", code=2, env={"RESTOCK_KAFKA__CLIENT__LOG_LEVEL": "99"}).stderr
    assert '"log_level" value 99 is outside allowed range' in refusal


@pytest.mark.parametrize("words", ["Zeit abgelaufen", "timed out"])
def test_silence_is_told_from_a_refusal_whatever_the_words(kafka, words):
    def is_silent(address, code):
        cluster = Cluster(KafkaSettings(bootstrap_servers=address))
        cluster.clients.note_error(KafkaError(code, words))
        return Survey(cluster).is_merely_silent()

    assert not is_silent(kafka.sasl_bootstrap_servers, KafkaError._AUTHENTICATION)
    assert not is_silent(kafka.sasl_ssl_bootstrap_servers, KafkaError._TRANSPORT)
    with KafkaProxy(kafka.bootstrap_servers) as proxy:
        proxy.hang()
        assert is_silent(proxy.bootstrap_servers, KafkaError._TIMED_OUT)
        assert is_silent(proxy.bootstrap_servers, KafkaError._TRANSPORT)
        proxy.cut()
        assert not is_silent(proxy.bootstrap_servers, KafkaError._TIMED_OUT)
