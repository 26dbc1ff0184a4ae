"""Notices tables that capture has lost, or never had: nothing else would say that their changes go unannounced."""

from collections.abc import Mapping
from dataclasses import dataclass

from agents.runtime.health import Health
from db.capture import Capture
from db.database import Database
from db.settings import TypeSettings

_CHECK_SECONDS = 30.0
# At start, and while the finding stands.
_RECHECK_SECONDS = 2.0
_ACTIVITY = "capture"


@dataclass
class CaptureMonitor:
    source: Database
    types: Mapping[str, TypeSettings]
    health: Health
    seconds_between_checks: float = _RECHECK_SECONDS

    def check(self) -> None:
        if tables := Capture(self.source).unwatched(self.types):
            self.health.report(_ACTIVITY, "capture_incomplete", f"No trigger announces {', '.join(tables)}.")
        else:
            self.health.clear(_ACTIVITY)
        self.seconds_between_checks = _RECHECK_SECONDS if tables else _CHECK_SECONDS
