"""The bounded queue between callers and the sender. A change holds its place until Kafka has answered."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field

from restock_client._changes import Change, Run, changes_in
from restock_client._errors import DeliveryError, PublishError


@dataclass(frozen=True, slots=True)
class Stats:
    """A publisher's figures in this process. All but `messages` and `oldest_ms` count changes."""

    capacity: int
    depth: int
    published: int
    delivered: int
    failed: int
    rejected: int
    messages: int
    oldest_ms: float


@dataclass(eq=False, slots=True)
class Shipment:
    """Changes that are packed together. A synchronous call has its own, and hears their errors."""

    synchronous: bool
    runs: list[Run] = field(default_factory=list)
    unanswered: int = 0
    errors: list[DeliveryError] = field(default_factory=list)
    opened_at: float = field(default_factory=time.monotonic)
    done: threading.Event = field(default_factory=threading.Event)


class ChangeQueue:
    def __init__(self, capacity: int, linger_seconds: float) -> None:
        self.capacity = capacity
        self._linger_seconds = linger_seconds
        self._lock = threading.RLock()
        self._has_room = threading.Condition(self._lock)
        self._has_work = threading.Condition(self._lock)
        self._unsent: deque[Shipment] = deque()
        self._unfinished: dict[Shipment, None] = {}  # An ordered set, oldest first.
        self._hurry = False
        self._closed = False
        self._depth = self._delivered = self._failed = self._rejected = self._messages = 0
        self._unreported_count = 0
        self._unreported_changes: list[Change] = []
        self._unreported_reason = ""

    def offer(self, runs: list[Run], count: int, synchronous: bool) -> Shipment | None:
        """Queue all `count` changes at once, or none of them if they do not fit."""
        with self._lock:
            if self._closed:
                raise PublishError("The publisher is closed. Make a new one.", changes_in(runs))
            if self._depth + count > self.capacity:
                return None
            if synchronous or not self._unsent or self._unsent[-1].synchronous:
                self._unsent.append(Shipment(synchronous))
                self._unfinished[self._unsent[-1]] = None
                self._has_work.notify()
            shipment = self._unsent[-1]
            shipment.runs += runs
            shipment.unanswered += count
            self._depth += count
            if synchronous or shipment.unanswered * 2 >= self.capacity:
                self._stop_lingering()
            return shipment

    def put(self, runs: list[Run], synchronous: bool) -> list[Shipment]:
        """Queue the changes piece by piece, waiting for room."""
        shipments = []
        for index, run in enumerate(runs):
            start = 0
            while start < len(run.ids):
                with self._lock:
                    while self._depth >= self.capacity and not self._closed:
                        self._stop_lingering()
                        self._has_room.wait()
                    if self._closed:
                        rest = changes_in([run.part(start), *runs[index + 1 :]])
                        raise PublishError("The publisher was closed while this call waited for room.", rest)
                    piece = run.part(start, start + self.capacity - self._depth)
                    shipment = self.offer([piece], len(piece.ids), synchronous)
                if shipment and synchronous:
                    shipments.append(shipment)
                start += len(piece.ids)
        return shipments

    def count_rejected(self, count: int) -> None:
        with self._lock:
            self._rejected += count

    def take(self) -> Shipment | None:
        """Wait for the next shipment that is due. None means that the queue is closed and all are taken."""
        with self._lock:
            self._has_work.wait_for(lambda: self._unsent or self._closed)
            if not self._unsent:
                return None
            due_in = self._unsent[0].opened_at + self._linger_seconds - time.monotonic()
            self._has_work.wait_for(lambda: self._hurry, due_in)
            self._hurry = len(self._unsent) > 1
            return self._unsent.popleft()

    def release(self, shipment: Shipment, count: int, error: DeliveryError | None) -> None:
        """Free the places of changes that Kafka has confirmed in one message, or that have failed."""
        with self._lock:
            self._depth -= count
            self._has_room.notify_all()
            if error is None:
                self._delivered += count
                self._messages += 1
                return
            self._failed += count
            if shipment.synchronous:
                shipment.errors.append(error)
            else:
                self._unreported_count += count
                self._unreported_reason = str(error)
                self._unreported_changes += error.changes[: self.capacity - len(self._unreported_changes)]

    def finish(self, shipment: Shipment, count: int) -> None:
        """Let go whoever waits for these changes. It follows `release` and the report of any failure."""
        with self._lock:
            shipment.unanswered -= count
            if not shipment.unanswered:
                del self._unfinished[shipment]
                shipment.done.set()

    def drain(self, timeout_seconds: float | None) -> bool:
        """Wait for an answer to all that was queued before the call. False if time ran out."""
        with self._lock:
            shipments = list(self._unfinished)
            if self._unsent:
                self._stop_lingering()
        if timeout_seconds is None:
            return all(shipment.done.wait() for shipment in shipments)
        deadline = time.monotonic() + timeout_seconds
        return all(shipment.done.wait(deadline - time.monotonic()) for shipment in shipments)

    def raise_unreported(self) -> None:
        """Raise, once, the failures of asynchronous calls."""
        with self._lock:
            count, changes, reason = self._unreported_count, self._unreported_changes, self._unreported_reason
            self._unreported_count, self._unreported_changes = 0, []
        if count:
            raise DeliveryError(f"{count} change(s) failed since the last flush. {reason}", changes)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop_lingering()
            self._has_room.notify_all()

    def stats(self) -> Stats:
        with self._lock:
            oldest = next(iter(self._unfinished), None)
            return Stats(
                capacity=self.capacity,
                depth=self._depth,
                published=self._depth + self._delivered + self._failed,
                delivered=self._delivered,
                failed=self._failed,
                rejected=self._rejected,
                messages=self._messages,
                oldest_ms=(time.monotonic() - oldest.opened_at) * 1000 if oldest else 0.0,
            )

    def _stop_lingering(self) -> None:
        self._hurry = True
        self._has_work.notify()
