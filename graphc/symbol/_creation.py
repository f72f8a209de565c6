"""Symbols that have no operands: variables, groups and constant arrays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import DTypeLike

from graphc.passes.ir.graph import Entry
from graphc.passes.operators import OPERATORS
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion, user_location
from graphc.symbol import _building, _scope, _variables
from graphc.symbol._symbol import Symbol


def Variable(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: int | Sequence[int | None] | None = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: DTypeLike | None = None,
    init: Any = None,
    stype: str | None = None,
    *,
    grad_stype: str | None = None,
    grad_req: str | None = None,
    **attributes: Any,
) -> Symbol:
    """An input of the graph: data, a label or a parameter. Two variables of one name are one variable.

    A setting that is left out, like a dimension of 0 in `shape`, is inferred or comes from the binding. `stype` is
    the variable's storage type, and `grad_stype` its gradient's. `init` fills it in `simple_bind`. `lr_mult` and
    `wd_mult` scale the optimizer's learning rate and weight decay. `attr`, and keywords of the form `__key__`, are
    the user's own attributes.

    >>> sym.Variable("table", shape=(1000, 8), stype="row_sparse").list_arguments()
    ['table']
    """
    for key in attributes:
        if not (key.startswith("__") and key.endswith("__")):
            raise InvalidTypeError(
                f"Variable has no argument {key!r}.{suggestion(key, [*_variables.SETTINGS, 'attr'])}"
            )
    settings = dict(shape=shape, dtype=dtype, stype=stype, grad_stype=grad_stype, grad_req=grad_req, init=init)
    settings |= dict(lr_mult=lr_mult, wd_mult=wd_mult)
    extra = _scope.with_scoped(attr) | {key: str(value) for key, value in attributes.items()}
    return Symbol([Entry(_variables.variable(_variables.checked_name(name), user_location(), settings, extra))])


var = Variable


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all the given ones.

    >>> sym.Group([sym.var("a"), sym.relu(sym.var("b"), name="r")]).list_outputs()
    ['a', 'r_output']
    """
    members = list(symbols) if isinstance(symbols, Iterable) else [None]
    entries = [entry for member in members if isinstance(member, Symbol) for entry in member._entries]
    if not all(isinstance(member, Symbol) for member in members):
        raise InvalidTypeError("Group takes a list of symbols")
    if not entries:
        raise InvalidValueError("Group needs at least one symbol")
    return Symbol(entries, grouped=True)


def zeros(shape: int | Sequence[int], dtype: DTypeLike | None = None, **keywords: Any) -> Symbol:
    """An array of zeros, float32 by default."""
    return _building.run(OPERATORS["_zeros"], "_zeros", (shape, dtype), keywords)


def ones(shape: int | Sequence[int], dtype: DTypeLike | None = None, **keywords: Any) -> Symbol:
    """An array of ones, float32 by default."""
    return _building.run(OPERATORS["_ones"], "_ones", (shape, dtype), keywords)


def full(shape: int | Sequence[int], val: float, dtype: DTypeLike | None = None, **keywords: Any) -> Symbol:
    """An array that holds `val` throughout, float32 by default."""
    return _building.run(OPERATORS["_full"], "_full", (shape, val, dtype), keywords)


def arange(start: float, stop: float | None = None, step: float = 1, repeat: int = 1, **keywords: Any) -> Symbol:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, `step` apart, each `repeat` times."""
    return _building.run(OPERATORS["_arange"], "_arange", (start, stop, step, repeat), keywords)
