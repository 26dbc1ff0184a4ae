"""What the brokers would let this client do with our topics, found without doing it."""

from collections.abc import Iterable

from confluent_kafka import TopicCollection
from confluent_kafka.admin import AclOperation, NewTopic  # type: ignore[attr-defined]

from topics.catalogue import TopicSpec
from topics.cluster import Cluster

_OPERATIONS = {"Read": AclOperation.READ, "Write": AclOperation.WRITE}


def try_creating(cluster: Cluster, specs: Iterable[TopicSpec]) -> None:
    """Raises Outage if the brokers would refuse: for want of a right or of brokers, or by a policy."""
    copies = cluster.settings.replication_factor or -1
    topics = [NewTopic(spec.name, spec.partitions, copies, config=spec.config) for spec in specs]
    with cluster.asking():
        for answer in cluster.admin.create_topics(topics, request_timeout=cluster.timeout, validate_only=True).values():
            answer.result()


def lacking_operations(cluster: Cluster, topics: Iterable[str]) -> dict[str, list[str]]:
    """By topic, of those that a worker needs. The topics must exist."""
    own, lacking = {spec.name for spec in cluster.names.specs()}, {}
    with cluster.asking():
        answers = cluster.admin.describe_topics(
            TopicCollection(list(topics)), request_timeout=cluster.timeout, include_authorized_operations=True
        )
        for name, answer in answers.items():
            # A broker that does not say is given the benefit of the doubt.
            allowed = answer.result().authorized_operations or _OPERATIONS.values()
            needed = ["Read", "Write"] if name in own else ["Read"]
            if words := [word for word in needed if _OPERATIONS[word] not in allowed]:
                lacking[name] = words
    return lacking
