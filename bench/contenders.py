"""Restock and its peers as processes, each with its own topics and store."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException

from bench.databases import Databases, Sql
from bench.peers.tuning import SESSION_MS
from bench.workloads import PARTITIONS
from tests.support.harness import ROOT, Replica, Worker, environment
from tests.support.servers import Kafka, Postgres
from tests.support.servers.cache import fetched
from tests.support.waiting import eventually
from topics.cluster import Cluster
from topics.settings import KafkaSettings

PEERS = Path(__file__).with_name("peers")
TWICE, SMALL_FETCHES, BATCHER_APART = ", 2 processes", ", small fetches", "Restock, batcher apart"
# As the peers are set to take 10,000 records at a time, in place of their defaults.
LARGE_READS, LARGE_READ_SETTINGS = "Restock, large reads", {"read_size": 4_000, "queue_size": 40_000}
PEER_NAMES = {
    "Faust": "faust",
    "Quix": "quix",
    f"Quix{SMALL_FETCHES}": "quix",
    "FastStream": "faststream",
    f"FastStream{SMALL_FETCHES}": "faststream",
}
# The roles of each `restock run`.
ROLES: dict[str, list[tuple[str, ...]]] = {
    **{name + suffix: [()] for name in ("Restock", LARGE_READS) for suffix in ("", TWICE)},
    BATCHER_APART: [("batcher", "relay"), ("applier", "retrier")],
}


@dataclass
class Site:
    """Where the benchmarks run."""

    folder: Path
    brokers: str
    kafka_logs: Path
    sqlite: Databases
    postgres: Databases
    # The Restock that runs.
    code: Path = ROOT


@contextmanager
def open_site(contenders: Iterable[str] = ()) -> Iterator[Site]:
    """The environments of the peers among them are built first, so that this disturbs no run."""
    for name in PEER_NAMES.keys() & contenders:
        peer_python(PEER_NAMES[name])
    with tempfile.TemporaryDirectory() as scratch, Kafka(full_speed=True) as kafka, Postgres(durable=True) as postgres:
        folder = Path(scratch)
        yield Site(folder, kafka.bootstrap_servers, kafka.data, Databases(folder), Databases(folder, postgres))


class Run:
    """One contender, from a fresh store to its end."""

    def __init__(self, site: Site, databases: Databases, source: Sql) -> None:
        self.prefix = f"bench-{uuid.uuid4().hex[:8]}"
        self.store = databases.store(migrated=site.code == ROOT)
        self.workers: list[Worker] = []
        self.replica = Replica(
            site.folder,
            self.prefix,
            {
                "kafka": {"bootstrap_servers": site.brokers, "prefix": self.prefix},
                "source": {"url": source.url},
                "store": {"url": self.store.url},
                "http": {"port": 0},
                "types": {"item": {"table": "item", "version": "version"}},
            },
        )
        self._site, self._databases, self._source = site, databases, source
        self._cluster = Cluster(KafkaSettings(bootstrap_servers=site.brokers, prefix=self.prefix), timeout=30)
        self._cluster.create(self._cluster.names.specs())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._databases.drop(self.store)
        for deleted in self._cluster.admin.delete_topics([spec.name for spec in self._cluster.names.specs()]).values():
            deleted.result()

    def skip_the_fill(self) -> None:
        """Fill from a source that has only item 0, so that every other object must come through Kafka."""
        # Of the real source's kind, or the worker would find other columns and copy everything again.
        sources = self._site.sqlite if self._source.path else self._site.postgres
        empty = {"RESTOCK_SOURCE__URL": sources.shared_source(0).url}
        # A fork starts sooner, but can only run this checkout.
        worker = self.replica.spawn(env=empty) if self._site.code == ROOT else self.spawn(self._restock("run"), empty)
        try:
            worker.ready()
        finally:
            worker.stop()
        self.workers.clear()
        if (self._site.code / "db/store/notes.py").exists():
            # Or the worker would rightly find that its source has changed, and copy it with a repair.
            self.store("DELETE FROM restock_notes")

    def spawn_restock(self, *roles: str, processes: int = 1) -> Worker:
        """As users start it, so that its memory is its own and not a fork's."""
        several = [f"--processes={processes}"] if processes > 1 else []
        return self.spawn(self._restock("run", *(f"--role={role}" for role in roles), *several))

    def outlast_freezes(self) -> None:
        self.replica.configure(kafka={"client": {"session.timeout.ms": SESSION_MS}})

    def wait(self) -> None:
        command = self._restock("wait")
        subprocess.run(
            command, check=True, cwd=self._site.folder, env=environment({"PYTHONPATH": str(self._site.code)})
        )

    def start(self, contender: str, copies: Sequence[str] = ()) -> None:
        """Returns when it owns every partition. A peer has a group for each URL of `copies`, by default the store's."""
        names, members = self._cluster.names, 2 if contender.endswith(TWICE) else 1
        if contender in ROLES:
            self.outlast_freezes()
            if contender.startswith(LARGE_READS):
                self.replica.configure(batch=LARGE_READ_SETTINGS)
            for worker in [self.spawn_restock(*roles, processes=members) for roles in ROLES[contender]]:
                worker.ready()
            groups = [names.batcher_group, names.group("applier", "default")]
        else:
            urls = {f"{self.prefix}-{number}": url for number, url in enumerate(copies or [self.store.url])}
            groups = list(urls)
            for group in groups * members:
                self._spawn_peer(contender.removesuffix(TWICE), group, urls[group])
        for group in groups:
            eventually(lambda group=group: self.is_shared_out(group, members), describe=self.logs)

    def spawn(self, command: list[str], variables: dict[str, str] | None = None) -> Worker:
        """One more process of the contender, which is frozen, measured and ended with the others."""
        log_path = self._site.folder / f"{self.prefix}-process-{len(self.workers)}.log"
        variables = (variables or {}) | {"PYTHONPATH": str(self._site.code)}
        self.workers.append(Worker(command, self._site.folder, environment(variables), log_path))
        return self.workers[-1]

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        for worker in self.workers:
            worker.process.wait()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        yield
        self._signal(signal.SIGCONT)

    def cpu_seconds(self, workers: slice = slice(None)) -> float:
        fields = (stat.rpartition(")")[2].split() for stat in self._proc("stat", workers))
        return sum(int(one[11]) + int(one[12]) for one in fields) / os.sysconf("SC_CLK_TCK")

    def peak_megabytes(self) -> float:
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in self._proc("status")) / 1024

    def logs(self) -> str:
        return "\n".join(worker.log[-3000:] for worker in self.workers)

    def is_shared_out(self, group: str, among: int) -> bool:
        try:
            members = self._cluster.admin.describe_consumer_groups([group])[group].result().members
        except KafkaException:
            return False
        return sum(len(member.assignment.topic_partitions) >= PARTITIONS // among for member in members) == among

    def _restock(self, *arguments: str) -> list[str]:
        return [sys.executable, "-m", "pipeline", *arguments, "--config", str(self.replica.config)]

    def _spawn_peer(self, peer: str, group: str, store_url: str) -> None:
        name = PEER_NAMES[peer]
        settings = {
            "BROKERS": self._site.brokers,
            "TOPIC": self._cluster.names.cache_messages,
            "GROUP": group,
            "SOURCE": self._source.url,
            "STORE": store_url,
            "FETCHES": "small" if peer.endswith(SMALL_FETCHES) else "large",
        }
        command = [str(peer_python(name)), str(PEERS / f"with_{name}.py"), *(["worker"] if name == "faust" else [])]
        self.spawn(command, {f"BENCH_{key}": value for key, value in settings.items()})

    def _pids(self, workers: slice = slice(None)) -> list[int]:
        running = (worker.process for worker in self.workers[workers] if worker.process.poll() is None)
        return [pid for process in running for pid in _with_descendants(process.pid)]

    def _signal(self, number: int) -> None:
        for pid in self._pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _proc(self, file: str, workers: slice = slice(None)) -> list[str]:
        return [Path(f"/proc/{pid}/{file}").read_text() for pid in self._pids(workers)]


def _with_descendants(pid: int) -> Iterator[int]:
    yield pid
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        # A thread may end meanwhile.
        with suppress(OSError):
            for child in listing.read_text().split():
                yield from _with_descendants(int(child))


def peer_python(name: str) -> Path:
    """Each peer has an environment of its own in the tests' cache, with the versions that bench/peers pins."""
    pins = PEERS / f"{name}.txt"

    def install(folder: Path, run) -> None:
        run([sys.executable, "-m", "venv", folder])
        run([folder / "bin/python", "-m", "pip", "install", "-r", pins])

    digest = hashlib.sha256(pins.read_bytes() + sys.version.encode()).hexdigest()[:8]
    return fetched(f"peer-{name}-{digest}", install, f"pip must be able to install {pins.name}") / "bin/python"
