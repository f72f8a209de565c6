"""Operators that read an array at ids."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, dims, keyed, selections
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axis_of, expect_shape, move_axis
from graphc.passes.operators.binary import choose
from graphc.passes.operators.filled import held_by
from graphc.passes.operators.parameters import Count, DType, Number
from graphc.passes.operators.record import MOST_IN_NUMPY, OPERATORS, Attrs, Shapes, operator
from graphc.passes.operators.reductions import divided, summable, total
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import equal, maximum, not_equal, select

Mode = Literal["raise", "clip", "wrap"]
_CLIPS = {"mode": "clip"}
_TABLE = [[0, 1], [2, 3], [4, 5]]


def _take(
    a: np.ndarray, indices: np.ndarray, axis: int = 0, mode: Any = "raise", padding_id: int | None = None, **sizes: Any
) -> np.ndarray:
    counted = indices != padding_id
    after = (None,) * (a.ndim - 1 - axis % a.ndim)
    return np.take(a, (indices * counted).astype(int), axis, mode=mode) * counted[(..., *after)]


@operator(
    "take",
    ids=("indices",),
    moves=True,
    selects=True,
    method=True,
    mxnet_defaults=_CLIPS,
    reference=_take,
    example=example(_TABLE, [2, 0]),
    samples=[
        sample((6, 4), Ids((5,), 6)),
        sample((6, 4), Ids((3, 2), 9, -3), mode="clip"),
        sample((6, 4), Ids((3,), 9, -9), axis=1, mode="wrap"),
        sample((6, 4), Ids((3, 2), 3, -1), axis=1, padding_id=-1),
    ],
)
def take(a: Node, indices: Node, *, axis: int = 0, mode: Mode = "raise", padding_id: int | None = None) -> Node:
    """The slices of `a` along `axis` at `indices`. An id out of range is an error, is clipped, or wraps, by `mode`.

    An id equal to `padding_id`, which need not be in range, gives zeros and has no gradient.
    """
    k = axis_of(a.shape, axis)
    if padding_id is None:
        return core.take(a, indices, k, mode)
    counted = core.elementwise(lambda i: ~equal(i, padding_id), core.stop_gradient(indices))
    rows = core.take(a, _without_padding(indices, counted, move_axis(a, k, 0), mode), k)
    return choose(core.reshape(counted, (*indices.shape, *[1] * (a.ndim - 1 - k))), rows)


def _pick(data: np.ndarray, index: np.ndarray, axis: int, keepdims: bool, mode: Any) -> np.ndarray:
    ids = _take(np.arange(data.shape[axis]), index, mode=mode)
    picked = np.take_along_axis(data, np.expand_dims(ids, axis), axis)
    return picked if keepdims else picked.squeeze(axis)


def _infer_index(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if "data" not in known or "index" in known:
        return {}
    k = axis_of(known["data"], attrs["axis"])
    return {"index": known["data"][:k] + known["data"][k + 1 :] or (1,)}


@operator(
    "pick",
    ids=("index",),
    method=True,
    infer=_infer_index,
    mxnet_defaults=_CLIPS,
    reference=_pick,
    example=example(_TABLE, [1, 0, 1]),
    samples=[sample((5, 4), Ids((5,), 4)), sample((5, 4), Ids((4,), 9, -4), axis=0, keepdims=True, mode="wrap")],
)
def pick(data: Node, index: Node, *, axis: int = -1, keepdims: bool = False, mode: Mode = "raise") -> Node:
    """One element from each run along `axis`. `index` has the shape of the other axes."""
    k = axis_of(data.shape, axis)
    runs = move_axis(data, k, data.ndim - 1)
    kept = (*data.shape[:k], 1, *data.shape[k + 1 :])
    expect_shape("index", index, kept if index.ndim == data.ndim else runs.shape[:-1])
    picked = core.pick(runs, core.reshape(index, runs.shape[:-1]), mode)
    return core.reshape(picked, kept) if keepdims else picked


def _one_hot_in_numpy(
    ids: np.ndarray, depth: int, on_value: float, off_value: float, dtype: str, mode: str
) -> np.ndarray | None:
    if (on_value, off_value) != (1, 0) or not 0 < ids.size * depth <= MOST_IN_NUMPY:
        return None
    hot = ids[..., None] == np.arange(depth)
    return hot.astype(dtype) if np.count_nonzero(hot) == ids.size else None


@operator(
    "one_hot",
    in_numpy=_one_hot_in_numpy,
    ids=("indices",),
    method=True,
    mxnet_defaults={"mode": "ignore"},
    reference=lambda indices, depth, on_value, off_value, dtype, mode: np.array([off_value, on_value], dtype)[
        1 * (indices[..., None] == np.arange(depth))
    ],
    example=example([2, 0], depth=3),
    samples=[
        sample(Ids((5,), 4), depth=4),
        sample(Ids((3, 2), 6, -2), depth=4, on_value=3, off_value=-1, mode="ignore"),
    ],
)
def one_hot(
    indices: Node,
    *,
    depth: Count,
    on_value: Number = 1,
    off_value: Number = 0,
    dtype: DType = "float32",
    mode: Literal["raise", "ignore"] = "raise",
) -> Node:
    """A new last axis that holds `on_value` at each id and `off_value` elsewhere.

    An id out of range is an error, or with `mode="ignore"` gives `off_value` throughout.
    """
    hot = core.one_hot(indices, depth, dtype, "raise" if mode == "raise" else "clip")
    if mode == "ignore":
        within = core.elementwise(lambda i: (i >= 0) & (i < depth), indices)
        hot = choose(core.reshape(within, (*indices.shape, 1)), hot)
    if (on_value, off_value) == (1, 0):
        return hot
    on, off = (expr.const(held_by(dtype, value), dtype) for value in (on_value, off_value))
    return core.elementwise(lambda h: select(not_equal(h, 0), on, off), hot)


def _infer_table(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    shapes: dict[str, expr.Shape] = {}
    if attrs["input_dim"] and attrs["output_dim"]:
        shapes["weight"] = (attrs["input_dim"], attrs["output_dim"])
    if "per_id_weights" in names and "data" in known:
        shapes["per_id_weights"] = known["data"]
    return {name: shape for name, shape in shapes.items() if name not in known}


def _table(weight: Node, input_dim: int | None, output_dim: int | None, sparse_grad: bool | None) -> Node:
    if weight.ndim != 2:
        raise ShapeError(f"weight has shape {dims.concrete(weight.shape)}; expected a matrix")
    expect_shape("weight", weight, (input_dim or weight.shape[0], output_dim or weight.shape[1]))
    if sparse_grad is False:
        return core.with_gradient(weight, [weight], lambda g: [core.cast_storage(g, "default")])
    return weight


_EMBEDDING: dict[str, Any] = {
    "ids": ("data",),
    "typed_by_dtype": ("weight",),
    "infer": _infer_table,
    "mxnet_defaults": _CLIPS,
    "reference": lambda data, weight, **attrs: _take(weight, data, **attrs),
    "example": example([2, 0], _TABLE, input_dim=3, output_dim=2),
    "samples": [
        sample(Ids((3, 2), 6), (6, 4), input_dim=6, output_dim=4, sparse_grad=True),
        sample(Ids((5,), 6), (6, 4), input_dim=6, output_dim=4, sparse_grad=False),
        sample(Ids((5, 3), 3, -1), (6, 4), padding_id=-1),
    ],
}


@operator(
    "_contrib_SparseEmbedding",
    doc="`Embedding`, whose weight is row-sparse if the operator makes it.",
    created={"weight": {"stype": "row_sparse"}},
    ignored=("deterministic",),
    **_EMBEDDING,
)
@operator("Embedding", **_EMBEDDING)
def embedding(
    data: Node,
    weight: Node,
    *,
    input_dim: Count | None = None,
    output_dim: Count | None = None,
    dtype: DType | None = None,
    sparse_grad: bool | None = None,
    mode: Mode = "raise",
    padding_id: int | None = None,
) -> Node:
    """The rows of the `input_dim` x `output_dim` table `weight` at the ids in `data`.

    The table's gradient is row-sparse unless `sparse_grad` is False. `mode` is that of `take`. An id equal to
    `padding_id`, which need not be a row, gives zeros and has no gradient.
    """
    return take(_table(weight, input_dim, output_dim, sparse_grad), data, mode=mode, padding_id=padding_id)


def _segments_reference(data: np.ndarray, segment_ids: np.ndarray, num_segments: int) -> np.ndarray:
    sums = np.zeros((num_segments, *data.shape[segment_ids.ndim :]), data.dtype)
    np.add.at(sums, segment_ids.astype(int), data)
    return sums


@operator(
    "segment_sum",
    ids=("segment_ids",),
    infer=lambda known, names, attrs: {"segment_ids": known["data"][:1]} if list(known) == ["data"] else {},
    reference=_segments_reference,
    example=example(_TABLE, [1, 0, 1], num_segments=2),
    samples=[sample((5, 4), Ids((5,), 3), num_segments=4), sample((3, 2, 4), Ids((3, 2), 6), num_segments=6)],
)
def segment_sum(data: Node, segment_ids: Node, *, num_segments: Count) -> Node:
    """`num_segments` rows, each the sum of the rows of `data` that have its id. The ids may be in any order.

    `segment_ids` has the shape of the first axes of `data`. The result stores the rows that an id names.
    """
    expect_shape("segment_ids", segment_ids, data.shape[: segment_ids.ndim])
    return core.segment_sum(summable(data), segment_ids, num_segments)


def _mean_of(sums: Node, counts: Node) -> Node:
    """The mean of an empty bag is zero."""
    return core.elementwise(lambda s, n: s / maximum(n, 1), sums, core.cast(counts, sums.dtype))


def _max_reference(rows: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return np.where(counted.any(-1, keepdims=True), np.where(counted[..., None], rows, -np.inf).max(-2), 0)


def _max_of(rows: Node, counted: Node) -> Node:
    """The largest of each bag's counted rows, or zero. Tied rows share the gradient, since an id may come twice."""
    bag, lowest = rows.ndim - 2, core.full((), expr.identity("max", rows.dtype).value, rows.dtype)
    candidates = choose(counted, rows, lowest)
    top = core.combine("max", candidates, [bag])

    def gradient(g: Node) -> list[Node]:
        tied = core.elementwise(equal, candidates, top)
        return [choose(tied, _mean_of(g, total(tied, [bag], keepdims=True)))]

    largest = choose(total(counted, [bag], keepdims=True), core.with_gradient(top, [candidates], gradient))
    return core.reshape(largest, (*rows.shape[:bag], rows.shape[-1]))


