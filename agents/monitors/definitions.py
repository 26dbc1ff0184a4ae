"""Keeps the store's idea of each type in step with the settings and with the source's columns."""

import structlog

from agents.rules.retry import repair
from agents.runtime.context import Context
from agents.runtime.scheduler import TICK_SECONDS, PeriodicTask
from db.settings import TypeSettings
from db.store.definitions import HeldType, brings_back
from schemas.clock import now_ms
from schemas.errors import Outage, TypeOutage

log = structlog.get_logger()

_CHECK_SECONDS = 5.0
# Each try may hold up others for a moment while it waits for a lock.
_RETRY_SECONDS = 5.0
_MISMATCH = "definitions"


class DefinitionMonitor:
    """The worker that started last decides. Older ones pause the types that differ until they are replaced."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._store = context.store
        self._types = context.settings.held_types
        self._sentinels: dict[str, str | None] = {}
        self._empty: set[str] = set()
        self._has_work = True
        context.scheduler.add(PeriodicTask(self.follow, _CHECK_SECONDS))
        # Apart, because it needs no source and may take long.
        context.scheduler.add(
            PeriodicTask(self._shape_store, TICK_SECONDS, when=lambda: self._has_work, retry_seconds=_RETRY_SECONDS)
        )

    def check_new(self) -> None:
        """Raises TypeOutage for a definition that has never worked, which is a mistake and not an outage."""
        held = self._store.definitions.all()
        try:
            for name, settings in self._types.items():
                if name not in held or held[name].definition != settings.digest or held[name].shape is None:
                    self._context.source.shape(name)
        except TypeOutage:
            raise
        except Outage:
            # What is newly excluded must go even so.
            if not self._is_filled():
                raise

    def declare(self) -> None:
        self._store.views.notice_missing()
        if self._differing(self._store.definitions.all()):
            self._store.definitions.declare(self._types)

    def follow(self) -> None:
        held = self._store.definitions.all()
        if not self._agrees_with(held):
            held = self._store.definitions.all()
        self._has_work |= any(one.has_work for one in held.values())
        health = self._context.health
        for name, settings in self._types.items():
            if name in held and held[name].definition == settings.digest:
                try:
                    self._follow_columns(name, settings, held[name])
                except TypeOutage as outage:
                    health.report_outage(f"type {name}", outage)
                else:
                    health.clear(f"type {name}")

    def _shape_store(self) -> None:
        """Erase what is excluded, and build views and indexes. One type's trouble does not hold up the others."""
        self._has_work, finished, failure = False, False, None
        try:
            for name, held in self._store.definitions.all().items():
                try:
                    if held.has_work and held.to_erase:
                        self._store.erasure.erase_withheld(name, held)
                        erased = sorted(".".join(path) for path in held.to_erase)
                        log.info("Excluded columns are erased", type=name, columns=erased)
                    if held.has_work:
                        self._store.views.build(name)
                except Outage as outage:
                    failure = Outage("store", f"replica_{name} and its indexes are not up to date: {outage}")
            if failure is not None:
                raise failure
            finished = True
        finally:
            self._has_work |= not finished

    def _differing(self, held: dict[str, HeldType]) -> list[str]:
        others = {name for name, one in held.items() if one.definition is not None} - self._types.keys()
        own = {name for name, one in self._types.items() if name not in held or not held[name].is_declared(one)}
        return sorted(others | own)

    def _agrees_with(self, held: dict[str, HeldType]) -> bool:
        context = self._context
        if not (names := self._differing(held)):
            context.health.clear(_MISMATCH)
            return True
        detail = f"a newer worker defines {', '.join(names)} differently, and its definitions are in force"
        excluded = [
            f"{name}.{column}"
            for name in names
            if name in held and name in self._types and held[name].definition != self._types[name].digest
            for column in brings_back(self._types[name], held[name])
        ]
        if excluded:
            detail += f"; this one would copy {', '.join(excluded)}, so restart it with the new settings"
        elif self._is_last_word(held):
            log.warning("The worker that changed the types is gone; going back to this worker's definitions")
            self.declare()
            return False
        context.health.report(_MISMATCH, "config_mismatch", detail)
        return False

    def _is_last_word(self, held: dict[str, HeldType]) -> bool:
        """Whether no live worker stands for the store's definitions."""
        context, now = self._context, now_ms()
        declared = {name: one.definition for name, one in held.items() if one.definition is not None}
        beats = [beat for beat in context.control.heartbeats().values() if beat.is_live(now)]
        if not any(beat.worker == context.worker_id for beat in beats):
            return False
        backers = [
            beat
            for beat in beats
            if beat.replica == context.settings.replica.name and "applier" in beat.roles and beat.holds == declared
        ]
        # Heartbeats do not tell indexes apart. If only those differ, we are a backer too, and the youngest decides.
        return not backers or max(backers, key=lambda beat: (beat.started_at, beat.worker)).worker == context.worker_id

    def _follow_columns(self, name: str, settings: TypeSettings, held: HeldType) -> None:
        definitions = self._store.definitions
        shape = self._context.source.shape(name, refresh=True)
        if shape.fingerprint == held.fingerprint:
            if held.unfilled and definitions.is_refilling(name, now_ms()):
                return
            if held.unfilled:
                definitions.mark_refilled(name, shape.fingerprint)
            self._notice_wipe(name)
            return
        reason = "the type is new"
        if held.shape is not None:
            added, dropped = shape.fields.keys() - held.shape.fields, held.shape.fields.keys() - shape.fields
            reason = f"its definition has changed (added: {sorted(added)}, dropped: {sorted(dropped)})"
            log.info("A type is refilled", type=name, reason=reason)
        definitions.adopt(shape, held, repair(name, reason, now_ms(), self._context.settings.retry_policy), settings)
        self._sentinels[name] = None
        self._has_work = True

    def _notice_wipe(self, name: str) -> None:
        """Emptying `restock_objects` leaves the positions as they were, so one object of each type stands guard."""
        source, objects = self._context.source, self._store.objects
        sentinel = self._sentinels.get(name)
        if sentinel is not None and objects.get(name, [sentinel]):
            return
        first = objects.ids(name, None, 1)
        reason = None
        if sentinel is not None and source.present(name, [sentinel]):
            reason = "objects have gone from the store"
            log.warning("Objects have gone from the store; repairing from the source", type=name)
        elif not first and self._lacks_first_row(name):
            # A type's first rows may just be on their way, so a running worker gives them until its next check.
            if name in self._empty or name not in self._sentinels:
                reason = "it is empty here, but not in the source"
                log.warning("Objects have gone from the store, or a type's first rows are late; repairing", type=name)
            self._empty.add(name)
        else:
            self._empty.discard(name)
        if reason is not None:
            self._store.pending.order(
                scan=repair(name, reason, now_ms(), self._context.settings.retry_policy, committed=True)
            )
        self._sentinels[name] = first[0] if first else None

    def _lacks_first_row(self, name: str) -> bool:
        if not self._is_filled() or self._store.definitions.is_refilling(name, now_ms()):
            return False
        ids = self._context.source.scan(name, None, 1).loaded.ids
        # A row that the store refuses is known of already.
        return bool(ids) and not self._store.waiting.of(name, ids)

    def _is_filled(self) -> bool:
        identity = self._store.replica.identity()
        return identity is not None and identity.filled
