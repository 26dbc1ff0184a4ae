"""A changed object is also a changed row, which other documents may embed."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat

from db.routing.path_index import PathIndex
from db.routing.paths import further_tables
from db.settings import TypeSettings
from schemas.groups import part_of
from schemas.keys import split_id
from schemas.messages import Group, Record, header
from schemas.rows import ROUTED_HEADER, ChangedRows, RowValues
from schemas.tables import NamedTable


def table_types(types: Mapping[str, TypeSettings]) -> dict[str, NamedTable]:
    """The names by which `track` announces the rows of tables that are only embedded, or only depended on."""
    found: dict[str, NamedTable] = {}
    for settings in types.values():
        children = {(one.schema_name or None, one.table) for one in settings.children.values()}
        for table in sorted(further_tables(settings) - children, key=str):
            words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", table[1])
            found.setdefault(re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_"), table)
    return {name: table for name, table in found.items() if name not in types}


def unrouted(
    groups: Iterable[Group], records: Sequence[Record], routed: Collection[int], paths: PathIndex
) -> list[Group]:
    """The changes that may lead to other objects, unless their sender names rows itself. Never blocks."""
    if not (leading := [group for group in groups if paths.may_lead_on(group.type)]):
        return []
    routed = {*routed, *(record.offset() for record in records if header(record, ROUTED_HEADER))}
    found = []
    for group in leading:
        if group.op != "resync":
            found += [part] if (part := part_of(group, [at not in routed for at in group.offsets])).ids else []
        # A resync has no offset. One of Restock's own says nothing of the table.
        elif not group.watch and len(routed) < len(records):
            found.append(group)
    return found


def rows_of_objects(
    groups: Iterable[Group], paths: PathIndex, types: Mapping[str, TypeSettings]
) -> Iterator[ChangedRows]:
    tables = None
    for group in groups:
        if (settings := types.get(group.type)) is not None:
            schema, table = settings.schema_name, settings.table
        else:
            schema, table = (tables := tables or table_types(types))[group.type]
        if table is None or not (others := paths.of_table(schema, table, with_objects=False)):
            continue
        if settings is None:
            key = max(path.primary_key for path in others)
        else:
            key = paths.own_path(group.type)[0].key or settings.key or ()
        version = settings.version if settings and not group.committed and any(group.versions) else None
        rows = []
        for object_id, number in zip(group.ids, group.versions or repeat(None), strict=False):
            row: RowValues = {}
            with suppress(ValueError):
                row = dict(zip(key, split_id(object_id, len(key)), strict=True))
            rows.append(row | {version: None if number is None else str(number)} if version else row)
        yield ChangedRows(table, schema, rows, op=group.op, committed=group.committed, version=version, origin="object")
