"""The folder that keeps what the tests have fetched."""

import os
from pathlib import Path


def cache_folder():
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "restock-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
