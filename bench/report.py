"""Medians, tables and a plot."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from html import escape
from typing import Any

Case = tuple[str, str]
"""A piece of work, and who did it."""


class Results:
    def __init__(self) -> None:
        self.runs: dict[Case, list[dict[str, Any]]] = defaultdict(list)

    def add(self, case: Case, result: Any) -> None:
        self.runs[case].append(result if isinstance(result, dict) else asdict(result))

    def median(self, work: str, who: str, figure: str = "seconds") -> float | None:
        values = [run[figure] for run in self.runs.get((work, who), ()) if run.get(figure) is not None]
        return statistics.median(values) if values else None

    def spread(self, work: str, who: str) -> str:
        seconds = [run["seconds"] for run in self.runs[work, who]]
        return f"{min(seconds):.2f} to {max(seconds):.2f}"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"


def plot(rates: dict[str, dict[str, float]]) -> str:
    """An SVG bar chart: for each piece of work, each contender's changes a second."""
    longest = max(rate for of_work in rates.values() for rate in of_work.values())
    parts, y = [], 8
    for work, of_work in rates.items():
        y += 24
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{escape(work)}</text>')
        for who, rate in of_work.items():
            y += 20
            width = 440 * rate / longest
            colour = "#1f6feb" if who.startswith("Restock") else "#9aa4b1"
            parts.append(
                f'<text x="170" y="{y}" text-anchor="end">{escape(who)}</text>'
                f'<rect x="178" y="{y - 12}" width="{width:.0f}" height="15" fill="{colour}"/>'
                f'<text x="{184 + width:.0f}" y="{y}">{rate:,.0f}</text>'
            )
        y += 6
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y + 34}" style="font: 13px sans-serif">'
        '<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + f'\n<text x="178" y="{y + 22}" fill="#57606a">changes a second, more is better</text></svg>\n'
    )
