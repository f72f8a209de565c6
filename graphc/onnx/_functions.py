"""The scalar functions that ONNX lacks, or that ONNX Runtime has only for float32, in terms of the others."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, call, equal, select

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_SHIFT = 12  # from here up, those terms give all the digits of a float64
_ERF_IS_ONE, _ERF_TERMS = 6, 100


def _signed_like(x: Expr, magnitude: Expr) -> Expr:
    return select(x < 0, -magnitude, magnitude)


def _log1p(x: Expr) -> Expr:
    """The quotient undoes the rounding of 1 + x."""
    u = 1 + x
    return select(equal(u, 1) | equal(u, math.inf), x, call("log", u) * (x / (u - 1)))


def _expm1(x: Expr) -> Expr:
    u = call("exp", x)
    return select(equal(u, 1), x, select(abs(x) < 0.5, (u - 1) * (x / call("log", u)), u - 1))


def _round(x: Expr) -> Expr:
    whole = call("trunc", x)
    return select(abs(x - whole) >= 0.5, whole + _signed_like(x, expr.const(1, x.dtype)), whole)


def _hypot(a: Expr, b: Expr) -> Expr:
    large, small = expr.maximum(abs(a), abs(b)), expr.minimum(abs(a), abs(b))
    length = select(equal(large, 0), 0, large * call("sqrt", 1 + (small / large) ** 2))
    return select(equal(abs(a), math.inf) | equal(abs(b), math.inf), math.inf, length)


def _log_gamma_of_positive(x: Expr) -> Expr:
    """Stirling's series, after the recurrence has moved a small argument up."""
    z, series = select(x < _SHIFT, x + _SHIFT, x), expr.const(0, x.dtype)
    for coefficient in reversed(_STIRLING):
        series = series / (z * z) + coefficient
    rising = math.prod((x + k for k in range(1, _SHIFT)), start=x)
    shifted = (z - 0.5) * (call("log", z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / z
    return shifted - select(x < _SHIFT, call("log", rising), 0)


def _lgamma(x: Expr) -> Expr:
    wide = expr.cast(x, "float64")
    direct = _log_gamma_of_positive(abs(wide))
    sine = call("sin", math.pi * (wide - call("rint", wide)))
    value = select(wide < 0, math.log(math.pi) - call("log", abs(wide * sine)) - direct, direct)
    return expr.cast(select(equal(wide, 1) | equal(wide, 2), 0, value), x.dtype)


def _tgamma(x: Expr) -> Expr:
    wide = expr.cast(x, "float64")
    size, below = call("exp", _lgamma(wide)), call("floor", wide)
    negative = select(equal(wide, below), math.nan, select(equal(call("fmod", below, 2), 0), size, -size))
    return expr.cast(select(wide < 0, negative, size), x.dtype)


def _sinh(x: Expr) -> Expr:
    grown, half = _expm1(abs(x)), call("exp", abs(x) / 2)
    return _signed_like(x, select(abs(x) < 20, (grown + grown / (grown + 1)) / 2, half / 2 * half))


def _cosh(x: Expr) -> Expr:
    half = call("exp", abs(x) / 2)
    return half / 2 * half + 0.5 / half / half


def _atan(x: Expr) -> Expr:
    """The float32 angle, plus what is left of it, which is so small that it equals its tangent."""
    near = expr.cast(call("atan", expr.cast(x, "float32")), x.dtype)
    sine, cosine, t = call("sin", near), call("cos", near), expr.minimum(expr.maximum(x, -1e300), 1e300)
    return near + (t * cosine - sine) / (cosine + t * sine)


def _asinh(x: Expr) -> Expr:
    a = abs(x)
    small = _log1p(a + a * a / (1 + call("sqrt", 1 + a * a)))
    return _signed_like(x, select(a > 1e9, call("log", a) + math.log(2), small))


def _acosh(x: Expr) -> Expr:
    small = _log1p(x - 1 + call("sqrt", x - 1) * call("sqrt", x + 1))
    return select(x > 1e9, call("log", x) + math.log(2), small)


def _erf(x: Expr) -> Expr:
    """The series whose terms are all positive."""
    square, series = x * x, expr.const(1, x.dtype)
    for n in range(_ERF_TERMS, 0, -1):
        series = 1 + series * square / (n + 0.5)
    inside = 2 / math.sqrt(math.pi) * x * call("exp", -square) * series
    return select(abs(x) >= _ERF_IS_ONE, _signed_like(x, expr.const(1, x.dtype)), inside)


def _crosses_zero(remainder: Expr, b: Expr) -> Expr:
    return ((remainder < 0) ^ (b < 0)) & expr.not_equal(remainder, 0)


def _mod(a: Expr, b: Expr) -> Expr:
    remainder = call("fmod", a, b)
    return select(_crosses_zero(remainder, b), remainder + b, remainder)


def _floordiv(a: Expr, b: Expr) -> Expr:
    remainder = call("fmod", a, b)
    quotient = call("rint", (a - remainder) / b)
    return select(equal(b, 0), a / b, select(_crosses_zero(remainder, b), quotient - 1, quotient))


FLOAT32: dict[str, Callable[..., Expr]] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: expr.cast(call("log", expr.cast(x, "float64")) / math.log(2), x.dtype),
    "log10": lambda x: expr.cast(call("log", expr.cast(x, "float64")) / math.log(10), x.dtype),
    "cbrt": lambda x: _signed_like(x, expr.cast(call("pow", expr.cast(abs(x), "float64"), 1 / 3), x.dtype)),
    "trunc": lambda x: select(x < 0, call("ceil", x), call("floor", x)),
    "round": _round,
    "hypot": _hypot,
    "lgamma": _lgamma,
    "tgamma": _tgamma,
    "mod": _mod,
    "floordiv": _floordiv,
}
FLOAT64: dict[str, Callable[..., Expr]] = FLOAT32 | {
    "tan": lambda x: call("sin", x) / call("cos", x),
    "sinh": _sinh,
    "cosh": _cosh,
    "atan": _atan,
    "asin": lambda x: _atan(x / call("sqrt", (1 - x) * (1 + x))),
    "acos": lambda x: 2 * _atan(call("sqrt", (1 - x) / (1 + x))),
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: _signed_like(x, _log1p(2 * abs(x) / (1 - abs(x))) / 2),
    "erf": _erf,
}
COMPOSED = {"float32": FLOAT32, "float64": FLOAT64}
