"""One replica of the demo: a `restock run` process, and a view of its store."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import tomlkit

from db.store import Store
from db.store.objects import Stored
from pipeline.config.settings import Settings
from schemas.waiting import Waiting


class DemoReplica:
    def __init__(self, folder: Path, name: str, shared_settings: dict[str, Any], roles: list[str]) -> None:
        self.name = name
        self.store_path = folder / f"{name}.db"
        self._log = folder / f"{name}.log"
        tree = shared_settings | {"replica": {"name": name}, "store": {"url": f"sqlite:///{self.store_path}"}}
        self.settings = Settings.model_validate(tree)
        self._store = Store(self.settings.store)
        config = folder / f"{name}.toml"
        config.write_text(tomlkit.dumps(tree), encoding="utf-8")
        # The user's own settings, from variables or a secrets folder, could point it at real systems.
        environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("RESTOCK_")}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pipeline", "run", f"--config={config}", *(f"--role={role}" for role in roles)],
                cwd=folder,
                env=environment | {"RESTOCK_SECRETS_DIR": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C reaches only the demo, which then stops its workers.
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def filled(self) -> bool:
        identity = self._store.identity_of(self.name) if self.store_path.exists() else None
        return identity is not None and identity.filled

    def product(self, number: int) -> Stored | None:
        return self._store.objects.get("product", [str(number)]).get(str(number))

    def version(self, number: int) -> int | None:
        stored = self.product(number)
        return None if stored is None else stored.version

    def waiting(self, number: int) -> Waiting | None:
        return next(iter(self._store.waiting.of("product", [str(number)])), None)

    def close(self) -> None:
        # Its files are about to be removed, so there is nothing to drain.
        self._process.kill()
        self._process.wait()
        self._store.close()
