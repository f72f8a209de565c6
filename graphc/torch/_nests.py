"""Takes a nest of tensors and settings apart, into its tensors and a structure, and puts it together again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

# None for a tensor, and else (how it is rebuilt, its type, its keys or its value, the structures of its items).
Structure: TypeAlias = tuple[str, type, Any, list[Any]] | None

_PLAIN = frozenset({bool, int, float, str, bytes, type(None)})
_TRACED = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, np.ndarray)
_DEEPEST = 4  # how far down an object's attributes are searched for a tensor


class Setting(NamedTuple):
    path: str
    value: Any


def flatten(nest: Any, leaves: list[Any]) -> Structure:
    """Appends the tensors to `leaves`. Nests with equal structures differ only in those."""
    kind = type(nest)
    if kind is torch.Tensor:
        leaves.append(nest)
        return None
    if kind is dict:
        return "mapping", kind, list(nest), [flatten(item, leaves) for item in nest.values()]
    if kind is tuple or kind is list:
        return "sequence", kind, None, [flatten(item, leaves) for item in nest]
    if kind in _PLAIN or isinstance(nest, torch.nn.Parameter):  # a parameter is part of the model, wherever it is named
        return "setting", kind, nest if kind in _PLAIN else _Same(nest), []
    if isinstance(nest, _TRACED):
        leaves.append(nest)
        return None
    if not pytree.tree_is_leaf(nest):
        items, spec = pytree.tree_flatten(nest, is_leaf=lambda item: item is not nest)
        return "registered", kind, spec, [flatten(item, leaves) for item in items]
    if isinstance(nest, dict):
        return "mapping", kind, list(nest), [flatten(item, leaves) for item in nest.values()]
    if _holds_tensors(nest, _DEEPEST):
        return "object", kind, list(vars(nest)), [flatten(item, leaves) for item in vars(nest).values()]
    return "setting", kind, nest, []


class _Same:
    """Compares by identity what would compare by element."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _holds_tensors(value: Any, depth: int) -> bool:
    if isinstance(value, torch.Tensor):
        return not isinstance(value, torch.nn.Parameter)
    if not depth or callable(value):  # a module is callable
        return False
    if isinstance(value, list | tuple):
        return depth < _DEEPEST and any(_holds_tensors(item, depth - 1) for item in value)
    items = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return any(_holds_tensors(item, depth - 1) for item in items.values())


def rebuilt(structure: Structure, leaves: Iterator[Any]) -> Any:
    """The inverse of `flatten`."""
    if structure is None:
        return next(leaves)
    how, kind, context, parts = structure
    if how == "setting":
        return context.value if isinstance(context, _Same) else context
    items = [rebuilt(part, leaves) for part in parts]
    if how == "sequence":
        return kind(items)
    if how == "mapping":
        return kind(dict(zip(context, items, strict=True)))
    if how == "registered":
        return context.unflatten(items)
    made: Any = object.__new__(kind)
    vars(made).update(zip(context, items, strict=True))
    return made


def described(structure: Structure, path: str) -> Iterator[str | Setting]:
    """The path to each tensor, such as `batch['user']`, in the order of the leaves. The settings are among them."""
    if structure is None:
        yield path
        return
    how, _, context, parts = structure
    if how == "setting":
        yield Setting(path, rebuilt(structure, iter(())))
    for k, part in enumerate(parts):
        step = f".{context[k]}" if how == "object" else f"[{context[k] if how == 'mapping' else k!r}]"
        yield from described(part, path + step)
