"""Attributes that every symbol made inside a `with` block gets."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any, Self

from graphc.symbol._variables import checked_attributes

_open: ContextVar[tuple[AttrScope, ...]] = ContextVar("attribute scopes", default=())


class AttrScope:
    """Inside the block, new variables and operators get these attributes, which are strings.

    An inner scope wins over an outer one, and a symbol's own settings over both.

    >>> with graphc.AttrScope(lr_mult="0.1"):
    ...     net = sym.FullyConnected(sym.var("x"), num_hidden=2, name="fc")
    >>> net.get_internals()["fc_weight"].attr("lr_mult")
    '0.1'
    """

    def __init__(self, **attributes: str) -> None:
        self._attributes = _spelt_alike(checked_attributes(attributes))

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _open.set(_open.get()[:-1])


def _spelt_alike(attributes: dict[str, str]) -> dict[str, str]:
    """A multiplier has two spellings, and either has to override the other."""
    return {f"__{key}__" if key in ("lr_mult", "wd_mult") else key: text for key, text in attributes.items()}


def with_scoped(attr: Any) -> dict[str, str]:
    """A symbol's own `attr=`, checked, over those of the open scopes."""
    own = checked_attributes(attr)
    scoped = {key: text for scope in _open.get() for key, text in scope._attributes.items()}
    return {key: text for key, text in scoped.items() if key not in _spelt_alike(own)} | own
