"""The faults that overlap. Each is a generator that yields the seconds until its next step."""

import heapq
import itertools
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support.waiting import eventually

SESSION_SECONDS = 3
DATABASE_TIMEOUT_SECONDS = 5
LEAVE_SECONDS = 30
SERVERS, LINKS = ("broker", "source", "store"), ("kafka", "source", "store")
KINDS = [
    *("kill", "freeze", "leave", "join"),
    *SERVERS,
    *("redis", "flush_redis"),
    *(f"{how}_{link}" for how in ("silence", "sever") for link in LINKS),
]
# After one of each kind, a stage goes on with these.
MORE = [*["kill"] * 3, *["freeze"] * 2, "leave", *SERVERS]


class Chaos:
    def __init__(self, fleet, cluster, servers, seed, say):
        self.counts = Counter()
        self._fleet, self._cluster, self._servers, self._say = fleet, cluster, servers, say
        self._random = random.Random(seed)
        self._steps, self._order = [], itertools.count()
        self._untouched, self._restarting, self._survivor = [], set(), None
        self._pool = ThreadPoolExecutor()
        self._faults = {
            "kill": self._kill,
            "freeze": self._freeze,
            "leave": self._leave,
            "join": self._join,
            **{name: partial(self._restart, name) for name in (*SERVERS, "redis")},
            "flush_redis": self._flush_redis,
            **{f"silence_{link}": partial(self._silence, link) for link in LINKS},
            **{f"sever_{link}": partial(self._sever, link) for link in LINKS},
        }

    def run(self, gap_seconds, enough):
        """Start a fault about every `gap_seconds` until `enough()`, and return once all have ended."""
        self._untouched = self._fleet.running
        # Its connections are the ones to be severed. It is never replaced, so it has to get over that by itself.
        self._survivor = self._random.choice(self._untouched)
        self._schedule(self._start_faults(gap_seconds, enough), 0)
        while self._steps:
            at, _, fault = heapq.heappop(self._steps)
            time.sleep(max(0, at - time.monotonic()))
            if (seconds := next(fault, None)) is not None:
                self._schedule(fault, seconds)

    def close(self):
        self._pool.shutdown()

    def _schedule(self, fault, seconds):
        heapq.heappush(self._steps, (time.monotonic() + seconds, next(self._order), fault))

    def _start_faults(self, gap_seconds, enough):
        while True:
            for kind in [*self._random.sample(KINDS, len(KINDS)), *self._random.sample(MORE, len(MORE))]:
                yield gap_seconds * self._random.uniform(0.5, 1.5)
                if enough():
                    return
                self.counts[kind] += 1
                self._schedule(self._faults[kind](), 0)

    def _take_worker(self, what, sparing=None):
        while not (candidates := [member for member in self._untouched if member is not sparing]):
            yield 0.1
        member = self._random.choice(candidates)
        self._untouched.remove(member)
        self._say(f"{what} {member.name}")
        return member

    def _kill(self):
        member = yield from self._take_worker("kill -9", sparing=self._survivor)
        member.fate = "killed"
        member.close()
        yield self._random.uniform(0, 2)
        yield from self._replace(member)

    def _freeze(self):
        member = yield from self._take_worker("freeze")
        member.worker.signal(signal.SIGSTOP)
        yield SESSION_SECONDS + self._random.uniform(1, 4)
        member.worker.signal(signal.SIGCONT)
        self._untouched.append(member)

    def _leave(self):
        member = yield from self._take_worker("SIGTERM", sparing=self._survivor)
        yield from self._terminate(member)
        yield self._random.uniform(1, 3)
        yield from self._replace(member)

    def _join(self):
        member = self._fleet.spawn(self._random.choice(self._untouched or self._fleet.running).replica)
        self._say(f"join {member.name}")
        yield self._random.uniform(4, 8)
        yield from self._terminate(member)

    def _terminate(self, member):
        # Before its first line of log, a process has no handler for the signal.
        while not member.worker.log and member.worker.process.poll() is None:
            yield 0.1
        member.fate = "left"
        member.worker.signal(signal.SIGTERM)
        self._schedule(self._see_out(member), 0)

    def _see_out(self, member):
        """One that does not leave in time is killed, and its exit code fails the run."""
        deadline = time.monotonic() + LEAVE_SECONDS
        while member.worker.process.poll() is None and time.monotonic() < deadline:
            yield 0.1
        member.close()

    def _replace(self, member):
        successor = self._fleet.spawn(member.replica)
        # A fault tests little in a worker that has not begun to work.
        yield 2
        self._untouched.append(successor)

    def _silence(self, link):
        """What was sent meanwhile arrives at the end, also on connections that the worker has given up."""
        member = yield from self._take_worker(f"silence the link to {link} of")
        proxies = member.proxies[link]
        if self._random.random() < 1 / 3:
            proxies = [self._random.choice(proxies)]
        for proxy in proxies:
            proxy.hang()
        yield self._random.uniform(4, 10)
        for proxy in proxies:
            proxy.restore()
        self._untouched.append(member)

    def _sever(self, link):
        def most(connections):
            return self._random.sample(connections, len(connections) - len(connections) // 3)

        # Its server may be down just now.
        deadline = time.monotonic() + 30
        while not (severed := sum(proxy.sever(most) for proxy in self._survivor.proxies[link])):
            if self._survivor.worker.process.poll() is not None:
                # The verdict counts it.
                return
            assert time.monotonic() < deadline, f"{self._survivor.name} does not connect to {link}"
            yield 0.5
        self._say(f"sever {severed} connections to {link} of {self._survivor.name}")

    def _restart(self, name):
        crash = self.counts[name] % 3 != 0
        while name in self._restarting:
            yield 0.1
        self._restarting.add(name)
        server = self._random.choice(self._cluster.brokers) if name == "broker" else self._servers[name]
        self._say(f"{'crash' if crash else 'stop'} the {name} {getattr(server, 'node_id', '')}")
        yield from self._in_background(server.kill if crash else server.stop)
        # A broker stays away until others have been elected in its place.
        yield self._random.uniform(4, 8) if name == "broker" else self._random.uniform(0, 2)
        yield from self._in_background(server.start)
        if name == "broker":
            yield from self._in_background(partial(eventually, self._cluster.is_in_sync, 120))
        self._say(f"the {name} is back")
        self._restarting.remove(name)

    def _flush_redis(self):
        while "redis" in self._restarting:
            yield 0.1
        self._say("flush redis")
        with self._servers["redis"].client() as client:
            client.flushall()

    def _in_background(self, action):
        future = self._pool.submit(action)
        while not future.done():
            yield 0.1
        future.result()
