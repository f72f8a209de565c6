"""Each core operation on dense arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from graphc.onnx import _arrays as arrays
from graphc.onnx._arrays import Length
from graphc.onnx._graph import Graph, Tensor
from graphc.onnx._scalars import evaluate
from graphc.passes.ir import algebra
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.ir.expr import FLOATS, Dim, Shape


def _map(g: Graph, node: Node, *operands: Tensor) -> Tensor:
    function = node.attrs["function"]
    value, read = evaluate(g, function, operands), [node.inputs[k].shape for k in algebra.arguments(function)]
    covered = read and all(n == 1 or any(shape[k] != 1 for shape in read) for k, n in enumerate(node.shape))
    return value if covered else arrays.expand(value, node.shape)


def stepped(g: Graph, node: Node, places: Tensor) -> Tensor:
    """Where those places of a slice are on the axis that it is cut from."""
    return places * node.attrs["step"] + arrays.scalar(g, node.attrs["start"])


def sliced(g: Graph, node: Node, x: Tensor, axis: int) -> Tensor:
    start, length = node.attrs["start"], node.shape[node.attrs["axis"]]
    if node.attrs["step"] == 1:
        return arrays.part(x, start, start + length, axis)
    return g.op("Gather", x, stepped(g, node, arrays.arange(g, length)), axis=axis)


def padded(g: Graph, node: Node, x: Tensor, axis: int, shape: Sequence[Length]) -> Tensor:
    """`shape` is that of `x`, of which `axis` is the one that the node pads."""
    order = [axis, *(k for k in range(len(shape)) if k != axis)]
    places, length = stepped(g, node, arrays.arange(g, shape[axis])), node.shape[node.attrs["axis"]]
    rows = arrays.scatter("add", arrays.transpose(x, order), places, [length, *(shape[k] for k in order[1:])])
    return arrays.transpose(rows, [order.index(k) for k in range(len(shape))])


def _ids(g: Graph, node: Node, given: Tensor) -> Tensor:
    """A bad id becomes one past the end, on which a lookup fails. Any other reader has to call `within`."""
    length, mode, ids = arrays.scalar(g, node.attrs["length"]), node.attrs["mode"], given.cast("int64")
    if mode == "python":
        ids = (ids < 0).where(ids + length, ids)
    elif mode == "wrap":
        ids = ids % length.maximum(1)
    elif mode == "clip":
        ids = (ids < 0).where(0, (ids < length).where(ids, length - 1))
    if given.dtype in FLOATS:
        exact, whole = EXACT_BELOW[given.dtype], g.op("Floor", given).equals(given)
        small = g.op("Abs", given) < exact
        ids = (whole & (small if mode == "wrap" else small | (length <= exact))).where(ids, length)
        if mode == "clip":  # a float that no integer holds
            ids = (given >= 2.0**63).where(length, ids)
    return (ids < 0).where(length, ids)


def within(ids: Tensor, length: Dim) -> Tensor:
    return arrays.unless(ids, ids >= arrays.scalar(ids.graph, length), "an id is out of range")


def refuse(g: Graph, node: Node, x: Tensor) -> Tensor:
    return arrays.unless(x, evaluate(g, node.attrs["refused"], [x]), node.attrs["advice"])


def _one_hot(g: Graph, node: Node, ids: Tensor) -> Tensor:
    return arrays.with_axes(within(ids, node.shape[-1]), [-1]).equals(arrays.arange(g, node.shape[-1]))


def _along(x: Tensor, positions: Tensor) -> Tensor:
    return x.graph.op("GatherElements", x, positions, axis=-1)


def _pick(g: Graph, node: Node, x: Tensor, ids: Tensor) -> Tensor:
    return g.op("Squeeze", _along(x, arrays.with_axes(ids, [-1])), g.constant([-1]))


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a.graph.op("MatMul", arrays.widened(a), arrays.widened(b)).cast(a.dtype)


def top_positions(x: Tensor, shape: Shape, ascending: bool, excluded: Tensor | None = None) -> Tensor:
    """`shape` is the result's."""
    g, ranked = x.graph, _rankable(x, ascending, excluded)
    rows, k = expr.product(shape[:-1]), arrays.vector(g, shape[-1:])
    matrix = g.op("Flatten", ranked, axis=len(shape) - 1)
    if not isinstance(rows, int) or not rows:  # ONNX Runtime's TopK divides by its number of rows, so it gets one
        missing = arrays.scalar(g, rows).equals(0).cast("int64")
        matrix = g.op("Pad", matrix, arrays.vector(g, [0, 0, missing, 0]))
    found = g.several("TopK", [matrix, k], [x.dtype, "int64"], largest=int(not ascending))[1]
    positions = arrays.reshape(arrays.part(found, 0, rows), shape)
    return positions if excluded is None else _along(excluded, positions).where(-1, positions)