def _ragged_max(data: Node, table: Node, padding_id: int | None) -> Node:
    """Each element is computed again from the id that won it, which alone gets its gradient."""
    winners = selections.largest_terms(data, table, padding_id)
    found = core.elementwise(lambda w: w >= 0, winners)
    ids = _without_padding(winners, found, table)
    by_rows = core.with_gradient(table, [table], lambda g: [core.cast_storage(g, "row_sparse")])
    elements = core.transpose(selections.take_along(core.transpose(by_rows), core.transpose(ids)))
    return choose(found, core.multiply(selections.take_along(data, ids), elements))


def _ragged_reference(
    data: np.ndarray, weight: np.ndarray, pattern: np.ndarray, mode: str, padding_id: int | None, **sizes: Any
) -> np.ndarray:
    counted = pattern & (np.arange(len(weight)) != padding_id)
    if mode == "max":
        return _max_reference(data[..., None] * weight, counted)
    return (data * counted) @ weight / (np.maximum(counted.sum(1, keepdims=True), 1) if mode == "mean" else 1)


@operator(
    "_ragged_embedding_bag",
    typed_by_dtype=("weight",),
    infer=_infer_table,
    reads_pattern=True,
    reference=_ragged_reference,
    example=example([[1, 0, 2]], _TABLE),
    samples=[
        sample((5, 6), (6, 4)),
        sample((5, 6), (6, 4), mode="mean", padding_id=2),
        sample((5, 6), (6, 4), mode="max", padding_id=2),
    ],
)
def ragged_embedding_bag(
    data: Node,
    weight: Node,
    *,
    input_dim: Count | None = None,
    output_dim: Count | None = None,
    mode: Literal["sum", "mean", "max"] = "sum",
    padding_id: int | None = None,
    dtype: DType | None = None,
    sparse_grad: bool | None = None,
) -> Node:
    """`embedding_bag` on csr data: each row is a bag, whose columns are its ids and whose values their weights."""
    table = _table(weight, input_dim, output_dim, sparse_grad)
    expect_shape("a csr array of bags", data, (data.shape[0], table.shape[0]))
    if mode == "max":
        return _ragged_max(core.cast(data, table.dtype), table, padding_id)
    members = core.stored(data)
    if padding_id is not None:
        counted = core.elementwise(lambda column: not_equal(column, padding_id), core.iota(table.shape[0]))
        data, members = choose(counted, data), choose(counted, members)
    sums = core.matmul(core.cast(data, table.dtype), table)
    return _mean_of(sums, total(core.cast(members, table.dtype), [1], keepdims=True)) if mode == "mean" else sums


