"""Reads an fx node by its operator's schema: which rule it has, with which arguments, and which of them it edits."""

from __future__ import annotations

import functools
import inspect
from typing import Any, NamedTuple

import torch
from torch import fx

from graphc.torch._aten import rules  # noqa: F401
from graphc.torch._aten.table import RULES, Rule

_ABOUT_MEMORY = {"layout", "device", "pin_memory", "memory_format", "non_blocking", "copy", "implicit"}


class Use(NamedTuple):
    """One use of an operator, in the form that makes new tensors."""

    rule: Rule | None
    args: list[Any]
    kwargs: dict[str, Any]
    edited: list[fx.Node]  # the tensors that receive the results


def name_of(target: Any) -> str:
    """As messages name an operator: "aten.linear", or "sym.mul" for Python's arithmetic on sizes."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target.overloadpacket)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"torch.{target.name()}"
    return f"sym.{getattr(target, '__name__', target)}"


def _functional(name: str) -> str:
    """The name of the form that makes a new tensor: `add` for `add_`, and `__and__` for `__iand__`."""
    if name.startswith("__i") and name.endswith("__"):
        return f"__{name[3:]}"
    return name if name.endswith("__") else name.removesuffix("_")


@functools.cache
def _fits(rule: Rule, count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(rule.expand).bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def use_of(node: fx.Node, dtype: str | None) -> Use:
    """`dtype` is that of the node's result."""
    target = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return Use(RULES.get(name_of(target)), list(node.args), dict(node.kwargs), [])
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    edited: list[Any] = []
    for k, formal in enumerate(target._schema.arguments):
        value = node.args[k] if k < len(node.args) else node.kwargs.get(formal.name, formal.default_value)
        value = dtype if formal.name == "dtype" else value
        is_written = formal.alias_info is not None and formal.alias_info.is_write
        if is_written and (formal.is_out or k == 0) and torch.Tag.inplace_view not in target.tags:
            edited += value if isinstance(value, list | tuple) else [value]
        if formal.is_out or formal.name in _ABOUT_MEMORY or (formal.name == "generator" and value is None):
            continue
        if formal.kwarg_only:
            kwargs[formal.name] = value
        else:
            args.append(value)
    name = _functional(name_of(target).removeprefix("aten."))
    rule = RULES.get(f"{name}.{target._overloadname}") or RULES.get(name)
    return Use(rule if rule and _fits(rule, len(args), tuple(kwargs)) else None, args, kwargs, edited)
