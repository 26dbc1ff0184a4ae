"""Where changed rows lead, as far as that can be said without reading any row."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from db.routing.paths import RowPath
from db.routing.upward import compared_with, spelled
from schemas.fan_outs import Comparison, Values
from schemas.keys import join_id
from schemas.limits import MAX_ID_CHARS
from schemas.rows import ChangedRows, RowValues


@dataclass
class RowRoutes:
    # A column may hold values of other types than its own.
    dynamic: bool
    # By type. Dicts serve as ordered sets.
    ids: dict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    # The types whose comparison is no surprise: their settings or the change itself call for it.
    expected: set[str] = field(default_factory=set)
    # For each path, and whether the values are the rows' keys.
    joins: dict[tuple[RowPath, bool], dict[Values, None]] = field(default_factory=lambda: defaultdict(dict))

    def add(self, change: ChangedRows, path: RowPath) -> None:
        if path.kind == "cascade":
            if change.op in ("delete", "resync") or _has_moved(change, path.columns):
                self.compare(path, change, "a foreign key may have passed on a change to")
        elif change.op == "resync" or path.kind == "compare":
            # Some changed rows vouch for no mass deletion. A change to the whole table does.
            self.compare(path, change, "there was a change to", is_announced=change.op == "resync")
            self.expected.add(path.type)
        else:
            self._add_rows(change, path)

    def compare(self, path: RowPath, change: ChangedRows, why: str, is_announced: bool = False) -> None:
        comparison = self.comparisons.setdefault(path.type, Comparison(f"{why} {change.table}"))
        comparison.is_announced |= is_announced
        comparison.committed &= change.committed

    def _add_rows(self, change: ChangedRows, path: RowPath) -> None:
        lacks_values = change.before_unknown and not set(path.columns) <= set(path.primary_key)
        for row in (*change.rows, *change.before):
            try:
                if (values := values_of(row, path.columns)) is not None:
                    self._follow(path, False, values)
                    continue
                # The row itself has its present parent. Only a new row can have had no other.
                key = values_of(row, path.key) if path.is_embed and path.branch[-1].key else None
                if key is not None:
                    self._follow(path, True, key)
                # Whoever announces the rows of `children` as objects also announces their parents.
                lacks_values |= not (key and change.op == "create") and not (
                    path.is_child and change.origin == "object"
                )
            except ValueError:
                self.compare(path, change, "a value does not fit its column in a changed row of")
        if lacks_values:
            self.compare(path, change, "the old joining values are not known of a changed row of")

    def _follow(self, path: RowPath, by_key: bool, values: Values) -> None:
        if None in values and path.via is None:
            return
        values = spelled(compared_with(path, by_key), values, self.dynamic)
        if path.kind in ("object", "key") and not by_key:
            self.ids[path.type][join_id([value or "" for value in values])] = None
        else:
            self.joins[path, by_key][values] = None


def paths_taken(change: ChangedRows, paths: Iterable[RowPath], log_has_cascades: bool) -> list[RowPath]:
    """Without those that its sender has seen to, and those on which it changes nothing."""
    if change.for_type is not None:
        # Capture has itself announced the objects whose key the row holds, unless its settings were others.
        paths = [path for path in paths if path.type == change.for_type and path.kind not in ("object", "cascade")]
        joining = [path for path in paths if path.via or (path.is_embed and path.kind != "key")]
        paths = joining or paths
    elif change.origin == "event":
        paths = [path for path in paths if not (path.is_child or (path.kind == "cascade" and log_has_cascades))]
    elif change.origin == "object":
        paths = [path for path in paths if not (path.is_child and (path.kind == "compare" or change.op == "resync"))]
    if change.changed is None or change.op in ("create", "delete", "resync"):
        return list(paths)
    changed = set(map(str.lower, change.changed))
    return [path for path in paths if not changed <= path.unused]


def narrowed(change: ChangedRows, paths: Collection[RowPath]) -> ChangedRows:
    """With only the columns that these paths need, so that no other value reaches a topic or a store."""
    needed = {name.lower() for path in paths for name in (*path.columns, *path.key, change.version or "")}
    return replace(storable(change, lambda name: name.lower() in needed), changed=None)


def storable(change: ChangedRows, is_needed: Callable[[str], bool] = bool) -> ChangedRows:
    """Without the values that are too long to be joined on."""
    rows, before = (
        [{name: value for name, value in row.items() if is_needed(name) and _fits(value)} for row in some]
        for some in (change.rows, change.before)
    )
    return replace(change, rows=rows, before=before)


def values_of(row: RowValues, columns: Sequence[str]) -> Values | None:
    """None if the row lacks one."""
    try:
        return tuple(map(row.__getitem__, columns))
    except KeyError:
        folded = {name.lower(): value for name, value in row.items()}
        names = list(map(str.lower, columns))
        return tuple(map(folded.__getitem__, names)) if all(map(folded.__contains__, names)) else None


def _has_moved(change: ChangedRows, columns: Sequence[str]) -> bool:
    new = {values_of(row, columns) for row in change.rows}
    return any(values_of(row, columns) not in new for row in change.before)


def _fits(value: str | None) -> bool:
    return value is None or len(value) <= MAX_ID_CHARS