def _bag_reference(
    data: np.ndarray, weight: np.ndarray, scales: Any = 1, *, mode: str, padding_id: int | None, **sizes: Any
) -> np.ndarray:
    counted = data != padding_id
    rows = _take(weight, data * counted) * (scales * counted)[..., None]
    if mode == "max":
        return _max_reference(rows, counted)
    sums = rows.sum(-2)
    return sums / np.maximum(counted.sum(-1, keepdims=True), 1) if mode == "mean" else sums


def _without_padding(ids: Node, counted: Node, table: Node, mode: str = "raise") -> Node:
    """Padding replaced by an id that the batch has anyway, so that it adds no row to the gradient."""
    if names := keyed.tables_of(table):
        return keyed.slots(names[0], ids, counted)
    checked = core.checked_ids(choose(counted, ids), table.shape[0], mode)
    flat = core.concat([core.reshape(checked, [expr.product(ids.shape)]), core.full([1], 0, "int64")], 0)
    return choose(counted, checked, core.reduce("max", flat, [0], keepdims=True))


@operator(
    "embedding_bag",
    ids=("data",),
    typed_by_dtype=("weight",),
    infer=_infer_table,
    on_csr=OPERATORS["_ragged_embedding_bag"],
    reference=_bag_reference,
    example=example([[0, 2], [1, -1]], _TABLE, mode="mean", padding_id=-1),
    samples=[
        sample(Ids((5, 3), 6), (6, 4)),
        sample(Ids((5, 3), 6), (6, 4), (5, 3), mode="mean"),
        sample(Ids((5, 3), 3, -1), (6, 4), mode="mean", padding_id=-1),
        sample(Ids((5, 3), 6), (6, 4), (5, 3), mode="max"),
        sample(Ids((5, 3), 2, -1), (6, 4), mode="max", padding_id=-1),
    ],
)
def embedding_bag(
    data: Node,
    weight: Node,
    per_id_weights: Node | None = None,
    *,
    input_dim: Count | None = None,
    output_dim: Count | None = None,
    mode: Literal["sum", "mean", "max"] = "sum",
    padding_id: int | None = None,
    dtype: DType | None = None,
    sparse_grad: bool | None = None,
) -> Node:
    """The sum, mean or max of the rows of `weight` over each bag of ids, which lies along the last axis of `data`.

    Each row is first scaled by its element of `per_id_weights`. Ids equal to `padding_id`, which need not be a row,
    are left out; the mean divides by the number of the others, and an empty bag gives zeros. Bags of different
    lengths may be given as a csr matrix with one column for each row of `weight`, whose values are the weights.
    """
    if data.attrs.get("layout") == "csr":
        if per_id_weights is not None:
            raise InvalidValueError("csr bags take no per_id_weights: their values are the weights")
        sizes: dict[str, Any] = {"input_dim": input_dim, "output_dim": output_dim, "sparse_grad": sparse_grad}
        return ragged_embedding_bag(data, weight, mode=mode, padding_id=padding_id, **sizes)
    table, bag, column = _table(weight, input_dim, output_dim, sparse_grad), data.ndim - 1, (*data.shape, 1)
    if padding_id is None:
        rows = core.take(table, data)
    else:
        counted = core.elementwise(lambda i: ~equal(i, padding_id), core.stop_gradient(data))
        rows = core.take(table, _without_padding(data, counted, table))
    if per_id_weights is not None:
        expect_shape("per_id_weights", per_id_weights, data.shape)
        rows = core.multiply(rows, core.reshape(per_id_weights, column))
    if mode == "max":
        return _max_of(rows, core.full(column, 1, "int64") if padding_id is None else core.reshape(counted, column))
    if padding_id is None:
        sums = total(rows, [bag])
        return divided(sums, expr.as_dim(maximum(expr.as_index(data.shape[bag]), 1))) if mode == "mean" else sums
    sums = total(choose(core.reshape(counted, column), rows), [bag])
    return _mean_of(sums, total(core.cast(counted, "int64"), [bag], keepdims=True)) if mode == "mean" else sums
