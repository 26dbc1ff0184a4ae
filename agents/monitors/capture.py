"""Notices tables that capture has lost, or never had: nothing else would say that their changes go unannounced."""

from agents.runtime.context import Context
from agents.runtime.scheduler import PeriodicTask
from db.capture import Capture

_CHECK_SECONDS = 30.0
# At start, and while the finding stands.
_RECHECK_SECONDS = 2.0
_ACTIVITY = "triggers"


class CaptureMonitor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seconds = _RECHECK_SECONDS
        context.scheduler.add(PeriodicTask(self._check, lambda: self._seconds))

    def _check(self) -> None:
        context = self._context
        if tables := Capture(context.source.database).unwatched(context.settings.types):
            self._seconds = _RECHECK_SECONDS
            context.health.report(_ACTIVITY, "capture_incomplete", f"No trigger announces {', '.join(tables)}.")
        else:
            self._seconds = _CHECK_SECONDS
            context.health.clear(_ACTIVITY)
