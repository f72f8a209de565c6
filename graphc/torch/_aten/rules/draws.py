"""Random numbers, with PyTorch's distributions, and dropout."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from graphc.passes.ir import core, mode, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.activations import dropped
from graphc.passes.operators.reductions import total
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, call, maximum
from graphc.torch._aten.operands import (
    Operand,
    divided,
    floating,
    mapped,
    scaled,
    shifted,
    size,
    sizes,
)
from graphc.torch._aten.rules.ordering import topk
from graphc.torch._aten.table import rule


def _dropped(x: Node, p: float, shape: Sequence[Dim]) -> Node:
    return dropped(x, p, mode.uniform(shape, "float32", quick=True))


def _keeps_all(arguments: Sequence[Any]) -> bool:
    return arguments[1] == 0 or not arguments[2]


@rule("dropout", is_identity=_keeps_all)
def dropout(x: Node, p: float, train: bool) -> Node:
    return _dropped(x, p, x.shape) if p and train else x


rule("native_dropout", results=1)(lambda x, p, train: dropout(x, p, train is not False))
rule("feature_dropout", is_identity=_keeps_all)(lambda x, p, train: _dropped(x, p, x.shape[:2] + (1,) * (x.ndim - 2)))


def _normal(shape: Sequence[Dim], dtype: str) -> Node:
    """By the Box-Muller transform."""
    radius, angle = (mode.uniform(sizes(shape), dtype) for _ in range(2))
    return mapped(lambda u, v: call("sqrt", -2 * call("log", 1 - u)) * call("cos", 2 * math.pi * v), radius, angle)


def _exponential(shape: Sequence[Dim]) -> Node:
    """Never zero, so that its logarithm is finite."""
    return mapped(lambda u: -call("log", maximum(u, 2.0**-54)), mode.uniform(shape, "float64"))


def _whole(shape: Sequence[Dim], low: Operand, high: Operand) -> Node:
    span = mapped(operator.sub, high, low, dtype="int64")
    steps = mapped(lambda u, n: expr.cast(u * n, "int64"), mode.uniform(sizes(shape), "float64"), span)
    return shifted(steps, low)


rule("rand.default")(lambda shape, *, dtype: mode.uniform(sizes(shape), dtype))
rule("rand_like")(lambda x, *, dtype: mode.uniform(x.shape, dtype))
rule("randn.default")(_normal)
rule("randn_like")(lambda x, *, dtype: _normal(x.shape, dtype))
rule("randint.default")(lambda high, shape, *, dtype: _whole(shape, 0, high))
rule("randint.low")(lambda low, high, shape, *, dtype: _whole(shape, low, high))
rule("randint_like.default")(lambda x, high, *, dtype: _whole(x.shape, 0, high))
rule("randint_like.low_dtype")(lambda x, low, high, *, dtype: _whole(x.shape, low, high))
rule("random.from")(lambda x, low, high: _whole(x.shape, low, high))
rule("random.to")(lambda x, high: _whole(x.shape, 0, high))
rule("uniform")(lambda x, low, high: mapped(lambda u, a, b: a + u * (b - a), mode.uniform(x.shape, x.dtype), low, high))
rule("exponential")(lambda x, rate: divided(_exponential(x.shape), rate))
rule("randperm")(lambda n, *, dtype: sequential.top_positions(mode.uniform([size(n)], "float64"), n, True))


@rule("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", "normal.float_float")
def normal(centre: Operand, deviation: Operand, shape: Sequence[Dim] = (), *, dtype: str | None = None) -> Node:
    """A draw has no gradient."""
    shape = core.broadcast_shape(tuple(sizes(shape)), *(x.shape for x in (centre, deviation) if isinstance(x, Node)))
    draws = _normal(shape, dtype or floating(centre, deviation))
    return core.stop_gradient(shifted(scaled(draws, deviation), centre))


rule("normal.default", "normal_functional")(
    lambda x, centre, deviation: normal(centre, deviation, x.shape, dtype=x.dtype)
)


@rule("bernoulli")
def bernoulli(x: Node, p: Operand | None = None) -> Node:
    p = x if p is None else p
    if isinstance(p, Node):
        p = core.refusing(p, lambda a: ~((a >= 0) & (a <= 1)), "A probability lies between 0 and 1.")
    return mapped(operator.lt, mode.uniform(x.shape, floating(p)), p)


def _not_negative(x: Node, advice: str) -> Node:
    return core.refusing(core.cast(core.stop_gradient(x), "float64"), lambda a: ~((a >= 0) & (a < math.inf)), advice)


@rule("poisson")
def poisson(rates: Node) -> Node:
    checked = _not_negative(rates, "A rate is finite and not negative.")
    return sequential.rejection_draws("poisson", checked, mode.uniform(rates.shape, "float64"))


@rule("multinomial")
def multinomial(weights: Node, count: Dim, replacement: bool) -> Node:
    weights, last = _not_negative(weights, "A weight is finite and not negative."), weights.ndim - 1
    sums = core.refusing(total(weights, [last], keepdims=True), 0, "Some weight has to be positive.")
    if not replacement:  # the first to arrive, each after an exponential wait at its own rate
        speeds = divided(divided(weights, sums), _exponential(weights.shape))
        return topk(speeds, count, last, largest=True)[1]
    rising = sequential.prefix_sums(divided(weights, sums))
    whole = core.slice_axis(rising, last, rising.shape[last] - 1, 1, lookup=False)
    return sequential.first_above(rising, scaled(mode.uniform((*weights.shape[:-1], size(count)), "float64"), whole))
