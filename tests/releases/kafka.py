"""The topics and groups under one prefix as plain data, and back. It uses none of Restock's own code."""

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource, NewTopic

from tests.support.waiting import eventually

_SECONDS = 60


class Broker:
    def __init__(self, bootstrap_servers, prefix):
        self._login = {"bootstrap.servers": bootstrap_servers}
        self._admin = AdminClient(self._login)
        self._prefix = f"{prefix}."

    def topics(self):
        """Each topic's partition count and own settings."""
        found = {}
        for name, topic in sorted(self._admin.list_topics(timeout=_SECONDS).topics.items()):
            if name.startswith(self._prefix):
                [entries] = _results(self._admin.describe_configs([ConfigResource("topic", name)]))
                own = [one for one in entries.values() if ConfigSource(one.source) is ConfigSource.DYNAMIC_TOPIC_CONFIG]
                found[name] = {"partitions": len(topic.partitions), "config": {one.name: one.value for one in own}}
        return found

    def create_topics(self, topics):
        new = [NewTopic(name, topic["partitions"], config=topic["config"]) for name, topic in topics.items()]
        _results(self._admin.create_topics(new))

    def topic_ids(self, names):
        def described():
            try:
                return _results(self._admin.describe_topics(TopicCollection(list(names))))
            except KafkaException:
                # A topic that was just created may not be known yet.
                return None

        return {topic.name: str(topic.topic_id) for topic in eventually(described, _SECONDS)}

    def limit_record_size(self, topic, max_bytes):
        """None goes back to the broker's limit."""
        operation = AlterConfigOpType.DELETE if max_bytes is None else AlterConfigOpType.SET
        entry = ConfigEntry("max.message.bytes", max_bytes and str(max_bytes), incremental_operation=operation)
        _results(self._admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=[entry])]))

    def records(self, topic, partitions):
        """In order of partition and offset."""
        consumer = Consumer(self._login | {"group.id": f"{self._prefix}recorder", "enable.auto.commit": False})
        found = []
        try:
            for partition in range(partitions):
                first, end = consumer.get_watermark_offsets(TopicPartition(topic, partition), _SECONDS)
                consumer.assign([TopicPartition(topic, partition, first)])
                records = consumer.consume(end, _SECONDS) if end else []
                assert [record.offset() for record in records] == list(range(end)), f"{topic} has lost records"
                found += records
        finally:
            consumer.close()
        return found

    def produce(self, records):
        """Each record is the arguments of `Producer.produce`."""
        producer, failures = Producer(self._login | {"enable.idempotence": True}), []
        for record in records:
            producer.produce(**record, on_delivery=lambda error, _: failures.append(error))
        assert producer.flush(_SECONDS) == 0
        assert not any(failures), failures

    def offsets(self):
        """For each group, its [topic, partition, offset, metadata]."""
        groups = sorted(one.group_id for one in self._admin.list_consumer_groups().result(_SECONDS).valid)
        found = {}
        for group in [group for group in groups if group.startswith(self._prefix)]:
            [answer] = _results(self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
            if places := [
                [one.topic, one.partition, one.offset, one.metadata or ""] for one in answer.topic_partitions
            ]:
                found[group] = sorted(places)
        return found

    def commit(self, offsets):
        for group, places in offsets.items():
            consumer = Consumer(self._login | {"group.id": group})
            try:
                done = consumer.commit(offsets=[TopicPartition(*place) for place in places], asynchronous=False)
            finally:
                consumer.close()
            assert not any(place.error for place in done), done


def _results(futures):
    return [future.result(_SECONDS) for future in futures.values()]
