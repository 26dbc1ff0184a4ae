"""PostgreSQL from the machine's own packages."""

import signal
from pathlib import Path

from tests.support.servers.addresses import DatabaseAddress
from tests.support.servers.process import Server, find_program, free_port, run_to_end

NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}


class Postgres(Server, DatabaseAddress):
    """`durable` syncs commits to disk, as production does. `settings` are those of postgresql.conf."""

    ready_message = "ready to accept connections"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.
    kill_signal = signal.SIGQUIT  # A crash that takes the backends along, which SIGKILL would orphan.

    def __init__(self, durable=False, settings=None):
        Server.__init__(self)
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._initdb = find_program("initdb", "install PostgreSQL (apt-get install postgresql)", debian)
        self.port = free_port()
        self.admin_url = self.url_of("postgresql", "127.0.0.1", self.port, "postgres")
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            **({} if durable else NOT_DURABLE),
            **(settings or {}),
        }

    def _prepare(self):
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        self._give_up_root()
        options = ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        run_to_end(
            [self._initdb, "-D", "data", "-U", self.username, "--pwfile", password_file, *options],
            cwd=self.folder,
            **self._account,
        )

    def _command(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._initdb.resolve().with_name("postgres"), "-D", "data", *settings]
