"""Functions of each element of one array."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.parameters import DType, Number
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import Values, example, sample
from graphc.runtime.errors import InvalidValueError
from graphc.runtime.ir.expr import FLOATS, Expr, call, cast, equal, maximum, minimum, select


def unary(
    name: str,
    doc: str,
    function: Callable[[Expr], Expr],
    reference: Callable[..., Any],
    gradient: Callable[[Expr, Expr, Expr], Expr] | None = None,
    domain: tuple[float, float] = (-2, 2),
    **fields: Any,
) -> Callable[[Node], Node]:
    """Record an elementwise operator. `gradient(g, x, y)` replaces the symbolic derivative."""
    low, high = domain

    @operator(
        name,
        doc=doc,
        elementwise=True,
        method=not name.startswith("_"),
        reference=reference,
        example=example([round(low + (high - low) * part, 2) for part in (0.125, 0.625, 0.9)]),
        samples=[sample(Values((5, 4), low, high))],
        **fields,
    )
    def expand(data: Node) -> Node:
        return core.elementwise(function, data, gradient=gradient)

    return expand


def _rounding(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: function(x) if x.dtype in FLOATS else x


def _nearest_or_lower(x: Expr) -> Expr:
    below = call("floor", x)
    return select(x - below <= 0.5, below, call("ceil", x))


def _sign(x: Expr) -> Expr:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def digamma(x: Expr) -> Expr:
    """By reflection into x >= 1/2, eight steps of the recurrence, and the asymptotic series."""
    z = select(x < 0.5, 1 - x, x)
    far = z + 8
    r = 1 / (far * far)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r * (1 / 132 - r * (691 / 32760))))))
    value = call("log", far) - 0.5 / far - series - sum(1 / (z + k) for k in range(8))
    return select(x < 0.5, value - math.pi / call("tan", math.pi * (x - call("rint", x))), value)


def logistic(x: Expr) -> Expr:
    return 1 / (1 + call("exp", -x))


def _floating(x: Expr) -> Expr:
    return x if x.dtype in FLOATS else cast(x, "float64")


def log1p_exp(x: Expr) -> Expr:
    x = _floating(x)
    return maximum(x, 0) + call("log1p", call("exp", -abs(x)))


def _each(function: Callable[[float], float], at_zero: float) -> Callable[[np.ndarray], np.ndarray]:
    return np.vectorize(lambda x: function(x) if x else at_zero, otypes=[float])


def _c(name: str) -> Callable[[Expr], Expr]:
    return partial(call, name)


_POSITIVE, _UNIT = (0.25, 4.25), (-0.8, 0.8)

# fmt: off
unary("negative", "-x.", lambda x: -x, np.negative)
unary("abs", "The absolute value.", abs, np.abs, lambda g, x, y: g * _sign(x))
unary("sign", "-1, 0 or 1, by the sign of x.", _sign, np.sign)
unary("_sign_or_nan", "`np.sign`: as `sign`, but NaN stays NaN.", lambda x: select(equal(x, x), _sign(x), x), np.sign)
unary("reciprocal", "1 / x.", lambda x: 1 / x, lambda x: 1 / x, domain=_POSITIVE)
unary("logical_not", "1 where x is zero, and 0 elsewhere.", lambda x: equal(x, 0), lambda x: 1.0 * (x == 0),
      is_test=True, takes_masks=True)
square = unary("square", "x * x.", lambda x: x * x, np.square, lambda g, x, y: 2 * x * g)
unary("sqrt", "The square root.", _c("sqrt"), np.sqrt, domain=_POSITIVE)
unary("rsqrt", "1 / sqrt(x).", lambda x: 1 / call("sqrt", x), lambda x: 1 / np.sqrt(x), domain=_POSITIVE)
unary("cbrt", "The cube root.", _c("cbrt"), np.cbrt, domain=_POSITIVE)
unary("rcbrt", "1 / cbrt(x).", lambda x: 1 / call("cbrt", x), lambda x: 1 / np.cbrt(x), domain=_POSITIVE)

unary("exp", "e to the power of x.", _c("exp"), np.exp)
unary("expm1", "exp(x) - 1, accurate near zero.", _c("expm1"), np.expm1)
unary("log", "The natural logarithm.", _c("log"), np.log, domain=_POSITIVE)
unary("log2", "The logarithm to base 2.", _c("log2"), np.log2, domain=_POSITIVE)
unary("log10", "The logarithm to base 10.", _c("log10"), np.log10, domain=_POSITIVE)
unary("log1p", "log(1 + x), accurate near zero.", _c("log1p"), np.log1p, domain=_UNIT)

unary("sin", "The sine of x, in radians.", _c("sin"), np.sin)
unary("cos", "The cosine of x, in radians.", _c("cos"), np.cos)
unary("tan", "The tangent of x, in radians.", _c("tan"), np.tan, domain=_UNIT)
unary("arcsin", "The inverse sine.", _c("asin"), np.arcsin, domain=_UNIT)
unary("arccos", "The inverse cosine.", _c("acos"), np.arccos, domain=_UNIT)
unary("arctan", "The inverse tangent.", _c("atan"), np.arctan)
unary("degrees", "Radians as degrees.", lambda x: x * (180 / math.pi), np.degrees, domain=_UNIT)
unary("radians", "Degrees as radians.", lambda x: x * (math.pi / 180), np.radians)
unary("sinh", "The hyperbolic sine.", _c("sinh"), np.sinh)
unary("cosh", "The hyperbolic cosine.", _c("cosh"), np.cosh)
tanh = unary("tanh", "The hyperbolic tangent.", _c("tanh"), np.tanh)
unary("arcsinh", "The inverse hyperbolic sine.", _c("asinh"), np.arcsinh)
unary("arccosh", "The inverse hyperbolic cosine.", _c("acosh"), np.arccosh, domain=(1.25, 5.25))
unary("arctanh", "The inverse hyperbolic tangent.", _c("atanh"), np.arctanh, domain=_UNIT)

unary("floor", "The largest whole number that is at most x.", _rounding(_c("floor")), np.floor)
unary("ceil", "The smallest whole number that is at least x.", _rounding(_c("ceil")), np.ceil)
unary("trunc", "x without its fraction.", _rounding(_c("trunc")), np.trunc)
unary("fix", "x rounded towards zero, as by `trunc`.", _rounding(_c("trunc")), np.trunc)
unary("round", "The nearest whole number. Halves go away from zero.", _rounding(_c("round")),
      lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5))
unary("rint", "The nearest whole number. Halves go down.", _rounding(_nearest_or_lower), lambda x: np.ceil(x - 0.5))
unary("_round_to_even", "`np.rint`: the nearest whole number, and at a half the even one.",
      _rounding(_c("rint")), np.rint)

unary("erf", "The error function.", _c("erf"), _each(math.erf, 0))
unary("gamma", "The gamma function.", _c("tgamma"), _each(math.gamma, math.inf),
      lambda g, x, y: g * y * digamma(x), _POSITIVE)
unary("gammaln", "The logarithm of the absolute value of the gamma function.", _c("lgamma"),
      _each(math.lgamma, math.inf), lambda g, x, y: g * digamma(x), _POSITIVE)

relu = unary("relu", "max(x, 0). The gradient at 0 is 0.", lambda x: maximum(x, 0), lambda x: np.maximum(x, 0),
             lambda g, x, y: select(y > 0, g, 0))
sigmoid = unary("sigmoid", "1 / (1 + exp(-x)).", logistic, lambda x: 1 / (1 + np.exp(-x)),
                lambda g, x, y: g * (y * (1 - y)))
softsign = unary("softsign", "x / (1 + |x|).", lambda x: x / (1 + abs(x)), lambda x: x / (1 + np.abs(x)),
                 lambda g, x, y: g / (1 + abs(x)) ** 2)
softplus = unary("softplus", "log(1 + exp(x)), which does not overflow.", log1p_exp, lambda x: np.logaddexp(x, 0),
                 lambda g, x, y: g * logistic(x))
unary("log_sigmoid", "log(sigmoid(x)), accurate where that is tiny.", lambda x: -log1p_exp(-_floating(x)),
      lambda x: -np.logaddexp(-x, 0), lambda g, x, y: g * logistic(-x))
gelu = unary("gelu", "x times the standard normal distribution function at x.",
             lambda x: x * 0.5 * (1 + call("erf", x * math.sqrt(0.5))),
             lambda x: x * (1 + _each(math.erf, 0)(x / math.sqrt(2))) / 2)
# fmt: on


def _classifying(name: str, what: str, test: Callable[[Expr], Expr], reference: np.ufunc) -> None:
    """Record the operator that gives a mask, and MXNet's in `contrib`, which gives numbers."""
    unary(
        f"_contrib_{name}", f"1 where x is {what}, and 0 elsewhere.", test, lambda x: 1.0 * reference(x), is_test=True
    )

    @operator(
        name,
        doc=f"The mask of the elements that are {what}.",
        method=True,
        takes_masks=True,
        reference=reference,
        example=example([1, 2]),
        samples=[sample((5, 4))],
    )
    def expand(data: Node) -> Node:
        return core.predicate(test, data)


