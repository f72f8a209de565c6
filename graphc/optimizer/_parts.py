"""An optimizer for each part of a model, chosen by shell patterns on the parameters' names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from graphc.optimizer._base import Optimizer, create
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion


class ByPattern:
    """A parameter takes the optimizer of the first pattern that matches its name."""

    def __init__(self, by_pattern: Mapping[str, Optimizer], saved: bool = False) -> None:
        self.by_pattern = dict(by_pattern)
        self._saved = saved  # the patterns come from a checkpoint, and some may be for parameters that are fixed now
        if len(begins := {optimizer.begin_num_update for optimizer in by_pattern.values()}) > 1:
            raise InvalidValueError(
                f"begin_num_update holds for the whole step, so every part needs the same; it is {begins}"
            )

    def require_match(self, trained: Collection[str]) -> None:
        """Every trained parameter needs a pattern, and every pattern but a last `*` needs a parameter."""
        for pattern in () if self._saved else self.by_pattern:
            if not any(fnmatchcase(name, pattern) for name in trained):
                raise InvalidValueError(
                    f"the optimizer's pattern {pattern!r} matches no trained parameter.{suggestion(pattern, trained)} "
                    f"They are {', '.join(trained):.500}."
                )
        used = {first_match(self.by_pattern, name) for name in trained}
        for pattern in () if self._saved else self.by_pattern:
            if pattern not in used and pattern != "*":
                raise InvalidValueError(
                    f"the optimizer's pattern {pattern!r} matches only what earlier patterns take. The first match "
                    "wins, so put it before them."
                )


def first_match(patterns: Iterable[str], name: str) -> str:
    for pattern in patterns:
        if fnmatchcase(name, pattern):
            return pattern
    raise InvalidValueError(
        f"{name!r} is trained, and matches none of the optimizer's patterns {list(patterns)}. '*' takes the rest."
    )


def optimizer_of(optimizer: Optimizer | ByPattern, name: str) -> Optimizer:
    """The optimizer that updates the parameter of that name."""
    return (
        optimizer.by_pattern[first_match(optimizer.by_pattern, name)] if isinstance(optimizer, ByPattern) else optimizer
    )


def members(optimizer: Optimizer | ByPattern) -> dict[str, Optimizer]:
    """The optimizers by their patterns."""
    return optimizer.by_pattern if isinstance(optimizer, ByPattern) else {"*": optimizer}


def title(optimizer: Optimizer | ByPattern) -> str:
    if isinstance(optimizer, ByPattern):
        return (
            "{" + ", ".join(f"{pattern!r}: {title(member)}" for pattern, member in optimizer.by_pattern.items()) + "}"
        )
    return type(optimizer).__name__


def resolved(given: Any, by_name: Callable[[str], Optimizer] = create) -> Optimizer | ByPattern:
    """What a user may give as an optimizer: one, its name, or a dict of either by patterns."""

    def one(value: Any, what: str) -> Optimizer:
        if not isinstance(value, str | Optimizer):
            raise InvalidTypeError(
                f"{what} is {value!r}; expected a name or an instance of Optimizer, one such as graphc.optimizer.SGD()"
            )
        return by_name(value) if isinstance(value, str) else value

    if not isinstance(given, Mapping):
        return given if isinstance(given, ByPattern) else one(given, "optimizer")
    if not given or not all(isinstance(pattern, str) for pattern in given):
        raise InvalidTypeError(f"optimizer has the keys {list(given)}; expected patterns of names, such as '*_table'")
    return ByPattern({pattern: one(value, f"optimizer[{pattern!r}]") for pattern, value in given.items()})
