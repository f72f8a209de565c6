"""Fuses producers into the expressions that read them, wherever storing them would cost more than it saves."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from graphc.passes.ir import costs
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, Use, Write, replace_loads, typical
from graphc.passes.optimize import attribution, products
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import is_consecutive, is_indirect

_LARGEST = 48  # operations in a value that is still worth moving; it also bounds the depth of recursion

Readers = list[tuple[Compute | Write, Use]]


def _operations(value: Expr) -> list[Expr]:
    """What a value computes, apart from its addresses."""
    found: dict[Expr, None] = {}
    stack = [value]
    while stack:
        e = stack.pop()
        if e.args and e.op != "load" and e not in found:
            found[e] = None
            stack += e.args
    return list(found)


def _is_cheap(operations: list[Expr]) -> bool:
    """Whether computing an element again costs less than fetching a stored one."""
    return costs.arithmetic(operations) < costs.GATHER


def _reads_stale_rows(p: Compute, graph: Graph) -> bool:
    """Whether it reads, through ids, an array that is being updated. Only a stored copy outlasts the update."""
    return any(any(map(is_indirect, u.load.args)) for b, reads in p.uses.items() if b in graph.effects for u in reads)


def _breaks_vectors(p: Compute, reader: Compute | Write, use: Use) -> bool:
    """Whether the reader walks the stored value in order, as after a reshape, but would jump about in its sources."""
    if not use.loops or not any(e.op == "floordiv" and use.loops[-1] in e.free for e in expr.walk(*use.load.args)):
        return False
    if expr.stride(expr.offset(p.target.shape, use.load.args), use.loops[-1]) is None:
        return False
    moved = p.at(use.load.args)
    loads = (e for e in expr.walk(moved) if e.op == "load")
    uneven = any(expr.stride(expr.position(e), use.loops[-1]) is None for e in loads)
    return len(use.loops) > 1 and uneven


def _transposes_rows(p: Compute, reader: Compute | Write, use: Use, graph: Graph) -> bool:
    """Whether rows read through ids would be columns of a computed value, which is cheaper to turn once."""
    if len(reader.axes) < 2 or expr.stride(expr.offset(p.target.shape, use.load.args), reader.axes[-1]) != 1:
        return False
    loads = (e for e in expr.walk(p.at(use.load.args)) if e.op == "load" and e.value in graph.producers)
    return not all(is_consecutive(e, reader.axes[-1]) for e in loads)


def _revisits_rows(p: Compute, use: Use) -> bool:
    """Whether a lookup's rows would be taken in turn again and again, each time for a short piece."""
    if p.value.op != "load" or len(use.loops) < 3 or not any(map(is_indirect, p.value.args[:1])):
        return False
    row, *columns = p.at(use.load.args).args
    along_rows = [k for k, v in enumerate(use.loops) if v in row.free]
    before = use.loops[: max(along_rows, default=0)]
    return use.loops[-1] not in row.free and any(v in c.free - row.free for v in before for c in columns)


def _may_move(p: Compute, reader: Compute | Write, use: Use, graph: Graph) -> bool:
    if use.load.op == "search" or (isinstance(reader, Compute) and (reader.check or reader.form != "loops")):
        return False
    if isinstance(reader, Write):  # stores come last, in any order, so each may read only the element it replaces
        loads = (e for e in expr.walk(p.at(use.load.args)) if e.op == "load" and e.value in graph.effects)
        return all(e is reader.target[reader.index] for e in loads)
    if any(map(is_indirect, use.load.args)):
        return not _reads_stale_rows(p, graph) and not _transposes_rows(p, reader, use, graph)
    return not _breaks_vectors(p, reader, use) and not _revisits_rows(p, use)


def _picks_repeatedly(use: Use, size: int) -> bool:
    """Whether rows of a lookup are picked many times each, as for all pairs of fields. A copy is then at hand."""
    return any(map(is_indirect, use.load.args[1:])) and _evaluations(use, size) > 2 * size


def _repeats_for_product(reader: Compute | Write, use: Use, size: int, graph: Graph) -> bool:
    """Whether the reader broadcasts a lookup over a stack of products, which can all read one copy of it."""
    is_broadcast = isinstance(reader, Compute) and reader.value.op == "load" and _evaluations(use, size) > 2 * size
    return is_broadcast and any(map(products.match, graph.readers[reader.target]))


