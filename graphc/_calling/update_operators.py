"""The records of MXNet's `*_update` operators. Each names an optimizer, whose rule is its only formula.

They are here and not in `passes/operators` because the optimizers are written in symbols, a layer above it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from graphc import _wiring
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.record import Attrs, Shapes, operator

_MANNER = """

It returns the new weight, and updates any states in place. On arrays, `out=weight` updates the weight in place too,
and a lazy update then costs only the rows of a row_sparse gradient. In a graph the states are auxiliary states.
"""


def _update(name: str, optimizer: str, *states: str) -> Callable[[Callable[..., None]], None]:
    """Record an operator with the signature and the docstring of the decorated function."""

    def expand(*inputs: Node, **attrs: Any) -> Node:
        return _wiring.updating.in_graph(optimizer, states, inputs, attrs)

    def run(inputs: Mapping[str, Any], attrs: Attrs, out: Any) -> Any:
        return _wiring.updating.on_arrays(name.removeprefix("_contrib_"), optimizer, inputs, attrs, out)

    def infer(known: Shapes, names: Any, attrs: Attrs) -> Shapes:
        whole = [role for role in names if optimizer != "groupadagrad" or role not in states]
        shapes = [known[role] for role in whole if role in known][:1]
        return {role: shape if role in whole else (shape[0], 1) for shape in shapes for role in names}

    def record(declaration: Callable[..., None]) -> None:
        expand.__signature__ = inspect.signature(declaration, eval_str=True)  # type: ignore[attr-defined]
        expand.__doc__ = inspect.cleandoc(declaration.__doc__ or "") + _MANNER
        operator(name, infer=infer, auxiliary=states, on_arrays=run)(expand)

    return record


# fmt: off
@_update("sgd_update", "sgd")
def sgd_update(
    weight: Node, grad: Node, *, lr: float, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> None:
    """One step of `optimizer.SGD` without momentum."""


@_update("sgd_mom_update", "sgd", "mom")
def sgd_mom_update(
    weight: Node, grad: Node, mom: Node, *, lr: float, momentum: float = 0.0, wd: float = 0.0,
    rescale_grad: float = 1.0, clip_gradient: float = -1.0, lazy_update: bool = True,
) -> None:
    """One step of `optimizer.SGD`. It is lazy only if `mom` has the weight's storage type."""


@_update("adam_update", "adam", "mean", "var")
def adam_update(
    weight: Node, grad: Node, mean: Node, var: Node, *, lr: float, beta1: float = 0.9, beta2: float = 0.999,
    epsilon: float = 1e-8, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> None:
    """One step of `optimizer.Adam`, without its bias correction, which the caller puts into `lr`.

    It is lazy only if `mean` and `var` have the weight's storage type.
    """


@_update("ftrl_update", "ftrl", "z", "n")
def ftrl_update(
    weight: Node, grad: Node, z: Node, n: Node, *, lr: float, lamda1: float = 0.01, beta: float = 1.0,
    wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0,
) -> None:
    """One step of `optimizer.Ftrl`. It is lazy if all its inputs are row_sparse."""


@_update("rmsprop_update", "rmsprop", "n")
def rmsprop_update(
    weight: Node, grad: Node, n: Node, *, lr: float, gamma1: float = 0.95, epsilon: float = 1e-8, wd: float = 0.0,
    rescale_grad: float = 1.0, clip_gradient: float = -1.0, clip_weights: float = -1.0,
) -> None:
    """One step of `optimizer.RMSProp`. It is never lazy."""


@_update("rmspropalex_update", "rmsprop", "n", "g", "delta")
def rmspropalex_update(
    weight: Node, grad: Node, n: Node, g: Node, delta: Node, *, lr: float, gamma1: float = 0.95, gamma2: float = 0.9,
    epsilon: float = 1e-8, wd: float = 0.0, rescale_grad: float = 1.0, clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> None:
    """One step of `optimizer.RMSProp(centered=True)`. It is never lazy."""


@_update("adagrad_update", "adagrad", "history")
def adagrad_update(
    weight: Node, grad: Node, history: Node, *, lr: float, epsilon: float = 1e-7, wd: float = 0.0,
    rescale_grad: float = 1.0, clip_gradient: float = -1.0,
) -> None:
    """One step of `optimizer.AdaGrad`. It is lazy if `history` has the weight's storage type."""


@_update("_contrib_group_adagrad_update", "groupadagrad", "history")
def group_adagrad_update(
    weight: Node, grad: Node, history: Node, *, lr: float, rescale_grad: float = 1.0, clip_gradient: float = -1.0,
    epsilon: float = 1e-5,
) -> None:
    """One step of `optimizer.contrib.GroupAdaGrad`. `history` has one number for each row."""
# fmt: on
