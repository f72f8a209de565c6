"""Views, and the other operators whose shapes alone say where each element goes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axes_of, axis_of, move_axis
from graphc.runtime.errors import IdError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, equal, maximum, minimum, select
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    axes,
    axis,
    flat,
    mapped,
    positions,
    promoted,
    resized,
    size,
    sizes,
    where,
)
from graphc.torch._aten.rules.creation import filled
from graphc.torch._aten.rules.sizes import larger, smaller
from graphc.torch._aten.table import rule

_NO_END = 2**62  # export writes the largest int64 for a slice with no end


@rule("view.default", "reshape", "_unsafe_view", "view_copy.default")
def view(x: Node, shape: Sequence[Dim]) -> Node:
    return core.reshape(x, _inferred(sizes(shape), expr.product(x.shape)))


def _inferred(shape: Sequence[Dim], count: Dim) -> list[Dim]:
    known = expr.product(n for n in shape if n != -1)
    return [expr.as_dim(expr.as_index(count) // known) if n == -1 else n for n in shape]


@rule("flatten.using_ints")
def flatten(x: Node, start: int, end: int) -> Node:
    first, last = axis(x, start), axis(x, end) + 1
    return core.reshape(x, [*x.shape[:first], expr.product(x.shape[first:last]), *x.shape[last:]])


@rule("unflatten.int")
def unflatten(x: Node, dim: int, shape: Sequence[Dim]) -> Node:
    k = axis(x, dim)
    return core.reshape(x, resized(x.shape, k, *_inferred(sizes(shape), x.shape[k])))


@rule("unsqueeze")
def unsqueeze(x: Node, dim: int) -> Node:
    k = axis_of(x.shape, dim, added=1)
    return core.reshape(x, [*x.shape[:k], 1, *x.shape[k:]])


@rule("squeeze", "prims.squeeze")
def squeeze(x: Node, dim: int | Sequence[int] | None = None) -> Node:
    named = [] if dim == () else axes(x, dim)
    ones = [k for k in named if not dims.found_sizes(x.shape[k]) and dims.same(x.shape[k], 1)]
    return core.reshape(x, [n for k, n in enumerate(x.shape) if k not in ones])


@rule("expand", "broadcast_to")
def expand(x: Node, shape: Sequence[Dim]) -> Node:
    old = (1,) * (len(shape) - x.ndim) + x.shape
    return core.broadcast(x, [m if n == -1 else n for m, n in zip(old, sizes(shape), strict=True)])


@rule("broadcast_tensors")
def broadcast_tensors(tensors: Sequence[Node]) -> list[Node]:
    shape = core.broadcast_shape(*(x.shape for x in tensors))
    return [core.broadcast(x, shape) for x in tensors]


@rule("prims.broadcast_in_dim")
def broadcast_in_dim(x: Node, shape: Sequence[Dim], places: Sequence[int]) -> Node:
    lengths = dict(zip(places, x.shape, strict=True))
    return core.broadcast(core.reshape(x, [lengths.get(k, 1) for k in range(len(shape))]), sizes(shape))


@rule("transpose.int", "transpose.default", "swapaxes", "swapdims")
def transpose(x: Node, first: int, second: int) -> Node:
    swapped = {axis(x, first): axis(x, second), axis(x, second): axis(x, first)}
    return core.transpose(x, [swapped.get(k, k) for k in range(x.ndim)])


rule("view_as", "reshape_as")(lambda x, other: core.reshape(x, other.shape))
rule("expand_as")(lambda x, other: core.broadcast(x, other.shape))
rule("ravel")(flat)
rule("permute")(lambda x, order: core.transpose(x, axes_of(x.shape, order)))
rule("t", "numpy_T")(lambda x: core.transpose(x))
rule("mT")(lambda x: transpose(x, -2, -1))
rule("movedim.int", "moveaxis.int")(lambda x, source, target: move_axis(x, axis(x, source), axis(x, target)))


def _bound(index: Dim, length: Dim) -> Expr:
    """One end of a slice, by Python's rules."""
    at, n = expr.as_index(index), expr.as_index(length)
    if index == 0 or (isinstance(index, int) and index >= _NO_END):
        return at if index == 0 else n
    if not dims.found_sizes(at) and dims.holds(at < 0):
        return larger(at + n, expr.as_index(0))
    return smaller(at, n)


def _is_table(x: Node) -> bool:
    """A part of a table is a lookup, and gives it a row-sparse gradient. A part of the batch is not."""
    return x.ndim > 1 and all(isinstance(n, int) for n in x.shape)


