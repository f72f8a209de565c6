"""The nonlinear steps of a network, and dropout."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from graphc.passes.ir import core, selections
from graphc.passes.ir import mode as run
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import unary
from graphc.passes.operators.axes import along, axes_of, axis_of, expect_shape
from graphc.passes.operators.binary import choose
from graphc.passes.operators.parameters import DType, Ints
from graphc.passes.operators.record import OPERATORS, Attrs, Shapes, operator
from graphc.passes.operators.reductions import total
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.ir.expr import FLOATS, Expr, arg, call, equal, maximum, minimum, select

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def _reference_of(name: str) -> Callable[..., Any]:
    reference = OPERATORS[name].reference
    assert reference is not None
    return reference


@operator(
    "Activation",
    reference=lambda x, act_type: np.logaddexp(x, 0) if act_type == "softrelu" else _reference_of(act_type)(x),
    example=example([-1, 2], act_type="relu"),
    samples=[sample((5, 4), act_type=kind) for kind in ("relu", "sigmoid", "softrelu", "softsign", "tanh")],
)
def activation(data: Node, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]) -> Node:
    """The function that `act_type` names, of each element. "softrelu" is log(1 + exp(x))."""
    functions = {"relu": unary.relu, "sigmoid": unary.sigmoid, "softsign": unary.softsign, "tanh": unary.tanh}
    return {**functions, "softrelu": unary.softplus}[act_type](data)


@operator(
    "hard_sigmoid",
    reference=lambda data, alpha, beta: np.clip(alpha * data + beta, 0, 1),
    example=example([-5, 0, 5]),
    samples=[sample((5, 4), alpha=0.4)],
)
def hard_sigmoid(data: Node, *, alpha: float = 0.2, beta: float = 0.5) -> Node:
    """alpha * x + beta, limited to the range from 0 to 1."""
    return core.elementwise(
        lambda x: minimum(maximum(x * alpha + beta, 0), 1),
        data,
        gradient=lambda g, x, y: select((y > 0) & (y < 1), g * alpha, 0),
    )


def _leaky_reference(
    x: np.ndarray, gamma: Any = None, *, act_type: str, slope: float, lower_bound: float, upper_bound: float
) -> np.ndarray:
    if act_type == "gelu":
        return _reference_of("gelu")(x)
    if act_type == "selu":
        return _SELU_SCALE * np.where(x > 0, x, _SELU_ALPHA * np.expm1(x))
    if act_type == "prelu":
        return np.where(x > 0, x, gamma.reshape(-1, *[1] * (x.ndim - 2)) * x)
    below = {"leaky": slope * x, "elu": slope * np.expm1(x), "rrelu": (lower_bound + upper_bound) / 2 * x}
    return np.where(x > 0, x, below[act_type])


def _infer_slopes(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    return {"gamma": known["data"][:2][-1:]} if "gamma" in names and list(known) == ["data"] else {}


def _leaky(x: Expr, slope: Expr | float) -> Expr:
    return select(x > 0, x, x * slope)


def _exponential(x: Expr, alpha: float) -> Expr:
    return select(x > 0, x, call("expm1", select(x > 0, 0, x)) * alpha)


@operator(
    "LeakyReLU",
    trains_differently=True,
    needs={"gamma": lambda attrs: attrs["act_type"] == "prelu"},
    created={"gamma": {"init": '["constant", {"value": 0.25}]'}},
    infer=_infer_slopes,
    reference=_leaky_reference,
    example=example([-2, 3]),
    samples=[
        *(sample((5, 4), act_type=kind) for kind in ("leaky", "elu", "selu", "gelu", "rrelu")),
        sample((5, 4), (4,), act_type="prelu"),
    ],
)
def leaky_relu(
    data: Node,
    gamma: Node | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Node:
    """A rectifier that lets something of a negative x through.

    That is slope * x ("leaky"), slope * (exp(x) - 1) ("elu"), a learned `gamma` for each channel times x ("prelu"),
    or x times a slope between the bounds, which is random in training and their mean otherwise ("rrelu"). "selu"
    and "gelu" are the functions of those names.
    """
    if gamma is not None:
        slopes = along(gamma, min(1, data.ndim - 1), data.ndim) if gamma.ndim == 1 else gamma
        result = core.elementwise(_leaky, data, slopes)
        expect_shape("data, broadcast with gamma,", result, data.shape)
        return result
    if act_type == "gelu":
        return unary.gelu(data)
    if act_type == "rrelu" and run.is_training():
        draws = run.uniform(data.shape, data.dtype)
        return core.elementwise(lambda x, u: _leaky(x, u * (upper_bound - lower_bound) + lower_bound), data, draws)
    functions: dict[str, Callable[[Expr], Expr]] = {
        "leaky": lambda x: _leaky(x, slope),
        "rrelu": lambda x: _leaky(x, (lower_bound + upper_bound) / 2),
        "elu": lambda x: _exponential(x, slope),
        "selu": lambda x: _exponential(x, _SELU_ALPHA) * _SELU_SCALE,
    }
    return core.elementwise(functions[act_type], data)


def dropped(x: Node, p: float, draws: Node) -> Node:
    """`x` with zeros where the uniform `draws` are below `p`, and the rest scaled up. The choice is kept as bools."""
    kept = core.predicate(lambda u: u >= p, draws)
    scaled = arg(0, x.dtype) * (1 / (1 - p) if p < 1 else 0.0)
    return core.apply(select(arg(1, "bool"), scaled, 0), [x, kept], x.shape)


def _shifted(x: Node, axis: int) -> Node:
    return core.elementwise(lambda a, top: a - top, x, core.combine("max", x, [axis]))


def probabilities(x: Node, axis: int) -> Node:
    powers = core.elementwise(lambda a: call("exp", a), _shifted(x, axis))
    y = core.elementwise(lambda p, s: p / s, powers, total(powers, [axis], keepdims=True))

    def gradient(g: Node) -> list[Node]:
        overlap = total(core.multiply(g, y), [axis], keepdims=True)
        return [core.elementwise(lambda head, p, s: p * (head - s), g, y, overlap)]

    return core.with_gradient(y, [x], gradient)


def log_probabilities(x: Node, axis: int) -> Node:
    shifted = _shifted(x, axis)
    sums = total(core.elementwise(lambda a: call("exp", a), shifted), [axis], keepdims=True)
    y = core.elementwise(lambda a, b: a - b, shifted, core.elementwise(lambda s: call("log", s), sums))

    def gradient(g: Node) -> list[Node]:
        return [core.elementwise(lambda head, a, s: head - call("exp", a) * s, g, y, total(g, [axis], keepdims=True))]

    return _meaning("log_softmax" if axis == x.ndim - 1 else "", core.with_gradient(y, [x], gradient))


def surprise(runs: Node, ids: Node) -> Node:
    """Minus the logarithm of the softmax of each run along the last axis, at its id. Its gradient takes one pass."""
    last, ids = [runs.ndim - 1], core.checked_ids(ids, runs.shape[-1])
    top = core.combine("max", runs, last)
    powers = core.elementwise(lambda a, t: call("exp", a - t), runs, top)
    sums, picked = total(powers, last, keepdims=True), core.reshape(core.pick(runs, ids), top.shape)
    loss = core.elementwise(lambda s, t, a: call("log", s) + (t - a), sums, top, picked)

    def gradient(g: Node) -> list[Node | None]:
        hot = core.predicate(equal, along(core.iota(runs.shape[-1]), last[0], runs.ndim), core.reshape(ids, top.shape))
        share = core.elementwise(lambda head, s: head / s, g, sums)
        return [core.elementwise(lambda p, s, at, head: p * s - select(at, head, 0), powers, share, hot, g), None]

    return core.reshape(_meaning("surprise", core.with_gradient(loss, [runs, ids], gradient)), ids.shape)


def _meaning(name: str, node: Node) -> Node:
    """Names what a node with its own gradient computes, for `model/large_softmax.py`."""
    return replace(node, attrs={**node.attrs, "means": name})


def _stored_probabilities(x: Node, axis: int) -> Node:
    """The softmax of the stored values, with their pattern."""
    top = selections.stored_extreme("max", x, [axis])
    powers = core.elementwise(lambda a, t: call("exp", a - t), x, top, pattern_of=0)
    y = core.elementwise(lambda p, s: p / s, powers, total(powers, [axis], keepdims=True), pattern_of=0)

    def gradient(g: Node) -> list[Node]:
        weighted = core.elementwise(lambda p, head: p * head, y, g, pattern_of=0)
        overlap = total(weighted, [axis], keepdims=True)
        return [core.elementwise(lambda p, w, s: w - p * s, y, weighted, overlap, pattern_of=0)]

    return core.with_gradient(y, [x], gradient)


def _logits(data: Node, temperature: float | None, dtype: str | None) -> Node:
    if temperature == 0:
        raise InvalidValueError("temperature cannot be 0")
    if dtype is not None and dtype not in FLOATS:
        raise InvalidValueError(f"dtype is {dtype}; expected float32 or float64")
    x = core.cast(data, dtype or (data.dtype if data.dtype in FLOATS else "float64"))
    return x if temperature in (None, 1) else core.elementwise(lambda a: a / temperature, x)


def softmax_reference(
    x: np.ndarray, length: np.ndarray | None = None, *, axis: int, temperature: float | None = None, **rest: Any
) -> np.ndarray:
    powers = np.exp((x - x.max(axis, keepdims=True)) / (temperature or 1))
    if rest.get("stored"):
        powers = powers * rest["pattern"]
    if length is not None:
        powers = powers * np.moveaxis(np.arange(x.shape[axis]) < length[..., None], -1, axis)
    return powers / np.maximum(powers.sum(axis, keepdims=True), 1e-30)


@operator(
    "softmax",
    method=True,
    ids=("length",),
    needs={"length": lambda attrs: attrs["use_length"]},
    reference=softmax_reference,
    example=example([[1, 1], [0, 2]]),
    reads_pattern=True,
    samples=[
        sample((5, 4)),
        sample((4, 3, 2), axis=1, temperature=2),
        sample((5, 4), stored=True),
        sample((5, 4), axis=0, temperature=2, stored=True),
        sample((5, 4), Ids((5,), 5), use_length=True),
    ],
)
def softmax(
    data: Node,
    length: Node | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool = False,
    stored: bool = False,
) -> Node:
    """exp(x / temperature), scaled to sum to 1 along `axis`.

    With `use_length`, only the first `length` elements of each run take part, and the others give 0. With `stored`,
    only the values that a sparse array stores do, and the result has its pattern.
    """
    k, x = axis_of(data.shape, axis), _logits(data, temperature, dtype)
    if stored and use_length:
        raise InvalidValueError("stored and use_length cannot both be set")
    if stored:
        return _stored_probabilities(x, k)
    if length is None:
        return probabilities(x, k)
    expect_shape("length", length, x.shape[:k] + x.shape[k + 1 :] or (1,))
    lengths = core.reshape(core.cast(length, "int64"), (*x.shape[:k], 1, *x.shape[k + 1 :]))
    within = core.elementwise(lambda i, n: i < n, along(core.iota(x.shape[k]), k, x.ndim), lengths)
    lowest = core.full((), float(np.finfo(x.dtype).min), x.dtype)
    return choose(within, probabilities(choose(within, x, lowest), k))


@operator(
    "log_softmax",
    method=True,
    ignored=("use_length",),
    reference=lambda data, **attrs: np.log(softmax_reference(data, **attrs)),
    example=example([[1, 1], [0, 2]]),
    samples=[sample((5, 4)), sample((4, 3, 2), axis=0, temperature=2)],
)
def log_softmax(data: Node, *, axis: int = -1, temperature: float | None = None, dtype: DType | None = None) -> Node:
    """The logarithm of `softmax`, accurate where that is tiny."""
    k, x = axis_of(data.shape, axis), _logits(data, temperature, dtype)
    return log_probabilities(x, k)


@operator(
    "Dropout",
    trains_differently=True,
    ignored=("cudnn_off",),
    reference=lambda data, **attrs: data,
    example=example([1, 2], p=0.5),
    samples=[sample((5, 4), p=0.3)],
)
def dropout(data: Node, *, p: float = 0.5, mode: Literal["training", "always"] = "training", axes: Ints = ()) -> Node:
    """In training, or with `mode="always"`, each element is zero with probability `p`, and else divided by 1 - p.

    One draw is shared along `axes`. The draws follow `graphc.random.seed`.
    """
    if not 0 <= p <= 1:
        raise InvalidValueError(f"p is {p}; expected a probability")
    shared = axes_of(data.shape, axes)
    if p == 0 or not (mode == "always" or run.is_training()):
        return data
    # The draws are not the quick ones, so that a checkpoint resumes with the masks that it would have had.
    return dropped(data, p, run.uniform([1 if k in shared else n for k, n in enumerate(data.shape)], data.dtype))
