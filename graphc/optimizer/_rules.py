"""The built-in optimizers. The formulas are those of MXNet's dense optimizers, and PyTorch's for AdamW."""

from __future__ import annotations

import math
from typing import Any

from graphc import symbol as sym
from graphc.optimizer._base import Optimizer, decayed, number, register
from graphc.passes.model.update import AdamStep, Rule
from graphc.runtime.errors import InvalidValueError

_SMALLEST_FLOAT32 = 2.0**-126


def _nonzero(divisor: Any, offset: float) -> Any:
    """A divisor to which `offset` was added. If that is too small to keep it from 0, it is 1 where it would be 0."""
    return divisor if offset >= _SMALLEST_FLOAT32 else divisor + (divisor == 0)


def _root(squares: Any, epsilon: float) -> Any:
    """`sqrt(squares + epsilon)`, to divide by."""
    return _nonzero(sym.sqrt(squares + epsilon), epsilon)


@register
class SGD(Optimizer):
    """`mom = momentum * mom - lr * (g + wd * w)`, `w += mom`."""

    def __init__(self, *, momentum: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.momentum = momentum

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "momentum" and (value := number(name, value)) and not self.states:
            self.states = ("mom",)
        super().__setattr__(name, value)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        step = lr * decayed(grad, wd, weight)
        if not states:
            return weight - step
        mom = self.momentum * states[0] - step
        return weight + mom, mom

    def _missed(self, decays: bool) -> Any:
        return "linear"


@register
class AdaGrad(Optimizer):
    """`h += g²`, `w -= lr * (g / sqrt(initial_accumulator_value + h + eps) + wd * w)`.

    The initial value is added where `h` is read, so the state starts at zero and stores no row that was not trained.
    """

    states = ("history",)
    initial_accumulator_value = 0.0  # for a pickle that has none

    def __init__(self, *, eps: float = 1e-7, initial_accumulator_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.eps = number("eps", eps)
        self.initial_accumulator_value = number("initial_accumulator_value", initial_accumulator_value)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        history = states[0] + grad * grad
        root = _root(history, self.initial_accumulator_value + self.eps)
        return weight - lr * decayed(grad / root, wd, weight), history


@register
class GroupAdaGrad(Optimizer):
    """AdaGrad with one history for each row: `h += mean(g², axis=1)`."""

    states = row_states = ("history",)
    initial_accumulator_value = 0.0  # for a pickle that has none

    def __init__(self, *, eps: float = 1e-5, initial_accumulator_value: float = 0.0, **options: Any) -> None:
        super().__init__(**options)
        self.eps = number("eps", eps)
        self.initial_accumulator_value = number("initial_accumulator_value", initial_accumulator_value)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        history = states[0] + sym.mean(grad * grad, axis=1, keepdims=True)
        root = _root(history, self.initial_accumulator_value + self.eps)
        return weight - decayed(grad * (lr / root), wd, weight, lr), history


@register
class RMSProp(Optimizer):
    """With `g += wd * w`: `n = gamma1 * n + (1 - gamma1) * g²`, `w -= lr * g / sqrt(n + epsilon)`.

    `centered` subtracts the squared running mean of g from n, and adds momentum `gamma2`.
    """

    _default_learning_rate = 0.001
    _decays_gradient = True

    def __init__(
        self,
        *,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.gamma1, self.gamma2 = number("gamma1", gamma1, high=1), number("gamma2", gamma2, high=1)
        self.epsilon = number("epsilon", epsilon)
        self.clip_weights = number("clip_weights", clip_weights) if clip_weights else None
        self.states = ("n", "g", "delta") if centered else ("n",)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        n = self.gamma1 * states[0] + (1 - self.gamma1) * grad * grad
        if len(states) == 1:
            new, others = weight - lr * grad / _root(n, self.epsilon), []
        else:
            mean = self.gamma1 * states[1] + (1 - self.gamma1) * grad
            variance = sym.maximum(n - mean * mean, 0)  # for a steady gradient, the difference can round below 0
            delta = self.gamma2 * states[2] - lr * grad / _root(variance, self.epsilon)
            new, others = weight + delta, [mean, delta]
        return sym.clip(new, -self.clip_weights, self.clip_weights) if self.clip_weights else new, n, *others


class _Moments(Optimizer):
    states = ("mean", "var")
    _default_learning_rate = 0.001

    def __init__(self, *, beta1: float = 0.9, beta2: float = 0.999, epsilon: float = 1e-8, **options: Any) -> None:
        super().__init__(**options)
        self.beta1, self.beta2 = number("beta1", beta1, high=1), number("beta2", beta2, high=1)
        self.epsilon = number("epsilon", epsilon)

    def _moments(self, grad: Any, mean: Any, var: Any) -> tuple[Any, Any]:
        return self.beta1 * mean + (1 - self.beta1) * grad, self.beta2 * var + (1 - self.beta2) * grad * grad


@register
class Adam(_Moments):
    """With `g += wd * w`, and m and v the running means of g and g²:

    `w -= lr * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)`.
    """

    _decays_gradient = True

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        mean, var = self._moments(grad, *states)
        rate = lr * sym.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        return weight - rate * mean / _nonzero(sym.sqrt(var) + self.epsilon, self.epsilon), mean, var

    def _missed(self, decays: bool) -> Any:
        beta1, beta2, epsilon = self.beta1, self.beta2, self.epsilon

        def step(lr: float, wd: float, t: float) -> AdamStep:
            return AdamStep(lr * math.sqrt(1 - beta2**t) / (1 - beta1**t), epsilon, 1, beta1, beta2)

        return None if decays or epsilon < _SMALLEST_FLOAT32 else step


@register
class AdamW(_Moments):
    """`w -= lr * (wd * w + m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + epsilon))`."""

    def __init__(self, *, wd: float = 0.01, **options: Any) -> None:
        super().__init__(wd=wd, **options)

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        mean, var = self._moments(grad, *states)
        spread = _nonzero(sym.sqrt(var) * (1 / sym.sqrt(1 - self.beta2**t)) + self.epsilon, self.epsilon)
        return weight * (1 - lr * wd) - lr / (1 - self.beta1**t) * mean / spread, mean, var

    def _missed(self, decays: bool) -> Any:
        beta1, beta2, epsilon = self.beta1, self.beta2, self.epsilon

        def step(lr: float, wd: float, t: float) -> AdamStep:
            root = math.sqrt(1 - beta2**t)
            return AdamStep(lr * root / (1 - beta1**t), epsilon * root, 1 - lr * wd, beta1, beta2)

        return None if epsilon < _SMALLEST_FLOAT32 else step


@register
class Ftrl(Optimizer):
    """`z += g - (sqrt(n + g²) - sqrt(n)) * w / lr`, `n += g²`.

    Then `w = (sign(z) * lamda1 - z) / ((beta + sqrt(n)) / lr + wd)` where `|z| > lamda1`, and 0 elsewhere.
    """

    states = ("z", "n")
    _default_learning_rate = 0.1

    def __init__(self, *, lamda1: float = 0.01, beta: float = 1.0, **options: Any) -> None:
        super().__init__(**options)
        self.lamda1, self.beta = number("lamda1", lamda1), number("beta", beta)

    def _write_settings(self, settings: Any, step: int) -> None:
        super()._write_settings(settings, step)
        if not settings[0]:
            raise InvalidValueError("Ftrl divides by the learning rate, which is 0")

    def _rule(self, key: Any, lr_mult: float | None = None, wd_mult: float | None = None) -> Rule:
        rule = super()._rule(key, lr_mult, wd_mult)
        if not rule.lr_mult:
            raise InvalidValueError(f"Ftrl divides by the learning rate, and the lr_mult of {key!r} is 0")
        return rule

    def rule(self, weight: Any, grad: Any, *states: Any, lr: Any, wd: Any, t: Any) -> Any:
        n = states[1] + grad * grad
        z = states[0] + grad - (sym.sqrt(n) - sym.sqrt(states[1])) * weight / lr
        new = (sym.sign(z) * self.lamda1 - z) / _nonzero((self.beta + sym.sqrt(n)) / lr + wd, self.beta)
        return sym.where(sym.abs(z) <= self.lamda1, sym.zeros_like(new), new), z, n
