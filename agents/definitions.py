"""Keeps the store's idea of each type in step with the settings and with the source's columns."""

import faust
import structlog

from agents.context import Context
from agents.rules.retry import repair
from db.store.definitions import HeldType
from schemas.clock import now_ms
from schemas.errors import TypeOutage

log = structlog.get_logger()

_CHECK_SECONDS = 5.0
_MISMATCH = "definitions"


class Definitions:
    """The worker that started last decides. Older ones pause the types that differ until they are replaced."""

    def __init__(self, app: faust.App, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._digests = {name: one.digest for name, one in context.settings.held_types.items()}
        self._canaries: dict[str, str | None] = {}
        context.every(app, _CHECK_SECONDS, self.follow)

    def check_new(self) -> None:
        """Raises TypeOutage for a definition that has never worked, which is a mistake and not an outage."""
        held = self._store.definitions.all()
        for name, digest in self._digests.items():
            if name not in held or held[name].definition != digest or held[name].shape is None:
                self._context.source.shape(name)

    def declare(self) -> None:
        if _declared(self._store.definitions.all()) != self._digests:
            self._store.definitions.declare(self._digests)

    def follow(self) -> None:
        held = self._store.definitions.all()
        if not self._agrees_with(_declared(held)):
            held = self._store.definitions.all()
        vitals = self._context.vitals
        for name, digest in self._digests.items():
            if name in held and held[name].definition == digest:
                try:
                    self._follow_columns(name, held[name])
                except TypeOutage as outage:
                    vitals.report_outage(f"type {name}", outage)
                else:
                    vitals.clear(f"type {name}")

    def _agrees_with(self, declared: dict[str, str]) -> bool:
        context, now = self._context, now_ms()
        if declared == self._digests:
            context.vitals.clear(_MISMATCH)
            return True
        peers = [beat for beat in context.control.heartbeats().values() if beat.is_live(now)]
        hears_itself = any(beat.worker == context.worker_id for beat in peers)
        if hears_itself and not any(
            beat.replica == context.settings.replica.name and beat.holds == declared for beat in peers
        ):
            log.warning("The worker that changed the types is gone; going back to this worker's definitions")
            self.declare()
            return False
        names = sorted(name for name in declared | self._digests if declared.get(name) != self._digests.get(name))
        detail = f"a newer worker defines {', '.join(names)} differently, so this one does not write them"
        context.vitals.report(_MISMATCH, "config_mismatch", detail)
        return False

    def _follow_columns(self, name: str, held: HeldType) -> None:
        shape = self._context.source.shape(name, refresh=True)
        if shape.fingerprint == held.fingerprint:
            self._notice_wipe(name)
            return
        reason = "the type is new"
        if held.shape is not None:
            added, dropped = shape.fields.keys() - held.shape.fields, held.shape.fields.keys() - shape.fields
            reason = f"its definition has changed (added: {sorted(added)}, dropped: {sorted(dropped)})"
            log.info("A type is refilled", type=name, reason=reason)
        self._store.definitions.adopt(shape, held, repair(name, reason, now_ms(), self._context.settings.patience))

    def _notice_wipe(self, name: str) -> None:
        """Emptying `restock_objects` leaves the positions as they were, so one object of each type stands guard."""
        source, objects = self._context.source, self._store.objects
        canary = self._canaries.get(name)
        if canary is not None and objects.get(name, [canary]):
            return
        first = objects.ids(name, None, 1)
        if canary is not None:
            wiped = bool(source.present(name, [canary]))
        else:
            wiped = (
                not first
                and name not in self._canaries
                and self._context.ready
                and bool(source.scan(name, None, 1).look.ids)
            )
        if wiped:
            log.warning("Objects have gone from the store; repairing from the source", type=name)
            reason = "objects have gone from the store"
            self._store.errands.order(
                scan=repair(name, reason, now_ms(), self._context.settings.patience, committed=True)
            )
        self._canaries[name] = first[0] if first else None


def _declared(held: dict[str, HeldType]) -> dict[str, str]:
    return {name: one.definition for name, one in held.items() if one.definition is not None}
