"""`python -m tests.releases.record COMMIT NUMBER` runs that commit's code, and writes tests/releases/NUMBER."""

import argparse
import json
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import sqlalchemy
from fastavro.schema import to_parsing_canonical_form

from tests.releases import answers, names, snapshot, story
from tests.support.harness import ROOT, Replica, System, Worker, environment
from tests.support.servers.shared import SharedServers


class ReleasedReplica(Replica):
    """Runs the code that is unpacked in `root`."""

    def __init__(self, root, folder, name, settings):
        self.root = root
        super().__init__(folder, name, settings)

    def environment(self, extra=None):
        return _environment(self.root) | (extra or {})

    def spawn(self, *roles, env=None):
        log_path = self.folder / f"{self.name}-{len(self.workers)}.log"
        command = self._command("run", *(f"--role={role}" for role in roles))
        self.workers.append(Worker(command, self.folder, self.environment(env), log_path))
        return self.workers[-1]

    def run(self, *arguments, code=0, stdin=None, env=None):
        options = {"cwd": self.folder, "env": self.environment(env), "input": stdin or "", "timeout": 180}
        done = subprocess.run(self._command(*arguments), capture_output=True, text=True, **options)
        assert code in (None, done.returncode), f"{arguments}\n{done.stdout}\n{done.stderr}\n{self.logs()}"
        return done


class Recorder:
    def __init__(self, root, output, scratch, servers, cleanup):
        self._root, self._output, self._scratch = root, output, scratch
        self._servers, self._cleanup = servers, cleanup

    def schemas(self):
        paths = sorted((self._root / "schemas").glob("*.avsc"))
        schemas = {path.stem: json.loads(to_parsing_canonical_form(json.loads(path.read_text()))) for path in paths}
        (self._output / "schemas.json").write_text(snapshot.as_text(schemas))

    def stored(self, dialect):
        folder = self._output / dialect
        folder.mkdir()
        system, store_url = self._new_system(dialect)
        replica = self._released(system.replica(store_url=store_url, **story.SETTINGS))
        workers = story.leave_work_unfinished(system, replica)
        aliases = {worker: f"worker-{number}" for number, worker in enumerate(workers, 1)}
        for part, url in (("source", system.source.url), ("store", store_url)):
            # As a reason in a heartbeat or in the store names a database.
            aliases[sqlalchemy.make_url(url).render_as_string()] = f"the {part}"
        snapshot.save(folder, system, replica, aliases)
        _write_facts(folder / "columns.txt", names.columns(replica.store))

        # What the release itself makes of it all is what later ones must.
        letters = replica.json("dlq", "list")
        worker = replica.start()
        replica.run("config", "set", "retry.interval_ms", 1)
        replica.run("wait")
        replica.run("verify", "--repair", code=None)
        replica.run("verify")
        assert worker.stop() == 0
        objects = {
            f"{name}/{id_}": one for name in story.SETTINGS["types"] for id_, one in replica.objects(name).items()
        }
        expected = {"held_back": story.held_back(), "letters": letters, "objects": dict(sorted(objects.items()))}
        (folder / "expected.json").write_text(snapshot.as_text(expected).replace(system.prefix, "<prefix>"))
        self._refuse_local_details(folder, system, store_url)

    def public_names(self):
        system, store_url = self._new_system("sqlite")
        facts = [
            *names.settings(system.folder, partial(ReleasedReplica, self._root)),
            *names.commands(self._help),
            *names.client(self._root),
            *names.causes(self._root),
        ]
        _write_facts(self._output / "names.txt", facts)
        shapes = answers.collect(self._released(snapshot.restore(self._output / "sqlite", system, store_url)))
        _write_facts(self._output / "answers.txt", shapes)

        wanted = [f"json {match[1]}" for fact in facts if (match := re.fullmatch("command (.*) --json", fact))]
        metrics = re.findall(r"(?m)^\| `(restock_\w+)`", (self._root / "docs" / "metrics.md").read_text())
        wanted += [f"metric {name}" for name in metrics]
        missed = [one for one in wanted if not any(shape.startswith(one) for shape in shapes)]
        assert not missed, f"Extend answers.py, which does not reach: {missed}"

    def _help(self, words):
        command = [sys.executable, "-m", "pipeline", *words, "--help"]
        return subprocess.check_output(command, cwd=self._scratch, env=_environment(self._root), text=True)

    def _new_system(self, dialect):
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        if dialect == "sqlite":
            source_url, store_url = (f"sqlite:///{folder}/{name}.db" for name in ("source", "store"))
        else:
            server = self._server({"postgresql": "postgres"}.get(dialect, dialect))
            source_url, store_url = server.create_database(), server.create_database()
        prefix = f"test-{uuid.uuid4().hex[:12]}"
        return System(folder, self._server("kafka").bootstrap_servers, prefix, source_url), store_url

    def _server(self, kind):
        if isinstance(outcome := self._servers.outcome(kind), Exception):
            raise outcome
        return outcome

    def _released(self, replica):
        released = ReleasedReplica(self._root, replica.folder, replica.name, replica.settings)
        self._cleanup.callback(lambda: [worker.kill() for worker in released.workers])
        return released

    def _refuse_local_details(self, folder, system, store_url):
        details = [str(self._scratch), socket.gethostname(), "127.0.0.1", "localhost", system.bootstrap_servers]
        for url in map(sqlalchemy.make_url, (system.source.url, store_url)):
            details += filter(None, [url.database, url.password])
        for path in folder.iterdir():
            found = [one for one in details if re.search(rf"(?<!\w){re.escape(one)}(?!\w)", path.read_text())]
            assert not found, f"{path} holds details of this machine: {found}"


def _environment(root):
    return environment({"PYTHONPATH": f"{root}:{root / 'client' / 'src'}"})


def _write_facts(path, facts):
    path.write_text("".join(f"{fact}\n" for fact in names.without_implied(facts)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("number", type=int)
    arguments = parser.parse_args()
    target = Path(__file__).with_name(str(arguments.number))
    if target.exists():
        parser.error(f"{target} exists. Choose the next number, or delete it to record that release again.")

    with ExitStack() as cleanup:
        scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        root, output = scratch / "release", scratch / "output"
        output.mkdir()
        git = ["git", "-C", ROOT]
        commit = subprocess.check_output([*git, "rev-parse", "--verify", f"{arguments.commit}^{{commit}}"], text=True)
        subprocess.run([*git, "archive", "--output", scratch / "release.zip", commit.strip()], check=True)
        shutil.unpack_archive(scratch / "release.zip", root)
        (output / "commit.txt").write_text(commit)

        recorder = Recorder(root, output, scratch, cleanup.enter_context(SharedServers()), cleanup)
        recorder.schemas()
        for dialect in snapshot.DIALECTS:
            print(f"Recording what it stores on {dialect}", flush=True)
            recorder.stored(dialect)
        print("Recording its public names", flush=True)
        recorder.public_names()
        shutil.copytree(output, target)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()
