"""The faults. Each is a generator that yields the seconds until its next step, so that they can overlap."""

import heapq
import itertools
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

SESSION_SECONDS = 3
KINDS = ["kill", "freeze", "leave", "join", "broker", "source", "store"]
# After one of each kind, each round of twenty goes on with these.
MORE = [*["kill"] * 5, *["freeze"] * 5, "leave", "source", "store"]


class Chaos:
    def __init__(self, replicas, servers, seed, say):
        self.counts = Counter()
        # Workers that were told to leave, and those that were killed.
        self.left, self.killed = [], []
        self._servers, self._say = dict(servers), say
        self._untouched = [(replica, worker) for replica in replicas for worker in replica.workers]
        self._replicas = replicas
        self._random = random.Random(seed)
        self._steps, self._order = [], itertools.count()
        self._pool = ThreadPoolExecutor(len(servers))

    def run(self, gap_seconds, enough):
        """Start a fault about every `gap_seconds` until `enough()`, and return once all have ended."""
        self._schedule(self._start_faults(gap_seconds, enough), 0)
        with self._pool:
            while self._steps:
                at, _, fault = heapq.heappop(self._steps)
                time.sleep(max(0, at - time.monotonic()))
                if (seconds := next(fault, None)) is not None:
                    self._schedule(fault, seconds)

    def _schedule(self, fault, seconds):
        heapq.heappush(self._steps, (time.monotonic() + seconds, next(self._order), fault))

    def _start_faults(self, gap_seconds, enough):
        while True:
            for kind in [*self._random.sample(KINDS, len(KINDS)), *self._random.sample(MORE, len(MORE))]:
                yield gap_seconds * self._random.uniform(0.5, 1.5)
                if enough():
                    return
                self.counts[kind] += 1
                self._schedule(self._restart(kind) if kind in KINDS[4:] else getattr(self, f"_{kind}")(), 0)

    def _take_worker(self, kind):
        while not self._untouched:
            yield 0.1
        replica, worker = self._untouched.pop(self._random.randrange(len(self._untouched)))
        self._say(f"{kind} {worker.log_path.stem}")
        return replica, worker

    def _kill(self):
        replica, worker = yield from self._take_worker("kill -9")
        worker.kill()
        self.killed.append(worker)
        yield self._random.uniform(0, 2)
        yield from self._replace(replica)

    def _freeze(self):
        replica, worker = yield from self._take_worker("freeze")
        worker.signal(signal.SIGSTOP)
        yield SESSION_SECONDS + self._random.uniform(1, 4)
        worker.signal(signal.SIGCONT)
        self._untouched.append((replica, worker))

    def _leave(self):
        replica, worker = yield from self._take_worker("SIGTERM")
        yield from self._terminate(worker)
        yield self._random.uniform(1, 3)
        yield from self._replace(replica)

    def _join(self):
        worker = self._random.choice(self._replicas).spawn()
        self._say(f"join {worker.log_path.stem}")
        yield self._random.uniform(4, 8)
        yield from self._terminate(worker)

    def _terminate(self, worker):
        # Before its first line of log, a process has no handler for the signal.
        while not worker.log and worker.process.poll() is None:
            yield 0.1
        worker.signal(signal.SIGTERM)
        self.left.append(worker)

    def _replace(self, replica):
        worker = replica.spawn()
        # A fault tests little in a worker that has not begun to work.
        yield 2
        self._untouched.append((replica, worker))

    def _restart(self, name):
        while name not in self._servers:
            yield 0.1
        server, crash = self._servers.pop(name), self._random.random() < 0.5
        self._say(f"{'crash' if crash else 'stop'} the {name}")
        yield from self._in_background(server.kill if crash else server.stop)
        yield self._random.uniform(0, 2)
        yield from self._in_background(server.start)
        self._say(f"the {name} is back")
        self._servers[name] = server

    def _in_background(self, action):
        future = self._pool.submit(action)
        while not future.done():
            yield 0.1
        future.result()
