"""Times and tables for people."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from pipeline.commands import printable


def moment(at_ms: int) -> str:
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=at_ms):%Y-%m-%d %H:%M:%S} UTC"
    except OverflowError:
        # A producer may stamp its record with any number.
        return str(at_ms)


def print_table(rows: Sequence[Sequence[object]], widest: int = 48) -> None:
    """A cell longer than `widest` pushes only its own row out of line."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(widest, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
