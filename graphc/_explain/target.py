"""Loads the symbol that the command line names."""

from __future__ import annotations

import contextlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from graphc import symbol
from graphc._disk.access import reading
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError, Location, suggestion, user_location
from graphc.symbol import Symbol


def load(target: str) -> Symbol:
    path, _, name = target.rpartition(":")
    if path.endswith(".py"):
        return _from_script(path, name)
    if target.endswith(".py"):
        raise InvalidValueError(f"say which symbol of the script to explain, as in {target}:net")
    return _cited_at(symbol.load(target), Location(target, 0))


def _cited_at(net: Symbol, location: Location) -> Symbol:
    """MXNet's files name no lines, so their nodes cite whoever loaded them. Here that would be this command."""
    here, new = user_location(), dict[graph.Source, graph.Source]()
    for node in graph.nodes(net._entries):
        moved = replace(node, location=location) if node.location == here else node
        if isinstance(moved, Call):
            moved = replace(moved, inputs=tuple(Entry(new[e.node], e.position) for e in moved.inputs))
        new[node] = moved
    return Symbol([Entry(new[e.node], e.position) for e in net._entries])


@contextlib.contextmanager
def _running(path: str) -> Iterator[None]:
    """The script finds its neighbours, sees none of our options, and prints beside the report, not into it."""
    before = sys.argv, sys.path
    sys.argv, sys.path = [path], [str(Path(path).resolve().parent), *sys.path]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        cause = error.message if isinstance(error, GraphcError) else f"{type(error).__name__}: {error}"
        raise InvalidValueError(f"{path}:{lines[-1]}: {cause}" if lines else f"{path}: {cause}") from error
    finally:
        sys.argv, sys.path = before


def _from_script(path: str, name: str) -> Symbol:
    with reading(path), _running(path):
        names = runpy.run_path(path)
    if name not in names:
        raise InvalidValueError(f"{path} defines no {name!r}.{suggestion(name, names)}")
    found = names[name]
    if callable(found) and not isinstance(found, Symbol):
        with _running(path):
            found = found()
    if not isinstance(found, Symbol):
        kind = type(found).__name__
        raise InvalidTypeError(f"{path}:{name} gives a {kind}; expected a symbol, or a function that returns one")
    return found
