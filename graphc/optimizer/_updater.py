"""An optimizer with the states of its parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from graphc.optimizer._apply import REFUSAL
from graphc.optimizer._base import Optimizer
from graphc.optimizer._parts import Parts, first_match, members, resolved
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


class Updater:
    """`updater(index, grad, weight)` takes one step in place. `states` holds each index's state."""

    def __init__(self, optimizer: Optimizer | Mapping[str, Optimizer]) -> None:
        if not isinstance(optimizer, Optimizer | Mapping):
            raise InvalidTypeError(f"optimizer is {optimizer!r}; expected one such as graphc.optimizer.SGD()")
        given = resolved(optimizer)
        if any(its.clip_global_norm is not None for its in members(given).values()):
            raise InvalidValueError(REFUSAL)
        self.optimizer: Any = given.by_pattern if isinstance(given, Parts) else given
        self.states: dict[Hashable, Any] = {}

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        if isinstance(index, list):
            for one in zip(index, grad, weight, strict=True):
                self(*one)
            return
        optimizer = self._part(index) if type(self.optimizer) is dict else self.optimizer
        state = self.states[index] if index in self.states else optimizer.create_state(index, weight)
        optimizer.update(index, weight, grad, state)
        self.states[index] = state

    def _part(self, index: Hashable) -> Optimizer:
        name = next((its.idx2name[index] for its in self.optimizer.values() if index in its.idx2name), index)
        if not isinstance(name, str):
            raise InvalidValueError(
                f"the optimizer's patterns match names, and the key {index!r} has none. Call the updater with the "
                "parameter's name, or give an optimizer param_idx2name."
            )
        return self.optimizer[first_match(self.optimizer, name)]


def get_updater(optimizer: Optimizer | Mapping[str, Optimizer]) -> Updater:
    return Updater(optimizer)
