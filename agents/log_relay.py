"""The relay for `capture.method = "log"`: sends the changes in the source's log to Kafka."""

import secrets
import time
from collections import deque
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field

import msgspec
import structlog

from agents.monitors.log_capture import WRITERS_SECONDS, LogCaptureMonitor
from agents.rules.pace import RelayPace
from agents.runtime.context import Context
from agents.runtime.health import Health
from db.log import LogPage, LogPlan, LogStream, Position
from schemas.clock import Clock
from schemas.control import NOT_YET_COVERED, LogCoverage
from schemas.limits import MAX_ID_CHARS
from schemas.messages import BatchMessage, CacheMessage
from schemas.single_object import BATCH_MESSAGE
from topics.announcer import Announcer
from topics.bookmark import RENEW_MS, Bookmark, Bookmarked
from topics.cluster import Cluster
from topics.control import Control, control_record
from topics.producer import Outgoing, RecordProducer

log = structlog.get_logger()

_IDLE_MS = 1_000
_ASK_END_MS = 250
_PREPARE_MS = 5_000
# Small pages are taken no more often than this, so that a trickle costs few requests.
_TRICKLE = 500
_PAGE_EVERY_MS = 20
_CONFIRM_EVERY_MS = 40
# Nearly every commit is visible within a moment of being logged.
_VISIBILITY_PAUSES = (0.001, 0.004, 0.015, 0.03)
# Past so many rows that wait to be visible, their types are compared instead.
_MOST_HELD = 100_000
_NOWHERE = Bookmarked("", 0, 0)


@dataclass
class _HeldPage:
    """A page that was sent while a snapshot did not show it, and is sent again when one does."""

    page: LogPage
    # What can be confirmed until then.
    before: Bookmarked


