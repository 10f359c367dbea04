"""Lays out tables and sentences as text for a terminal, and as HTML for a notebook."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"


def format_number(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def format_share(share: float) -> str:
    return f"{share:.0%}"


@dataclass(frozen=True)
class Column:
    heading: str
    # A value of None leaves its cell empty, and a column of empty cells is left out.
    values: Sequence[Any]
    format: Callable[[Any], str] = str

    def cells(self) -> list[str]:
        return [self.heading, *("" if x is None else self.format(x) for x in self.values)]

    def is_numeric(self) -> bool:
        return not any(isinstance(value, str) for value in self.values)


class Table:
    def __init__(self, *columns: Column) -> None:
        self.columns = [column for column in columns if any(column.cells()[1:])]

    def text(self) -> str:
        padded = []
        for column in self.columns:
            cells = column.cells()
            pad = str.rjust if column.is_numeric() else str.ljust
            padded.append([pad(cell, max(map(len, cells))) for cell in cells])
        return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))

    def html(self) -> str:
        rows: list[str] = []
        for row in zip(*(column.cells() for column in self.columns), strict=True):
            tag = "td" if rows else "th"
            sides = ("right" if column.is_numeric() else "left" for column in self.columns)
            cells = (
                f'<{tag} style="text-align: {side}">{html.escape(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            rows.append(f"<tr>{''.join(cells)}</tr>")
        return f"<table><thead>{''.join(rows[:1])}</thead>{''.join(rows[1:])}</table>"


class Displayed:
    """A result that shows itself as tables and paragraphs, wherever it is printed."""

    def _blocks(self) -> list[Table | str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        texts = (block if isinstance(block, str) else block.text() for block in self._blocks())
        return "\n\n".join(filter(None, texts))

    def _repr_html_(self) -> str:
        return "".join(
            "<p>" + html.escape(block).replace("\n", "<br>") + "</p>"
            if isinstance(block, str)
            else block.html()
            for block in self._blocks()
            if block
        )
