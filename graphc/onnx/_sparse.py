"""Each core operation with a sparse operand or result. The result stores what it does in graphc."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from graphc.onnx import _arrays as arrays
from graphc.onnx import _dense, _products
from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._scalars import evaluate
from graphc.onnx._values import (
    Coordinates,
    Value,
    chosen,
    coordinates_of,
    dense,
    flipped,
    from_elements,
    has,
    keys_of,
    merged,
    read,
    some_rows,
    spread,
    whole,
)
from graphc.passes.ir import algebra
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import SPARSE_AXES, Storage
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape


def axes_of(storage: Storage) -> tuple[int, ...]:
    return tuple(sorted(SPARSE_AXES[storage.layout]))


def _ones(x: Value, dtype: str) -> Value:
    return Value(x.shape, arrays.full(x.values.graph, x.stored_shape(), 1, dtype), x.coordinates)


def _union(shape: Shape, axes: tuple[int, ...], members: Sequence[Value]) -> Coordinates:
    if all(x.axes == axes and x.coordinates == members[0].coordinates for x in members):
        return members[0].coordinates
    keys = [keys_of(shape, spread(replace(x, shape=shape), axes).coordinates) for x in members]
    return coordinates_of(shape, axes, arrays.distinct(arrays.concat(keys))[0])


def _broadcast(at: Coordinates, x: Value, shape: Shape) -> Coordinates:
    return {k: places * 0 if x.shape[k] == 1 != shape[k] else places for k, places in at.items()}


def _pattern_of_map(node: Node, storage: Storage, operands: Sequence[Value]) -> Coordinates:
    members, axes = [operands[k] for k in storage.causes], axes_of(storage)
    if storage.joins == "union":
        return _union(node.shape, axes, members)
    at = members[0].coordinates
    for x in members[1:]:
        if set(x.axes) <= set(axes) and (stored := has(x, _broadcast(at, x, node.shape))) is not None:
            kept = arrays.positions_of(arrays.flat(stored))
            at = {k: places[kept] for k, places in at.items()}
    return at


def _map(g: Graph, node: Node, storage: Storage, *operands: Value) -> Value:
    function = node.attrs["function"]
    zeroing = [x for k, x in enumerate(operands) if x.axes and algebra.vanishes(function, [k])]
    if storage.layout == "dense":
        result = dense(node.shape, _dense.RULES["map"](g, node, *map(whole, operands)))
        masks: list[Tensor | None] = [whole(_ones(x, "int32")) > 0 for x in zeroing]
    else:
        at = _pattern_of_map(node, storage, operands)
        result = Value(
            node.shape, evaluate(g, function, [read(x, _broadcast(at, x, node.shape)) for x in operands]), at
        )
        result = replace(result, values=arrays.expand(result.values, result.stored_shape()))
        masks = [has(x, _broadcast(at, x, node.shape)) for x in zeroing]
    for mask in filter(None, masks):  # an unstored zero gives zero even against a NaN
        result = replace(result, values=mask.where(result.values, 0))
    return result


def _reduce(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    op, axes = node.attrs["combine"], node.attrs["axes"]
    values = arrays.reduce(op, x.values, [1 + j for j, k in enumerate(x.inner) if k in axes])
    if storage.layout != "dense":
        return Value(node.shape, values, x.coordinates)
    left = [k for k in x.axes if k not in axes]
    groups, height = (x.coordinates[left[0]], x.shape[left[0]]) if left else (x.coordinates[x.axes[0]] * 0, 1)
    total = arrays.scatter(op, values, groups, [height, *(node.shape[k] for k in x.inner)])
    if op != "add":
        counts = arrays.scatter("add", arrays.expand_like(g.constant(1), groups), groups, [height])
        counts, every = arrays.column(counts, 1 + len(x.inner)), expr.product(x.shape[k] for k in x.axes if k in axes)
        if node.attrs.get("stored"):
            total = (counts > 0).where(total, 0)
        else:
            total = counts.equals(arrays.scalar(g, every)).where(
                total, total.minimum(0) if op == "min" else total.maximum(0)
            )
    return dense(node.shape, arrays.reshape(total, node.shape))


def _first_extreme(g: Graph, node: Node, storage: Storage, x: Value, best: Value) -> Value:
    """The first unstored zero is at the start, or right after a stored value. It counts only if zero is the best."""
    axis, none = node.attrs["axis"], arrays.END
    across = [k for k in x.axes if k != axis]
    groups, height = (x.coordinates[across[0]], x.shape[across[0]]) if across else (x.coordinates[axis] * 0, 1)
    shape, places = [height, *(x.shape[k] for k in x.inner)], x.coordinates[axis]
    extremes = arrays.reshape(whole(best), shape)
    is_best = x.values.equals(extremes[groups]) | ~x.values.equals(x.values)
    stored = arrays.scatter("min", is_best.where(arrays.column(places, len(shape)), none), groups, shape)

    lines = arrays.arange(g, height)
    groups, places = arrays.concat([lines, groups]), arrays.concat([lines * 0, places + 1])
    inside = places < arrays.scalar(g, x.shape[axis])
    taken = has(x, {k: inside.where(places, 0) if k == axis else groups for k in x.axes})
    free = (inside & ~arrays.flat(taken)).where(places, none) if taken else arrays.expand_like(g.constant(none), places)
    gap = extremes.equals(0).where(arrays.column(arrays.scatter("min", free, groups, [height]), len(shape)), none)
    return dense(node.shape, arrays.reshape(stored.minimum(gap), node.shape))


def _elements(x: Value) -> tuple[Tensor, Tensor]:
    """The position in C order of each stored element, and its value."""
    if x.axes == (0,):
        shape = x.shape[0], expr.product(x.shape[1:])
        x = Value(shape, x.values, x.coordinates)
    x = spread(x, (0, 1))
    return keys_of(x.shape, x.coordinates), x.values


def _reshape(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    if storage.layout == "dense":
        return dense(node.shape, arrays.reshape(whole(x), node.shape))
    if x.axes == axes_of(storage) == (0,) and x.shape[0] == node.shape[0]:
        return Value(node.shape, arrays.reshape(x.values, [x.count, *node.shape[1:]]), x.coordinates)
    return from_elements(node.shape, axes_of(storage), *_elements(x))


def _transpose(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    if node.ndim > 2:
        return Value(node.shape, arrays.transpose(x.values, node.attrs["axes"]), x.coordinates)
    return merged(flipped(x)) if len(x.axes) == 2 else flipped(x)


def _slice(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    axis, step = node.attrs["axis"], node.attrs["step"]
    if axis not in x.axes:
        return Value(node.shape, _dense.sliced(g, node, x.values, 1 + x.inner.index(axis)), x.coordinates)
    distance = (x.coordinates[axis] - arrays.scalar(g, node.attrs["start"])) * (1 if step > 0 else -1)
    places = distance // abs(step)
    inside = (distance >= 0) & (distance % abs(step)).equals(0) & (places < arrays.scalar(g, node.shape[axis]))
    result = chosen(Value(node.shape, x.values, {**x.coordinates, axis: places}), inside)
    return result if step > 0 else merged(result)


def _pad(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    axis = node.attrs["axis"]
    x = x if x.axes else spread(x, (0,))
    if axis not in x.axes:
        return Value(
            node.shape, _dense.padded(g, node, x.values, 1 + x.inner.index(axis), x.stored_shape()), x.coordinates
        )
    return merged(Value(node.shape, x.values, {**x.coordinates, axis: _dense.stepped(g, node, x.coordinates[axis])}))


def _concat(g: Graph, node: Node, storage: Storage, *parts: Value) -> Value:
    axis, axes = node.attrs["axis"], axes_of(storage)
    if axis not in axes:
        at = _union(node.shape, axes, parts)
        return Value(node.shape, arrays.concat([read(x, at) for x in parts], max(axis, 1)), at)
    listed = [spread(x, axes) for x in parts]
    starts = [arrays.scalar(g, sum(x.shape[axis] for x in parts[:k])) for k in range(len(parts))]
    moved = [{**x.coordinates, axis: x.coordinates[axis] + start} for x, start in zip(listed, starts, strict=True)]
    at = {k: arrays.concat([places[k] for places in moved]) for k in axes}
    return merged(Value(node.shape, arrays.concat([x.values for x in listed]), at))


def _take(g: Graph, node: Node, storage: Storage, x: Value, ids: Value) -> Value:
    if storage.layout == "dense" and x.whole is not None:
        return dense(node.shape, x.whole[ids.values])
    rows = arrays.flat(_dense.within(ids.values, x.shape[0]))
    if storage.layout == "dense":
        return dense(node.shape, arrays.reshape(read(x, {0: rows}), node.shape))
    return some_rows(x, rows, node.shape)


def _picked(g: Graph, node: Node, storage: Storage, x: Value, ids: Value) -> Value:
    """Serves `pick` and `take_along`, whose ids differ only by a last axis."""
    width, count = x.shape[-1], expr.product(x.shape[:-1])
    each = node.shape[-1] if node.op == "take_along" else 1
    starts = arrays.column(arrays.arange(g, count), 2) * arrays.scalar(g, width)
    positions = arrays.flat(starts + arrays.reshape(_dense.within(whole(ids), width), [count, each]))
    if not x.axes:
        return dense(node.shape, arrays.reshape(arrays.flat(x.values)[positions], node.shape))
    if len(x.shape) != 2:
        shape = x.shape[0], expr.product(x.shape[1:])
        x = Value(shape, arrays.reshape(x.values, [x.count, shape[1]]), x.coordinates)
    return dense(node.shape, arrays.reshape(read(x, coordinates_of(x.shape, (0, 1), positions)), node.shape))


def _segment_sum(g: Graph, node: Node, storage: Storage, rows: Value, ids: Value) -> Value:
    listed = arrays.reshape(whole(rows), [expr.product(ids.shape), *node.shape[1:]])
    return merged(Value(node.shape, listed, {0: arrays.flat(_dense.within(ids.values, node.shape[0]))}))


def _place(g: Graph, node: Node, storage: Storage, x: Value, ids: Value) -> Value:
    if storage.layout == "dense":
        return dense(node.shape, _dense.RULES["place"](g, node, whole(x), ids.values))
    at = {0: arrays.arange(g, node.shape[0]), 1: _dense.within(ids.values, node.shape[1])}
    return Value(node.shape, whole(x), at)


def _empty(g: Graph, node: Node, storage: Storage, *like: Value) -> Value:
    axes = axes_of(storage)
    inner = [n for k, n in enumerate(node.shape) if k not in axes]
    return Value(node.shape, arrays.full(g, [0, *inner], 0, node.dtype), dict.fromkeys(axes, g.constant([])))


def _convert(g: Graph, node: Node, storage: Storage, x: Value) -> Value:
    axes = axes_of(storage)
    if not axes:
        return dense(node.shape, whole(x))
    if x.axes == axes:
        return x
    if x.axes == (0, 1):
        return from_elements(node.shape, axes, *_elements(x))
    if x.axes and axes == (0,):
        return spread(dense(node.shape, whole(x)), axes)
    listed = spread(x, axes)
    if not node.attrs.get("whole"):
        nonzeros = arrays.reduce("max", (~listed.values.equals(0)).cast("int32"), range(1, 1 + len(listed.inner)))
        listed = chosen(listed, arrays.flat(nonzeros) > 0)
    return merged(listed) if x.axes == (1,) else listed


RULES: dict[str, Callable[..., Value]] = {
    "map": _map,
    "reduce": _reduce,
    "first_extreme": _first_extreme,
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "pad": _pad,
    "concat": _concat,
    "take": _take,
    "pick": _picked,
    "take_along": _picked,
    "segment_sum": _segment_sum,
    "place": _place,
    "empty": _empty,
    "convert": _convert,
    "matmul": _products.matmul,
    "largest_term": _products.largest_term,
    "stored": lambda g, node, storage, x: _ones(x, node.dtype),
    "refuse": lambda g, node, storage, x: Value(x.shape, _dense.refuse(g, node, x.values), x.coordinates),
}
