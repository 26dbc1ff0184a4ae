"""What goes into a reader, and what comes out of it."""

from collections.abc import Mapping

from msgspec import Struct

from schemas.formats import KnownType
from schemas.messages import CacheMessage


class Options(Struct, frozen=True):
    types: Mapping[str, KnownType]
    # For the lines that do not say.
    type: str | None = None
    op: str | None = None
    version: int | None = None
    committed: bool = False

    encoding: str = "utf-8"
    id_columns: tuple[str, ...] = ()
    header: bool = True
    verbatim: bool = False


class BadLine(Struct):
    line: int
    reason: str


class Skipped(Struct):
    """A line with text that is taken for a title or a comment. The user is told, in case it was not."""

    line: int
    text: str


Line = CacheMessage | BadLine | Skipped