def _rankable(x: Tensor, ascending: bool, excluded: Tensor | None) -> Tensor:
    """ONNX gives NaN no rank and leaves nothing out, so the dtype's extremes are cleared for NaN and the excluded."""
    g, worst = x.graph, expr.identity("min" if ascending else "max", x.dtype).value
    if x.dtype in FLOATS:
        most = np.finfo(x.dtype).max
        x = g.op("IsNaN", x).where(float(most), g.op("Clip", x, -float(most), float(np.nextafter(most, 0))))
    elif excluded is not None:
        x = x.minimum(worst - 1) if ascending else x.maximum(worst + 1)
    return x if excluded is None else excluded.where(worst, x)


def _top_positions(g: Graph, node: Node, x: Tensor, excluded: Tensor | None = None) -> Tensor:
    return top_positions(x, node.shape, node.attrs["ascending"], excluded and excluded.cast("bool"))


def _top_of_product(g: Graph, node: Node, users: Tensor, items: Tensor, bias: Tensor, excluded: Tensor) -> Tensor:
    scores, nan_last = matmul(users, arrays.transpose(items)) + bias, node.attrs["nan_last"]
    left_out = None if node.inputs[3].op == "empty" else excluded.cast("bool")
    positions = top_positions(scores * -1 if nan_last else scores, node.shape[1:], nan_last, left_out)
    halves = _along(scores, positions), positions  # ONNX counts -1 from the end
    return arrays.concat([arrays.with_axes(half.cast("float64"), [0]) for half in halves])


def _prefix_sums(g: Graph, node: Node, x: Tensor) -> Tensor:
    return arrays.prefix_sums(x.cast("float64") if x.dtype in FLOATS else x, -1).cast(x.dtype)


def _nonzero(g: Graph, node: Node, mask: Tensor) -> Tensor:
    """The two results one after the other: the selected positions, and the place of each position among them."""
    chosen = mask.cast("bool")
    positions = arrays.positions_of(chosen)
    g.sizes[node.attrs["count"]] = arrays.length(positions)
    return arrays.concat([positions, chosen.where(arrays.prefix_sums(chosen.cast("int64")) - 1, -1)])


def _result(g: Graph, node: Node, both: Tensor) -> Tensor:
    if (source := node.inputs[0]).op != "nonzero":
        raise UnsupportedError(f"ONNX has no {source.op}")
    count = source.attrs["count"]
    return arrays.part(both, count, arrays.END) if node.attrs["position"] else arrays.part(both, 0, count)


def _reorder(g: Graph, node: Node, x: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
    """ONNX counts -1 from the end, so a row of zeros goes there."""
    if not node.attrs["whole"][0]:
        x = arrays.concat([x, arrays.full(g, (1, *node.inputs[0].shape[1:]), 0, x.dtype)])
    return x[sources]


def _windows(g: Graph, node: Node, x: Tensor) -> Tensor:
    along, n = node.attrs["along"], len(node.attrs["along"])
    widths = [0, *(w.before for w in along), 0, 0, *(w.after for w in along), 0]
    x = g.op("Pad", x, arrays.vector(g, widths), node.attrs["padding"]) if any(m != 0 for m in widths) else x
    for k, w in enumerate(along):
        starts = arrays.with_axes(arrays.arange(g, node.shape[1 + k]) * w.stride, [1])
        x = g.op("Gather", x, starts + arrays.arange(g, w.size) * w.dilation, axis=1 + 2 * k)
    return arrays.transpose(x, [0, *range(1, 2 * n, 2), *range(2, 2 * n + 1, 2), 2 * n + 1])


RULES: dict[str, Callable[..., Tensor]] = {
    "nonzero": _nonzero,
    "result": _result,
    "reorder": _reorder,
    "windows": _windows,
    "map": _map,
    "pad": lambda g, node, x: padded(g, node, x, node.attrs["axis"], node.inputs[0].shape),
    "ids": _ids,
    "refuse": refuse,
    "pick": _pick,
    "take_along": lambda g, node, x, positions: _along(x, positions),
    "top_of_product": _top_of_product,
    "prefix_sums": _prefix_sums,
    "reduce": lambda g, node, x: arrays.reduce(node.attrs["combine"], x, node.attrs["axes"]),
    "reshape": lambda g, node, x: arrays.reshape(x, node.shape),
    "transpose": lambda g, node, x: arrays.transpose(x, node.attrs["axes"]),
    "slice": lambda g, node, x: sliced(g, node, x, node.attrs["axis"]),
    "concat": lambda g, node, *parts: arrays.concat(parts, node.attrs["axis"]),
    "take": lambda g, node, x, ids: x[ids],
    "matmul": lambda g, node, a, b: matmul(a, b),
    "iota": lambda g, node: arrays.arange(g, node.shape[0]),
    "one_hot": lambda g, node, ids: _one_hot(g, node, ids).cast(node.dtype),
    "place": lambda g, node, x, ids: _one_hot(g, node, ids).where(arrays.with_axes(x, [-1]), 0),
    "empty": lambda g, node, *like: arrays.full(g, node.shape, 0, node.dtype),
    "stored": lambda g, node, x: arrays.full(g, node.shape, 1, node.dtype),
    "convert": lambda g, node, x: x,
    "top_positions": _top_positions,
    "softmax": lambda g, node, x: g.op(node.attrs["kind"], x, axis=node.attrs["axis"]),
}
