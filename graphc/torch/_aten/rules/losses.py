"""The losses, each as one function with the gradient that PyTorch gives it."""

from __future__ import annotations

from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import unary
from graphc.passes.operators.activations import surprise
from graphc.passes.operators.axes import expect_shape, move_axis
from graphc.runtime.ir.expr import FLOATS, Expr, call, equal, maximum, not_equal, select
from graphc.torch._aten.operands import (
    Operand,
    divided,
    mapped,
    positions,
    scaled,
    where,
)
from graphc.torch._aten.rules.activations import log_softmax
from graphc.torch._aten.rules.pointwise import times_log
from graphc.torch._aten.rules.reductions import mean, sum_
from graphc.torch._aten.table import rule

_NONE, _MEAN, _SUM = range(3)


def _reduced(losses: Node, reduction: int) -> Node:
    return losses if reduction == _NONE else mean(losses) if reduction == _MEAN else sum_(losses)


@rule("mse_loss")
def mse_loss(x: Node, target: Node, reduction: int) -> Node:
    squares = mapped(
        lambda a, t: (a - t) ** 2, x, target, gradient=lambda g, a, t, y: (2 * (a - t) * g, 2 * (t - a) * g)
    )
    return _reduced(squares, reduction)


@rule("l1_loss")
def l1_loss(x: Node, target: Node, reduction: int) -> Node:
    return _reduced(mapped(lambda a, t: abs(a - t), x, target), reduction)


@rule("huber_loss")
def huber_loss(x: Node, target: Node, reduction: int, delta: float) -> Node:
    def loss(a: Expr, t: Expr) -> Expr:
        return select(abs(a - t) < delta, 0.5 * (a - t) ** 2, delta * (abs(a - t) - 0.5 * delta))

    return _reduced(mapped(loss, x, target), reduction)


@rule("smooth_l1_loss")
def smooth_l1_loss(x: Node, target: Node, reduction: int, beta: float) -> Node:
    return divided(huber_loss(x, target, reduction, beta), beta) if beta else l1_loss(x, target, reduction)


def _probability(x: Node) -> Node:
    return core.refusing(x, lambda p: ~((p >= 0) & (p <= 1)), "Binary cross-entropy takes values from 0 to 1.")


@rule("binary_cross_entropy")
def binary_cross_entropy(x: Node, target: Node, weight: Node | None, reduction: int) -> Node:
    """PyTorch keeps the logarithms above -100, and the gradient's denominator above 1e-12."""
    expect_shape("the target", target, x.shape)

    def loss(p: Expr, t: Expr) -> Expr:
        return (t - 1) * maximum(call("log1p", -p), -100) - t * maximum(call("log", p), -100)

    def gradient(g: Expr, p: Expr, t: Expr, y: Expr) -> tuple[Expr, Expr]:
        return g * (p - t) / maximum((1 - p) * p, 1e-12), g * call("log", (1 - p) / p)

    return _reduced(scaled(mapped(loss, _probability(x), _probability(target), gradient=gradient), weight), reduction)


@rule("binary_cross_entropy_with_logits")
def binary_cross_entropy_with_logits(
    x: Node, target: Node, weight: Node | None, pos_weight: Node | None, reduction: int
) -> Node:
    def loss(a: Expr, t: Expr, w: Expr) -> Expr:
        return (1 - t) * a + ((w - 1) * t + 1) * unary.log1p_exp(-a)

    def gradient(g: Expr, a: Expr, t: Expr, w: Expr, y: Expr) -> tuple[Expr, Expr]:
        return g * (((w - 1) * t + 1) * unary.logistic(a) - w * t), g * ((w - 1) * unary.log1p_exp(-a) - a)

    losses = mapped(loss, x, target, pos_weight or 1, gradient=gradient)
    return _reduced(scaled(losses, weight), reduction)


@rule("kl_div")
def kl_div(x: Node, target: Node, reduction: int, *, log_target: bool) -> Node:
    if log_target:
        return _reduced(mapped(lambda a, t: call("exp", t) * (t - a), x, target), reduction)
    return _reduced(mapped(lambda a, t: times_log(t, t) - t * a, x, target), reduction)


class _Labels(NamedTuple):
    """The class of each example, and how much it counts, which is not at all if it is ignored."""

    ids: Node
    counted: Node
    weights: Node

    @staticmethod
    def of(target: Node, runs: Node, weight: Node | None, ignore_index: Operand) -> _Labels:
        target = core.reshape(target, ()) if runs.ndim == 1 else target
        expect_shape("the target", target, runs.shape[:-1])
        counted = mapped(not_equal, target, ignore_index)
        ids = core.checked_ids(where(counted, target, 0), runs.shape[-1])
        return _Labels(ids, counted, where(counted, core.take(weight, ids) if weight else 1, 0, runs.dtype))

    def reduced(self, losses: Node, reduction: int) -> Node:
        losses = _reduced(where(self.counted, losses, 0), _SUM if reduction else _NONE)
        return divided(losses, sum_(self.weights)) if reduction == _MEAN else losses


def _classes_last(x: Node) -> Node:
    return move_axis(x, min(1, x.ndim - 1), x.ndim - 1)


def _hot(ids: Node, like: Node) -> Node:
    return mapped(equal, positions(like.shape, like.ndim - 1), core.reshape(ids, (*ids.shape, 1)))


@rule("nll_loss", "nll_loss_nd", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward", results=1)
def nll_loss(x: Node, target: Node, weight: Node | None, reduction: int, ignore_index: Operand) -> Node:
    runs = _classes_last(x)
    labels = _Labels.of(target, runs, weight, ignore_index)
    if runs.attrs.get("means") == "log_softmax":
        return labels.reduced(scaled(surprise(runs.inputs[1], labels.ids), labels.weights), reduction)
    picked = core.with_gradient(
        core.pick(runs, labels.ids),
        [runs],
        lambda g: [where(_hot(labels.ids, runs), core.reshape(g, (*g.shape, 1)), 0)],
    )
    return labels.reduced(mapped(lambda a, w: -a * w, picked, labels.weights), reduction)


@rule("cross_entropy_loss")
def cross_entropy(
    x: Node, target: Node, weight: Node | None, reduction: int, ignore_index: Operand, smoothing: float
) -> Node:
    runs = _classes_last(x)
    logs, classes = scaled(log_softmax(runs, -1, x.dtype), weight), runs.shape[-1]
    if target.dtype in FLOATS:
        shares = mapped(lambda t, n: t * (1 - smoothing) + smoothing / n, _classes_last(target), classes)
        return _reduced(sum_(mapped(lambda a, t: -a * t, logs, shares), -1), reduction)
    labels = _Labels.of(target, runs, weight, ignore_index)
    losses = scaled(surprise(runs, labels.ids), labels.weights)
    if smoothing:
        losses = mapped(lambda a, rest: a * (1 - smoothing) - rest * smoothing, losses, mean(logs, -1))
    return labels.reduced(losses, reduction)
