"""Operators that rank the elements along an axis."""

from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, dims, selections, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axis_of, expect_shape, move_axis
from graphc.passes.operators.binary import choose
from graphc.passes.operators.parameters import AxisOrFlat, DType
from graphc.passes.operators.record import Attrs, operator
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.errors import InvalidTypeError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim


def _as_runs(x: Node, axis: int | None) -> Node:
    if axis is None:
        return core.reshape(x, [expr.product(x.shape)])
    return move_axis(x, axis_of(x.shape, axis), x.ndim - 1)


def _from_runs(runs: Node, axis: int | None) -> Node:
    return runs if axis is None else move_axis(runs, runs.ndim - 1, axis_of(runs.shape, axis))


def as_positions(positions: Node, length: Dim, dtype: str) -> Node:
    """Positions below `length` in a dtype that the user chose, which has to hold them all."""
    limit = {"float32": 2**24, "float64": 2**53}.get(dtype) or int(np.iinfo(dtype).max)
    if not dims.holds(length - 1 <= limit):
        raise ShapeError(f"{dtype} cannot hold {expr.hint(length)} positions; pass dtype='int64'")
    return core.cast(positions, dtype)


def _values_at(runs: Node, positions: Node, ascending: bool) -> Node:
    """The elements at the result of `top_positions`, with the worst value where that is -1."""
    readable = sequential.readable(positions)
    values = selections.take_along(runs, readable)
    if readable is positions:
        return values
    worst = expr.identity("min" if ascending else "max", runs.dtype).value
    return choose(_is_found(positions), values, core.full((), worst, runs.dtype))


def _is_found(positions: Node) -> Node:
    return core.elementwise(lambda p: p >= 0, positions)


def _mask_of(positions: Node, like: Node) -> Node:
    """1 at those positions of each run of `like`."""
    ones = core.cast(_is_found(positions), like.dtype)
    flat = selections.add_along(ones, sequential.readable(positions), like.shape[-1])
    return core.reshape(core.cast_storage(flat, "default"), like.shape)


def _order(data: np.ndarray, axis: int | None, is_ascend: bool) -> np.ndarray:
    return np.argsort(data if is_ascend else -data, axis, kind="stable")


def _topk_reference(
    data: np.ndarray, exclude: Any = 0, *, axis: int | None, k: int, ret_typ: str, is_ascend: bool, dtype: str
) -> Any:
    out = np.broadcast_to(exclude, data.shape) != 0
    x = np.where(out, np.inf if is_ascend else -np.inf, data)
    order = _order(x, axis, is_ascend)
    count = k if k > 0 else order.shape[axis or 0]
    if ret_typ == "mask":
        return ((np.argsort(order, axis) < count).reshape(data.shape) & ~out).astype(data.dtype)
    positions = order.take(range(count), axis)
    values = np.take_along_axis(x, positions, axis)
    indices = np.where(np.take_along_axis(out, positions, axis), -1, positions).astype(dtype)
    return {"value": values, "indices": indices, "both": [values, indices]}[ret_typ]


def _topk_outputs(attrs: Attrs) -> int:
    return 2 if attrs["ret_typ"] == "both" else 1


@operator(
    "topk",
    method=True,
    outputs=_topk_outputs,
    positional=("data", "axis", "k", "ret_typ", "is_ascend", "dtype", "exclude"),
    infer=lambda known, names, attrs: {"exclude": known["data"]} if list(known) == ["data"] else {},
    reference=_topk_reference,
    example=example([[1, 5, 2], [7, 0, 3]], k=2),
    samples=[
        sample((5, 4), k=2, ret_typ="both"),
        sample((4, 3, 2), axis=1, k=2, ret_typ="value", is_ascend=True),
        sample((5, 4), axis=None, k=3, ret_typ="mask"),
        sample((5, 4), Ids((5, 4), 2), k=0, dtype="int64"),
        sample((5, 4), Ids((5, 4), 2), axis=0, k=3, ret_typ="mask", is_ascend=True),
    ],
)
def topk(
    data: Node,
    exclude: Node | None = None,
    *,
    axis: AxisOrFlat = -1,
    k: int = 1,
    ret_typ: Literal["value", "indices", "mask", "both"] = "indices",
    is_ascend: bool = False,
    dtype: DType = "float32",
) -> list[Node]:
    """The `k` largest elements along `axis`, best first: their positions, their values, both, or a mask of them.

    `is_ascend` takes the smallest, `axis=None` ranks the flat array, and a `k` below 1 takes all. Positions have
    `dtype`. Ties keep their order, and NaN is the largest. Where `exclude`, which has the shape of `data` and is
    usually csr, is not zero, an element is left out. If fewer than `k` are left, the other positions are -1, and
    their values are minus infinity, or with `is_ascend` infinity.

    Along the rows of a `dot` or a `FullyConnected` that nothing else reads, the product is never stored, unless a
    factor is csr. It may first be scaled or shifted, by one number or by one for each row, and get a bias for each
    column. Any other step between the two, such as a sigmoid, needs the whole product.
    """
    runs = _as_runs(data, axis)
    if not dims.holds(k <= runs.shape[-1]):
        raise ShapeError(f"k is {k}, and there are only {expr.hint(runs.shape[-1])} elements to choose from")
    if exclude is not None:
        expect_shape("exclude", exclude, data.shape)
        exclude = _as_runs(exclude, axis)
        if ret_typ in ("indices", "both") and np.dtype(dtype).kind not in "if":
            raise InvalidTypeError(f"{dtype} cannot hold the -1 that stands for no element; pass dtype='int64'")
    positions = sequential.top_positions(runs, k if k > 0 else runs.shape[-1], is_ascend, exclude)
    if ret_typ == "mask":
        return [core.reshape(_from_runs(_mask_of(positions, runs), axis), data.shape)]
    results = [] if ret_typ == "indices" else [_values_at(runs, positions, is_ascend)]
    if ret_typ != "value":
        results.append(as_positions(positions, runs.shape[-1], dtype))
    return [_from_runs(x, axis) for x in results]


@operator(
    "sort",
    method=True,
    reference=lambda data, axis, is_ascend: np.take_along_axis(data, _order(data, axis, is_ascend), axis),
    example=example([3, 1, 2]),
    samples=[sample((5, 4)), sample((4, 3, 2), axis=0, is_ascend=False), sample((5, 4), axis=None)],
)
def sort(data: Node, *, axis: AxisOrFlat = -1, is_ascend: bool = True) -> Node:
    """The elements in order along `axis`, or with `axis=None` those of the flat array. NaN is the largest."""
    return topk(data, axis=axis, k=0, ret_typ="value", is_ascend=is_ascend)[0]


@operator(
    "argsort",
    method=True,
    reference=lambda data, axis, is_ascend, dtype: _order(data, axis, is_ascend).astype(dtype),
    example=example([3, 1, 2]),
    samples=[sample((5, 4)), sample((4, 3, 2), axis=1, is_ascend=False, dtype="int32")],
)
def argsort(data: Node, *, axis: AxisOrFlat = -1, is_ascend: bool = True, dtype: DType = "float32") -> Node:
    """The positions, in `dtype`, from which `sort` takes its elements. Ties keep their order."""
    return topk(data, axis=axis, k=0, is_ascend=is_ascend, dtype=dtype)[0]
