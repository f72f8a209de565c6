"""Operators that rescale a tensor by its own statistics, and distances."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along, axis_of
from graphc.passes.operators.normalization import over_root, standardized
from graphc.passes.operators.reductions import total
from graphc.passes.operators.unary import square
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, maximum, select
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    divided,
    flat,
    floating,
    mapped,
    positions,
    resized,
    scaled,
    shifted,
    with_value,
)
from graphc.torch._aten.rules.indexing import coordinates_of
from graphc.torch._aten.rules.reductions import mean, norm
from graphc.torch._aten.rules.shapes import unsqueeze
from graphc.torch._aten.table import rule


def _by_channel(x: Node, weight: Node | None, bias: Node | None) -> Node:
    return shifted(scaled(x, weight and along(weight, 1, x.ndim)), bias and along(bias, 1, x.ndim))


def _running_statistics(arguments: Sequence[Any]) -> Sequence[int]:
    return (3, 4) if arguments[5] and arguments[3] is not None else ()


def _normalized(
    x: Node, over: Sequence[int], states: Sequence[Node], training: bool, momentum: Operand, eps: float
) -> list[Node]:
    """The standardized `x`, and in training the new running mean and variance, of which the second is unbiased."""
    if not training:
        centre, variance = (along(core.stop_gradient(state), 1, x.ndim) for state in states)
        return [over_root(mapped(operator.sub, x, centre), variance, eps)]
    count = expr.product(x.shape[k] for k in over)

    def moved(old: Expr, seen: Expr, n: Expr, rate: Expr) -> Expr:
        return select(n > 0, old * (1 - rate) + seen * rate, old)

    normal, centre, variance = standardized(x, over, eps)
    unbiased = mapped(lambda v, n: v * n / (n - 1), variance, count)
    seen = (flat(mean(statistic, 0)) for statistic in (centre, unbiased))
    updates = [
        mapped(moved, state, new, expr.product(x.shape), momentum) for state, new in zip(states, seen, strict=False)
    ]
    return [normal, *updates]


def _with_statistics(over: Callable[[Node], Sequence[int]]) -> Callable[..., list[Node]]:
    def expand(
        x: Node,
        weight: Node | None,
        bias: Node | None,
        running_mean: Node | None,
        running_var: Node | None,
        training: bool,
        momentum: Operand,
        eps: float,
        cudnn_enabled: bool = False,
    ) -> list[Node]:
        states = [state for state in (running_mean, running_var) if state is not None]
        normal, *updates = _normalized(x, over(x), states, training, momentum, eps)
        return [_by_channel(normal, weight, bias), *updates]

    return expand


rule("batch_norm", "native_batch_norm", results=1, writes=_running_statistics)(
    _with_statistics(lambda x: [0, *range(2, x.ndim)])
)
rule("instance_norm", writes=_running_statistics)(_with_statistics(lambda x: range(2, x.ndim)))


@rule("layer_norm", "native_layer_norm", results=1)
def layer_norm(
    x: Node, shape: Sequence[Dim], weight: Node | None, bias: Node | None, eps: float, cudnn_enable: bool = False
) -> Node:
    return shifted(scaled(standardized(x, range(x.ndim - len(shape), x.ndim), eps)[0], weight), bias)


@rule("rms_norm")
def rms_norm(x: Node, shape: Sequence[Dim], weight: Node | None, eps: float | None) -> Node:
    squares = mean(square(x), range(x.ndim - len(shape), x.ndim), True)
    return scaled(over_root(x, squares, float(np.finfo(x.dtype).eps) if eps is None else eps), weight)


@rule("group_norm")
def group_norm(x: Node, groups: int, weight: Node | None, bias: Node | None, eps: float, cudnn_enabled: bool) -> Node:
    grouped = core.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return _by_channel(core.reshape(standardized(grouped, range(2, grouped.ndim), eps)[0], x.shape), weight, bias)


@rule("_weight_norm")
def weight_norm(direction: Node, length: Node, dim: int) -> Node:
    others = [k for k in range(direction.ndim) if k != dim]
    return scaled(direction, divided(length, norm(direction, 2, others, True) if others else mapped(abs, direction)))


@rule("cosine_similarity")
def cosine_similarity(a: Node, b: Node, dim: int, eps: float) -> Node:
    """The gradient does not see that a short vector's length is raised to `eps`."""
    shape, dtype = core.broadcast_shape(a.shape, b.shape), floating(a, b)
    k = axis_of(shape, dim)

    def unit(x: Node) -> Node:
        x = core.reshape(as_node(x, dtype), (1,) * (len(shape) - x.ndim) + x.shape)
        x = core.broadcast(x, resized(x.shape, k, shape[k]))
        length = norm(x, 2, k, True)
        return divided(x, with_value(length, mapped(maximum, length, eps)))

    return total(scaled(unit(a), unit(b)), [k])


@rule("cdist", "_cdist_forward")
def cdist(a: Node, b: Node, order: float, compute_mode: int | None) -> Node:
    return norm(mapped(operator.sub, unsqueeze(a, -2), unsqueeze(b, -3)), order, -1)


@rule("pdist", "_pdist_forward")
def pdist(x: Node, order: float) -> Node:
    n = x.shape[0]
    pairs = coordinates_of(mapped(operator.lt, positions((n, n), 0), positions((n, n), 1)))
    first, second = (core.take(x, core.take(ids, core.iota((n * n - n) // 2))) for ids in pairs)
    return norm(mapped(operator.sub, first, second), order, 1)
