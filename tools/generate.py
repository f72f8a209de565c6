"""Writes the files that are made from the operators' records: `python -m tools.generate`."""

from __future__ import annotations

from pathlib import Path

from tools import operator_stubs, operator_table

ROOT = Path(__file__).parents[1]


def files() -> dict[str, str]:
    return {**operator_stubs.stubs(), "docs/operators.md": operator_table.page()}


if __name__ == "__main__":
    for path, text in files().items():
        (ROOT / path).write_text(text, encoding="utf-8")
