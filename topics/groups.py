"""Removes consumer groups."""

from confluent_kafka import KafkaError, KafkaException

from schemas.errors import Refused
from topics.cluster import Cluster


def delete_groups(cluster: Cluster, groups: list[str]) -> None:
    """A group that does not exist is passed over, and one with members is refused."""
    # The embedded broker cannot delete them, and forgets them when it stops.
    if cluster.is_embedded():
        return
    with cluster.asking():
        for group, answer in cluster.admin.delete_consumer_groups(groups, request_timeout=cluster.timeout).items():
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() == KafkaError.NON_EMPTY_GROUP:
                    raise Refused(
                        f"The group {group} still has members. Stop its workers; "
                        "Kafka drops one that was killed after its session time-out, 10 s by default."
                    ) from None
                if error.args[0].code() != KafkaError.GROUP_ID_NOT_FOUND:
                    raise
