"""The operations that give elements other places, which the shapes alone decide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphc.passes.buffers import merges, moves
from graphc.passes.buffers.patterns import Entries, Listing, Pattern, RowMask, piecewise
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value, placed
from graphc.passes.ir import core, dims
from graphc.passes.ir.heights import RANGE
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    FLIPPED,
    SPARSE_AXES,
    Storage,
    densifying,
    kept,
    like,
    sparse_operands,
    united,
)
from graphc.passes.operations.record import Gradients, Link, Split, operation, tied
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape, as_index


def _reshape_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    layout, old = operands[0].layout, node.inputs[0].shape
    if all(n == 1 for n in node.shape) and (layout != "rows" or not node.ndim):
        return Storage("dense", "it is a single number", (0,))
    if layout == "rows" and (node.shape[0] != 1 or old[0] == 1):
        return Storage("rows", "a reshape only moves rows", (0,))
    if node.ndim == 1:
        return Storage("rows", "each stored value becomes a row", (0,))
    if node.ndim == 2:
        return Storage("cols" if layout == "rows" else "csr", "a reshape only moves the stored values", (0,))
    return densifying(operands, f"no sparse type holds the stored values in {node.ndim} dimensions", "convert")


def _reshape_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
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


def _any_of_rows(mask: RowMask, first: Expr, count: Dim, width: Dim) -> Expr:
    """Whether any of `count` consecutive elements, from position `first`, lies in a stored row of that width."""
    if isinstance(count, int) and isinstance(width, int) and count and width % count == 0:
        return mask.present(first // width)
    row = expr.var(as_index(count) // width + 2, "row")
    start = first // width
    stop = (first + count + width - 1) // width - start
    return expr.reduce("max", row, 0, stop, expr.cast(mask.present(start + row), "int32")) > 0


def _reshape_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    [x], axes = operands, SPARSE_AXES[storage.layout]
    if x.layout == storage.layout == "rows":
        if x.shape[0] == node.shape[0]:
            return x.stored
        old, new = expr.product(x.shape[1:]), expr.product(node.shape[1:])
        if isinstance(mask := x.pattern, RowMask):
            return RowMask(supports.builder, node.shape[0], lambda row: _any_of_rows(mask, row * new, new, old))
        rows = x.stored.listed()
        even = isinstance(old, int) and isinstance(new, int) and old * new > 0 and old % new == 0
        most = old // new if even else as_index(old) // new + 2  # new rows that one old row can reach

        def reached(j: Expr) -> Expr:
            return rows.coordinates(j // most)[0] * old // new + j % most

        def overlaps(j: Expr) -> Expr:
            return reached(j) * new < (rows.coordinates(j // most)[0] + 1) * old

        listing = Listing(rows.count * most, lambda j: (reached(j),), None if even else overlaps)
        return supports.build("rows", node.shape, [listing], canonical=even)
    count, coordinates, _ = x.listing(range(len(x.shape)))

    def moved(j: Expr) -> Index:
        index = expr.unravel(node.shape, expr.offset(x.shape, coordinates(j)))
        return tuple(index[k] for k in axes)

    return supports.build(storage.layout, node.shape, [Listing(count, moved)], canonical=x.layout in ("rows", "csr"))


def _reshape_splits(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    before = {expr.product(node.shape[:k]): k for k in range(node.ndim) if node.shape[k] != 1}
    return (Split(before[n], (k,)) for k in range(len(shapes[0])) if (n := expr.product(shapes[0][:k])) in before)


def _same_range(node: Node) -> Iterator[Link]:
    return (((x, RANGE), (node, RANGE)) for x in node.inputs if node.dtype == "int64")


def _reshape_links(node: Node) -> Iterator[Link]:
    """Within each run of axes that holds the same elements before and after, the longest takes the growth."""
    yield from _same_range(node)
    [x] = node.inputs
    old, new = ([(n, k) for k, n in enumerate(dims.concrete(y.shape)) if n != 1] for y in (x, node))
    while old and new:
        a = b = 1
        while (left := expr.product(n for n, _ in old[:a])) != (right := expr.product(n for n, _ in new[:b])):
            if a + b >= len(old) + len(new):
                break
            a, b = (a + 1, b) if b == len(new) or (a < len(old) and left < right) else (a, b + 1)
        yield (x, max(old[:a])[1]), (node, max(new[:b])[1])
        old, new = old[a:], new[b:]


def _transpose_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    if node.ndim == 2:
        return replace(
            operands[0], layout=FLIPPED[operands[0].layout], why="it is a transpose", causes=(0,), densifies=()
        )
    if node.attrs["axes"][0] == 0:
        return like(operands, 0, "the rows stay in place")
    return densifying(operands, "it moves the sparse axis of an array of more than two dimensions", "first_axis")


def _other_axes(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    return (Split(k, (k,) * len(shapes)) for k in range(node.ndim) if k != node.attrs["axis"])


def _part_links(node: Node) -> Iterator[Link]:
    """A large part of a tall axis is tall, and a few rows of it are not."""
    yield from tied(node)
    if node.op == "concat":
        yield from _same_range(node)
    k = node.attrs["axis"]
    for x in node.inputs:
        shorter, longer = sorted(expr.hint(y.shape[k]) for y in (x, node))
        large = 2 * len(node.inputs) * shorter * abs(node.attrs.get("step", 1)) >= longer
        if large and 1 not in (x.shape[k], node.shape[k]):
            yield (x, k), (node, k)


def _slice_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    axis = node.attrs["axis"]
    return operands[0].at(placed(index, axis, node.attrs["start"] + index[axis] * node.attrs["step"]))


def _slice_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
    if axis not in x.axes:
        return x.stored
    if isinstance(mask := x.pattern, RowMask):
        return RowMask(supports.builder, node.shape[axis], lambda row: mask.present(start + row * step))

    length = node.shape[axis]
    if isinstance(entries := x.pattern, Entries) and axis == x.axes[0]:
        rows = moves.chosen_rows(supports.builder, entries, length, lambda j: start + j * step, entries.count)
        return supports.with_sources(x, *rows)

    def distance(i: Dim) -> Expr:
        return expr.cast(as_index(i - start if step > 0 else start - i), "int64")

    def moved(i: Dim) -> Expr:
        return distance(i) // abs(step)

    def inside(i: Dim) -> Expr:
        return (distance(i) >= 0) & expr.equal(distance(i) % abs(step), 0) & (as_index(moved(i)) < length)

    if isinstance(entries, Entries) and step > 0:
        return supports.with_sources(x, *moves.chosen_columns(supports.builder, entries, length, inside, moved))
    listing = supports.moved(x, x.layout, axis, moved)._replace(
        valid=lambda j: inside(x.listing([axis]).coordinates(j)[0])
    )
    return supports.build(x.layout, node.shape, [listing], canonical=step > 0)


def _slice_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis, start, step, lookup = (node.attrs[key] for key in ("axis", "start", "step", "lookup"))
    return [core.pad(g, axis, start, node.inputs[0].shape[axis], step, lookup)]


def _pad_of_lookup(node: Node, operands: Sequence[Storage]) -> Storage | None:
    if node.attrs["lookup"] and operands[0].layout == "dense":
        return Storage("rows", "only the rows of the slice have a gradient", born_sparse=True)
    return None


def _pad_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
    i, length, zero = index[axis], x.shape[axis], expr.const(0, node.dtype)
    if step == 1:
        inside = expr.branch(i < start + length, x.at(placed(index, axis, i - start)), zero)
        return inside if start == 0 else expr.branch(i < start, zero, inside)
    distance = expr.cast(i - start if step > 0 else start - i, "int64")
    j = as_index(distance // abs(step))
    hit = (distance >= 0) & expr.equal(distance % abs(step), 0) & (j < length)
    return expr.branch(hit, x.at(placed(index, axis, j)), zero)


def _pad_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
    if x.pattern is None:
        listing = Listing(x.shape[0], lambda j: (start + j * step,))
    elif axis in x.axes:
        listing = supports.moved(x, x.layout, axis, lambda i: start + i * step)
    else:
        return x.pattern
    return supports.build(storage.layout, node.shape, [listing], canonical=step > 0)


def _pad_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis = node.attrs["axis"]
    return [core.slice_axis(g, axis, node.attrs["start"], node.inputs[0].shape[axis], node.attrs["step"], False)]


def _concat_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    if len(sparse_operands(operands)) == len(operands):
        return united(operands, range(len(operands)), "all its parts are sparse")
    return densifying(operands, "it joins a sparse part to a dense one", "sparse_parts")


def _concat_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    axis = node.attrs["axis"]
    lengths = [x.shape[axis] for x in operands]
    return piecewise(index[axis], lengths, lambda k, i: operands[k].at(placed(index, axis, i)))


def _concat_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    axis, axes = node.attrs["axis"], SPARSE_AXES[storage.layout]
    if axis not in axes:
        return supports.union(storage.layout, node.shape, operands)
    if axis != axes[0] and all(x.layout == storage.layout for x in operands):
        return supports.with_values(*merges.side_by_side(supports.builder, operands, [x.shape[axis] for x in operands]))
    parts = [x.pattern for x in operands if x.layout == storage.layout and isinstance(x.pattern, Entries)]
    if len(parts) == len(operands):
        return supports.with_values(*moves.stacked(supports.builder, parts, [x.values for x in operands]))
    if len(axes) == 1 and any(isinstance(x.pattern, RowMask) for x in operands):
        lengths = [x.shape[axis] for x in operands]

        def present(row: Expr) -> Expr:
            return piecewise(row, lengths, lambda k, at: operands[k].has([at] * node.ndim))

        return RowMask(supports.builder, node.shape[axis], present)
    listings, start = [], as_index(0)
    for x in operands:
        listings.append(supports.moved(x, storage.layout, axis, start.__add__))
        start = start + x.shape[axis]
    in_order = axis == axes[0] and all(x.layout == storage.layout for x in operands)
    return supports.build(storage.layout, node.shape, listings, canonical=in_order)


def _concat_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis, start, gradients = node.attrs["axis"], expr.as_dim(0), []
    for part in node.inputs:
        gradients.append(core.slice_axis(g, axis, start, part.shape[axis], lookup=False))
        start = start + part.shape[axis]
    return gradients


operation(
    "reshape",
    element=_reshape_element,
    storage=_reshape_storage,
    pattern=_reshape_pattern,
    gradient=lambda node, g, _: [core.reshape(g, node.inputs[0].shape)],
    splits=_reshape_splits,
    links=_reshape_links,
    moves=True,
    linear=True,
)
operation(
    "transpose",
    element=lambda node, operands, index, _: operands[0].at(
        [index[node.attrs["axes"].index(k)] for k in range(node.ndim)]
    ),
    storage=_transpose_storage,
    gradient=lambda node, g, _: [core.transpose(g, [node.attrs["axes"].index(k) for k in range(node.ndim)])],
    splits=lambda node, _: (Split(k, (axis,)) for k, axis in enumerate(node.attrs["axes"])),
    moves=True,
    linear=True,
)
operation(
    "slice",
    element=_slice_element,
    storage=kept("a slice only moves the stored values"),
    pattern=_slice_pattern,
    gradient=_slice_gradient,
    splits=_other_axes,
    links=_part_links,
    moves=True,
    linear=True,
)
operation(
    "pad",
    element=_pad_element,
    storage=kept("a slice only moves the stored values"),
    made_sparse=_pad_of_lookup,
    pattern=_pad_pattern,
    gradient=_pad_gradient,
    splits=_other_axes,
    links=_part_links,
    linear=True,
)
operation(
    "concat",
    element=_concat_element,
    storage=_concat_storage,
    pattern=_concat_pattern,
    gradient=_concat_gradient,
    splits=_other_axes,
    links=_part_links,
)