@rule("slice.Tensor", "slice_copy")
def slice_(x: Node, dim: int, start: Dim | Node | None, end: Dim | Node | None, step: int = 1) -> Node:
    k = axis(x, dim)
    start, end = 0 if start is None else start, _NO_END if end is None else end
    if isinstance(start, Node) or isinstance(end, Node):
        return _slice_at_values(x, k, start, end, step)
    first, last = _bound(start, x.shape[k]), _bound(end, x.shape[k])
    span = last if start == 0 else larger(last - first, expr.as_index(0))
    return core.slice_axis(x, k, first, (span + step - 1) // step if step > 1 else span, step, _is_table(x))


def _slice_at_values(x: Node, k: int, start: Operand, end: Operand, step: int) -> Node:
    """A slice whose ends are read from tensors is a selection."""

    def inside(i: Expr, first: Expr, last: Expr, n: Expr) -> Expr:
        first, last = (select(at < 0, maximum(at + n, 0), at) for at in (first, last))
        return (i >= first) & (i < last) & equal((i - first) % step, 0)

    chosen = mode.selection(mapped(inside, core.iota(x.shape[k]), start, end, x.shape[k]))
    return move_axis(chosen.of(move_axis(x, k, 0)), 0, k)


@rule("select.int", "select_copy")
def select_(x: Node, dim: int, index: Dim | Node) -> Node:
    k = axis(x, dim)
    if isinstance(index, Node) or dims.found_sizes(x.shape[k]):
        return core.take(x, as_node(index, "int64"), k, "python")
    at = index + x.shape[k] if dims.holds(index < 0) else index
    if not (dims.holds(at >= 0) and dims.holds(at < x.shape[k])):
        raise IdError(f"index {expr.hint(index)} is out of range for axis {k} of shape {dims.concrete(x.shape)}")
    return core.reshape(core.slice_axis(x, k, at, 1, lookup=_is_table(x)), resized(x.shape, k))


@rule("narrow.default")
def narrow(x: Node, dim: int, start: Dim, length: Dim) -> Node:
    first = _bound(size(start), x.shape[axis(x, dim)])
    return slice_(x, dim, first, first + size(length))


@rule("split_with_sizes", "split.sizes", "unsafe_split_with_sizes")
def split_with_sizes(x: Node, lengths: Sequence[Dim], dim: int) -> list[Node]:
    k, starts = axis(x, dim), list(itertools.accumulate(sizes(lengths), initial=0))
    if not dims.same(expr.as_dim(starts[-1]), x.shape[k]):
        raise ShapeError(
            f"parts of {dims.concrete(tuple(lengths))} do not make up axis {k} of {dims.concrete(x.shape)}"
        )
    return [core.slice_axis(x, k, start, n, lookup=False) for start, n in zip(starts, lengths, strict=False)]


@rule("split.Tensor", "unsafe_split")
def split(x: Node, length: Dim, dim: int) -> list[Node]:
    lengths, rest = [], x.shape[axis(x, dim)]
    while dims.holds(rest > size(length)):
        lengths.append(length)
        rest = rest - length
    return split_with_sizes(x, [*lengths, rest], dim)


@rule("chunk", "unsafe_chunk")
def chunk(x: Node, count: int, dim: int) -> list[Node]:
    n = expr.as_index(x.shape[axis(x, dim)])
    if dims.same(n // count * count, n):
        return split_with_sizes(x, [n // count] * count, dim)
    return split(x, expr.as_dim((n + count - 1) // count), dim)


@rule("unbind.int")
def unbind(x: Node, dim: int) -> list[Node]:
    k = axis(x, dim)
    return [core.reshape(part, resized(x.shape, k)) for part in split_with_sizes(x, [1] * expr.hint(x.shape[k]), k)]


@rule("cat", "concat", "concatenate")
def cat(tensors: Sequence[Node], dim: int) -> Node:
    """An empty vector may be joined to anything."""
    dtype, parts = promoted(*tensors), [x for x in tensors if x.shape != (0,)] or tensors
    k = axis(parts[0], dim)
    return core.concat([as_node(x, dtype) for x in [x for x in parts if x.shape[k] != 0] or parts[:1]], k)


@rule("stack")
def stack(tensors: Sequence[Node], dim: int) -> Node:
    return cat([unsqueeze(x, dim) for x in tensors], dim)


@rule("repeat")
def repeat(x: Node, counts: Sequence[Dim]) -> Node:
    pairs = list(zip(sizes(counts), (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    wide = [length for count, n in pairs for length in (count, n) if length != 1]
    narrow = [m for count, n in pairs for length, m in ((count, 1), (n, n)) if length != 1]
    return core.reshape(core.broadcast(core.reshape(x, narrow), wide), [count * n for count, n in pairs])


rule("tile")(lambda x, counts: repeat(x, (1,) * (x.ndim - len(counts)) + counts))


@rule("repeat_interleave.self_int")
def repeat_each(x: Node, count: Dim, dim: int | None, *, output_size: Dim | None) -> Node:
    x, k = (flat(x), 0) if dim is None else (x, axis(x, dim))
    wide = core.broadcast(unsqueeze(x, k + 1), resized(x.shape, k, x.shape[k], size(count)))
    return core.reshape(wide, resized(x.shape, k, x.shape[k] * count))


@rule("flip", "prims.rev")
def flip(x: Node, named: Sequence[int]) -> Node:
    for k in axes(x, named) if named else ():
        x = core.slice_axis(x, k, x.shape[k] - 1, x.shape[k], -1, lookup=False)
    return x


@rule("roll")
def roll(x: Node, shifts: Sequence[Dim], named: Sequence[int]) -> Node:
    if not named:
        return core.reshape(roll(flat(x), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, named, strict=True):
        k = axis(x, dim)
        x = core.take(x, mapped(lambda i, s, n: (i - s) % n, core.iota(x.shape[k]), shift, x.shape[k]), k)
    return x


@rule("diagonal.default")
def diagonal(x: Node, offset: int, first: int, second: int) -> Node:
    i, j = axis(x, first), axis(x, second)
    matrices = core.transpose(x, [*(k for k in range(x.ndim) if k not in (i, j)), i, j])
    *stack, height, width = matrices.shape
    top, left = max(0, -offset), max(0, offset)
    length = larger(smaller(expr.as_index(height - top), expr.as_index(width - left)), expr.as_index(0))
    runs = core.reshape(matrices, [*stack, height * width])
    if isinstance(width, int):
        return core.slice_axis(runs, len(stack), top * width + left, length, width + 1, lookup=False)
    ids = mapped(lambda d, n: (d + top) * n + d + left, core.iota(expr.as_dim(length)), width)
    return core.take(runs, ids, len(stack))


@rule("unfold")
def unfold(x: Node, dim: int, window: Dim, step: int) -> Node:
    k = axis(x, dim)
    shape = [expr.as_dim(expr.as_index(x.shape[k] - size(window)) // step + 1), window]
    windows = core.take(x, mapped(lambda i, j: i * step + j, positions(shape, 0), positions(shape, 1)), k)
    return move_axis(windows, k + 1, x.ndim)


def with_slice(x: Node, part: Node, k: int, start: Dim, step: int) -> Node:
    """`x` with `part` in place of its slice from `start` along axis `k`."""
    if step == 1:
        end = start + part.shape[k]
        before, after = (core.slice_axis(x, k, at, n, lookup=False) for at, n in ((0, start), (end, x.shape[k] - end)))
        return cat([before, part, after], k)
    inside = core.full(resized([1] * x.ndim, k, part.shape[k]), 1, "int32")
    mask, values = (core.pad(y, k, start, x.shape[k], step, False) for y in (inside, part))
    return where(core.cast(mask, "bool"), values, x)


@rule("slice_scatter")
def slice_scatter(x: Node, part: Node, dim: int, start: Dim | None, end: Dim | None, step: int) -> Node:
    k = axis(x, dim)
    return with_slice(x, as_node(part, x.dtype), k, expr.as_dim(_bound(size(start or 0), x.shape[k])), step)


rule("select_scatter")(lambda x, part, dim, index: slice_scatter(x, unsqueeze(part, dim), dim, index, None, 1))

# For each way to pad: where the element at i comes from, in an axis of length n.
_SOURCES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "replicate": lambda i, n: minimum(maximum(i, 0), n - 1),
    "reflect": lambda i, n: n - 1 - abs(n - 1 - abs(i)),
    "circular": lambda i, n: i % n,
}


@rule("pad")
def pad(x: Node, widths: Sequence[Dim], how: str, value: Operand | None) -> Node:
    for k, before, after in zip(reversed(range(x.ndim)), sizes(widths[::2]), sizes(widths[1::2]), strict=False):
        n = x.shape[k]
        if how != "constant":
            ids = mapped(lambda i, m, first: _SOURCES[how](i - first, m), core.iota(n + before + after), n, before)
            x = core.take(x, ids, k)
            continue
        ends = [expr.as_dim(larger(expr.as_index(m), expr.as_index(0))) for m in (before, after)]
        kept = core.slice_axis(x, k, ends[0] - before, n + before + after - ends[0] - ends[1], lookup=False)
        first, last = (filled(resized(x.shape, k, m), value or 0, x.dtype) for m in ends)
        x = cat([first, kept, last], k)
    return x


rule("constant_pad_nd")(lambda x, widths, value: pad(x, widths, "constant", value))
