"""The objects themselves."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Text, case, cast, delete, func, insert, select, type_coerce

from db.database import Repository, follow_indexes
from db.store.bulk import among, chunks, delete_objects, upsert_objects
from db.store.tables import objects, spellings
from db.store.unstored_deletes import unstored_deletes
from schemas.limits import MAX_ID_CHARS, MAX_READ_BYTES, PAGE_BYTES
from schemas.objects import LoadResult

_TRAILING_ZEROS = re.compile(r"(?:\.0+|(\.\d*[1-9])0+)(?!\d)")


class Stored(NamedTuple):
    version: int | None
    document: str
    applied_at: datetime


def write_load(connection: Connection, loaded: LoadResult) -> list[str]:
    """Store what the load found, remove what it did not, and return the ids that changed. Require the fences first."""
    type_name = loaded.shape.type
    gone = loaded.gone
    removed = delete_objects(connection, type_name, gone)
    changed = [*removed, *unstored_deletes(connection, loaded.deletes, removed), *upsert_objects(connection, loaded)]
    if loaded.shape.loose_key:
        unusual = [
            {"type": type_name, "id": id_, "folded": folded} for id_ in loaded.ids if (folded := _fold(id_)) != id_
        ]
        for condition in among(connection, spellings, type_name, [*gone, *(row["id"] for row in unusual)]):
            connection.execute(delete(spellings).where(condition))
        if unusual:
            connection.execute(insert(spellings), unusual)
    return changed


def document_text(connection: Connection) -> ColumnElement[str]:
    as_text = cast if connection.dialect.name == "postgresql" else type_coerce
    return as_text(objects.c.document, Text)


class Objects(Repository):
    def get(self, type_name: str, ids: Sequence[str]) -> dict[str, Stored]:
        with self._database.connect() as connection:
            columns = select(objects.c.id, objects.c.version, document_text(connection), objects.c.applied_at)
            return {
                object_id: Stored(version, document, applied_at)
                for condition in among(connection, objects, type_name, ids)
                for object_id, version, document, applied_at in connection.execute(columns.where(condition))
            }

    def each(self, type_name: str, ids: Sequence[str]) -> Iterator[tuple[str, Stored]]:
        """Like `get`, for any number of objects of any size: only some megabytes are read at a time."""
        large: list[tuple[str, int]] = []
        with self._database.connect() as connection:
            columns = objects.c.id, objects.c.version, objects.c.applied_at, document_text(connection).label("text")
            small = []
            for condition in among(connection, objects, type_name, ids):
                query = select(*columns).where(condition)
                # Without OFFSET, PostgreSQL would turn each document into text three times.
                rows = (query.offset(0) if connection.dialect.name == "postgresql" else query).subquery()
                size = func.length(rows.c.text)
                within_share = case((size <= MAX_READ_BYTES // len(ids), rows.c.text))
                for object_id, version, applied_at, document, length in connection.execute(
                    select(rows.c.id, rows.c.version, rows.c.applied_at, within_share, size)
                ):
                    if document is None:
                        large.append((object_id, length))
                    else:
                        small.append((object_id, Stored(version, document, applied_at)))
        yield from small
        page, page_bytes = [], 0
        for at, (object_id, length) in enumerate(large, 1):
            page.append(object_id)
            if (page_bytes := page_bytes + length) >= PAGE_BYTES or at == len(large):
                yield from self.get(type_name, page).items()
                page, page_bytes = [], 0

    def versions(self, type_name: str, ids: Sequence[str]) -> dict[str, int | None]:
        """Of those objects that are present, without their documents."""
        with self._database.connect() as connection:
            return {
                object_id: version
                for condition in among(connection, objects, type_name, ids)
                for object_id, version in connection.execute(select(objects.c.id, objects.c.version).where(condition))
            }

    def ids(self, type_name: str, after: str | None, limit: int) -> list[str]:
        """A page of ids in the store's own order."""
        query = select(objects.c.id).where(objects.c.type == type_name).order_by(objects.c.id).limit(limit)
        with self._database.connect() as connection:
            follow_indexes(connection)
            return list(connection.scalars(query if after is None else query.where(objects.c.id > after)))

    def count(self, type_name: str) -> int:
        return int(self._database.read(select(func.count()).where(objects.c.type == type_name))[0][0])

    def other_spellings(self, type_name: str, ids: Sequence[str]) -> set[str]:
        """Stored ids that a source with a loose key may take for one of these."""
        folded = list(set(map(_fold, ids)))
        found: set[str] = set()
        with self._database.connect() as connection:
            for some in chunks(folded):
                match = (spellings.c.type == type_name) & spellings.c.folded.in_(some)
                found.update(connection.scalars(select(spellings.c.id).where(match)))
            for condition in among(connection, objects, type_name, list(set(folded).difference(ids))):
                found.update(connection.scalars(select(objects.c.id).where(condition)))
        return found.difference(ids)


def _fold(object_id: str) -> str:
    """Drop case, accents, spaces and trailing zeros. Folding too much costs a load; too little would miss a delete."""
    folded = object_id.casefold().replace(" ", "")
    if "." in folded:
        folded = _TRAILING_ZEROS.sub(r"\1", folded)
    if not folded.isascii():
        folded = "".join(c for c in unicodedata.normalize("NFKD", folded) if not unicodedata.combining(c))
    return folded[:MAX_ID_CHARS]
