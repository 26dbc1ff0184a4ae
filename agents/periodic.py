"""The one table of a worker's periodic tasks."""

from functools import partial

from agents.monitors.batchers import BatcherMonitor
from agents.monitors.capture import CaptureMonitor
from agents.monitors.object_counts import ObjectCounter
from agents.monitors.source import POLL_SECONDS
from agents.monitors.unmended import UnmendedMonitor
from agents.parts import Parts
from agents.runtime.scheduler import PeriodicTask
from db.capture import Capture
from schemas.control import HEARTBEAT_INTERVAL_MS

_BEAT = HEARTBEAT_INTERVAL_MS / 1000
# Seconds. A change to the source must be noticed within 30, and these checks are most of what an idle worker costs.
_IDLE_WATCH = 6


def periodic_tasks(parts: Parts) -> list[PeriodicTask]:
    """Every periodic task. Those that ask different servers are apart, so that one that hangs stops no other."""
    context, task = parts.context, PeriodicTask
    tasks = [
        task("live settings", parts.follow_control, on_loop=True),
        task("progress", parts.show_progress, on_loop=True),
        task("heartbeat", parts.heartbeat.send, _BEAT, needs_start=False),
        task("barrier requests", parts.hurry.listen, needs_start=False),
        task("topics", parts.topics.watch, 3, needs_start=False),
        task("dead letters", parts.dead_letters.count_and_warn, parts.dead_letters.seconds_between_counts),
        # Appliers too, or no one would see the outbox grow when the relay is gone.
        task("outbox figures", parts.sampler.sample_outbox, _BEAT),
    ]
    if "batcher" in context.roles:
        tasks += [task("sent batches", parts.sent.check, 1, needs_start=False, idle_seconds=3)]
    for role in {"batcher", "applier"}.intersection(context.roles):
        former = parts.former_partitions(role)
        tasks += [task(f"former partitions of the {role}", former.check, 3, former.dispatcher.former_marks)]
    if parts.resolver is not None or "applier" in context.roles:
        tasks += [task("row paths", parts.paths.refresh, 1, parts.paths.is_due, needs_start=False)]
    if parts.embedded is not None:
        tasks += [task("embedded broker", partial(parts.embedded.require, context.settings.kafka.bootstrap_servers), 2)]
    if context.has_store:
        tasks += [
            task("readiness", parts.check_ready, when=lambda: not context.ready),
            task("catching up", parts.catch_up.advance, when=parts.catch_up.is_awaited),
            task("store identity", parts.identity.check, _BEAT),
            task("store topics", partial(parts.topics.align, parts.store), 3, idle_seconds=6),
        ]
    if "applier" in context.roles:
        applier, held = parts.applier, parts.mass_deletes
        definitions, scans, starts = parts.definitions, parts.scans, parts.applier.start_offsets
        counter, type_names = ObjectCounter(parts.store), context.settings.held_types
        unmended = UnmendedMonitor(parts.source, parts.store, type_names, lambda: parts.sampler.store_figures)
        batchers = BatcherMonitor(
            context, parts.control, parts.store, parts.paths, parts.health, parts.owns_partition_0
        )
        tasks += [
            task("pending work", parts.find_work, idle_seconds=1),
            task("outbound records", applier.outbound.send, when=lambda: applier.outbound.owed),
            task("backlog limit", starts.check_backlog, 1, starts.has_backlog_limit),
            task("source history", parts.history.follow, POLL_SECONDS, idle_seconds=_IDLE_WATCH),
            task("spot check", parts.history.spot_check, 1, parts.history.owes_spot_check),
            task(
                "type definitions",
                parts.signatures.follow,
                parts.signatures.seconds_between_checks,
                idle_seconds=_IDLE_WATCH,
            ),
            # Each try may hold up others for a moment while it waits for a lock.
            task("views", definitions.shape_store, when=lambda: definitions.has_work, retry_seconds=5),
            task("scans", scans.run_due, when=scans.has_scans_to_watch, idle_seconds=2),
            task("fan-outs", parts.fan_outs.run_due, when=parts.owns_partition_0, idle_seconds=2),
            task("batchers", batchers.check, when=batchers.has_news),
            task("audit", parts.audit.run_round, when=parts.audit.is_due),
            task(
                "unmended drift",
                unmended.check,
                lambda: unmended.seconds_between_checks,
                lambda: parts.owns_partition_0() and unmended.has_unmended(),
            ),
            task(
                "object counts",
                counter.run,
                lambda: counter.seconds_between_runs,
                parts.owns_partition_0,
                idle_seconds=10,
            ),
            task(
                "mass deletes",
                held.check,
                lambda: held.seconds_between_checks,
                parts.owns_partition_0,
                idle_seconds=_IDLE_WATCH,
            ),
            task(
                "change log",
                parts.trim_change_log,
                lambda: context.settings.changes.seconds_between_trims,
                parts.owns_partition_0,
            ),
            task("sink definitions", parts.sinks.follow, _BEAT, idle_seconds=6),
            task("store figures", lambda: parts.sampler.sample_store(parts.health.is_idle), _BEAT),
        ]
        if parts.store.database.dialect == "sqlite":
            tasks += [task("store checkpoint", parts.store.checkpoint, 0.5, parts.keeps_up_with_changes)]
    if (relay := parts.relay) is not None:
        inspector, capture, seconds = parts.inspector, parts.capture, relay.seconds_between_checks
        check = partial(capture.check, relay.order_resync)
        tasks += [
            # A standby's outbox is a copy, which the relay on its primary empties.
            task("standby", inspector.history, lambda: 0 if inspector.is_standby is None else 5, needs_start=False),
            task("relay", relay.drain, seconds, inspector.is_primary, needs_start=False, idle_seconds=0.5),
        ]
        if (log_relay := parts.log_relay) is None:
            tasks += [
                task("triggers", check, lambda: capture.seconds_between_checks, inspector.is_primary),
                task(
                    "former log",
                    parts.succeed_log,
                    2,
                    lambda: inspector.is_primary() and parts.control.log_coverage(),
                ),
            ]
        else:
            monitor = log_relay.monitor
            tasks += [
                task("log relay", log_relay.run, 1, inspector.is_primary, needs_start=False),
                task("log", monitor.check, lambda: monitor.seconds_between_checks, inspector.is_primary, False),
            ]
    elif (
        "applier" in context.roles and context.settings.capture.method == "log" and not context.settings.source.may_lag
    ):
        monitor, is_primary = parts.log_monitor(context.settings.held_types, False), parts.inspector.is_primary
        tasks += [task("log", monitor.report, lambda: monitor.seconds_between_checks, is_primary)]
    elif "applier" in context.roles and not context.settings.source.may_lag:
        # Without triggers the outbox stays empty, so nothing else would show that no relay runs.
        capture = CaptureMonitor(
            Capture(parts.source.database), context.settings.held_types, parts.health, parts.capture_gaps.wrong_method
        )
        is_primary = parts.inspector.is_primary
        tasks += [task("triggers", capture.report, lambda: capture.seconds_between_checks, is_primary)]
    return tasks
