"""A problem that is found in a graph, told with the user's line that made the node."""

from __future__ import annotations

import warnings

from graphc._running.report import printable, source_line
from graphc.passes.ir.graph import Source

_shown: dict[str, dict] = {}  # by file, so that Python's default filter shows each warning once


def cited(node: Source, problem: str) -> str:
    line = printable(f"{node.location}  {source_line(node.location)}".rstrip())
    return f"\n{line}\n  {printable(problem)}"


def warn(node: Source, problem: str) -> None:
    file, line = node.location.file, node.location.line
    warnings.warn_explicit(cited(node, problem), UserWarning, file, line, registry=_shown.setdefault(file, {}))
