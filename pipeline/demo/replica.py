"""One replica of the demo: a `restock run` process, and a view of its store."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from db.store import Store
from db.store.objects import Stored
from pipeline.config.settings import Settings
from schemas.waiting import Waiting


@dataclass
class DemoReplica:
    name: str
    settings: Settings
    store: Store
    store_path: Path
    log: Path
    process: subprocess.Popen[bytes]

    def filled(self) -> bool:
        identity = self.store.identity_of(self.name) if self.store_path.exists() else None
        return identity is not None and identity.filled

    def product(self, number: int) -> Stored | None:
        return self.store.objects.get("product", [str(number)]).get(str(number))

    def version(self, number: int) -> int | None:
        stored = self.product(number)
        return None if stored is None else stored.version

    def waiting(self, number: int) -> Waiting | None:
        return next(iter(self.store.waiting.of("product", [str(number)])), None)


@contextmanager
def started_replica(folder: Path, name: str, shared: dict[str, Any], roles: list[str]) -> Iterator[DemoReplica]:
    store_path, log_path, config = (folder / f"{name}.{suffix}" for suffix in ("db", "log", "toml"))
    tree = shared | {"replica": {"name": name}, "store": {"url": f"sqlite:///{store_path}"}}
    settings = Settings.model_validate(tree)
    config.write_text(tomlkit.dumps(tree), encoding="utf-8")
    # The user's own settings, from variables or a secrets folder, could point it at real systems.
    environment = {key: value for key, value in os.environ.items() if not key.upper().startswith("RESTOCK_")}
    with closing(Store(settings.store)) as store, log_path.open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "pipeline", "run", f"--config={config}", *(f"--role={role}" for role in roles)],
            cwd=folder,
            env=environment | {"RESTOCK_SECRETS_DIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            # Ctrl-C reaches only the demo, which then stops its workers.
            start_new_session=True,
        )
        try:
            yield DemoReplica(name, settings, store, store_path, log_path, process)
        finally:
            # Its files are about to be removed, so there is nothing to drain.
            process.kill()
            process.wait()