_classifying("isnan", "NaN", lambda x: ~equal(x, x), np.isnan)
_classifying("isfinite", "neither NaN nor infinite", lambda x: equal(x - x, 0), np.isfinite)


@operator(
    "nan_to_num",
    elementwise=True,
    reference=lambda data, **replacements: np.nan_to_num(data, **replacements),
    example=example([1, 2]),
    samples=[sample((5, 4), nan=1)],
)
def nan_to_num(data: Node, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Node:
    """x, with `nan` in place of NaN, and `posinf` and `neginf`, by default the dtype's extremes, for the infinities.

    What is replaced has no gradient.
    """
    if data.dtype not in FLOATS:
        return data
    largest = float(np.finfo(data.dtype).max)
    above, below = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return core.elementwise(
        lambda x: select(x > largest, above, select(x < -largest, below, select(equal(x, x), x, nan))), data
    )


def _clip_in_numpy(x: np.ndarray, a_min: float | None, a_max: float | None) -> np.ndarray | None:
    if x.dtype.kind != "f" or a_min is None or a_max is None or not -1e38 < a_min <= a_max < 1e38:
        return None
    low, high = x.dtype.type(float(a_min)), x.dtype.type(float(a_max))
    raised = np.where(x <= low, low, x)  # np.clip is free to choose between 0.0 and -0.0
    return np.where(raised >= high, high, raised)


@operator(
    "clip",
    in_numpy=_clip_in_numpy,
    method=True,
    elementwise=True,
    reference=lambda data, a_min, a_max: np.clip(data, a_min, a_max),
    example=example([-3, 1, 5], a_min=-1, a_max=2),
    samples=[sample((5, 4), a_min=-1, a_max=0.5), sample((5, 4), a_min=0.5, a_max=1)],
)
def clip(data: Node, *, a_min: Number | None = None, a_max: Number | None = None) -> Node:
    """x, limited to the range from `a_min` to `a_max`. The gradient passes within the range, ends included."""
    if a_min is not None and a_max is not None and a_min > a_max:
        raise InvalidValueError(f"a_min, {a_min}, is above a_max, {a_max}")

    def limited(x: Expr) -> Expr:
        x = x if a_min is None else maximum(x, a_min)
        return x if a_max is None else minimum(x, a_max)

    return core.elementwise(limited, data, gradient=lambda g, x, y: select(equal(x, y), g, 0))


@operator(
    "smooth_l1",
    elementwise=True,
    reference=lambda x, scalar: np.where(abs(x) < scalar**-2, 0.5 * (scalar * x) ** 2, abs(x) - 0.5 / scalar**2),
    example=example([-3, 0.5, 2]),
    samples=[sample((5, 4), scalar=1.5)],
)
def smooth_l1(data: Node, *, scalar: float = 1.0) -> Node:
    """The Huber loss: (scalar * x)² / 2 where |x| < 1 / scalar², and |x| - 0.5 / scalar² beyond."""
    steep = scalar * scalar
    edge = 1 / steep if steep else math.inf
    return core.elementwise(lambda x: select(abs(x) < edge, x * x * (steep / 2), abs(x) - edge / 2), data)


@operator(
    "cast",
    "Cast",
    takes_masks=True,
    reference=lambda data, dtype: data.astype(dtype),
    example=example([1.5, -2.5], dtype="int32"),
    samples=[sample((5, 4), dtype="float64"), sample((5, 4), dtype="int32")],
)
def cast_(data: Node, *, dtype: DType) -> Node:
    """The values in another dtype. A float becomes an integer by losing its fraction, and a bool by not being 0."""
    return core.cast(data, dtype)


@operator(
    "identity",
    "_copy",
    moves=True,
    reference=lambda x: x,
    example=example([1, 2]),
    samples=[sample((5, 4))],
)
def identity(data: Node) -> Node:
    """The same values."""
    return data
