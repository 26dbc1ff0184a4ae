"""Why a copy of one object differs, and what to do, as sentences."""

from agents.rules.letters import letter_id
from agents.rules.sinks import sink_letter
from pipeline.operations.connections import Connections
from pipeline.operations.explain.explanation import AGREEING, Explanation, SinkCopy
from pipeline.process.terminal import moment
from schemas.clock import now_ms
from schemas.exports import HeldSink
from schemas.fan_outs import ANY_TYPE
from schemas.waiting import Waiting
from topics.bookmark import RENEW_MS
from topics.placement import partition_of
from topics.survey import Survey

_UNANNOUNCED = (
    "its last change was not announced, or was announced before its commit, "
    "or something else has written to the store. "
    "Refresh it on the operator page, announce it with `restock publish`, or run `restock verify --repair`."
)


def what_it_waits_for(replica: str, one: Waiting) -> str:
    now = now_ms()
    change = f"Its {one.change.op}" + ("" if one.change.version is None else f" to version {one.change.version}")
    if one.state == "dead":
        letter = letter_id(replica, one.type, one.id)
        return (
            f"{change} is a dead letter after {one.attempts} round(s): {one.reason}. "
            f"Run `restock dlq replay {letter}`, or discard it."
        )
    if one.state == "parked":
        return f"{change} waits for retry round {one.round}: {one.reason}."
    if one.state == "watched":
        return (
            f"It is settled, and watched for {max(0, one.watch_until - now) // 1000} s more in case a commit is late."
        )
    if one.settle_after > now or not one.reason:
        return f"{change} is held by delay_ms for {max(0, one.settle_after - now) / 1000:.1f} s more."
    return f"{change} has not shown in {one.looks} load(s) so far in this round: {one.reason}."


def why_behind(connections: Connections, found: Explanation, upstream: list[str]) -> list[str]:
    scans = [scan for scan in connections.store.pending.due_scans(now_ms()) if scan.type == found.type]
    notes = [f"All of {scan.type} is being compared with the source: {scan.reason}." for scan in scans]
    notes += [
        f"A change to {one.table} is still being followed to the objects that show it, and it may be among them."
        for one in connections.store.fan_outs.figures()[0]
        if one.type in (found.type, ANY_TYPE)
    ]
    if connections.store.pending.refresh_serials():
        notes.append("Objects are being repaired, and it may be among them.")
    notes += upstream
    if found.waiting is None:
        # Where the source is busy, something is always on its way.
        lead = "If it still differs after `restock wait`," if notes else "Nothing is pending, so"
        notes.append(f"{lead} {_UNANNOUNCED}")
    return notes


def known_drift(connections: Connections, found: Explanation) -> str | None:
    unmended = connections.store.comparisons.unmended().get(found.type)
    if unmended is None or found.id not in unmended.ids:
        return None
    return f"`restock verify` found it different at {moment(unmended.found_at)}, so {_UNANNOUNCED}"


def _in_the_log(connections: Connections, type_name: str) -> list[str]:
    if gap := connections.capture_gaps.of({type_name: connections.settings.types[type_name]}):
        return [f"Its change may not have been captured: {gap}"]
    # A relay that keeps up is always a moment behind a busy log.
    if connections.captured.figures().oldest_ms > 2 * RENEW_MS:
        return ["The source's log has changes that no relay has sent yet; its change may be among them."]
    return []


def on_the_way(connections: Connections, found: Explanation) -> list[str]:
    cluster, notes = connections.cluster, []
    beats = connections.control.heartbeats().values()
    appliers = [
        one for one in beats if one.replica == found.replica and "applier" in one.roles and one.is_live(now_ms())
    ]
    if not appliers:
        notes.append(f"No applier of replica {found.replica} is running. Start one with `restock run`.")
    notes += {f"An applier reports {one.cause}: {one.detail}" for beat in appliers for one in beat.troubles}
    if connections.outbox is not None and connections.settings.capture.method == "log":
        notes += _in_the_log(connections, found.type)
    elif connections.outbox is not None and connections.outbox.mark() is not None:
        notes.append("The outbox has rows that no relay has sent yet; its change may be among them.")
    layout, states = cluster.layout(), connections.store.partitions.states()
    for topic in filter(layout.__contains__, cluster.names.inputs):
        if left := Survey(cluster).lag(layout, cluster.names.batcher_group, [topic]).depth:
            notes.append(f"{left} record(s) of {topic} are not batched yet; its change may be among them.")
    if cluster.names.batches in layout:
        number = partition_of(found.type, found.id, len(states))
        if (left := cluster.ends(cluster.names.batches, [number])[number] - states[number].position) > 0:
            notes.append(f"{left} batch(es) of its partition {number} are not applied yet; its change may be in one.")
    return notes


def why_not_in_sink(connections: Connections, held: HeldSink, in_sink: SinkCopy, found: Explanation) -> list[str]:
    name, store, one = in_sink.name, connections.store, in_sink.waiting
    if one is not None and one.state == "dead":
        letter = sink_letter(found.replica, name, one, one.since).letter_id
        return [
            f"Sink {name} has rejected it in {one.attempts} round(s), and it is a dead letter: {one.reason} "
            f"Run `restock dlq replay {letter}`, or discard it."
        ]
    if one is not None and one.state == "parked":
        return [f"Sink {name} has rejected it, and it waits for retry round {one.round}: {one.reason}"]
    if in_sink.verdict in AGREEING:
        return []
    if held.rival is not None:
        return [f"Sink {name}: {held.rival}"]
    if held.refill is not None:
        return [f"Sink {name} is being filled: {held.refill.reason}."]
    partitions = store.exports.progress.partitions(name)
    if not partitions:
        return [f"No worker has reached sink {name} yet."]
    number = partition_of(found.type, found.id, len(partitions))
    if left := store.changes.backlog({number: partitions[number].position}).changes + (one is not None):
        return [f"{left} change(s) of its partition {number} have not reached sink {name}; its own may be among them."]
    if in_sink.verdict == "unknown":
        return []
    return [
        f"Nothing is pending for sink {name}, so something else has changed it. "
        "Refresh it on the operator page, or run `restock verify --repair`."
    ]
