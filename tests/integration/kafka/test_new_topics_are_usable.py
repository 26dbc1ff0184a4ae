"""Kafka confirms a new topic first. Then its brokers list it, and only then do they serve its partitions."""

import math
from concurrent.futures import Future

import pytest
from confluent_kafka import KafkaError, KafkaException

from topics.clients import Settling


class Lagging:
    """An admin client whose broker fails so many questions of each kind after topics are created."""

    def __init__(self, admin, unlisted, unserved=0, code=None):
        self._admin, self._lag, self._code = admin, {"unlisted": unlisted, "unserved": unserved}, code
        self.left = dict.fromkeys(self._lag, 0)

    def __getattr__(self, name):
        return getattr(self._admin, name)

    def create_topics(self, *arguments, **options):
        self.left = dict(self._lag)
        return self._admin.create_topics(*arguments, **options)

    def describe_topics(self, *arguments, **options):
        answers = self._admin.describe_topics(*arguments, **options)
        return self._late(answers, "unlisted", KafkaError.UNKNOWN_TOPIC_OR_PART)

    def list_offsets(self, *arguments, **options):
        answers = self._admin.list_offsets(*arguments, **options)
        return self._late(answers, "unserved", self._code)

    def _late(self, answers, dispatcher, code):
        if not self.left[dispatcher]:
            return answers
        self.left[dispatcher] -= 1
        failed = Future()
        failed.set_exception(KafkaException(KafkaError(code)))
        return dict.fromkeys(answers, failed)


@pytest.mark.parametrize("code", [KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.UNKNOWN_LEADER_EPOCH])
def test_creating_topics_waits_until_the_broker_lists_and_serves_them(system, code):
    cluster = system.cluster()
    cluster.admin = Lagging(cluster.admin, unlisted=3, unserved=3, code=code)

    layout = cluster.ensure_topics()

    assert cluster.admin.left == {"unlisted": 0, "unserved": 0}
    assert layout == cluster.layout()
    assert layout.keys() == {spec.name for spec in cluster.names.specs()}


def test_a_topic_that_never_appears_is_named(system, monkeypatch):
    monkeypatch.setattr("topics.cluster._SPREAD_SECONDS", 0.1)
    cluster = system.cluster()
    cluster.admin = Lagging(cluster.admin, unlisted=math.inf)

    with pytest.raises(Settling, match=f"{cluster.names.cache_messages} is still being created"):
        cluster.ensure_topics()
