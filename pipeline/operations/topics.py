"""What Restock needs of the cluster, and the creation of the topics that it lacks."""

from msgspec import Struct

from pipeline.operations.connections import Connections
from schemas.errors import Refused
from topics import plan
from topics.catalogue import Catalogue, TopicSpec
from topics.copies import wanted_copies
from topics.plan import TopicDifference as TopicDifference


class ClusterNeeds(Struct):
    topics: list[TopicSpec]
    groups: list[plan.PlannedGroup]
    acls: list[plan.Acl]
    # None if no cluster was asked.
    differences: list[TopicDifference] | None
    # What a topic is created with, unless the cluster is too small for a default. None leaves it to the brokers.
    replication_factor: int | None
    min_insync_replicas: int | None


def needs(connections: Connections, offline: bool) -> ClusterNeeds:
    kafka, replica = connections.settings.kafka, connections.settings.replica.name
    names = Catalogue(kafka)
    found = None if offline or kafka.bootstrap_servers is None else compare(connections)
    return ClusterNeeds(names.specs(), plan.groups(names, replica), plan.acls(kafka), found, *wanted_copies(kafka))


def compare(connections: Connections) -> list[TopicDifference]:
    return plan.differences(connections.cluster)


def create_missing(connections: Connections) -> list[str]:
    if connections.settings.kafka.bootstrap_servers is None:
        raise Refused("kafka.bootstrap_servers is not set, and the embedded broker needs no topics made. Set it first.")
    cluster = connections.cluster
    existing = cluster.layout()
    if missing := [spec for spec in cluster.names.specs() if spec.name not in existing]:
        cluster.create(missing)
    return [spec.name for spec in missing]
