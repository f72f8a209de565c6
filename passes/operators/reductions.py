"""Operators that combine the elements along some axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along, axes_of, axis_of, move_axis
from graphc.passes.operators.parameters import DType, Ints
from graphc.passes.operators.products import dot
from graphc.passes.operators.record import FIRST, operator
from graphc.passes.operators.samples import example, sample
from graphc.passes.operators.unary import square
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, call, equal, not_equal, select


def total(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return core.reduce("add", x, axes, keepdims)


def divided(x: Node, count: Dim) -> Node:
    """`x` over a size."""
    if isinstance(count, Expr):
        return core.elementwise(lambda a, n: a / n, x, core.full((), count, "int64"))
    return core.elementwise(lambda a: a / count, x)


def average(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    x = x if x.dtype in FLOATS else core.cast(x, "float64")
    return divided(total(x, axes, keepdims), expr.product(x.shape[k] for k in axes))


def _chosen(shape: Sequence[Dim], axis: Sequence[int] | None, exclude: bool = False) -> list[int]:
    if not axis:
        return list(range(len(shape)))
    named = axes_of(tuple(shape), axis)
    return [k for k in range(len(shape)) if (k in named) != exclude]


def reduction(
    names: Sequence[str],
    what: str,
    combine: Callable[[Node, Sequence[int], bool], Node],
    numpy_function: Callable[..., Any],
    **fields: Any,
) -> None:
    def reference(data: np.ndarray, axis: Sequence[int] | None, keepdims: bool, exclude: bool) -> np.ndarray:
        named = {k % data.ndim for k in axis or ()}
        axes = tuple(set(range(data.ndim)) - named if exclude or not named else named)
        return numpy_function(data, axis=axes, keepdims=keepdims)

    @operator(
        *names,
        doc=f"{what} along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,).",
        method=not names[0].startswith("_"),
        reference=reference,
        example=example([[1, 2], [3, 4]], axis=1),
        samples=[
            sample((5, 4), axis=1, keepdims=True),
            sample((5, 4), axis=0),
            sample((5, 4)),
            sample((4, 3, 2), axis=-2, exclude=True),
        ],
        **fields,
    )
    def expand(data: Node, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Node:
        return combine(data, _chosen(data.shape, axis, exclude), keepdims)


reduction(["sum", "sum_axis"], "The sum", total, np.sum)
reduction(["mean"], "The mean", average, np.mean)
reduction(["max", "max_axis"], "The largest element", lambda *how: core.reduce("max", *how), np.max, keeps_mask=FIRST)
reduction(["min", "min_axis"], "The smallest element", lambda *how: core.reduce("min", *how), np.min, keeps_mask=FIRST)
reduction(
    ["_square_sum"], "The sum of squares", lambda x, *how: total(square(x), *how), lambda x, **how: np.sum(x * x, **how)
)


@operator(
    "norm",
    method=True,
    reference=lambda x, ord, axis, out_dtype, keepdims: np.sum(abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord),
    example=example([[3, 0], [0, 4]]),
    samples=[sample((5, 4)), sample((5, 4), axis=1), sample((5, 4), ord=1, axis=0, keepdims=True)],
)
def norm(
    data: Node, *, ord: int = 2, axis: Ints | None = None, out_dtype: DType | None = None, keepdims: bool = False
) -> Node:
    """The L1 or L2 norm of the elements along `axis`, or of all of them. Its gradient at zero is zero."""
    if ord not in (1, 2):
        raise InvalidValueError(f"ord is {ord}; expected 1 or 2")
    axes = _chosen(data.shape, axis)
    dtype = data.dtype if data.dtype in FLOATS else "float64"
    if ord == 1:
        result = total(core.elementwise(abs, core.cast(data, dtype)), axes, keepdims)
    else:  # the squares of float32 values may be beyond its range while the norm is not
        squares = total(square(core.cast(data, "float64")), axes, keepdims)
        result = core.elementwise(
            lambda s: call("sqrt", s), squares, gradient=lambda g, s, y: select(equal(y, 0), 0, g / (2 * y))
        )
    return core.cast(result, out_dtype or dtype)


@operator(
    "_dot",
    reference=np.dot,
    example=example([1, 2], [[[1], [0]], [[0], [1]]]),
    samples=[sample((5, 3), (2, 3, 4))],
)
def numpy_dot(lhs: Node, rhs: Node) -> Node:
    """`np.dot`: the sum of products over the last axis of `lhs` and the last but one of `rhs`."""
    return dot(lhs, rhs if rhs.ndim <= 2 else move_axis(rhs, rhs.ndim - 2, 0))


def position_of(extreme: str, what: str, numpy_function: Callable[..., Any]) -> None:
    @operator(
        f"arg{extreme}",
        doc=f"The position of the first {what} element along `axis`, or in the flat array, in the dtype of `data`.",
        method=True,
        reference=lambda data, axis, keepdims: numpy_function(data, axis, keepdims=keepdims).astype(data.dtype),
        example=example([[1, 5, 2], [7, 0, 3]], axis=1),
        samples=[sample((5, 4), axis=1), sample((5, 4), axis=0, keepdims=True), sample((5, 4))],
    )
    def expand(data: Node, *, axis: int | None = None, keepdims: bool = False) -> Node:
        x = core.stop_gradient(data if axis is not None else core.reshape(data, [expr.product(data.shape)]))
        k = axis_of(x.shape, axis or 0)
        limit = {"float32": 2**24, "float64": 2**53}.get(x.dtype) or int(np.iinfo(x.dtype).max)
        if not dims.holds(x.shape[k] - 1 <= limit):
            raise ShapeError(f"{x.dtype} cannot hold {expr.hint(x.shape[k])} positions; cast the input to float64")
        value, best, position = expr.arg(0, x.dtype), expr.arg(1, x.dtype), expr.arg(2, "int64")
        function = select(equal(value, best) | not_equal(value, value), position, np.iinfo("int64").max)
        operands = [x, core.reduce(extreme, x, [k], keepdims=True), along(core.iota(x.shape[k]), k, x.ndim)]
        first = core.cast(core.reduce("min", core.apply(function, operands, x.shape), [k], keepdims), x.dtype)
        return core.reshape(first, [1] * data.ndim) if axis is None and keepdims else first


position_of("max", "largest", np.argmax)
position_of("min", "smallest", np.argmin)
