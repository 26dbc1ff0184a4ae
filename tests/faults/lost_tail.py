"""The fault that comes alone: every copy of a topic loses its last records, and with them changes."""

import time
from contextlib import suppress

from schemas.errors import Outage
from tests.faults.chaos import SESSION_SECONDS
from tests.support.servers.kafka_disk import cut_tails

QUEUES = ("cache-messages", "batches")
# The cut goes this far into what has been read. A loss of only what nobody has seen leaves no trace to find.
READ_RECORDS = 3


def lose_tail(system, cluster, fleet, writing, queue, regrow, partitions):
    """Call it when the replicas have read everything. With `regrow`, the log passes its old end before it is read.

    `writing()` is a context in which the application writes.
    """
    topic, folders = system.topic(queue), [broker.data for broker in cluster.brokers]
    # To lose batches, one replica's workers have to make them while the other's are away.
    away = [member for member in fleet.running if queue == "cache-messages" or member.replica is system.replicas[0]]
    proxies = [proxy for member in away for proxy in member.proxies["kafka"]]
    for proxy in proxies:
        proxy.cut()
    read = system.cluster().ends(topic, range(partitions))
    with writing():
        time.sleep(2 if queue == "cache-messages" else SESSION_SECONDS + 3)
    cluster.kill()
    lost = 0
    for partition, end in cut_tails(folders, topic, 0).items():
        lost += end - cut_tails(folders, topic, end - read[partition] + READ_RECORDS, partition)[partition]
    cluster.start()
    if regrow:
        deadline = time.monotonic() + 60
        with writing():
            while not _has_passed(system, topic, read) and time.monotonic() < deadline:
                time.sleep(0.5)
    for proxy in proxies:
        proxy.restore()
    return lost


def _has_passed(system, topic, offsets):
    with suppress(Outage):
        return all(end > offsets[partition] for partition, end in system.cluster().ends(topic, offsets).items())