@dataclass
class LogRelay:
    context: Context
    monitor: LogCaptureMonitor
    cluster: Cluster
    bookmark: Bookmark
    producer: RecordProducer
    health: Health
    clock: Clock
    _pace: RelayPace = field(default_factory=RelayPace)
    # The rest is of the present stream.
    _plan: LogPlan | None = None
    _coverage: dict[str, LogCoverage] = field(default_factory=dict)
    _held: deque[_HeldPage] = field(default_factory=deque)
    # Times, each with where the log ended then, that the stream has yet to reach.
    _ends: deque[tuple[int, int]] = field(default_factory=deque)
    _taken: Bookmarked = _NOWHERE
    _confirmed: Bookmarked = _NOWHERE
    _confirmed_at: int = 0

    def prepare(self) -> None:
        """Before a first replica fills, so that it needs no second comparison."""
        deadline = self.clock.now_ms() + _PREPARE_MS
        # Another relay, or this one's own task, may be at it already.
        while self.bookmark.read() is None and self._is_readable() and self.clock.now_ms() < deadline:
            self.run(once=True)
            self.clock.sleep(_PAGE_EVERY_MS / 1000)

    def run(self, once: bool = False) -> None:
        """Until the worker stops. Returns at once if capture is not installed, or another relay reads."""
        if not self._is_readable() or (stream := self.monitor.source_log.open()) is None:
            return
        with closing(stream):
            self._start(stream)
            while self.context.connected and not once:
                self._relay_page(stream)
                self.health.note_recovery()

    def _is_readable(self) -> bool:
        return (self.monitor.plan or self.monitor.check()).is_readable

    def _start(self, stream: LogStream) -> None:
        """Whatever may have been missed is ordered repaired first. Until the bookmark moves, a crash repeats that."""
        place = self.bookmark.read()
        with Control(self.cluster) as control:
            control.catch_up()
            self._coverage = {name: one for name, one in control.log_coverage().items() if one != NOT_YET_COVERED}
            gap = stream.start(Position(place.log, place.offset) if place and self._coverage else None)
            # After the stream has its position: a replica that is not known by now fills from a later state.
            control.catch_up()
            has_replicas = bool(control.claims())
        if self._coverage and (gap or place is None):
            self._report_gap(gap or "Kafka no longer has the relay's position in the source's log")
        self._held.clear()
        self._ends.clear()
        self._plan, self._confirmed = None, _NOWHERE
        self._follow(stream, self.monitor.check(), has_replicas)
        at = place.at if place and self._coverage and not gap else self.clock.now_ms()
        self._taken = Bookmarked(*stream.position, at)
        self._confirm(stream, self._taken)

    def _follow(self, stream: LogStream, plan: LogPlan, has_replicas: bool = True) -> None:
        """A type is compared whenever the way in which the log covers it has changed, or has had a lapse."""
        if self._plan is None or plan.routes != self._plan.routes:
            stream.follow(plan.routes)
        coverage = plan.coverage(self.context.settings.types)
        # A relay of triggers, in a fleet that is changing its method, may have removed the entry.
        if coverage != self._coverage or coverage != self.monitor.coverage():
            lapsed = [name for name, now in coverage.items() if self._coverage.get(name) != now]
            if lapsed and has_replicas:
                log.info("The log now covers these types anew, so the replicas repair", types=lapsed)
                self.order_resync(lapsed)
            self.producer.send([control_record(self.cluster, "capture", "log", coverage or None)]).result()
        self._plan, self._coverage = plan, coverage

    def order_resync(self, types: Collection[str]) -> None:
        self._send(LogPage(resyncs=dict.fromkeys(types, False)))

    def _relay_page(self, stream: LogStream) -> None:
        """Take, send, confirm. After a crash in between, the next relay sends the same again."""
        if (plan := self.monitor.plan) is not self._plan and plan is not None:
            self._follow(stream, plan)
        asked_at = self.clock.now_ms()
        wait_seconds = WRITERS_SECONDS if self.monitor.owes_writers_check else _IDLE_MS / 1000
        owes_bookmark = self._taken[:2] != self._confirmed[:2]
        page = stream.take(_PAGE_EVERY_MS / 1000 if self._held or owes_bookmark else wait_seconds)
        began = self.clock.now_ms()
        self.monitor.watch_writers(has_moved=stream.position.offset != self._taken.offset)
        if page.has_ddl:
            # Before the position passes it, or `wait` would vouch for changes that the old routes have missed.
            self._await_visible(stream, page)
            self._follow(stream, self.monitor.check())
        if not page.is_empty:
            is_visible = self._await_visible(stream, page)
            self._send(page)
            if not is_visible:
                self._hold(page)
        while self._held and stream.is_visible(self._held[0].page):
            self._send(self._held.popleft().page)
        is_idle = not page.size and stream.position.offset == self._taken.offset and began - asked_at > _IDLE_MS / 2
        self._taken = Bookmarked(*stream.position, began if is_idle else self._caught_up_at(stream.position.offset))
        if not (0 < page.size < _TRICKLE and self._confirmed_at <= began < self._confirmed_at + _CONFIRM_EVERY_MS):
            self._confirm(stream, self._held[0].before if self._held else self._taken)
        if page.size < _TRICKLE:
            pause = self.context.settings.batch.pause_seconds(_PAGE_EVERY_MS / 1000)
            pause = self._pace.interval(pause, time.process_time()) if page.size else pause
            self.clock.sleep(max(0, pause - (self.clock.now_ms() - began) / 1000))

    def _caught_up_at(self, offset: int) -> int:
        """When the log last ended no later than this. It needs no clock but ours."""
        at, ends, now = self._taken.at, self._ends, self.clock.now_ms()
        # Less often the further behind, so that hours of backlog take few of these.
        if now >= (ends[-1][0] if ends else at) + _ASK_END_MS * (1 + len(ends)):
            head = self.monitor.source_log.head()
            ends.append((now, head.offset if head else 0))
        while ends and (ends[0][1] <= offset or ends[0][0] < at):
            at = max(at, ends.popleft()[0])
        return at

    def _await_visible(self, stream: LogStream, page: LogPage) -> bool:
        """A load that comes before the commit is visible would settle the change with the old row."""
        for pause in () if self._held else _VISIBILITY_PAUSES:
            if stream.is_visible(page):
                return True
            self.clock.sleep(pause)
        return stream.is_visible(page)

    def _hold(self, page: LogPage) -> None:
        if self._held and (
            sum(one.page.size for one in self._held) > _MOST_HELD or len(self._held) > _MOST_HELD // 100
        ):
            self._held[-1].page.absorb_as_resyncs(page)
        else:
            self._held.append(_HeldPage(page, self._taken))

    def _confirm(self, stream: LogStream, place: Bookmarked) -> None:
        """Kafka first: a slot that is ahead of the bookmark has been moved by someone else."""
        last = self._confirmed
        if place[:2] != last[:2] or place.at >= last.at + RENEW_MS:
            self.bookmark.write(place)
            stream.confirm(Position(place.log, place.offset))
            self._confirmed, self._confirmed_at = place, self.clock.now_ms()

    def _send(self, page: LogPage) -> None:
        topic, messages, doubtful = self.context.names.cache_messages, page.messages(), []
        for message in messages:
            if isinstance(message, CacheMessage) and _may_be_rejected(message.ids):
                doubtful += [(message.type, one) for one in message.ids if _may_be_rejected([one])]
                message.ids = [one for one in message.ids if not _may_be_rejected([one])]
        announcer = Announcer(self.producer, topic, self.context.layout[topic].partitions)
        announcer.send_committed(messages, routed=True)
        # Each in a record of its own: the batcher rejects whole records, and makes them dead letters.
        letters = (
            msgspec.json.encode({"type": name, "id": one[: 4 * MAX_ID_CHARS], "committed": True})
            for name, one in doubtful
        )
        self.producer.send([Outgoing(topic, None, value) for value in letters]).result()
        announcer.flush()

    def _report_gap(self, gap: str) -> None:
        """With the marker that a batcher sends for a gap of its own."""
        log.warning("Changes were lost from the source's log; every replica repairs itself from the source", gap=gap)
        names, topic = self.context.names, self.context.layout[self.context.names.cache_messages]
        origin, partitions = (names.cache_messages, topic.id, 0, -1), self.context.batch_topic.partitions
        marker = BatchMessage(secrets.token_hex(6), self.clock.now_ms(), partitions, *origin, gap=gap)
        self.producer.send([Outgoing(names.batches, None, BATCH_MESSAGE.encode(marker), 0)]).result()


def _may_be_rejected(ids: list[str]) -> bool:
    """If one is too long, or has a NUL, which a composite id escapes."""
    joined = "".join(ids)
    return "\0" in joined or "\\u0000" in joined or max(map(len, ids), default=0) > MAX_ID_CHARS
