"""Nests of lists, tuples and dicts, such as a model's parameters."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from numbers import Real
from typing import Any


def _is_numbers(value: Any) -> bool:
    """A list of numbers, or of such lists, spells an array."""
    return isinstance(value, list) and bool(value) and all(isinstance(x, Real) or _is_numbers(x) for x in value)


def _children(tree: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(tree, Mapping):
        return list(tree.items())
    return list(enumerate(tree)) if isinstance(tree, list | tuple) and not _is_numbers(tree) else None


def mapped(function: Callable[[str, Any], Any], tree: Any, name: str) -> Any:
    """The same nest with `function(path, leaf)` for each leaf. A path reads like `params['w'][0]`."""
    if (children := _children(tree)) is None:
        return function(name, tree)
    new = {key: mapped(function, child, f"{name}[{key!r}]") for key, child in children}
    if isinstance(tree, Mapping):
        return new
    if hasattr(tree, "_fields"):
        return type(tree)(*new.values())
    return list(new.values()) if isinstance(tree, list) else tuple(new.values())


def structure(tree: Any) -> Hashable:
    """Equal for nests that differ only in their leaves."""
    children = _children(tree)
    return None if children is None else (type(tree), *((key, structure(child)) for key, child in children))
