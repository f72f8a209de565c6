"""Inputs that a record offers for its own tests and for its docstring."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Values:
    """An array of numbers between `low` and `high`. Tests of sparse storage make some of them zero."""

    shape: tuple[int, ...]
    low: float = -2.0
    high: float = 2.0


@dataclass(frozen=True)
class Ids:
    """An array of whole numbers from `low` up to `high`."""

    shape: tuple[int, ...]
    high: int
    low: int = 0


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Any, ...]
    attrs: Mapping[str, Any]


def sample(*inputs: tuple[int, ...] | Values | Ids, **attrs: Any) -> Sample:
    """One call to test. A bare shape stands for `Values` of that shape."""
    return Sample(tuple(Values(x) if isinstance(x, tuple) else x for x in inputs), attrs)


def example(*inputs: Any, **attrs: Any) -> Sample:
    """One call to show, on nested lists. The reference supplies its result."""
    return Sample(inputs, attrs)
