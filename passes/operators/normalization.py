"""Operators that rescale an array by its own statistics."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir import mode as run
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along, axis_of, expect_shape
from graphc.passes.operators.record import Attrs, Shapes, operator
from graphc.passes.operators.reductions import total
from graphc.passes.operators.samples import Values, example, sample
from graphc.passes.operators.unary import square
from graphc.runtime.errors import ShapeError, UnsupportedError
from graphc.runtime.ir.expr import FLOATS, Expr, call, cast, maximum, product, select


def _infer_channels(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if "data" not in known:
        return {}
    channels = known["data"][axis_of(known["data"], attrs["axis"])]
    return {name: (channels,) for name in names if name not in known}


def _per_channel(data: Node, axis: int, **vectors: Node) -> list[Node]:
    for name, vector in vectors.items():
        expect_shape(name, vector, (data.shape[axis],))
    return [along(vector, axis, data.ndim) for vector in vectors.values()]


def _centred(data: Node, mean: Node) -> Node:
    return core.elementwise(lambda x, m: x - m, data, mean)


def over_root(x: Node, squares: Node, eps: float) -> Node:
    return core.multiply(x, core.elementwise(lambda s: 1 / call("sqrt", s + eps), squares))


def standardized(x: Node, axes: Sequence[int], eps: float) -> tuple[Node, Node, Node]:
    """`x` with a mean of 0 and a variance of 1 along `axes`; and its mean and biased variance, which get no gradient.

    Sums over the batch make all threads wait, so each pass makes its two together. Forwards that needs float64.
    """
    x = x if x.dtype in FLOATS else core.cast(x, "float64")
    count = core.full((), product(x.shape[k] for k in axes), "int64")

    def mean_of(y: Node) -> Node:
        return core.elementwise(lambda s, n: s / maximum(n, 1), total(y, axes, keepdims=True), count)

    if 0 in axes and x.dtype == "float32":
        wide = mean_of(core.cast(x, "float64"))
        squares = mean_of(core.elementwise(lambda a: cast(a, "float64") * cast(a, "float64"), x))
        spread = core.elementwise(lambda s, m: select(s < m * m, 0, s - m * m), squares, wide)
        mean, variance = core.cast(wide, x.dtype), core.cast(spread, x.dtype)
    else:
        variance = mean_of(square(_centred(x, mean := mean_of(x))))
    factor = core.elementwise(lambda s: 1 / call("sqrt", s + eps), variance)
    y = core.multiply(_centred(x, mean), factor)

    def gradient(g: Node) -> list[Node]:
        operands = g, y, mean_of(g), mean_of(core.multiply(g, y)), factor
        return [core.elementwise(lambda head, z, level, slope, r: (head - level - z * slope) * r, *operands)]

    return core.with_gradient(y, [x], gradient), core.stop_gradient(mean), core.stop_gradient(variance)


def _refuse_statistics(output_mean_var: bool) -> None:
    if output_mean_var:
        raise UnsupportedError("output_mean_var=True is not supported; compute the statistics with mean and square")


def _batch_reference(data: np.ndarray, *vectors: np.ndarray, eps: float, fix_gamma: bool, **attrs: Any) -> np.ndarray:
    gamma, beta, mean, variance = vectors
    x = (np.moveaxis(data, attrs["axis"], -1) - mean) / np.sqrt(variance + eps)
    return np.moveaxis(x * (1 if fix_gamma else gamma) + beta, -1, attrs["axis"])


@operator(
    "BatchNorm",
    "BatchNorm_v1",
    trains_differently=True,
    auxiliary=("moving_mean", "moving_var"),
    created={"moving_mean": {"init": '["zero", {}]'}, "moving_var": {"init": '["one", {}]'}},
    ignored=("cudnn_off", "min_calib_range", "max_calib_range"),
    infer=_infer_channels,
    reference=_batch_reference,
    example=example([[1, 8]], [1, 1], [0, 0], [0, 2], [1, 4], eps=0),
    samples=[
        sample((5, 4), (4,), (4,), (4,), Values((4,), 0.5, 2)),
        sample((4, 3, 2), (2,), (2,), (2,), Values((2,), 0.5, 2), axis=-1, fix_gamma=False),
    ],
)
def batch_norm(
    data: Node,
    gamma: Node,
    beta: Node,
    moving_mean: Node,
    moving_var: Node,
    *,
    eps: float = 0.001,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
) -> Node:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, for each channel along `axis`.

    Training uses the batch's mean and biased variance, and moves the two auxiliary states 1 - momentum of the way
    towards them. Otherwise, or with `use_global_stats`, it uses the states. `fix_gamma` takes gamma as 1.
    """
    _refuse_statistics(output_mean_var)
    k = axis_of(data.shape, axis)
    scale, shift, *states = _per_channel(
        data, k, gamma=gamma, beta=beta, moving_mean=moving_mean, moving_var=moving_var
    )
    others = [j for j in range(data.ndim) if j != k]
    if run.is_training() and not use_global_stats:
        count = core.full((), product(data.shape[j] for j in others), "int64")

        def moved(old: Expr, seen: Expr, n: Expr) -> Expr:
            return select(n > 0, old * momentum + seen * (1 - momentum), old)

        normal, mean, variance = standardized(data, others, eps)
        for state, seen in ((moving_mean, mean), (moving_var, variance)):
            run.update_state(state, core.elementwise(moved, state, core.reshape(seen, state.shape), count))
    else:
        mean, variance = map(core.stop_gradient, states)
        normal = over_root(_centred(data, mean), variance, eps)
    return core.add(normal if fix_gamma else core.multiply(normal, scale), shift)


