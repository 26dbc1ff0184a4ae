"""Only the source's catalogue shows what a view or a query reads, and where a delete cascades.

A batcher that has never read it tells the replicas which tables have changed, and each asks the catalogue itself.
"""

from collections.abc import Mapping

from agents.resolve.objects import table_types
from agents.resolve.routes import RowRoutes, paths_taken
from agents.resolve.window import Unresolved
from db.routing.path_index import PathIndex
from db.settings import TypeSettings
from schemas.fan_outs import ANY_TYPE, Comparison, FanOut
from schemas.objects import is_storable
from schemas.rows import ChangedRows


def for_any_type(work: Unresolved, types: Mapping[str, TypeSettings]) -> list[FanOut]:
    """They have no rows, so those of later windows are equal and become one."""
    tables = table_types(types) | {name: (one.schema_name, one.table) for name, one in types.items() if one.table}
    # Capture has read the catalogue, and named each type.
    changes = [change for change in work.rows if change.for_type is None and is_storable(change.table)]
    changes += [
        ChangedRows(table[1], table[0], op=group.op, committed=group.committed, origin="object")
        for group in work.objects
        if (table := tables.get(group.type))
    ]
    distinct = {repr(one): one for one in map(_without_rows, changes)}
    return [FanOut(ANY_TYPE, change.table, unshown=[change]) for change in distinct.values()]


def comparisons_for(order: FanOut, paths: PathIndex) -> dict[str, Comparison]:
    """By type. Raises Outage."""
    paths.require_catalogue()
    dialect = paths.source.database.dialect
    routes = RowRoutes(dialect == "sqlite")
    for change in order.unshown:
        for path in paths_taken(change, paths.only_in_catalogue(change.schema, change.table), dialect == "postgresql"):
            routes.add(change, path)
    return routes.comparisons


def _without_rows(change: ChangedRows) -> ChangedRows:
    # A refresh may be a delete, and a changed key cascades as one does.
    op = "delete" if change.op == "refresh" or change.before else change.op
    committed = change.committed and change.commit is None
    return ChangedRows(change.table, change.schema, op=op, committed=committed, origin=change.origin)
