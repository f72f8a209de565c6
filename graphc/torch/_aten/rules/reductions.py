"""Sums, extremes, norms and statistics along axes, and running ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from graphc.passes.ir import core, dims, selections, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import move_axis
from graphc.passes.operators.reductions import total
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, call, equal, maximum, not_equal, select
from graphc.torch._aten.operands import (
    as_node,
    axes,
    axis,
    divided,
    flat,
    floating,
    mapped,
    positions,
    resized,
    where,
)
from graphc.torch._aten.rules.pointwise import log_add_exp, log_add_exp_gradient, power, sign
from graphc.torch._aten.rules.shapes import cat
from graphc.torch._aten.table import rule

Axes = int | Sequence[int] | None


def _finished(result: Node, over: Sequence[int], keepdim: bool) -> Node:
    return result if keepdim else core.reshape(result, [n for k, n in enumerate(result.shape) if k not in over])


def _count(x: Node, over: Sequence[int]) -> Dim:
    return expr.product(x.shape[k] for k in over)


@rule("sum", "prims.sum")
def sum_(
    x: Node, dim: Axes = None, keepdim: bool = False, *, dtype: str | None = None, output_dtype: Any = None
) -> Node:
    return total(as_node(x, dtype or x.dtype), axes(x, dim), keepdim)


@rule("mean")
def mean(x: Node, dim: Axes = None, keepdim: bool = False, *, dtype: str | None = None) -> Node:
    return divided(sum_(x, dim, keepdim, dtype=dtype), _count(x, axes(x, dim)))


def _extreme(op: str) -> Callable[..., Node]:
    def expand(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
        """Tied elements share the gradient."""
        over = axes(x, dim)
        best = core.reduce(op, _ordered(x), over, keepdims=True)

        def gradient(g: Node) -> list[Node]:
            tied = mapped(lambda a, b: equal(a, b) | not_equal(a, a), x, best)
            return [where(tied, divided(g, total(tied, over, keepdims=True)), 0)]

        return _finished(core.with_gradient(best, [x], gradient), over, keepdim)

    return expand


def _ordered(x: Node) -> Node:
    return core.cast(x, "int32") if x.dtype == "bool" else x


def _position(op: str) -> Callable[..., Node]:
    def expand(x: Node, dim: int | None, keepdim: bool) -> Node:
        if dim is None or not x.ndim:
            return core.reshape(selections.first_extreme(op, flat(_ordered(x)), 0), [1] * x.ndim * keepdim)
        return _finished(selections.first_extreme(op, _ordered(x), axis(x, dim)), [axis(x, dim)], keepdim)

    return expand


def _with_position(op: str) -> Callable[..., tuple[Node, Node]]:
    def expand(x: Node, dim: int, keepdim: bool) -> tuple[Node, Node]:
        """The first of tied elements gets the gradient."""
        if not x.ndim:
            return x, core.full((), 0, "int64")
        k = axis(x, dim)
        best, at = core.reduce(op, _ordered(x), [k], keepdims=True), selections.first_extreme(op, _ordered(x), k)
        best = core.with_gradient(best, [x], lambda g: [where(mapped(equal, positions(x.shape, k), at), g, 0)])
        return _finished(best, [k], keepdim), _finished(at, [k], keepdim)

    return expand


amax, max_along = _extreme("max"), _with_position("max")
rule("amax", "max.default")(amax)
rule("amin", "min.default")(_extreme("min"))
rule("max.dim")(max_along)
rule("min.dim")(_with_position("min"))
rule("argmax")(_position("max"))
rule("argmin")(_position("min"))


@rule("count_nonzero")
def count_nonzero(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return total(as_node(x, "bool"), axes(x, dim), keepdim)


rule("any")(lambda x, dim=None, keepdim=False: mapped(lambda n: n > 0, count_nonzero(x, dim, keepdim)))


@rule("all", "_is_all_true")
def all_(x: Node, dim: Axes = None, keepdim: bool = False) -> Node:
    return mapped(equal, count_nonzero(mapped(equal, x, 0), dim, keepdim), 0)


@rule("logsumexp", "special_logsumexp")
def logsumexp(x: Node, dim: Axes, keepdim: bool) -> Node:
    x, over = as_node(x, floating(x)), axes(x, dim)
    top = mapped(lambda t: select(abs(t) < math.inf, t, 0), core.combine("max", x, over))
    sums = total(mapped(lambda a, t: call("exp", a - t), x, top), over, keepdims=True)
    y = mapped(lambda s, t: call("log", s) + t, sums, top)
    y_with = core.with_gradient(y, [x], lambda g: [mapped(lambda head, a, b: head * call("exp", a - b), g, x, y)])
    return _finished(y_with, over, keepdim)


@rule("var.correction")
def variance(x: Node, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Node:
    squares = sum_(mapped(lambda a, m: (a - m) ** 2, x, mean(x, dim, True)), dim, keepdim)
    less = 1 if correction is None else correction
    return mapped(lambda s, n: s / maximum(n - less, 0), squares, _count(x, axes(x, dim)))


def _root(x: Node) -> Node:
    """The square root, with no gradient at zero."""
    return mapped(lambda a: call("sqrt", a), x, gradient=lambda g, a, y: select(equal(y, 0), 0, g / (2 * y)))


def _statistic(name: str, function: Callable[..., Node]) -> None:
    def by_flag(x: Node, dim: Axes, unbiased: bool, keepdim: bool) -> Node:
        return function(x, dim, correction=int(unbiased), keepdim=keepdim)

    rule(f"{name}.dim")(by_flag)
    rule(f"{name}.default")(lambda x, unbiased: by_flag(x, None, unbiased, False))
    rule(f"{name}_mean.correction")(lambda x, dim, **how: (function(x, dim, **how), mean(x, dim, how["keepdim"])))


@rule("std.correction")
def deviation(x: Node, dim: Axes = None, *, correction: float | None = None, keepdim: bool = False) -> Node:
    return _root(variance(x, dim, correction=correction, keepdim=keepdim))


_statistic("var", variance)
_statistic("std", deviation)


@rule("linalg_vector_norm", "norm.Scalar", "norm.ScalarOpt_dim", "norm.ScalarOpt_dtype", "norm.ScalarOpt_dim_dtype")
def norm(
    x: Node, order: float | None = 2, dim: Axes = None, keepdim: bool = False, *, dtype: str | None = None
) -> Node:
    """It has no gradient where it is zero."""
    x, p, over = as_node(x, dtype or x.dtype), 2 if order is None else order, axes(x, dim)
    if p == 2:
        return _root(total(mapped(lambda a: a * a, x, gradient=lambda g, a, y: 2 * a * g), over, keepdim))
    if p == 0:
        return count_nonzero(x, dim, keepdim)
    magnitudes = mapped(abs, x)
    if p == 1:
        return total(magnitudes, over, keepdim)
    if math.isinf(p):
        return _extreme("max" if p > 0 else "min")(magnitudes, dim, keepdim)
    y = power(total(power(magnitudes, p), over, keepdims=True), 1 / p)

    def derivative(g: Expr, a: Expr, b: Expr) -> Expr:
        return select(equal(a, 0) | equal(b, 0), 0, g * sign(a) * call("pow", abs(a) / b, p - 1))

    return _finished(core.with_gradient(y, [x], lambda g: [mapped(derivative, g, x, y)]), over, keepdim)


@rule("cumsum")
def cumsum(x: Node, dim: int, *, dtype: str) -> Node:
    if not x.ndim:
        return x
    k, last = axis(x, dim), x.ndim - 1
    return move_axis(sequential.prefix_sums(move_axis(as_node(x, dtype), k, last)), last, k)


def _running(combine: Callable[[Node, Node], Node], x: Node, dim: int) -> Node:
    """Each element combined with all before it, in rounds that double their reach."""
    k, reach = axis(x, dim), 1
    while x.ndim and dims.holds(reach < x.shape[k]):
        rest = x.shape[k] - reach
        done, earlier, later = (
            core.slice_axis(x, k, *part, lookup=False) for part in ((0, reach), (0, rest), (reach, rest))
        )
        x, reach = cat([done, combine(earlier, later)], k), 2 * reach
    return x


rule("cumprod")(lambda x, dim, *, dtype: _running(core.multiply, as_node(x, dtype), dim))
rule("logcumsumexp")(
    lambda x, dim: _running(lambda a, b: mapped(log_add_exp, a, b, gradient=log_add_exp_gradient), x, dim)
)


@rule("prod")
def prod(x: Node, dim: int | None = None, keepdim: bool = False, *, dtype: str) -> Node:
    if dim is None or not x.ndim:
        return prod(flat(x), 0, dtype=dtype)
    x, k = as_node(x, dtype), axis(x, dim)
    padded = cat([core.full(resized(x.shape, k, 1), 1, dtype), x], k)
    return _finished(core.slice_axis(_running(core.multiply, padded, k), k, x.shape[k], 1, lookup=False), [k], keepdim)
