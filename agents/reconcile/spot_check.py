"""Loads a few objects for what no position or catalogue shows: a restore, or a TRUNCATE."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from db.source import Source
from db.store import Store
from db.store.objects import Stored
from schemas.documents import same_document
from schemas.errors import Cancelled, TypeOutage
from schemas.waiting import Key

_FIRST_OBJECTS = 10


class _Mismatch(NamedTuple):
    id: str
    stored: Stored | None
    source_version: int | None

    @property
    def version_step(self) -> int:
        """How far the source is ahead of the store, or 0 if there is no telling."""
        if self.stored is None or self.stored.version is None or self.source_version is None:
            return 0
        return self.source_version - self.stored.version


@dataclass
class SpotCheck:
    """Raises Cancelled if objects differ and the changes on their way, which may explain that, do not arrive."""

    source: Source
    store: Store
    # Waits for the changes that are on their way, and returns whether they have been loaded.
    let_changes_arrive: Callable[[], bool]

    def undone(self, types: Collection[str], recent: Sequence[Key]) -> set[str]:
        """The types in which a version has fallen, or the latest changes are gone."""

        def is_undone(name: str, one: _Mismatch) -> bool:
            return one.version_step < 0 or (one.version_step == 0 and (name, one.id) in recent)

        return self._lasting(types, recent, is_undone)

    def differing(self, types: Collection[str], recent: Sequence[Key]) -> set[str]:
        return self._lasting(types, recent, lambda _name, _one: True)

    def _lasting(
        self, types: Collection[str], recent: Sequence[Key], counts: Callable[[str, _Mismatch], bool]
    ) -> set[str]:
        suspects = {}
        for name in types:
            ids = {*self.store.objects.ids(name, None, _FIRST_OBJECTS), *(id_ for of, id_ in recent if of == name)}
            if found := {one for one in self._mismatches(name, ids) if counts(name, one)}:
                suspects[name] = found
        if suspects and not self.let_changes_arrive():
            raise Cancelled("changes are still on their way")
        return {name for name, found in suspects.items() if found & self._mismatches(name, (one.id for one in found))}

    def _mismatches(self, type_name: str, ids: Iterable[str]) -> set[_Mismatch]:
        """Without the objects for which a load is still to come, and the types that cannot be read."""
        asked = set(ids)
        asked -= {one.id for one in self.store.waiting.of(type_name, list(asked))}
        with suppress(TypeOutage):
            if asked:
                loaded = self.source.load(type_name, list(asked))
                stored = self.store.objects.get(type_name, list(asked))
                return {_Mismatch(id_, stored[id_], None) for id_ in loaded.absent if id_ in stored} | {
                    _Mismatch(id_, stored.get(id_), version)
                    for id_, version, document in zip(loaded.ids, loaded.versions, loaded.documents, strict=True)
                    if id_ not in stored or not same_document(stored[id_].document, document)
                }
        return set()
