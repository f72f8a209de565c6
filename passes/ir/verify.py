"""Invariants of the graph of primitives, checked between passes in the tests and in checked mode."""

from __future__ import annotations

from graphc.passes.ir.primitives import Graph, Primitive, RoutineCall
from graphc.runtime.ir import expr


def verify(graph: Graph) -> None:
    done: set[Primitive] = set()
    written = [b for p in graph.primitives for b in p.writes]
    assert len(written) == len(set(written)), "a buffer has two producers"
    for p in graph.primitives:
        assert done.issuperset(graph.needs(p)), f"{p} comes before what it reads"
        assert p.origins, f"{p} has lost its source line"
        done.add(p)
        if not isinstance(p, RoutineCall):
            assert p.value.dtype == p.target.dtype, f"{p} stores another dtype"
            assert len(p.index) == len(p.target.shape), f"{p} has another rank"
            assert all(e.free <= set(p.axes) for e in (p.value, *p.index)), f"{p} has an unbound variable"
            assert all(e.op != "arg" for e in expr.walk(p.value)), f"{p} still has a placeholder"
