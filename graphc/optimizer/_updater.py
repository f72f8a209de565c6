"""An optimizer with the states of its parameters."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from graphc._engine.compiled import Compiled
from graphc.optimizer._apply import REFUSAL, apply
from graphc.optimizer._base import Optimizer
from graphc.optimizer._parts import ByPattern, first_match, resolved
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


class Updater:
    """`updater(index, grad, weight)` takes one step in place. `states` holds each index's state.

    With a list for each of the three, that is one program, in which `clip_global_norm` sees all the gradients.
    """

    def __init__(self, optimizer: Optimizer | Mapping[str, Optimizer]) -> None:
        if not isinstance(optimizer, Optimizer | Mapping):
            raise InvalidTypeError(f"optimizer is {optimizer!r}; expected one such as graphc.optimizer.SGD()")
        given = resolved(optimizer)
        self.optimizer: Any = given.by_pattern if isinstance(given, ByPattern) else given
        self.states: dict[Hashable, Any] = {}
        self._functions: dict[Hashable, Compiled] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_functions"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _functions={})

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        several, calls = isinstance(index, list), []
        for key, gradient, array in zip(index, grad, weight, strict=True) if several else [(index, grad, weight)]:
            optimizer = self._part(key) if type(self.optimizer) is dict else self.optimizer
            state = self.states[key] if key in self.states else optimizer.create_state(key, array)
            calls.append((optimizer, key, array, gradient, state))
        distinct = several and len(set(index)) == len(index) == len({id(getattr(x, "_store", x)) for x in weight}) > 0
        if distinct and all(c[0]._has_rule() and getattr(c[2], "stype", None) != "csr" for c in calls):
            apply(self._functions, calls)
            self.states.update((call[1], call[4]) for call in calls)
            return
        for optimizer, key, array, gradient, state in calls:
            if optimizer.clip_global_norm is not None:
                raise InvalidValueError(REFUSAL)
            optimizer.update(key, array, gradient, state := self.states.get(key, state))
            self.states[key] = state

    def _part(self, index: Hashable) -> Optimizer:
        name = next((member.idx2name[index] for member in self.optimizer.values() if index in member.idx2name), index)
        if not isinstance(name, str):
            raise InvalidValueError(
                f"the optimizer's patterns match names, and the key {index!r} has none. Call the updater with the "
                "parameter's name, or give an optimizer param_idx2name."
            )
        return self.optimizer[first_match(self.optimizer, name)]


def get_updater(optimizer: Optimizer | Mapping[str, Optimizer]) -> Updater:
    """A function `update(key, grad, weight)` that applies the optimizer, and keeps a state for each key."""
    return Updater(optimizer)
