"""One element of each core operation, in terms of its operands' elements, whatever their storage."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from graphc.passes.ir import algebra
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.selections import position_if_extreme
from graphc.passes.lowering.patterns import TRUE, Pattern, RowList, RowMask, piecewise
from graphc.passes.lowering.values import Index, Value, placed
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, as_index


def broadcast_index(index: Index, operand: Value) -> Index:
    return tuple(as_index(0) if n == 1 else i for i, n in zip(index, operand.shape, strict=True))


def _only_where(condition: Expr, value: Expr) -> Expr:
    return expr.select(condition, value, expr.const(0, value.dtype))


def _map(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    function = node.attrs["function"]
    known = algebra.arguments(function)
    value = expr.substitute(
        function, {a: operands[k].at(broadcast_index(index, operands[k])) for k, a in known.items()}
    )
    # An unstored zero gives zero even against a NaN. With one operand alone, the arithmetic sees to that.
    for k, x in enumerate(operands):
        leads = k == node.attrs["pattern_of"] and x.pattern is pattern
        zeroing = x.pattern is not None and algebra.vanishes(function, [k])
        exact = len(operands) == 1 and expr.is_const(
            expr.substitute(function, {a: expr.const(0, a.dtype) for a in known.values()}), 0
        )
        if x.pattern is not None and (leads or zeroing) and not exact:
            value = _only_where(x.has(broadcast_index(index, x)), value)
    return value


def _reduce(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    [x], op, axes = operands, node.attrs["combine"], node.attrs["axes"]
    total = x.combine(op, axes, index, lambda at, element: element)
    if op == "add" or not set(axes) & set(x.axes):
        return total
    stored = x.combine("add", axes, index, lambda at, element: expr.const(1, "int64"))
    if node.attrs.get("stored"):
        return _only_where(stored > 0, total)
    complete = expr.equal(as_index(stored), expr.product(x.shape[k] for k in axes))
    return expr.select(complete, total, expr.binary(op, total, 0))


def _reshape(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """Axes are matched up in runs of equal size, so that those that a reshape leaves alone keep their index."""
    [x] = operands
    old = [k for k, n in enumerate(x.shape) if n != 1]
    new = [k for k, n in enumerate(node.shape) if n != 1]
    source = [as_index(0)] * len(x.shape)
    while old:
        runs = ((a, b) for a in range(1, len(old)) for b in range(1, len(new)))
        alike = (
            r
            for r in runs
            if expr.product(x.shape[k] for k in old[: r[0]]) == expr.product(node.shape[k] for k in new[: r[1]])
        )
        a, b = next(alike, (len(old), len(new)))
        position = expr.offset(tuple(node.shape[k] for k in new[:b]), [index[k] for k in new[:b]])
        for k, i in zip(old[:a], expr.unravel(tuple(x.shape[k] for k in old[:a]), position), strict=True):
            source[k] = i
        old, new = old[a:], new[b:]
    return x.at(source)


def _pad(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
    i, length, zero = index[axis], x.shape[axis], expr.const(0, node.dtype)
    if step == 1:
        inside = expr.branch(i < start + length, x.at(placed(index, axis, i - start)), zero)
        return inside if start == 0 else expr.branch(i < start, zero, inside)
    distance = expr.cast(i - start if step > 0 else start - i, "int64")
    j = as_index(distance // abs(step))
    hit = (distance >= 0) & expr.equal(distance % abs(step), 0) & (j < length)
    return expr.branch(hit, x.at(placed(index, axis, j)), zero)


def _slice(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    axis = node.attrs["axis"]
    return operands[0].at(placed(index, axis, node.attrs["start"] + index[axis] * node.attrs["step"]))


def _concat(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    axis = node.attrs["axis"]
    lengths = [x.shape[axis] for x in operands]
    return piecewise(index[axis], lengths, lambda k, i: operands[k].at(placed(index, axis, i)))


def _take(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    x, ids = operands
    return x.at((as_index(ids.at(index[: len(ids.shape)])), *index[len(ids.shape) :]))


def _segment_sum(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    rows, ids = operands
    assert isinstance(pattern, RowList) and pattern.groups is not None
    u = pattern.locate(index[0]).position
    return pattern.groups.combine("add", u, lambda _, j: rows.at((*expr.unravel(ids.shape, j), *index[1:])))


def _matmul(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """The sum runs over the stored values of whichever factor is sparse along it."""
    (a, b), last = operands, len(index) - 1
    stored_a, stored_b = last in a.axes, last - 1 in b.axes
    # Of two that are, one held at full height is only looked into: listing its rows would scan it.
    if not stored_b or (stored_a and (not isinstance(a.pattern, RowMask) or isinstance(b.pattern, RowMask))):
        first, second, along, across = a, b, last, last - 1
    else:
        first, second, along, across = b, a, last - 1, last

    def term(at: Index, element: Expr) -> Expr:
        other = placed(index, across, at[along])
        if not isinstance(second.pattern, RowMask):
            return _only_where(second.has(other), element * second.at(other))
        # A table's absent row is a real row of zeros, so its bitmap matters only against a NaN or an infinity.
        if element.dtype in FLOATS:
            element = expr.branch(abs(element) < math.inf, element, _only_where(second.has(other), element))
        return element * second.at(other)

    total = first.combine("add", [along], index, term)
    for x, axis in ((a, last), (b, last - 1)):
        if x.pattern is not None and axis not in x.axes:
            total = _only_where(x.has(index), total)
    return total


def _largest_term(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """Its value, or, given that as a third operand, its position."""
    (a, b, *largest), skipped = operands, node.attrs["skipped"]
    op = "min" if largest else "max"

    def term(at: Index, element: Expr) -> Expr:
        value, counts = element * b.at((at[1], index[1])), TRUE if skipped is None else expr.not_equal(at[1], skipped)
        if largest:
            counts = counts & (expr.equal(value, largest[0].at(index)) | expr.not_equal(value, value))
            value = expr.cast(at[1], "int64")
        return expr.select(counts & a.has(at) if 1 not in a.axes else counts, value, expr.identity(op, node.dtype))

    found = a.combine(op, [1], index, term)
    return expr.select(found < expr.identity(op, node.dtype), found, -1) if largest else found


def _first_extreme(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """The first unstored zero is at the start, or right after a stored value. It is sought only if zero is the best."""
    x, axis, best = operands[0], node.attrs["axis"], operands[1].at(index)
    none = expr.identity("min", "int64")

    def if_unstored(i: Expr) -> Expr:
        return expr.branch(
            i < x.shape[axis], expr.select(x.has(placed(index, axis, i)), none, expr.cast(i, "int64")), none
        )

    stored = x.combine("min", [axis], index, lambda at, element: position_if_extreme(element, best, at[axis]))
    gap = expr.minimum(
        if_unstored(as_index(0)), x.combine("min", [axis], index, lambda at, _: if_unstored(at[axis] + 1))
    )
    return expr.minimum(stored, expr.branch(expr.equal(best, 0), gap, none))


def _uniform(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """SplitMix64's output function, on a counter that starts from the seed and the stream."""

    def mixed(z: Expr) -> Expr:
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    start = mixed(expr.cast(operands[0].at((as_index(0),)), "uint64") + node.attrs["stream"])
    bits = mixed(start + expr.cast(expr.offset(node.shape, index), "uint64") * 0x9E3779B97F4A7C15)
    kept, carrier = (24, "int32") if node.dtype == "float32" else (53, "int64")
    return expr.cast(expr.cast(bits >> (64 - kept), carrier), node.dtype) * 2.0**-kept


