"""Whole-array steps that the rules share, on shapes whose lengths may be known only when the model runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._scalars import evaluate
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr

Length: TypeAlias = "int | Expr | Tensor"
END = 2**63 - 1


def scalar(g: Graph, n: Length) -> Tensor:
    return n if isinstance(n, Tensor) else evaluate(g, expr.as_index(n))


def vector(g: Graph, lengths: Sequence[Length]) -> Tensor:
    if all(isinstance(n, int) for n in lengths):
        return g.constant(lengths)
    return concat([g.constant([n]) if isinstance(n, int) else with_axes(scalar(g, n), [0]) for n in lengths])


def length(x: Tensor, axis: int = 0) -> Tensor:
    return x.graph.op("Shape", x, dtype="int64")[axis]


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return parts[0].graph.op("Concat", *parts, axis=axis)


def with_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.graph.op("Unsqueeze", x, x.graph.constant(list(axes))) if axes else x


def column(x: Tensor, ndim: int) -> Tensor:
    """A vector, with the axes that make it broadcast over the rows of an array of that rank."""
    return with_axes(x, range(1, ndim))


def reshape(x: Tensor, shape: Sequence[Length]) -> Tensor:
    known = [n for n in shape if isinstance(n, int)]
    if len(known) >= len(shape) - 1 and all(known):
        return x.graph.op("Reshape", x, x.graph.constant([n if isinstance(n, int) else -1 for n in shape]))
    return x.graph.op("Reshape", x, vector(x.graph, shape), allowzero=1)


def flat(x: Tensor) -> Tensor:
    return reshape(x, [-1])


def transpose(x: Tensor, axes: Sequence[int] = (1, 0)) -> Tensor:
    return x if list(axes) == sorted(axes) else x.graph.op("Transpose", x, perm=tuple(axes))


def expand(x: Tensor, shape: Sequence[Length]) -> Tensor:
    return x.graph.op("Expand", x, vector(x.graph, shape))


def expand_like(x: Tensor, other: Tensor) -> Tensor:
    return x.graph.op("Expand", x, x.graph.op("Shape", other, dtype="int64"))


def full(g: Graph, shape: Sequence[Length], value: float, dtype: str) -> Tensor:
    return expand(g.constant(value, dtype), shape)


def arange(g: Graph, n: Length) -> Tensor:
    return g.op("Range", 0, scalar(g, n), 1)


def part(x: Tensor, start: Length, stop: Length, axis: int = 0) -> Tensor:
    return x.graph.op("Slice", x, *(vector(x.graph, [n]) for n in (start, stop, axis)))


def prefix_sums(x: Tensor, axis: int = 0) -> Tensor:
    return x.graph.op("CumSum", x, x.graph.constant(axis))


def positions_of(chosen: Tensor) -> Tensor:
    """Where a vector of booleans is true."""
    return flat(chosen.graph.op("NonZero", chosen, dtype="int64"))


def widened(x: Tensor) -> Tensor:
    """ONNX has neither sums nor products of bytes."""
    return x.cast("int32") if x.dtype in ("int8", "uint8", "bool") else x


def _exact_sum(x: Tensor, axis: int) -> Tensor:
    """ONNX Runtime's ReduceSum adds integers as floats. The last prefix sum keeps all their digits."""
    g = x.graph
    return part(prefix_sums(g.op("Pad", x, g.constant([1, 0]), 0, g.constant([axis])), axis), -1, END, axis)


def reduce(op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    """As `core.combine`. ONNX does not say whether an extreme passes over a NaN, so that is seen to here."""
    if not axes:
        return x
    if x.dtype == "bool":  # by counting, which is right for an empty axis too
        count = reduce("add", (~x if op == "min" else x).cast("int64"), axes)
        return count.equals(0) if op == "min" else count > 0
    if op == "add" and x.dtype not in FLOATS:
        return functools.reduce(_exact_sum, axes, widened(x)).cast(x.dtype)
    g, kind = x.graph, {"add": "ReduceSum", "min": "ReduceMin", "max": "ReduceMax"}[op]
    result = g.op(kind, widened(x), g.constant(list(axes))).cast(x.dtype)
    if op == "add" or x.dtype not in FLOATS:
        return result
    return (reduce("max", g.op("IsNaN", x).cast("int32"), axes) > 0).where(math.nan, result)


def scatter(op: str, rows: Tensor, ids: Tensor, shape: Sequence[Length]) -> Tensor:
    """An array of that shape, of which each row combines the `rows` that have its id.

    ScatterND would need fewer indices, but a runtime may give rows with equal ids to different threads.
    """
    if rows.dtype == "bool":  # ONNX Runtime combines no bools
        count = scatter("add", (~rows if op == "min" else rows).cast("int64"), ids, shape)
        return count.equals(0) if op == "min" else count > 0
    g, places = rows.graph, expand_like(column(ids, len(shape)), rows)
    start = full(g, shape, expr.identity(op, rows.dtype).value, rows.dtype)
    result = g.op("ScatterElements", start, places, rows, reduction=op)
    if op == "add" or rows.dtype not in FLOATS:
        return result
    return (scatter("add", g.op("IsNaN", rows).cast("int32"), ids, shape) > 0).where(math.nan, result)


def owners(ends: Tensor, total: Tensor) -> Tensor:
    """For runs that lie one after the other and end at those positions, the run of each of their `total` places."""
    marks = scatter("add", expand_like(ends.graph.constant(1), ends), ends, [total + 1])
    return part(prefix_sums(marks), 0, total)


def distinct(keys: Tensor) -> tuple[Tensor, ...]:
    """The distinct keys in order, where each first occurs, which of them each key is, and how often each occurs."""
    return keys.graph.several("Unique", [keys], ["int64"] * 4)


def bisect(keys: Tensor, count: Length, most: int, wanted: Tensor) -> Tensor:
    """The position of the last key that is at most each wanted one, among the sorted `keys[1 : count + 1]`, or 0.

    ONNX has no search, so this is one of a fixed number of steps, which serve up to `most` keys.
    """
    g = keys.graph
    found = expand_like(g.constant(0), wanted)
    for bit in reversed(range(most.bit_length())):
        probe = (found + (1 << bit)).minimum(scalar(g, count))
        found = (keys[probe] <= wanted).where(probe, found)
    return found


def unless(x: Tensor, refused: Tensor, problem: str) -> Tensor:
    """`x`, but the run fails if any of `refused` is true, in a node that is named after the problem.

    ONNX has no assertion. A lookup out of range is an error, and serves as one.
    """
    g, scope = x.graph, x.graph.scope
    count = g.op("ReduceSum", refused.cast("int64"), keepdims=0)
    g.scope = f"{scope}: {problem}"
    one = g.constant([1], x.dtype)[count]
    g.scope = scope
    return x & one if x.dtype == "bool" else x * one
