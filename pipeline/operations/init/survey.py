"""Decides which of a source's tables become types."""

from contextlib import closing
from dataclasses import dataclass, field

from db.settings import SourceSettings, TypeSettings
from db.source import Source, TableInfo
from pipeline.operations.init.names import looks_like_version, looks_secret, type_names
from schemas.errors import TypeOutage
from schemas.objects import Kind, Shape


@dataclass(frozen=True)
class Proposal:
    name: str
    table: str
    key: tuple[str, ...]
    secrets: tuple[str, ...]
    # Only its name suggests that it rises with every commit.
    likely_version: str | None


@dataclass
class SourceSurvey:
    types: list[Proposal] = field(default_factory=list)
    # The reason, by table.
    skipped: dict[str, str] = field(default_factory=dict)


def survey(settings: SourceSettings) -> SourceSurvey:
    """Each proposed type has been checked by the code that will read it."""
    with closing(Source(settings, {})) as source:
        tables = [table for table in source.tables() if not table.name.lower().startswith("restock_")]
    found = SourceSurvey(skipped={table.name: reason for table in tables if (reason := _why_not(table))})
    keyed = [table for table in tables if table.name not in found.skipped]
    names = type_names([table.name for table in keyed])
    types = {
        names[table.name]: TypeSettings(
            table=table.name, key=table.key, exclude=tuple(filter(looks_secret, table.columns))
        )
        for table in keyed
    }
    with closing(Source(settings, types)) as source:
        for table in keyed:
            name = names[table.name]
            try:
                version = _likely_version(source.shape(name))
            except TypeOutage as fault:
                found.skipped[table.name] = str(fault).removeprefix(f"types.{name}: ")
            else:
                found.types.append(Proposal(name, table.name, table.key, types[name].exclude, version))
    return found


def _why_not(table: TableInfo) -> str | None:
    if not table.key:
        return "it has no primary key. To replicate it, add a type whose `key` identifies a row."
    if secret := next(filter(looks_secret, table.key), None):
        return f"its key {secret} looks like a secret, and keys appear in Kafka and in logs."
    return None


def _likely_version(shape: Shape) -> str | None:
    integers = (name for name, kind in shape.fields.items() if kind is Kind.INTEGER and name not in shape.key)
    return next(filter(looks_like_version, integers), None)
