"""A server that the machine lacks is fetched into the tests' cache."""

import hashlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
import sqlalchemy

from tests.conftest import own_server
from tests.support.servers import MariaDB, NotInstalled, Postgres, debian
from tests.support.servers.cache import fetched
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]
needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="Fetching Debian's packages takes apt-get")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "restock-tests"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """`publish(package, path, text, depends)` adds to a folder that is apt's only source, on an empty system."""
    source = tmp_path / "source"
    source.mkdir()
    (source / "Packages").touch()
    (tmp_path / "status").touch()
    (tmp_path / "sources.list").write_text(f"deb [trusted=yes] copy:{source} ./\n")
    (tmp_path / "apt.conf").write_text(f'Dir::Etc "{tmp_path}"; Dir::State::status "{tmp_path}/status";\n')
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))

    def add(package, path, text, depends=None):
        control = f"Package: {package}\nVersion: 1\nArchitecture: all\n" + (f"Depends: {depends}\n" if depends else "")
        for name, content in {"DEBIAN/control": control, path: text}.items():
            file = tmp_path / package / name
            file.parent.mkdir(0o755, parents=True)
            file.write_text(content)
            file.chmod(0o755)
        archive = source / f"{package}.deb"
        subprocess.run(["dpkg-deb", "--build", tmp_path / package, archive], check=True)
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        with (source / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{archive.name}\nSize: {archive.stat().st_size}\nSHA256: {digest}\n\n")

    return add


@needs_apt
def test_a_fetched_program_finds_the_library_that_the_machine_lacked(publish):
    publish("libgreeting", "usr/lib/any-linux-gnu/greeting", "hello")
    publish("greeter", "usr/sbin/restock-greeter", '#!/bin/sh\ncat "${LD_LIBRARY_PATH%%:*}/$1"', "libgreeting")
    program = debian.Packages("greeter", ["greeter"], "install it").program("restock-greeter")
    assert subprocess.check_output([program, "greeting"]) == b"hello"


@needs_apt
def test_a_failed_fetch_names_its_log_and_the_remedy(publish, cache):
    with pytest.raises(NotInstalled, match=r"could not be fetched, as .*\.log explains: install it$"):
        debian.Packages("greeter", ["greeter"], "install it").program("restock-greeter")
    [log] = cache.glob("*.log")
    assert "E: " in log.read_text()


def test_of_many_who_ask_at_once_one_fetches_and_the_others_wait():
    fills = []

    def fill(folder, run):
        fills.append(folder)
        run(["sh", "-c", 'mkdir "$0"; sleep 0.2; touch "$0/whole"', folder])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: (fetched("thing", fill, "") / "whole").exists(), range(4)))
    assert len(fills) == 1


def test_a_killed_fetch_is_begun_again_once_its_download_has_ended(cache):
    download = ["sh", "-c", f'mkdir "{cache}/thing"; sleep 1; touch "{cache}/thing/half" "{cache}/ended"']
    script = f"from tests.support.servers.cache import fetched; fetched('thing', lambda _, run: run({download}), '')"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as owner:
        eventually((cache / "thing").exists)
        owner.kill()

    folder = fetched("thing", lambda folder, run: folder.mkdir(), "")

    assert (cache / "ended").exists()
    assert not (folder / "half").exists()


@pytest.fixture
def nothing_installed(monkeypatch):
    def installed(name, remedy):
        raise NotInstalled(name)

    monkeypatch.setattr(debian, "installed", installed)


@needs_apt
@pytest.mark.long
def test_fetched_mariadb_answers(nothing_installed, cache):
    with own_server(MariaDB) as server:
        url = server.create_database().replace("mysql:", "mysql+pymysql:")
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            assert connection.exec_driver_sql("SELECT @@basedir").scalar().startswith(str(cache))


@needs_apt
@pytest.mark.long
def test_fetched_postgres_answers_through_fetched_pgbouncer(nothing_installed, new_pgbouncer):
    with own_server(Postgres) as server:
        pgbouncer = new_pgbouncer(server.create_database())
        with psycopg.connect(pgbouncer.url) as connection:
            connection.execute("DO $$ BEGIN END $$")  # PL/pgSQL is a library that the server has to find.
        for process in (server, pgbouncer):
            assert not Path(f"/proc/{process.pid}/cmdline").read_text().startswith("/usr/")
