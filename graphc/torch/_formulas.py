"""PyTorch's optimizers, each as an expression of one element of a weight, its gradient and its states.

An option that decides which terms there are is a field of the formula. Any number is a setting, which the program
reads in each step, so that no scheduler makes it compile again.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import torch

from graphc.passes.ir.core import elementwise
from graphc.passes.ir.nodes import Node
from graphc.passes.model.update import AdamStep
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr

Group: TypeAlias = Mapping[str, Any]
Values: TypeAlias = Mapping[str, Node]


def _sqrt(x: Expr) -> Expr:
    return expr.call("sqrt", x)


def _towards(average: Expr, value: Expr, share: Expr) -> Expr:
    return average + share * (value - average)


def _towards_square(average: Expr, value: Expr, share: Expr) -> Expr:
    return _towards(average, value * value, share)


@dataclass(frozen=True)
class Formula:
    """`apply` gives the new weight and states from the old ones, the gradient and the settings, all by name."""

    decays: bool  # `wd` times the weight joins the gradient
    settings: ClassVar[tuple[str, ...]] = ()  # beside `lr` and `wd`
    counts: ClassVar[bool] = True  # PyTorch keeps the number of steps in the state

    @classmethod
    def of(cls, group: Group) -> Formula:
        raise NotImplementedError

    @property
    def missed(self) -> Any:
        """As `Rule.missed`."""
        return None

    @property
    def states(self) -> tuple[str, ...]:
        """By PyTorch's names."""
        raise NotImplementedError

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        """`lr` and the `settings`, for the step of that number, from 1."""
        raise NotImplementedError

    def apply(self, x: Values) -> list[Node]:
        raise NotImplementedError

    def gradient(self, x: Values) -> Node:
        return elementwise(lambda g, w, wd: g + wd * w, x["grad"], x["weight"], x["wd"]) if self.decays else x["grad"]


def _descended(x: Values, direction: Node) -> Node:
    return elementwise(lambda w, d, lr: w - lr * d, x["weight"], direction, x["lr"])


@dataclass(frozen=True)
class SGD(Formula):
    momentum: bool
    nesterov: bool
    settings = ("momentum", "share")
    counts, missed = False, "linear"

    @classmethod
    def of(cls, group: Group) -> Formula:
        return cls(bool(group["weight_decay"]), bool(group["momentum"]), group["nesterov"])

    @property
    def states(self) -> tuple[str, ...]:
        return ("momentum_buffer",) * self.momentum

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        return group["lr"], group["momentum"], 1.0 if step == 1 else 1 - group["dampening"]

    def apply(self, x: Values) -> list[Node]:
        grad = self.gradient(x)
        if not self.momentum:
            return [_descended(x, grad)]
        buffer = elementwise(lambda b, g, m, s: m * b + s * g, x["momentum_buffer"], grad, x["momentum"], x["share"])
        direction = elementwise(lambda b, g, m: g + m * b, buffer, grad, x["momentum"]) if self.nesterov else buffer
        return [_descended(x, direction), buffer]


@dataclass(frozen=True)
class Adagrad(Formula):
    settings = ("eps",)

    @classmethod
    def of(cls, group: Group) -> Formula:
        return cls(bool(group["weight_decay"]))

    @property
    def states(self) -> tuple[str, ...]:
        return ("sum",)

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        return group["lr"] / (1 + (step - 1) * group["lr_decay"]), group["eps"]

    def apply(self, x: Values) -> list[Node]:
        grad = self.gradient(x)
        total = elementwise(lambda s, g: s + g * g, x["sum"], grad)
        return [_descended(x, elementwise(lambda g, s, eps: g / (_sqrt(s) + eps), grad, total, x["eps"])), total]


