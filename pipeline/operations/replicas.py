"""The replicas that the control topic knows, and how one that is gone is removed."""

from msgspec import Struct

from pipeline.operations.connections import Connections
from pipeline.operations.dead_letters import in_topic
from schemas.clock import now_ms
from schemas.errors import Refused
from topics.control import control_record
from topics.dead_letters import letter_record
from topics.groups import delete_groups


class Known(Struct):
    name: str
    store_id: str | None
    # Those that are live.
    workers: list[str]
    # Its last claim, heartbeat or stop.
    last_seen: int


class Retired(Struct):
    name: str
    groups: list[str]
    heartbeats: int
    dead_letters: int
    dry_run: bool


def known(connections: Connections) -> list[Known]:
    now = now_ms()
    found = {name: Known(name, claim.store_id, [], claim.at) for name, claim in connections.control.claims().items()}
    for beat in connections.control.heartbeats().values():
        if beat.replica is not None:
            replica = found.setdefault(beat.replica, Known(beat.replica, beat.store_id, [], beat.at))
            replica.last_seen = max(replica.last_seen, beat.at)
            if beat.is_live(now):
                replica.workers.append(beat.worker)
    for stop in connections.control.stops().values():
        if stop.replica in found:
            found[stop.replica].last_seen = max(found[stop.replica].last_seen, stop.at)
    return [found[name] for name in sorted(found)]


def retire(connections: Connections, name: str, dry_run: bool = False) -> Retired:
    """Removes what Kafka holds for the replica. The claim goes last, so a call that was cut short can be repeated."""
    replicas = {replica.name: replica for replica in known(connections)}
    if name not in replicas:
        raise Refused(f"There is no replica {name!r}. Known: {', '.join(replicas) or 'none'}.")
    if workers := replicas[name].workers:
        raise Refused(f"Replica {name} is live. Stop its workers first: {', '.join(workers)}.")
    cluster = connections.cluster
    groups = [cluster.names.group("applier", name), cluster.names.group("retrier", name)]
    silent = [worker for worker, beat in connections.control.heartbeats().items() if beat.replica == name]
    stopped = [worker for worker, stop in connections.control.stops().items() if stop.replica == name]
    if not dry_run:
        delete_groups(cluster, groups)
    closed = 0
    with in_topic(connections, lambda letter: letter.replica == name) as letters, connections.sending() as send:
        for letter in letters:
            closed += 1
            if not dry_run:
                send(letter_record(cluster.names, letter.letter_id, None))
    if not dry_run:
        with connections.sending() as send:
            for worker in silent:
                send(control_record(cluster, "worker", worker, None))
            for worker in stopped:
                send(control_record(cluster, "stop", worker, None))
            send(control_record(cluster, "replica", name, None))
    return Retired(name, groups, len(silent), closed, dry_run)