def _layer_reference(data: np.ndarray, gamma: Any, beta: Any, axis: int, eps: float, **attrs: Any) -> np.ndarray:
    x = np.moveaxis(data, axis, -1)
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)
    return np.moveaxis(normal * gamma + beta, -1, axis)


@operator(
    "LayerNorm",
    infer=_infer_channels,
    reference=_layer_reference,
    example=example([[1, 5]], [1, 2], [0, 0], eps=0),
    samples=[sample((5, 4), (4,), (4,), eps=0.01), sample((4, 3, 2), (3,), (3,), axis=1, eps=0.01)],
)
def layer_norm(
    data: Node, gamma: Node, beta: Node, *, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Node:
    """(x - mean) / sqrt(variance + eps) * gamma + beta, with the mean and biased variance of each run along `axis`."""
    _refuse_statistics(output_mean_var)
    k = axis_of(data.shape, axis)
    scale, shift = _per_channel(data, k, gamma=gamma, beta=beta)
    return core.add(core.multiply(standardized(data, [k], eps)[0], scale), shift)


def _normalized_axes(mode: str, ndim: int) -> tuple[int, ...]:
    return tuple({"instance": range(1, ndim), "channel": range(1, 2), "spatial": range(2, ndim)}[mode])


@operator(
    "L2Normalization",
    reference=lambda x, eps, mode: x / np.sqrt(np.sum(x * x, _normalized_axes(mode, x.ndim), keepdims=True) + eps),
    example=example([[3, 4]]),
    samples=[sample((5, 4), eps=0.01), *(sample((4, 3, 2), eps=0.01, mode=mode) for mode in ("channel", "spatial"))],
)
def l2_normalization(
    data: Node, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Node:
    """x / sqrt(sum(x²) + eps), summed over all axes but the first, over axis 1 ("channel"), or over those after it."""
    if data.ndim < (3 if mode == "spatial" else 2):
        raise ShapeError(f"shape {dims.concrete(data.shape)} has too few axes for mode {mode!r}")
    squares = total(square(data), _normalized_axes(mode, data.ndim), keepdims=True)
    return core.elementwise(lambda x, s: x / call("sqrt", s + eps), data, squares)
