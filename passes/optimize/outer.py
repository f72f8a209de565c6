"""Keeps an outer product as its two factors, where it is read only through ids.

The gradient of rows that were multiplied by one vector, as negative samples are, is a number for each id times that
vector. The factors take a fraction of the memory of the product, and so stay in the cache until the update.
"""

from __future__ import annotations

from dataclasses import replace

from graphc.passes.ir import costs
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, replace_loads, typical
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import is_indirect


def _factors(value: Expr, column: Expr) -> tuple[Expr, Expr] | None:
    """A number and a row. The parts of a concatenation must have the same row."""
    if value.op == "mul":
        return next(((a, b) for a, b in (value.args, value.args[::-1]) if column in b.free - a.free), None)
    if value.op != "branch" or column in value.args[0].free:
        return None
    first, second = (_factors(part, column) for part in value.args[1:])
    if first is None or second is None or first[1] is not second[1] or not value.args[0].free.isdisjoint(first[1].free):
        return None
    return (expr.branch(value.args[0], first[0], second[0]), first[1]) if not is_indirect(value.args[0]) else None


def _is_read_through_ids(p: Compute, graph: Graph) -> bool:
    readers = graph.readers[p.target]
    return p.target not in graph.results and all(
        not isinstance(r, RoutineCall)
        and all(u.load.op == "load" and is_indirect(u.load.args[0]) for u in r.uses[p.target])
        for r in readers
    )


def _split(p: Primitive, graph: Graph) -> list[Compute]:
    if not isinstance(p, Compute) or len(p.axes) < 3 or p.stays_stored or p.fallback or p.check or p.on_demand:
        return []
    saved = typical(p.axes[-1].value.extent) * (costs.MOVE - costs.GATHER - costs.OPERATION)  # for one id
    found = _factors(p.value, p.axes[-1]) if saved >= costs.LINE * costs.GATHER else None  # its number takes a line
    if found is None or any(p.axes[0] not in f.free or f.free >= set(p.axes) for f in found):
        return []
    done = []
    for role, factor in zip(("scale", "row"), found, strict=True) if _is_read_through_ids(p, graph) else ():
        index = tuple(i if i in factor.free else expr.as_index(0) for i in p.index)
        shape = tuple(n if i.op == "var" else 1 for n, i in zip(p.target.shape, index, strict=True))
        target = Buffer(f"{p.target.name}.{role}", shape, factor.dtype)
        done.append(replace(p, target=target, index=index, value=factor))
    return done


def factor_outer_products(graph: Graph) -> Graph:
    factors: dict[Buffer, list[Compute]] = {}

    def multiplied(load: Expr) -> Expr:
        if load.value not in factors:
            return load
        scale, row = factors[load.value]
        return scale.target[load.args] * row.target[load.args]

    done: list[Primitive] = []
    for p in graph.primitives:
        if not isinstance(p, RoutineCall) and not factors.keys().isdisjoint(p.reads):
            p = replace_loads(p, multiplied)
        if parts := _split(p, graph):
            factors[p.writes[0]] = parts
        done += parts or [p]
    return graph.with_primitives(done) if factors else graph
