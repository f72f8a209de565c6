"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphc.passes.ir import core, dims, selections
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axes_of, axis_of, move_axis
from graphc.passes.operators.parameters import DType, Ints
from graphc.passes.operators.products import dot
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import example, sample
from graphc.passes.operators.unary import square
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import dtypes, expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, call, equal, select


def summable(x: Node) -> Node:
    return x if x.dtype in (*FLOATS, "int64") else core.cast(x, "int64")


def total(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    """The sum. That of masks and of small integers is int64, since it would soon outgrow their dtype."""
    return core.reduce("add", summable(x), axes, keepdims)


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


def _without(x: Node, axes: Sequence[int]) -> Node:
    return core.reshape(x, [n for k, n in enumerate(x.shape) if k not in axes])


def _stored_mean(x: Node, axes: Sequence[int]) -> Node:
    values = core.elementwise(lambda a: a, x if x.dtype in FLOATS else core.cast(x, "float64"), pattern_of=0)
    counts = core.cast(total(core.cast(core.stored(x), "int64"), axes, keepdims=True), values.dtype)
    return core.elementwise(lambda s, n: s / expr.maximum(n, 1), total(values, axes, keepdims=True), counts)


def _log_sum_exp(data: Node, axes: Sequence[int], keepdims: bool) -> Node:
    """A sparse array stays sparse: each of its unstored zeros adds the same term."""
    x = data if data.dtype in FLOATS else core.cast(data, "float64")
    top = core.elementwise(lambda t: select(abs(t) < math.inf, t, 0), core.combine("max", x, axes))
    powers = core.elementwise(lambda a, t: call("exp", a - t), x, top, pattern_of=0)
    stored = total(core.cast(core.stored(x), "int64"), axes, keepdims=True)
    length = core.full(top.shape, expr.product(x.shape[k] for k in axes), "int64")
    zeros = core.cast(core.elementwise(lambda n, m: n - m, length, stored), x.dtype)
    y = core.elementwise(
        lambda s, n, t: call("log", s + select(n > 0, n * call("exp", -t), 0)) + t,
        total(powers, axes, True),
        zeros,
        top,
    )

    def gradient(g: Node) -> list[Node]:
        return [core.elementwise(lambda head, a, b: select(a > -math.inf, head * call("exp", a - b), 0), g, x, y)]

    result = core.with_gradient(y, [x], gradient)
    return result if keepdims else _without(result, axes)


def _log_sum_exp_reference(data: np.ndarray, **how: Any) -> np.ndarray:
    return np.log(np.sum(np.exp(data), **how))


def _quantified(op: str, x: Node, axes: Sequence[int], keepdims: bool) -> Node:
    result = core.combine(op, core.cast(x, "bool"), axes)
    return result if keepdims else _without(result, axes)


def reduction(
    names: Sequence[str],
    what: str,
    combine: Callable[[Node, Sequence[int], bool], Node],
    numpy_function: Callable[..., Any],
    combine_stored: Callable[[Node, Sequence[int]], Node] | None = None,
    **fields: Any,
) -> None:
    """With `combine_stored`, which keeps the axes, it has the parameter `stored`, and `numpy_function` takes masks."""

    def reference(data: np.ndarray, axis: Sequence[int] | None, keepdims: bool, exclude: bool, **rest: Any) -> Any:
        named = {k % data.ndim for k in axis or ()}
        axes = tuple(set(range(data.ndim)) - named if exclude or not named else named)
        values = np.ma.array(data, mask=~rest["pattern"]) if rest.get("stored") else data
        return np.ma.filled(numpy_function(values, axis=axes, keepdims=keepdims), 0)

    def expand(data: Node, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Node:
        return combine(data, _chosen(data.shape, axis, exclude), keepdims)

    def expand_either(
        data: Node, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False, stored: bool = False
    ) -> Node:
        axes = _chosen(data.shape, axis, exclude)
        if not stored or combine_stored is None:
            return combine(data, axes, keepdims)
        result = combine_stored(data, axes)
        return result if keepdims else _without(result, axes)

    doc = f"{what} along `axis`, or with `exclude` along all other axes. Over every axis, its shape is (1,)."
    samples = [
        sample((5, 4), axis=1, keepdims=True),
        sample((5, 4), axis=0),
        sample((5, 4)),
        sample((4, 3, 2), axis=-2, exclude=True),
    ]
    if combine_stored is not None:
        doc += " With `stored`, only the values that a sparse array stores count, and none give 0."
        samples += [sample((5, 4), axis=0, stored=True), sample((5, 4), axis=1, stored=True)]
    operator(
        *names,
        doc=doc,
        method=not names[0].startswith("_"),
        reference=reference,
        reads_pattern=combine_stored is not None,
        example=example([[1, 2], [3, 4]], axis=1),
        samples=samples,
        **fields,
    )(expand if combine_stored is None else expand_either)


reduction(["sum", "sum_axis"], "The sum", total, np.sum, takes_masks=True)
reduction(["mean"], "The mean", average, np.ma.mean, _stored_mean)
for op, what, function in (("max", "largest", np.ma.max), ("min", "smallest", np.ma.min)):
    whole, of_stored = partial(core.reduce, op), partial(selections.stored_extreme, op)
    reduction([op, f"{op}_axis"], f"The {what} element", whole, function, of_stored, takes_masks=True)
reduction(["logsumexp"], "log(sum(exp(x))), which does not overflow,", _log_sum_exp, _log_sum_exp_reference)
reduction(
    ["_square_sum"],
    "The sum of squares",
    lambda x, *how: total(square(summable(x)), *how),
    lambda x, **how: np.sum(x * x, **how),
)
reduction(["_any"], "Whether some element is not zero", partial(_quantified, "max"), np.any, takes_masks=True)
reduction(["_all"], "Whether no element is zero", partial(_quantified, "min"), np.all, takes_masks=True)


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
        doc=f"The position of the first {what} element along `axis`, or in the flat array. Its dtype is `dtype`, or "
        "that of `data`.",
        method=True,
        reference=lambda data, axis, keepdims, dtype: numpy_function(data, axis, keepdims=keepdims).astype(data.dtype),
        example=example([[1, 5, 2], [7, 0, 3]], axis=1),
        samples=[sample((5, 4), axis=1), sample((5, 4), axis=0, keepdims=True), sample((5, 4))],
    )
    def expand(data: Node, *, axis: int | None = None, keepdims: bool = False, dtype: DType | None = None) -> Node:
        x = core.stop_gradient(data if axis is not None else core.reshape(data, [expr.product(data.shape)]))
        k = axis_of(x.shape, axis or 0)
        dtype = dtype or x.dtype
        limit = dtypes.EXACT_BELOW.get(dtype) or dtypes.limits(dtype)[1]
        if not dims.holds(x.shape[k] - 1 <= limit):
            raise ShapeError(f"{dtype} cannot hold {expr.hint(x.shape[k])} positions; pass dtype='int64'")
        first = core.cast(selections.first_extreme(extreme, x, k), dtype)
        first = first if keepdims else _without(first, [k])
        return core.reshape(first, [1] * data.ndim) if axis is None and keepdims else first


position_of("max", "largest", np.argmax)
position_of("min", "smallest", np.argmin)