@dataclass(frozen=True)
class RMSprop(Formula):
    momentum: bool
    centered: bool
    settings = ("share", "eps", "momentum")

    @classmethod
    def of(cls, group: Group) -> Formula:
        return cls(bool(group["weight_decay"]), bool(group["momentum"] > 0), group["centered"])

    @property
    def states(self) -> tuple[str, ...]:
        return ("square_avg", *["momentum_buffer"] * self.momentum, *["grad_avg"] * self.centered)

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        return group["lr"], 1 - group["alpha"], group["eps"], group["momentum"]

    def apply(self, x: Values) -> list[Node]:
        grad = self.gradient(x)
        variance = elementwise(_towards_square, x["square_avg"], grad, x["share"])
        new = {"square_avg": variance}
        if self.centered:
            new["grad_avg"] = elementwise(_towards, x["grad_avg"], grad, x["share"])
            variance = elementwise(lambda v, m: v - m * m, variance, new["grad_avg"])
        direction = elementwise(lambda g, v, eps: g / (_sqrt(v) + eps), grad, variance, x["eps"])
        if self.momentum:
            direction = elementwise(lambda b, d, m: m * b + d, x["momentum_buffer"], direction, x["momentum"])
            new["momentum_buffer"] = direction
        return [_descended(x, direction), *(new[state] for state in self.states)]


@dataclass(frozen=True)
class Adam(Formula):
    """Also AdamW, whose decay `shrinks` the weight itself."""

    shrinks: bool
    amsgrad: bool
    settings = ("share1", "share2", "eps", "kept")

    @classmethod
    def of(cls, group: Group) -> Formula:
        decays, decoupled = bool(group["weight_decay"]), group["decoupled_weight_decay"]
        return cls(decays and not decoupled, decays and decoupled, group["amsgrad"])

    @property
    def states(self) -> tuple[str, ...]:
        return ("exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * self.amsgrad)

    @property
    def missed(self) -> Any:
        def step(lr: float, wd: float, t: float, share1: float, share2: float, eps: float, kept: float) -> AdamStep:
            return AdamStep(lr, eps, kept if self.shrinks else 1, 1 - share1, 1 - share2)

        return None if self.decays or self.amsgrad else step

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        """The second moment's bias correction goes into `lr` and `eps`, which saves a division for each element."""
        beta1, beta2 = group["betas"]
        lr, root = group["lr"], math.sqrt(1 - float(beta2) ** step)
        kept = 1 - lr * group["weight_decay"]
        return lr * root / (1 - float(beta1) ** step), 1 - beta1, 1 - beta2, group["eps"] * root, kept

    def apply(self, x: Values) -> list[Node]:
        grad = self.gradient(x)
        new = [
            elementwise(_towards, x["exp_avg"], grad, x["share1"]),
            elementwise(_towards_square, x["exp_avg_sq"], grad, x["share2"]),
        ]
        if self.amsgrad:
            new.append(elementwise(expr.maximum, x["max_exp_avg_sq"], new[1]))
        if self.shrinks:
            x = {**x, "weight": elementwise(lambda w, kept: w * kept, x["weight"], x["kept"])}
        return [_descended(x, elementwise(lambda m, v, eps: m / (_sqrt(v) + eps), new[0], new[-1], x["eps"])), *new]


@dataclass(frozen=True)
class SparseAdam(Adam):
    """It changes only the rows that the gradient stores, and adds `eps` before the bias correction."""

    @classmethod
    def of(cls, group: Group) -> Formula:
        return cls(False, False, False)

    def numbers(self, group: Group, step: int) -> tuple[float, ...]:
        beta1, beta2 = group["betas"]
        return group["lr"] * math.sqrt(1 - beta2**step) / (1 - beta1**step), 1 - beta1, 1 - beta2, group["eps"], 1.0


_FORMULAS: dict[type[torch.optim.Optimizer], type[Formula]] = {
    torch.optim.SGD: SGD,
    torch.optim.Adagrad: Adagrad,
    torch.optim.RMSprop: RMSprop,
    torch.optim.Adam: Adam,
    torch.optim.AdamW: Adam,
    torch.optim.SparseAdam: SparseAdam,
}


def formula_for(optimizer: torch.optim.Optimizer) -> type[Formula]:
    """A subclass counts as its base if it keeps the base's `step`."""
    step = inspect.unwrap(optimizer.step)
    for kind, formula in _FORMULAS.items():
        if isinstance(optimizer, kind) and inspect.unwrap(getattr(step, "__func__", step)) is inspect.unwrap(kind.step):
            return formula
    known = ", ".join(kind.__name__ for kind in _FORMULAS)
    raise UnsupportedError(f"{type(optimizer).__name__}.step cannot be compiled. These optimizers can: {known}.")
