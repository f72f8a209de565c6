"""How `foreach` takes its values and calls its body, on symbols and on arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.runtime.errors import InvalidTypeError, InvalidValueError


class LoopValues:
    """The data, the states and the outputs are each one value of that `kind`, or a list. Here they are all lists."""

    def __init__(self, data: Any, states: Any, kind: type) -> None:
        self._kind, self._is_list = kind, dict[str, bool]()
        self.sequences, self.states = self._listed("data", data), self._listed("init_states", states)
        if not self.sequences:
            raise InvalidValueError("foreach: data is empty, so there is nothing to loop over")

    def _listed(self, role: str, given: Any) -> list[Any]:
        self._is_list[role] = isinstance(given, list | tuple)
        items = list(given) if self._is_list[role] else [given]
        if not all(isinstance(x, self._kind) for x in items):
            raise InvalidTypeError(
                f"foreach: {role} is {given!r:.80}; expected a {self._kind.__name__} or a list of them"
            )
        return items

    def _as_given(self, role: str, items: Sequence[Any]) -> Any:
        return list(items) if self._is_list[role] else items[0]

    def step(
        self, body: Callable[..., Any], inputs: Sequence[Any], states: Sequence[Any]
    ) -> tuple[list[Any], list[Any]]:
        """The body's outputs and next states."""
        result = body(self._as_given("data", inputs), self._as_given("init_states", states))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InvalidTypeError(f"foreach: the body returns {result!r:.80}; expected (outputs, states)")
        outputs, following = self._listed("the body's output", result[0]), self._listed("the body's state", result[1])
        if len(following) != len(states):
            raise InvalidValueError(f"foreach: the body gives {len(following)} states, and takes {len(states)}")
        return outputs, following

    def results(self, outputs: Sequence[Any], states: Sequence[Any]) -> tuple[Any, Any]:
        return self._as_given("the body's output", outputs), self._as_given("init_states", states)