def _views(p: Compute, readers: Readers, graph: Graph) -> Readers:
    """A value that only renames elements, or reads nothing, goes wherever it can."""
    is_view = p.value.op == "load" or (not p.reads and _is_cheap(_operations(p.value)))
    if p.stays_stored or not is_view:
        return []
    gathers = any(map(is_indirect, p.value.args))
    size = math.prod(map(typical, p.target.shape))
    if gathers and any(_picks_repeatedly(u, size) or _repeats_for_product(r, u, size, graph) for r, u in readers):
        return []
    return [(r, u) for r, u in readers if _may_move(p, r, u, graph) and not (gathers and products.match(r))]


def _evaluations(use: Use, size: int) -> int:
    """How often a load is made. A part of a concatenation is read once, though the loops run over all the parts."""
    turns = math.prod(typical(v.value.extent) for v in use.loops)
    distinct = use.load.free >= set(use.loops) and not any(
        e.op in ("load", "floordiv") for e in expr.walk(*use.load.args)
    )
    return min(turns, size) if use.guarded and distinct else turns


def _reduction_gains_by_moving(p: Compute, readers: Readers) -> bool:
    if len(readers) != 1:
        return False
    [(reader, use)] = readers
    indices = tuple(a for a in use.load.args if a.free)
    keeps_vectors = len(p.axes) < 2 or reader.axes[-1:] == indices[-1:]
    can_share_a_kernel = reader.axes[:1] == indices[:1]  # a reader of the same row then has it without moving it
    return keeps_vectors and not can_share_a_kernel


def _arithmetic(p: Compute, readers: Readers, graph: Graph) -> Readers:
    """Any other value goes into all its readers, or stays."""
    if p.value.op == "load":
        return _views(p, readers, graph)
    operations = _operations(p.value)
    stored = (
        p.stays_stored or p.target in graph.results or any(isinstance(r, RoutineCall) for r in graph.readers[p.target])
    )
    if stored or len(operations) > _LARGEST or p.value.depth > _LARGEST:
        return []
    if not all(_may_move(p, r, u, graph) for r, u in readers):
        return []
    size = math.prod(map(typical, p.target.shape))
    once = sum(_evaluations(use, size) for _, use in readers) <= size
    gathers = any(is_indirect(a) for _, u in readers for a in u.load.args)
    kinds = {e.op for e in operations}
    if "branch" in kinds:  # a branch within a row is laid out as separate loops only where it stands alone
        tests = [e.args[0] for e in operations if e.op == "branch" and not is_indirect(e.args[0])]
        within_row = len(p.axes) > 1 and any(p.axes[-1] in test.free for test in tests)
        return readers if once and not within_row and not gathers else []
    if "reduce" in kinds:
        return readers if once and not gathers and _reduction_gains_by_moving(p, readers) else []
    if once:  # gathering from one stored array is cheaper than from several
        computed = sum(b in graph.producers and math.prod(map(typical, b.shape)) >= size for b in p.reads)
        return [] if gathers and computed > 1 else readers
    as_large = sum(math.prod(map(typical, b.shape)) >= size for b in p.reads)
    rereads = gathers and any(math.prod(typical(v.value.extent) for v in u.load.free) > size for _, u in readers)
    return readers if _is_cheap(operations) and (as_large == 0 or (as_large == 1 and not rereads) or size == 1) else []


def _inline(graph: Graph, choose: Callable[[Compute, Readers, Graph], Readers]) -> Graph:
    moving: dict[Primitive, dict[Buffer, Compute]] = {p: {} for p in graph.primitives}
    computing = attribution.computing(graph)
    done: list[Primitive] = []
    for original in graph.primitives:
        p = original
        if (sources := moving[original]) and not isinstance(p, RoutineCall):
            p = replace_loads(p, lambda e: sources[e.value].at(e.args) if e.value in sources else e)  # noqa: B023
            gained = (o for q in sources.values() for o in attribution.inherited(q, computing))
            p = replace(p, origins=tuple(dict.fromkeys((*gained, *p.origins))))
        done.append(p)
        if isinstance(p, Compute) and not p.check:
            readers = [
                (r, u) for r in graph.readers[p.target] if not isinstance(r, RoutineCall) for u in r.uses[p.target]
            ]
            chosen = choose(p, readers, graph)
            refused = {r for r, _ in set(readers) - set(chosen)}
            for reader, _ in chosen:
                if reader not in refused:
                    moving[reader][p.target] = p
    return graph.with_primitives(done)


def inline_views(graph: Graph) -> Graph:
    return _inline(attribution.mark_shared_updates(graph), _views)


def inline_arithmetic(graph: Graph) -> Graph:
    return _inline(graph, _arithmetic)
