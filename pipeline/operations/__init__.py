"""What commands and routes both do.

`operations.NAME` imports that module on first use, so a command loads only what it needs, and `--help` none of it.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import capture, connections, wait
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")


__all__ = ["capture", "connections", "wait"]
