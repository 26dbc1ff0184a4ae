"""What commands print: users' text made harmless, warnings, times, tables and JSON."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import msgspec


def printable(text: object) -> str:
    """Users' text on one line, with no control character that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def print_note(text: str) -> None:
    """On standard error, so that it is no part of a command's result."""
    print(printable(text), file=sys.stderr)


def warn(text: str) -> None:
    print_note(f"Warning: {text}")


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def moment(at_ms: int) -> str:
    try:
        return f"{datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=at_ms):%Y-%m-%d %H:%M:%S} UTC"
    except OverflowError:
        # A producer may give its record any number as its time.
        return str(at_ms)


def table(rows: Iterable[Sequence[object]], widest: int = sys.maxsize) -> str:
    """None shows as a dash. A cell longer than `widest` pushes only its own row out of line."""
    cells = [["-" if cell is None else printable(cell) for cell in row] for row in rows]
    widths = [min(widest, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def print_table(rows: Iterable[Sequence[object]]) -> None:
    print(table(rows, widest=48))
