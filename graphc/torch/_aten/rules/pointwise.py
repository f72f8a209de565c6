"""Arithmetic, comparisons and functions of each element, with PyTorch's gradients at ties."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import unary
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, call, equal, maximum, minimum, not_equal, select
from graphc.torch._aten.operands import (
    Operand,
    divided,
    floating,
    mapped,
    promoted,
    where,
)
from graphc.torch._aten.table import rule


def _as_promoted(names: str, function: Callable[..., Expr], gradient: Callable[..., Any] | None = None) -> None:
    rule(*names.split())(lambda *operands: mapped(function, *operands, gradient=gradient))


def _in_floats(names: str, function: Callable[..., Expr], gradient: Callable[..., Any] | None = None) -> None:
    rule(*names.split())(lambda *operands: mapped(function, *operands, dtype=floating(*operands), gradient=gradient))


def _logical(name: str, function: Callable[..., Expr]) -> None:
    rule(name)(lambda *operands: mapped(function, *operands, dtype="bool"))


def sign(x: Expr) -> Expr:
    return x if x.dtype == "bool" else expr.cast(x > 0, x.dtype) - expr.cast(x < 0, x.dtype)


def _rounded(name: str) -> Callable[[Expr], Expr]:
    return lambda x: call(name, x) if x.dtype in FLOATS else x


def _is_nan(x: Expr) -> Expr:
    return not_equal(x, x)


def _shared_at_ties(loses: Callable[[Expr, Expr], Expr]) -> Callable[..., tuple[Expr, Expr]]:
    def gradient(g: Expr, a: Expr, b: Expr, y: Expr) -> tuple[Expr, Expr]:
        share = select(equal(a, b), g * 0.5, g)
        return select(loses(a, b), 0, share), select(loses(b, a), 0, share)

    return gradient


def log_add_exp(a: Expr, b: Expr) -> Expr:
    return select(equal(a, b), a + math.log(2), maximum(a, b) + call("log1p", call("exp", -abs(a - b))))


def log_add_exp_gradient(g: Expr, a: Expr, b: Expr, y: Expr) -> tuple[Expr, Expr]:
    return g * unary.logistic(a - b), g * unary.logistic(b - a)


def times_log(x: Expr, y: Expr) -> Expr:
    return select(equal(x, 0) & ~_is_nan(y), 0, x * call("log", y))


def _arctangent(y: Expr, x: Expr) -> Expr:
    angle = select(equal(y, 0), y, call("atan", y / abs(x)))
    behind = (x < 0) | (1 / x < 0)
    return select(behind, select((y < 0) | (1 / y < 0), -math.pi - angle, math.pi - angle), angle)


def _arctangent_gradient(g: Expr, y: Expr, x: Expr, angle: Expr) -> tuple[Expr, Expr]:
    squares = x * x + y * y
    share = select(equal(squares, 0), 0, g / squares)
    return share * x, -share * y


def _sinc(x: Expr) -> Expr:
    angle = select(equal(x, 0), 1, x * math.pi)
    return select(equal(x, 0), 1, call("sin", angle) / angle)


for _name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p", "erf", "hypot"):
    _in_floats(_name, functools.partial(call, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _in_floats(_name, functools.partial(call, _name))
    _in_floats(f"a{_name} arc{_name}", functools.partial(call, f"a{_name}"))
for _name in ("floor", "ceil", "trunc"):
    _as_promoted(_name, _rounded(_name))

_in_floats("lgamma special_gammaln", lambda x: call("lgamma", x), lambda g, x, y: g * unary.digamma(x))
_in_floats("rsqrt", lambda x: 1 / call("sqrt", x), lambda g, x, y: -0.5 * g * y * y * y)
_in_floats("reciprocal", lambda x: 1 / x, lambda g, x, y: -g * y * y)
_in_floats("sinc special_sinc", _sinc)
_in_floats("exp2", lambda x: call("pow", 2, x))
_in_floats("sigmoid special_expit", unary.logistic, lambda g, x, y: g * y * (1 - y))
_in_floats("logaddexp", log_add_exp, log_add_exp_gradient)
_in_floats("xlogy", times_log, lambda g, x, y, z: (select(equal(x, 0) & (y <= 0), 0, times_log(g, y)), g * x / y))
_in_floats("atan2 arctan2", _arctangent, _arctangent_gradient)
_as_promoted("neg negative", operator.neg)
_as_promoted("abs absolute", abs, lambda g, x, y: g * sign(x))
_as_promoted("sign sgn", sign)
_as_promoted("square", lambda x: x * x, lambda g, x, y: 2 * x * g)
_as_promoted("frac", lambda x: x - call("trunc", x))
_as_promoted("mul multiply", operator.mul)
_as_promoted("maximum max.other", maximum, _shared_at_ties(operator.lt))
_as_promoted("minimum min.other", minimum, _shared_at_ties(operator.gt))
_as_promoted("fmax", lambda a, b: select((a >= b) | _is_nan(b), a, b))
_as_promoted("fmin", lambda a, b: select((a <= b) | _is_nan(b), a, b))
_as_promoted("lerp", lambda a, b, weight: select(weight < 0.5, a + weight * (b - a), b - (b - a) * (1 - weight)))
_as_promoted("eq", equal)
_as_promoted("ne not_equal", not_equal)
_as_promoted("lt less", operator.lt)
_as_promoted("le less_equal", operator.le)
_as_promoted("gt greater", operator.gt)
_as_promoted("ge greater_equal", operator.ge)
_as_promoted("isnan", _is_nan)
_in_floats("isinf", lambda x: equal(abs(x), math.inf))
_in_floats("isfinite", lambda x: abs(x) < math.inf)
_in_floats("signbit", lambda x: (x < 0) | (1 / x < 0))
_as_promoted("bitwise_and __and__", operator.and_)
_as_promoted("bitwise_or __or__", operator.or_)
_as_promoted("bitwise_xor __xor__", operator.xor)
_as_promoted("bitwise_not", lambda x: ~x if x.dtype == "bool" else -1 - x)
_as_promoted("bitwise_right_shift __rshift__", operator.rshift)
_logical("logical_and", operator.and_)
_logical("logical_or", operator.or_)
_logical("logical_xor", operator.xor)
_logical("logical_not", operator.invert)


@rule("bitwise_left_shift", "__lshift__")
def left_shift(x: Operand, count: Operand) -> Node:
    def shift(a: Expr, n: Expr) -> Expr:
        wide = expr.cast(a, "int64")
        for bit in range(6):
            wide = select(not_equal(n & 2**bit, 0), wide * 2**2**bit, wide)
        return select((n < 0) | (n > 63), 0, wide)

    return mapped(shift, x, count)


def _with_alpha(function: Callable[[Expr, Expr], Expr]) -> Callable[..., Node]:
    def expand(a: Operand, b: Operand, alpha: Operand = 1) -> Node:
        return mapped(lambda x, y, factor: function(x, y * factor), a, b, alpha, dtype=promoted(a, b))

    return expand


rule("add")(_with_alpha(operator.add))
rule("sub", "subtract")(subtract := _with_alpha(operator.sub))
rule("rsub")(lambda a, b, alpha: subtract(b, a, alpha))
rule("addcmul")(lambda x, a, b, *, value: mapped(lambda x, a, b, v: x + v * a * b, x, a, b, value))
rule("addcdiv")(lambda x, a, b, *, value: mapped(lambda x, a, b, v: x + v * a / b, x, a, b, value))


def _divisor(a: Operand, b: Operand) -> Operand:
    if isinstance(b, Node) and promoted(a, b) not in FLOATS:
        return core.refusing(b, 0, "An integer cannot be divided by zero.")
    return b


def _truncated_remainder(a: Expr, b: Expr) -> Expr:
    if a.dtype in FLOATS:
        return call("fmod", a, b)
    return select(not_equal(a % b, 0) & ((a < 0) ^ (b < 0)), a % b - b, a % b)


def _truncated_quotient(a: Expr, b: Expr) -> Expr:
    return call("trunc", a / b) if a.dtype in FLOATS else (a - _truncated_remainder(a, b)) // b


rule("floor_divide")(lambda a, b: mapped(operator.floordiv, a, _divisor(a, b)))
rule("remainder")(lambda a, b: mapped(operator.mod, a, _divisor(a, b)))
rule("fmod")(lambda a, b: mapped(_truncated_remainder, a, _divisor(a, b)))


@rule("div", "divide", "true_divide")
def divide(a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return divided(a, b)
    return mapped(operator.floordiv if rounding_mode == "floor" else _truncated_quotient, a, _divisor(a, b))


def _whole_power(base: Expr, exponent: Expr) -> Expr:
    result, square = expr.const(1, base.dtype), base
    for bit in range(6):
        result, square = select(not_equal(exponent & 2**bit, 0), result * square, result), square * square
    return select((exponent < 0) & not_equal(abs(base), 1), 0, result)


def _power_gradient(g: Expr, a: Expr, b: Expr, y: Expr) -> tuple[Expr, Expr]:
    of_exponent = select(equal(a, 0) & (b >= 0), 0, g * y * call("log", a))
    return select(equal(b, 0), 0, g * b * call("pow", a, b - 1)), of_exponent


_POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: call("sqrt", x),
    -0.5: lambda x: 1 / call("sqrt", x),
    -1: lambda x: 1 / x,
}


@rule("pow")
def power(base: Operand, exponent: Operand) -> Node:
    dtype = promoted(base, exponent)
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return mapped(_POWERS[exponent], base, dtype=dtype)
    if dtype in FLOATS:
        return mapped(lambda a, b: call("pow", a, b), base, exponent, gradient=_power_gradient)
    return mapped(_whole_power, base, exponent)


@rule("round")
def round_(x: Node, *, decimals: int = 0) -> Node:
    return mapped(lambda a: call("rint", a * 10.0**decimals) / 10.0**decimals, x) if x.dtype in FLOATS else x


@rule("clamp", "clip")
def clamp(x: Node, low: Operand | None = None, high: Operand | None = None) -> Node:
    """An element that is on a bound keeps its gradient."""
    if low is None or high is None:
        return mapped(minimum, x, high) if high is not None else x if low is None else mapped(maximum, x, low)

    def gradient(g: Expr, a: Expr, least: Expr, most: Expr, y: Expr) -> tuple[Expr, ...]:
        chosen = (a >= least) & (a <= most), (a < least) & (least < most), (a > most) | (most < least)
        return tuple(select(condition, g, 0) for condition in chosen)

    return mapped(lambda a, least, most: minimum(maximum(a, least), most), x, low, high, gradient=gradient)


rule("clamp_min")(lambda x, low: clamp(x, low))
rule("clamp_max")(lambda x, high: clamp(x, None, high))
rule("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")(lambda c, x, y: where(c, x, y))
rule("masked_fill")(lambda x, mask, value: where(mask, value, x, x.dtype))


@rule("nan_to_num")
def nan_to_num(x: Node, nan: float | None, posinf: float | None, neginf: float | None) -> Node:
    if x.dtype not in FLOATS:
        return x
    most = float(np.finfo(x.dtype).max)
    high, low = most if posinf is None else posinf, -most if neginf is None else neginf
    return mapped(lambda a: select(_is_nan(a), nan or 0, select(a > most, high, select(a < -most, low, a))), x)
