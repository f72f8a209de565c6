"""Pushes gathers down: a value that is read only through ids is computed only at those ids.

It needs no list of row-wise operators. Whatever the value's expression is, evaluating it at the ids turns its own
reads into reads through ids, and the same rule then applies to what they read.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import choices, costs, dims
from graphc.passes.ir.primitives import Compute, Graph, Primitive, RoutineCall, Use, axes_for, replace_loads
from graphc.passes.model.rewrites import Applied
from graphc.passes.optimize import products
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import buffers_read, is_indirect

# These two bound the work that a call can waste, whatever the prices say.
_SLACK = 16  # times as many elements as it needs
_SMALL = 1 << 18  # elements, up to which any waste is allowed


class _Demand(NamedTuple):
    """The part of a buffer that a load reads: its `fixed` indices follow from `variables`, and the rest are free."""

    load: Expr
    variables: tuple[Expr, ...]
    fixed: tuple[bool, ...]
    guarded: bool

    @property
    def shape(self) -> expr.Shape:
        free = (n for n, fixed in zip(self.load.value.shape, self.fixed, strict=True) if not fixed)
        return (*(v.value.extent for v in self.variables), *free)

    def key(self) -> tuple:
        """The same for loads that differ only in the names of their variables."""
        names = {v: expr.arg(k, "index") for k, v in enumerate(self.variables)}
        args = zip(self.load.args, self.fixed, strict=True)
        return self.shape, self.guarded, *(expr.substitute(a, names) if fixed else None for a, fixed in args)


def _demand(use: Use) -> _Demand | None:
    load = use.load
    if load.op != "load":
        return None
    through_ids = [a for a in load.args if is_indirect(a)] or [a for a in load.args[:1] if _is_short_slice(a, load)]
    if not through_ids:
        return None
    # The ids will be read for every value of their variables, outside any branch that guards them here.
    for e in expr.walk(*through_ids):
        partial = e.op == "load" and use.guarded and not _reads_all_of(e)
        if partial or e.op in ("search", "reduce", "branch"):
            return None
    variables = frozenset().union(*(a.free for a in through_ids))
    fixed = tuple(a.free <= variables for a in load.args)
    return _Demand(load, tuple(sorted(variables, key=lambda v: v.serial)), fixed, use.guarded)


def _is_short_slice(row: Expr, load: Expr) -> bool:
    """Whether a load reads only a few rows of many, as `table[3:7]` does."""
    height, count = load.value.shape[0], expr.product(v.value.extent for v in row.free)
    return isinstance(height, int) and isinstance(count, int) and count * _SLACK < height


def _reads_all_of(load: Expr) -> bool:
    return all(
        n == 1 or (a.op == "var" and a.value.extent == n) for a, n in zip(load.args, load.value.shape, strict=True)
    )


def _gathered(whole: Compute, demand: _Demand) -> Compute:
    target = Buffer(f"{whole.target.name}@", demand.shape, whole.target.dtype)
    index = axes_for(target.shape)
    renamed, free = dict(zip(demand.variables, index, strict=False)), iter(index[len(demand.variables) :])
    args = zip(demand.load.args, demand.fixed, strict=True)
    at = [expr.substitute(a, renamed) if fixed else next(free) for a, fixed in args]
    value = whole.at(at)
    if demand.guarded:
        for i, n, fixed in zip(at, whole.target.shape, demand.fixed, strict=True):
            if fixed and n != 1:
                value = expr.branch((i >= 0) & (i < n), value, 0)
    return Compute(target, index, value, whole.origins)


def _pays(p: Compute, demands: list[_Demand], after_fallback: bool, graph: Graph) -> bool:
    wanted, whole = sum(expr.product(d.shape) for d in demands), expr.product(p.target.shape)
    if all(graph.permutations.isdisjoint(buffers_read(*d.load.args)) for d in demands):
        # A lookup of rows never needs a fallback. A sparse value is not made dense to save a little work.
        if p.sharded or (after_fallback and all(d.fixed[0] for d in demands)):
            return True
        if (p.on_demand or after_fallback) and expr.hint(wanted) <= max(_SLACK * expr.hint(whole), _SMALL):
            return True
    # Single elements of a product, or rows from a stack of them, cost many times as much as in a register tile.
    scattered = products.match(p) is not None and not isinstance(whole, int)
    scattered = scattered and any(d.fixed[-1] or products.match(_gathered(p, d)) is None for d in demands)
    price = expr.hint(wanted) * (costs.OPERATION + costs.GATHER * scattered)
    if not choices.is_on("push_gathers") or price < expr.hint(whole) * costs.OPERATION:
        return choices.take("push_gathers")
    # A large table is computed whole only while the batch stays near the size that justified it.
    known = all(e.value.given for e in expr.walk(expr.as_index(wanted + whole)) if e.op == "size")
    if known and expr.hint(whole) > _SMALL:
        dims.holds(wanted * _SLACK >= whole)
    return False


def push_gathers(graph: Graph, applied: list[Applied]) -> Graph:
    """The choice of this name decides only where it merely saves time: where few of the elements are asked for."""
    after_fallback: set[Buffer] = set()
    for p in graph.primitives:
        if isinstance(p, Compute) and (p.fallback or not after_fallback.isdisjoint(p.reads)):
            after_fallback.add(p.target)

    live: list[Primitive] = []
    demands: dict[Buffer, list[tuple[int, Use]]] = defaultdict(list)
    whole = set(graph.results)
    moved: dict[int, dict[Expr, Expr]] = defaultdict(dict)

    def keep(primitive: Primitive) -> None:
        if isinstance(primitive, RoutineCall):
            whole.update(primitive.reads)
        else:
            for buffer, reads in primitive.uses.items():
                demands[buffer] += [(len(live), use) for use in reads]
        live.append(primitive)

    def current(reader: int, use: Use) -> Use:
        """A gathered copy repeats its reader's indices, whose own loads may have been redirected by now."""
        args = [expr.substitute(a, moved.get(reader, {})) for a in use.load.args]
        return replace(use, load=expr.rebuild(use.load, args))

    for p in reversed(graph.primitives):
        if not isinstance(p, Compute) or p.target in whole or p.check or p.stays_stored:
            keep(p)
            continue
        asked = [(reader, use.load, _demand(current(reader, use))) for reader, use in demands[p.target]]
        parts = {d.key(): d for _, _, d in asked if d is not None}
        only_gathered = all(d is not None for _, _, d in asked)
        if not only_gathered or not _pays(p, list(parts.values()), p.target in after_fallback, graph):
            keep(p)
            continue
        made = {key: _gathered(p, d) for key, d in parts.items()}
        for reader, load, d in asked:
            assert d is not None
            free = (a for a, fixed in zip(d.load.args, d.fixed, strict=True) if not fixed)
            moved[reader][load] = made[d.key()].target[(*d.variables, *free)]
        for part in made.values():
            keep(part)
        if p.value.op not in ("load", "const"):
            applied.append(Applied("push_gather", p.origins[0]))

    def redirected(k: int, primitive: Primitive) -> Primitive:
        if k not in moved or isinstance(primitive, RoutineCall):
            return primitive
        return replace_loads(primitive, lambda load: load, moved[k])

    return graph.with_primitives(redirected(k, p) for k, p in enumerate(live))
