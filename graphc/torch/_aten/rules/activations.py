"""The nonlinear steps of a network."""

from __future__ import annotations

import math

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import activations, unary
from graphc.passes.operators.axes import along
from graphc.passes.operators.reductions import total
from graphc.runtime.ir.expr import Expr, call, equal, maximum, minimum, select
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    at_least_1d,
    axis,
    flat,
    mapped,
    scaled,
)
from graphc.torch._aten.table import rule

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@rule("relu")
def relu(x: Node) -> Node:
    return mapped(lambda a: maximum(a, 0), x, gradient=lambda g, a, y: select(y <= 0, 0, g))


@rule("hardtanh")
def hardtanh(x: Node, low: float, high: float) -> Node:
    """Unlike `clamp`, it gives no gradient to an element that is on a bound."""
    return mapped(
        lambda a: minimum(maximum(a, low), high), x, gradient=lambda g, a, y: select((a <= low) | (a >= high), 0, g)
    )


@rule("leaky_relu")
def leaky_relu(x: Node, slope: Operand) -> Node:
    return mapped(lambda a, s: select(a > 0, a, a * s), x, slope)


@rule("prelu")
def prelu(x: Node, weight: Node) -> Node:
    return leaky_relu(x, along(flat(weight), 1, x.ndim) if x.ndim > 1 else core.reshape(weight, ()))


@rule("elu")
def elu(x: Node, alpha: float, scale: float, input_scale: float) -> Node:
    return mapped(lambda a: select(a > 0, a, call("expm1", select(a > 0, 0, a) * input_scale) * alpha) * scale, x)


@rule("gelu")
def gelu(x: Node, *, approximate: str) -> Node:
    if approximate == "tanh":
        return mapped(lambda a: 0.5 * a * (1 + call("tanh", math.sqrt(2 / math.pi) * (a + 0.044715 * a * a * a))), x)
    return mapped(lambda a: 0.5 * a * (1 + call("erf", a * math.sqrt(0.5))), x)


@rule("softplus")
def softplus(x: Node, beta: float, threshold: float) -> Node:
    return mapped(
        lambda a: select(a * beta > threshold, a, unary.log1p_exp(a * beta) / beta),
        x,
        gradient=lambda g, a, y: select(a * beta > threshold, g, g * unary.logistic(a * beta)),
    )


@rule("log_sigmoid", "log_sigmoid_forward", results=1)
def log_sigmoid(x: Node) -> Node:
    return mapped(lambda a: -unary.log1p_exp(-a), x, gradient=lambda g, a, y: g * unary.logistic(-a))


@rule("silu")
def silu(x: Node) -> Node:
    def gradient(g: Expr, a: Expr, y: Expr) -> Expr:
        return g * unary.logistic(a) * (1 + a * (1 - unary.logistic(a)))

    return mapped(lambda a: a * unary.logistic(a), x, gradient=gradient)


@rule("hardsigmoid")
def hardsigmoid(x: Node) -> Node:
    return mapped(lambda a: a / 6 + 0.5, hardtanh(x, -3, 3))


rule("relu6")(lambda x: hardtanh(x, 0, 6))
rule("selu")(lambda x: elu(x, _SELU_ALPHA, _SELU_SCALE, 1))
rule("celu")(lambda x, alpha: elu(x, alpha, 1, 1 / alpha))
rule("hardswish")(lambda x: scaled(x, hardsigmoid(x)))
rule("mish")(lambda x: mapped(lambda a, s: a * call("tanh", s), x, softplus(x, 1, math.inf)))
rule("threshold")(lambda x, threshold, value: mapped(lambda a: select(a <= threshold, value, a), x))


@rule("softmax", "special_softmax")
def softmax(x: Node, dim: int, dtype: str) -> Node:
    return core.reshape(activations.probabilities(at_least_1d(as_node(x, dtype)), axis(x, dim)), x.shape)


@rule("log_softmax", "special_log_softmax")
def log_softmax(x: Node, dim: int, dtype: str) -> Node:
    return core.reshape(activations.log_probabilities(at_least_1d(as_node(x, dtype)), axis(x, dim)), x.shape)


@rule("_safe_softmax")
def safe_softmax(x: Node, dim: int, dtype: str) -> Node:
    """A run that is minus infinity throughout gives zeros."""
    x, k = as_node(x, dtype), axis(x, dim)
    top = core.combine("max", x, [k])
    powers = mapped(lambda a, t: call("exp", a - select(equal(t, -math.inf), 0, t)), x, top)
    y = mapped(lambda p, s: p / select(equal(s, 0), 1, s), powers, total(powers, [k], keepdims=True))

    def gradient(g: Node) -> list[Node]:
        return [mapped(lambda head, p, s: p * (head - s), g, y, total(scaled(g, y), [k], keepdims=True))]

    return core.with_gradient(y, [x], gradient)


rule("_softmax")(lambda x, dim, half_to_float: softmax(x, dim, x.dtype))
rule("_log_softmax")(lambda x, dim, half_to_float: log_softmax(x, dim, x.dtype))
