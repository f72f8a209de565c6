"""What a scalar function does to zero, and its derivative."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, call, is_const, select


def arguments(function: Expr) -> dict[int, Expr]:
    return {e.value: e for e in expr.walk(function) if e.op == "arg"}


def _absorb(e: Expr) -> Expr:
    """An unstored zero times anything, or divided by anything, is zero."""
    if e.op in ("mul", "div", "add", "sub"):
        a, b = e.args
        if e.op in ("mul", "div") and is_const(a, 0):
            return a
        if is_const(b, 0) and e.op != "div":
            return b if e.op == "mul" else a
        if is_const(a, 0) and e.op == "add":
            return b
    if e.op == "select" and all(is_const(a, 0) for a in e.args[1:]):
        return e.args[1]
    return e


def with_zeros(function: Expr, zeros: Iterable[Expr]) -> Expr:
    """The function, simplified, where those of its arguments are unstored zeros."""
    return composed(function, {z: expr.const(0, z.dtype) for z in zeros})


def composed(function: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """The function at those values of its arguments, where every zero counts as unstored."""
    done = dict(values)

    def visit(e: Expr) -> Expr:
        if e not in done:
            args = [visit(a) for a in e.args]
            # Before folding, which would make 0 / 0 and 0 * inf NaN.
            vanishes = e.op in ("mul", "div") and any(is_const(a, 0) for a in args[: 1 if e.op == "div" else 2])
            done[e] = expr.const(0, e.dtype) if vanishes else _absorb(expr.rebuild(e, args))
        return done[e]

    return visit(function)


def vanishes(function: Expr, positions: Iterable[int]) -> bool:
    """Whether the function is zero wherever those arguments are, whatever the others are."""
    known = arguments(function)
    return is_const(with_zeros(function, (known[k] for k in positions if k in known)), 0)


def _sign(x: Expr) -> Expr:
    return expr.cast(x > 0, x.dtype) - expr.cast(x < 0, x.dtype)


# Each takes the gradient, the arguments and the result, and gives the gradient of each argument.
_DERIVATIVES: dict[str, Callable[..., Expr | tuple[Expr | None, ...] | None]] = {
    "add": lambda g, a, b, y: (g, g),
    "sub": lambda g, a, b, y: (g, -g),
    "mul": lambda g, a, b, y: (g * b, g * a),
    "div": lambda g, a, b, y: (g / b, -g * (a / b) / b),
    "min": lambda g, a, b, y: (select(a <= b, g, 0), select(a <= b, 0, g)),
    "max": lambda g, a, b, y: (select(a >= b, g, 0), select(a >= b, 0, g)),
    "mod": lambda g, a, b, y: (g, -g * (a // b)),
    "fmod": lambda g, a, b, y: (g, -g * call("trunc", a / b)),
    "select": lambda g, c, a, b, y: (None, select(c, g, 0), select(c, 0, g)),
    "cast": lambda g, x, y: expr.cast(g, x.dtype),
    "pow": lambda g, a, b, y: (
        select(expr.equal(b, 0), 0, g * b * call("pow", a, b - 1)),
        select(expr.equal(y, 0), 0, g * y * call("log", a)),
    ),
    "hypot": lambda g, a, b, y: (g * a / y, g * b / y),
    "sqrt": lambda g, x, y: g * 0.5 / y,
    "cbrt": lambda g, x, y: g / (3 * y * y),
    "exp": lambda g, x, y: g * y,
    "expm1": lambda g, x, y: g * call("exp", x),
    "log": lambda g, x, y: g / x,
    "log2": lambda g, x, y: g / (x * math.log(2)),
    "log10": lambda g, x, y: g / (x * math.log(10)),
    "log1p": lambda g, x, y: g / (1 + x),
    "sin": lambda g, x, y: g * call("cos", x),
    "cos": lambda g, x, y: -g * call("sin", x),
    "tan": lambda g, x, y: g * (1 + y * y),
    "asin": lambda g, x, y: g / call("sqrt", 1 - x * x),
    "acos": lambda g, x, y: -g / call("sqrt", 1 - x * x),
    "atan": lambda g, x, y: g / (1 + x * x),
    "sinh": lambda g, x, y: g * call("cosh", x),
    "cosh": lambda g, x, y: g * call("sinh", x),
    "tanh": lambda g, x, y: g * (1 - y * y),
    "asinh": lambda g, x, y: g / call("sqrt", x * x + 1),
    "acosh": lambda g, x, y: g / call("sqrt", x * x - 1),
    "atanh": lambda g, x, y: g / (1 - x * x),
    "erf": lambda g, x, y: g * (2 / math.sqrt(math.pi)) * call("exp", -x * x),
    "fabs": lambda g, x, y: g * _sign(x),
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "round"), lambda g, x, y: None),
    "floordiv": lambda g, a, b, y: (None, None),
}


def derivatives(function: Expr, seed: Expr) -> dict[int, Expr]:
    """The gradient of each argument that has one, given `seed`, the gradient of the result."""
    gradients = {function: seed}
    for e in sorted(expr.walk(function), key=lambda e: -e.depth):
        if e not in gradients or e.dtype not in FLOATS or not e.args:
            continue
        name = e.value if e.op == "call" else e.op
        if name not in _DERIVATIVES:
            raise UnsupportedError(f"{name} has no derivative of its own: give the operator a gradient")
        parts = _DERIVATIVES[name](gradients[e], *e.args, e)
        for operand, part in zip(e.args, parts if isinstance(parts, tuple) else (parts,), strict=True):
            if part is not None and operand.dtype in FLOATS:
                gradients[operand] = gradients[operand] + part if operand in gradients else part
    return {e.value: g for e, g in gradients.items() if e.op == "arg"}
