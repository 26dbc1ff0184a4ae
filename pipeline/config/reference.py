"""The settings as a flat list. `python -m pipeline.config.reference` renews docs/settings.md."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic import BaseModel, SecretStr
from pydantic.fields import FieldInfo

from db.settings import ChildSettings, Rows, TypeSettings
from pipeline.config.settings import Settings
from schemas.section import is_live

MASK = "***"
MARKER = "<!-- `python -m pipeline.config.reference` writes all that follows, from the declarations. -->\n"


class Setting(NamedTuple):
    key: str
    # Safe to print.
    value: Any
    # Whether it can be changed while the workers run.
    live: bool
    meaning: str
    # "default", the settings file's path, "secrets folder", "environment", "embedded broker" or "live".
    source: str = "default"


def flatten(section: BaseModel, prefix: str = "") -> Iterator[Setting]:
    for name, field in type(section).model_fields.items():
        key, value = prefix + (field.alias or name), getattr(section, name)
        entries = {f"{key}.{entry}": one for entry, one in value.items()} if isinstance(value, dict) else {key: value}
        for path, one in entries.items():
            if isinstance(one, BaseModel):
                yield from flatten(one, f"{path}.")
            else:
                yield Setting(path, _printable(name, one), is_live(field), field.description or "")


def masked_url(url: str) -> str:
    """Without its password and its query, which can hold one too. Of a URL in doubt, nothing shows."""
    parts = re.fullmatch(r"([\w+]+://)(?:([^:/?@]*)(:[^?]*)?@)?([^?@:]*(?::\d+(?:/[^?@]*)?)?)(\?[^@]*)?", url)
    if parts is None:
        return MASK
    scheme, user, password, place, query = parts.groups()
    login = "" if user is None else f"{user}:{MASK}@" if password else f"{user}@"
    return f"{scheme}{login}{place}{f'?{MASK}' if query else ''}"


def _printable(name: str, value: Any) -> Any:
    if isinstance(value, SecretStr):
        return masked_url(value.get_secret_value()) if name.endswith("url") else MASK
    return str(value) if isinstance(value, Path) else value


def renewed(page: str) -> str:
    """The page, with everything after its marker written afresh."""
    tables = []
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, BaseModel):
            tables.append(_table(name, type(field.default).model_fields))
    tables.append(_table("types.NAME", TypeSettings.model_fields))
    own = {name: field for name, field in ChildSettings.model_fields.items() if name not in Rows.model_fields}
    shared = ", ".join(f"`{field.alias or name}`" for name, field in Rows.model_fields.items())
    tables.append(_table("types.NAME.children.NAME", own) + f"\nA child also takes {shared}, as a type does.\n")
    return page.partition(MARKER)[0] + MARKER + "".join(tables)


def _table(section: str, fields: dict[str, FieldInfo]) -> str:
    rows = [
        f"| `{field.alias or name}` | {_default(name, field)} | {_range(field)} | {'yes' if is_live(field) else 'no'} "
        f"| {field.description} |\n"
        for name, field in fields.items()
    ]
    return f"\n## [{section}]\n\n| Key | Default | Range | Live | Meaning |\n|---|---|---|---|---|\n{''.join(rows)}"


def _default(name: str, field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "none" if field.default in (None, (), {}) else f"`{json.dumps(_printable(name, field.default))}`"


def _range(field: FieldInfo) -> str:
    if get_origin(field.annotation) is Literal:
        return ", ".join(f"`{choice}`" for choice in get_args(field.annotation))
    bounds = {end: getattr(rule, end) for rule in field.metadata for end in ("ge", "le") if hasattr(rule, end)}
    if "ge" not in bounds:
        return ""
    return f"{bounds['ge']} to {bounds['le']:,}" if "le" in bounds else f"{bounds['ge']} or more"


if __name__ == "__main__":
    path = Path("docs/settings.md")
    path.write_text(renewed(path.read_text(encoding="utf-8")), encoding="utf-8")
