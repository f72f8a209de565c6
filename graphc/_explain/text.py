"""An explanation as aligned text."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphc._explain.records import NoteRecord
from graphc._explain.tables import Table, summary, tables
from graphc._running.report import printable, readable

if TYPE_CHECKING:
    from graphc._explain.explanation import Explanation

Paint = Callable[[str, str], str]  # takes a text and its role

_WIDTH = 120
_CODES = {"title": "1", "heading": "2", "fallback": "31", "scan": "33", "row_sparse": "34", "csr": "32"}


def plain(text: str, role: str) -> str:
    return text


def coloured(text: str, role: str) -> str:
    return f"\x1b[{_CODES[role]}m{text}\x1b[0m" if role in _CODES else text


def columns(text: str) -> int:
    """How many cells of a terminal the text fills."""
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def aligned(table: Table, paint: Paint) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.headings, *table.rows)]
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
    indent = sum(widths[:-1]) + 2 * len(widths)
    lines = [paint(table.title, "title")]
    for row in rows:
        cells = []
        for cell, heading, width, right in zip(row, table.headings, widths, table.numeric, strict=True):
            room = " " * (width - columns(cell))
            if heading == "nodes":  # always the last column
                wrapped = textwrap.wrap(cell, max(40, _WIDTH - indent), break_long_words=False, break_on_hyphens=False)
                cell = ("\n" + " " * indent).join(wrapped)
            cell = paint(cell, "heading" if row is rows[0] else cell if heading == "storage" else "")
            cells.append(room + cell if right else cell + room)
        lines.append(("  " + "  ".join(cells)).rstrip())
    return "\n".join(lines)


def _note(note: NoteRecord) -> str:
    lines = (f"{note.location}  {note.source}", f"  {note.reason}: {readable(note.nbytes)}.", f"  Try: {note.remedy}.")
    return "\n".join(printable(line).rstrip() for line in lines)


def render(found: Explanation, paint: Paint) -> str:
    parts = [paint(summary(found), "title")]
    for title, role, entries in (
        ("Fallbacks", "fallback", list(map(str, found.fallbacks))),
        ("Table scans", "scan", list(map(str, found.table_scans))),
        ("Dense gradients", "title", list(map(_note, found.notes))),
    ):
        if entries:
            parts.append(f"{paint(title, role)}\n" + textwrap.indent("\n\n".join(entries), "  "))
    parts += [aligned(table, paint) for table in tables(found)]
    if lines := sum(kernel.code.count("\n") for kernel in found.kernels if kernel.code):
        parts.append(f"Generated code: {lines} lines of LLVM IR, in kernels[k].code and kernels[k].assembly().")
    return "\n\n".join(parts)
