"""An optimizer with the states of its parameters."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from graphc.optimizer._apply import REFUSAL
from graphc.optimizer._base import Optimizer
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


class Updater:
    """`updater(index, grad, weight)` takes one step in place. `states` holds each index's state."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise InvalidTypeError(f"optimizer is {optimizer!r}; expected one such as graphc.optimizer.SGD()")
        if optimizer.clip_global_norm is not None:
            raise InvalidValueError(REFUSAL)
        self.optimizer = optimizer
        self.states: dict[Hashable, Any] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if isinstance(index, list):
            for one in zip(index, grad, weight, strict=True):
                self(*one)
            return
        state = self.states[index] if index in self.states else self.optimizer.create_state(index, weight)
        self.optimizer.update(index, weight, grad, state)
        self.states[index] = state


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
