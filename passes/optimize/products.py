"""Finds matrix products and transpositions, by their form, and gives them operands that lie in memory as they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import costs
from graphc.passes.ir.primitives import Compute, Graph, Primitive, replace_loads, typical
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Buffer, Dim, Expr
from graphc.runtime.ir.loops import is_indirect
from graphc.runtime.rounding import ceil_div

MOST_ROWS = 8  # of a register tile. Each has its address in a general register


class Factors(NamedTuple):
    """The sum over `k` of `left`, which varies along `rows`, times `right`, which varies along `column`."""

    left: Expr
    right: Expr
    rows: tuple[Expr, ...]
    column: Expr
    k: Expr


def extent(variables: Sequence[Expr]) -> Dim:
    return expr.product(v.value.extent for v in variables)


def stride(load: Expr, variable: Expr) -> Dim | None:
    """Of a load that walks evenly forwards through memory, or else None."""
    if load.op != "load" or any(map(is_indirect, load.args)):
        return None
    step = expr.stride(expr.position(load), variable)
    return None if step is None or expr.as_index(step).free or typical(step) < 0 else step


def factors(axes: Sequence[Expr], value: Expr) -> Factors | None:
    if not axes or value.op != "reduce" or value.value != "add" or value.dtype not in FLOATS:
        return None
    k, _, _, body = value.args
    for left, right in (body.args, body.args[::-1]) if body.op == "mul" else ():
        if axes[-1] in right.free - left.free and k in left.free & right.free:
            return Factors(left, right, tuple(a for a in axes if a in left.free - right.free), axes[-1], k)
    return None


def _thin() -> int:
    """The most rows that are multiplied by a transposed operand where it lies, since turning it would cost more."""
    return costs.MOVE // costs.OPERATION


def match(p: Primitive) -> Factors | None:
    """The factors of a product that is large enough for register tiles."""
    if not isinstance(p, Compute) or p.form != "loops" or (found := factors(p.axes, p.value)) is None:
        return None
    k, start, stop, _ = p.value.args
    if not expr.is_const(start, 0) or stop is not expr.as_index(k.value.extent):
        return None
    m, n, terms = (typical(extent(group)) for group in (found.rows, [found.column], [k]))
    one_row = len(p.axes) == 1 and stride(found.right, found.column) == 1
    few_rows = m <= _thin() and stride(found.right, k) == 1 == stride(found.left, k) and terms >= 4 * costs.LANES
    saved = min(m, MOST_ROWS) * n * terms * (costs.OPERATION - 1)  # by one register tile, against a plain loop
    large = 2 * n >= costs.LANES and saved >= costs.CALL
    return found if large and (m > 1 or one_row) and not few_rows else None


def _padded(length: Dim) -> Dim:
    """Rows of this length start on cache lines, and do not all fall into the same few sets of the cache."""
    if not isinstance(length, int):
        return (length + 31) // 32 * 32 + 16
    lines = ceil_div(length, 16)
    return length if length < 16 else 16 * (lines + (lines % 8 == 0))


class _Packer:
    """Copies of operands, each made once."""

    def __init__(self) -> None:
        self.done: list[Primitive] = []
        self._copies: dict[tuple, Buffer] = {}

    def copied(self, value: Expr, axes: Sequence[Expr], user: Compute, unless: Expr | None = None) -> Expr:
        """A load of `value` from a buffer with those axes. The copy is not made in a call where `unless` holds."""
        axes = [a for a in axes if a in value.free]
        shape = tuple(a.value.extent for a in axes)
        key = shape, unless, expr.substitute(value, {a: expr.arg(j, "index") for j, a in enumerate(axes)})
        if key not in self._copies:
            index = tuple(map(expr.var, shape))
            own, turns = expr.substitute(value, dict(zip(axes, index, strict=True))), _turns(value, axes)
            target = Buffer(
                f"{user.target.name}.packed", (*shape[:-1], _padded(shape[-1])) if turns else shape, value.dtype
            )
            own = expr.branch(unless, 0, own) if turns and unless is not None else own
            form = "transposition" if turns else "loops"
            self.done.append(Compute(target, index, own, user.origins, stays_stored=True, form=form))
            self._copies[key] = target
        return self._copies[key][axes]


def _turns(load: Expr, axes: Sequence[Expr]) -> bool:
    """Whether copying `load` over those axes is a transposition."""
    if len(axes) < 2 or load.dtype not in FLOATS or not load.free <= set(axes):
        return False
    strides = [stride(load, a) for a in axes]
    return None not in strides and strides[-1] not in (0, 1) and 1 in strides


def _as_product(p: Compute, found: Factors, packer: _Packer) -> Compute:
    left, right, rows, column, k = found
    stack = [a for a in p.axes if a not in (*rows, column)]

    def summed(a: Expr, b: Expr) -> Expr:
        return expr.reduce("add", k, 0, k.value.extent, a * b)

    if any(stride(left, v) is None for v in (*rows, k)):
        sums_batch = not isinstance(k.value.extent, int) and isinstance(extent(p.axes), int)
        left = packer.copied(left, [k, *p.axes] if sums_batch else [*p.axes, k], p)
    if stride(right, column) == 1 and stride(right, k) is not None:
        return replace(p, value=summed(left, right), form="product", stays_stored=True)
    axes = [*stack, k, column]
    may_be_thin = not stack and stride(left, k) == 1 == stride(right, k) and _turns(right, axes)
    thin = expr.as_index(extent(rows)) <= _thin() if may_be_thin and not isinstance(extent(rows), int) else None
    value = summed(left, packer.copied(right, axes, p, thin))
    value = value if thin is None else expr.branch(thin, summed(left, right), value)
    return replace(p, value=value, form="product", stays_stored=True)


def find_products(graph: Graph) -> Graph:
    packer = _Packer()
    for p in graph.primitives:
        found = match(p)
        packer.done.append(_as_product(p, found, packer) if found and isinstance(p, Compute) else p)
    return graph.with_primitives(packer.done)


def _is_worth_transposing(load: Expr, p: Compute) -> bool:
    axes = [a for a in p.axes if a in load.free]
    if p.axes[-1] not in axes or load.args[-1] is p.axes[-1] or not _turns(load, axes):
        return False
    along = next(a for a in axes if stride(load, a) == 1)
    sides = [typical(a.value.extent) for a in (along, axes[-1])]
    saved = math.prod(sides) * (costs.GATHER - 2 * costs.OPERATION)  # a copy is written and read in vectors
    return min(sides) >= costs.LANES and saved >= costs.CALL


def find_transpositions(graph: Graph) -> Graph:
    """A loop that would read a matrix down its columns reads a transposed copy instead, and so stays in vectors."""
    packer = _Packer()
    for p in graph.primitives:
        if isinstance(p, Compute) and p.form == "loops" and p.axes and not p.check:
            loads = (e for e in expr.unconditional(p.value) if e.op == "load")
            transposed = [e for e in loads if _is_worth_transposing(e, p)]
            if transposed == [p.value] and p.value.free == set(p.axes):
                p = replace(p, form="transposition", stays_stored=True)
            elif transposed:
                p = replace_loads(p, lambda load: load, {e: packer.copied(e, p.axes, p) for e in transposed})
        packer.done.append(p)
    return graph.with_primitives(packer.done)
