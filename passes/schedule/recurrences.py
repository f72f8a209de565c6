"""Finds the computes that a loop over time has to run step by step: those on a cycle through one of its states."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import networkx as nx

from graphc.passes.ir import dims
from graphc.passes.ir.primitives import Compute, Graph, Primitive, Recurrence, RoutineCall, replace_loads
from graphc.passes.optimize.order import with_first_axes
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr


def _carries(p: Primitive) -> bool:
    return isinstance(p, Compute) and p.carry is not None


def cycles(graph: Graph) -> list[list[Compute]]:
    """The members of each, in the order of the graph."""
    if not (carrying := [p for p in graph.primitives if isinstance(p, Compute) and p.carry]):
        return []
    edges = nx.DiGraph((source, p) for p in graph.primitives for source in graph.needs(p))
    edges.add_edges_from((graph.producers[p.carry.state], p) for p in carrying if p.carry)
    found = []
    for component in (c for c in nx.strongly_connected_components(edges) if len(c) > 1):
        for p in (p for p in component if isinstance(p, RoutineCall)):
            origin = p.origins[0]
            raise UnsupportedError(
                f"{origin.name} ({origin.op} at {origin.location}) sorts, scans or selects a value that a loop's next "
                f"step depends on, which cannot be done one step at a time"
            )
        found.append([p for p in graph.primitives if isinstance(p, Compute) and p in component])
    return found


def _rows(members: Collection[Compute]) -> Dim:
    return next(p.target.shape[0] for p in members if p.carry)


def _rows_axis(p: Compute, members: Collection[Compute]) -> int:
    """The axis of a member that runs over the steps."""
    rows = _rows(members)
    found = [k for k, n in enumerate(p.target.shape) if isinstance(n, Expr) and rows in dims.found_sizes(n)]
    if len(found) != 1 or not isinstance(expr.as_dim(expr.as_index(p.target.shape[found[0]]) // rows), int):
        origin = p.origins[0]
        raise UnsupportedError(f"{origin.name} ({origin.op} at {origin.location}) cannot be done one step at a time")
    return found[0]


def steps_first(graph: Graph) -> Graph:
    """Make the steps the first axis of everything on a cycle, since tiles divide that axis."""
    axes = {p.target: _rows_axis(p, members) for members in cycles(graph) for p in members}
    return with_first_axes(graph, lambda p: axes.get(p.target)) if any(axes.values()) else graph


def _with_harmless_ids(members: list[Compute]) -> list[Compute]:
    """A bad id leaves -1, and stops the program only after the whole loop. Until then it reads row 0."""
    checked = {p.target for p in members if p.check}

    def harmless(load: Expr) -> Expr:
        return expr.maximum(load, 0) if load.value in checked and load.dtype == "int64" else load

    done = [replace_loads(p, harmless) if checked.intersection(p.reads) else p for p in members]
    return [p for p in done if isinstance(p, Compute)]


def contracted(graph: Graph) -> Graph:
    """The graph with one `Recurrence` in place of each cycle. A state on no cycle is a value like any other."""
    if not any(map(_carries, graph.primitives)):
        return graph
    graph = steps_first(graph)  # a pass may have added a member, such as the blocks of a long sum
    found = cycles(graph)
    inside = {p for members in found for p in members}
    rest = [
        replace(p, carry=None) if isinstance(p, Compute) and p.carry else p for p in graph.primitives if p not in inside
    ]
    walks = (next(p.carry.walk for p in members if p.carry) for members in found)
    loops: list[Any] = [
        Recurrence(tuple(_with_harmless_ids(cycle)), walk) for cycle, walk in zip(found, walks, strict=True)
    ]
    return graph.with_primitives([*rest, *loops])
