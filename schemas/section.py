"""The base of every package's settings."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo


class Section(BaseModel):
    """One table of restock.toml. A field's docstring is its entry in the settings reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, hide_input_in_errors=True)


def live(default: Any, **bounds: Any) -> Any:
    """Declare a setting that `restock config set` changes without a restart."""
    return Field(default, json_schema_extra={"live": True}, **bounds)


def is_live(field: FieldInfo) -> bool:
    return field.json_schema_extra == {"live": True}
