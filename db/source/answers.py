"""Between the ids that were asked for and the rows that were found."""

from collections.abc import Iterable, Iterator

from db.source import keys
from db.source.reader import Reader, keep
from db.source.session import Session
from schemas.limits import PAGE_BYTES, shorten
from schemas.objects import LoadResult


def load_ids(session: Session, reader: Reader, ids: list[str]) -> LoadResult:
    """Each id is answered in one place, under the spelling that it was asked for in."""
    if keys.well_spelled(reader.key, ids):
        loaded = reader.find(session, ids)
        if not loaded.aliases and len(loaded.ids) + len(loaded.absent) + len(loaded.failed) == len(ids):
            return loaded
        return _answer(loaded, dict(zip(ids, ids, strict=True)), {})
    spelled, complaints = _spell(session, reader, ids)
    return _answer(reader.find(session, list(dict.fromkeys(spelled.values()))), spelled, complaints)


def present_ids(session: Session, reader: Reader, ids: list[str]) -> set[str]:
    if not keys.well_spelled(reader.key, ids):
        ids = [asked for asked, own in _spell(session, reader, ids)[0].items() if asked == own]
    return set(ids).intersection(reader.present(session, ids))


def can_be_key(session: Session, reader: Reader, object_id: str) -> bool:
    """Asks the database, for the types whose spellings only it knows, such as an enum."""
    spelled = list(_spell(session, reader, [object_id])[0].values())
    return bool(spelled) and session.can_hold(reader.key, keys.parts_of(spelled, len(reader.key)))


def merge(loaded: LoadResult, other: LoadResult) -> LoadResult:
    """Of loads of different ids."""
    loaded.ids += other.ids
    loaded.versions += other.versions
    loaded.documents += other.documents
    loaded.absent += other.absent
    loaded.aliases |= other.aliases
    loaded.alias_versions |= other.alias_versions
    loaded.failed |= other.failed
    loaded.invalid |= other.invalid
    return loaded


def in_pages(loads: Iterable[LoadResult]) -> Iterator[LoadResult]:
    """Merged, so that a read that had to be split is not written in crumbs."""
    page = None
    for loaded in loads:
        if page is not None and size_of(page) + size_of(loaded) > PAGE_BYTES:
            yield page
            page = None
        page = loaded if page is None else merge(page, loaded)
    if page is not None:
        yield page


def size_of(loaded: LoadResult) -> int:
    return sum(map(len, loaded.documents))


def _spell(session: Session, reader: Reader, ids: list[str]) -> tuple[dict[str, str], dict[str, str]]:
    """The spelling to look for, and why an id fails unless it is found."""
    spelled, complaints = {}, {}
    for asked in ids:
        try:
            spelled[asked], complaint = keys.spell(reader.key, asked, session.dynamic)
        except ValueError as error:
            complaint = str(error)
        if complaint:
            complaints[asked] = shorten(complaint)
    return spelled, complaints


def _answer(found: LoadResult, spelled: dict[str, str], complaints: dict[str, str]) -> LoadResult:
    """Restate what was found under the ids that were asked for, each in one place."""
    loaded = LoadResult(found.shape, found.ids, found.versions, found.documents, failed=dict(complaints))
    loaded.invalid = set(complaints)
    versions = dict(zip(found.ids, found.versions, strict=True))
    for asked, spelling in spelled.items():
        own = found.aliases.get(spelling, spelling)
        if own in found.failed:
            loaded.failed[asked] = found.failed[own]
            loaded.invalid.discard(asked)
        elif own in versions:
            loaded.failed.pop(asked, None)
            loaded.invalid.discard(asked)
            if own != asked:
                loaded.aliases[asked], loaded.alias_versions[asked] = own, versions[own]
        elif asked not in complaints:
            if own == asked:
                loaded.absent.append(asked)
            else:
                loaded.aliases[asked] = own
    keep(loaded, [own in spelled and own not in loaded.failed and own not in loaded.aliases for own in loaded.ids])
    return loaded
