"""Tables and color keys for labels, in the HTML subset of Qt."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from ..nodes.Display import Color


def formatTable(rows: Sequence[Sequence[str]], header: Sequence[str] = (), colors: Sequence[Color] = ()) -> str:
    """Return a table of plain-text `rows`. `colors` are shown as keys in the last cells of `header`."""
    keys = [""] * (len(header) - len(colors)) + list(map(formatColorKey, colors))
    headerCells = [f"{key}<b>{escape(text)}</b>" for key, text in zip(keys, header, strict=True)]
    return formatCells([headerCells] * bool(header) + [list(map(escape, row)) for row in rows])


def formatCells(rows: Sequence[Sequence[str]]) -> str:
    """Return a table of HTML cells, with all columns but the first aligned right; an empty string for no rows."""
    lines = [
        f"<tr><td>{first}</td>" + "".join(f'<td align="right">{cell}</td>' for cell in cells) + "</tr>"
        for first, *cells in rows
    ]
    return f'<table width="100%">{"".join(lines)}</table>' if rows else ""


def formatColorKey(color: Color) -> str:
    red, green, blue = (round(255 * component) for component in color)
    return f'<span style="color: #{red:02x}{green:02x}{blue:02x}">&#9632;</span>&nbsp;'


def formatOutputLink(path: Path) -> str:
    path = path.resolve()
    return f'Written: <a href="{path.as_uri()}">{escape(path.name)}</a>'