def _is_id(ids: Value, index: Index) -> Expr:
    return expr.equal(as_index(ids.at(index[:-1])), index[-1])


ELEMENTS: dict[str, Callable[[Node, Sequence[Value], Index, Pattern | None], Expr]] = {
    "map": _map,
    "reduce": _reduce,
    "reshape": _reshape,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "take": _take,
    "segment_sum": _segment_sum,
    "matmul": _matmul,
    "uniform": _uniform,
    "transpose": lambda n, xs, i, _: xs[0].at([i[n.attrs["axes"].index(k)] for k in range(len(i))]),
    "pick": lambda n, xs, i, _: xs[0].at((*i, as_index(xs[1].at(i)))),
    "take_along": lambda n, xs, i, _: xs[0].at((*i[:-1], as_index(xs[1].at(i)))),
    "largest_term": _largest_term,
    "first_extreme": _first_extreme,
    "place": lambda n, xs, i, p: _only_where(_is_id(xs[1], i) if p is None else TRUE, xs[0].at(i[:-1])),
    "one_hot": lambda n, xs, i, _: _is_id(xs[0], i),
    "iota": lambda n, xs, i, _: i[0],
    "empty": lambda n, xs, i, _: expr.const(0, n.dtype),
    "stored": lambda n, xs, i, _: xs[0].has(i),
    "convert": lambda n, xs, i, _: xs[0].at(i),
}
