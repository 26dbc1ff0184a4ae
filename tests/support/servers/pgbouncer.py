"""PgBouncer in transaction mode, in front of a PostgreSQL server."""

import sqlalchemy

from tests.support.servers.debian import Packages, for_any_account
from tests.support.servers.process import Server, free_port

PGBOUNCER = Packages("pgbouncer", ["pgbouncer"], "install PgBouncer (apt-get install pgbouncer)")


class PgBouncer(Server):
    """Serves the database of the URL given, and the others of its server, at `url`.

    `pool_size` is the number of server connections for each database. `settings` are those of pgbouncer.ini.
    """

    ready_message = "process up"

    def __init__(self, url, pool_size=2, settings=None):
        Server.__init__(self)
        self._program = PGBOUNCER.program("pgbouncer")
        self._target = sqlalchemy.make_url(url)
        self.port = free_port()
        self.url = self._target.set(host="127.0.0.1", port=self.port).render_as_string(hide_password=False)
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            "pool_mode": "transaction",
            "default_pool_size": pool_size,
            "max_client_conn": 300,
            **(settings or {}),
        }

    def _prepare(self):
        target = self._target
        login = (text.replace('"', '""') for text in (target.username, target.password or ""))
        (self.folder / "users.txt").write_text('"{}" "{}"\n'.format(*login))
        lines = ["[databases]", f"* = host={target.host} port={target.port or 5432}", "[pgbouncer]"]
        lines += (f"{name} = {value}" for name, value in self._settings.items())
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        self._give_up_root()
        self._runnable = for_any_account(self._program, self.folder)

    def _command(self):
        return [self._runnable, "pgbouncer.ini"]
