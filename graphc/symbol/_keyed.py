"""`KeyedTable`: a variable whose rows are found by key."""

from __future__ import annotations

import json
import numbers
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from graphc import initializer
from graphc._calling.keyword_checks import checked_keywords
from graphc.initializer._keyed import distribution
from graphc.passes.ir import graph
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.routines.keys import COUNT_BITS, SLOTS
from graphc.symbol._creation import Variable
from graphc.symbol._symbol import Symbol

_VERSION = 1


class Admission(NamedTuple):
    min_count: int
    max_rows: int | None


@checked_keywords
def KeyedTable(
    name: str,
    width: int,
    *,
    init: Any = None,
    min_count: int = 1,
    max_rows: int | None = None,
    dtype: DTypeLike = "float32",
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    grad_req: str | None = None,
) -> Symbol:
    """A row-sparse parameter whose row numbers are any 64-bit integers. It holds only the rows that training has met.

    A key gets a row of `width` numbers, from `init` (by default `Normal(0.05)`), once it has been met in `min_count`
    steps. Until then it reads as zeros. Past `max_rows`, the rows that have been unused for longest are dropped.

    >>> sym.KeyedTable("items", 16)[sym.Variable("keys")].list_arguments()
    ['items', 'keys']
    """
    shape = SLOTS, _count(name, "width", width, 1 << 14)
    settings = {"version": _VERSION, **_checked(name, min_count, max_rows)._asdict()}
    init = initializer.Normal(0.05) if init is None else initializer.create(init)
    attr = {graph.KEYED: json.dumps(settings)}
    table = Variable(name, attr, shape, lr_mult, wd_mult, dtype, init, "row_sparse", grad_req=grad_req)
    distribution(init, name, width)
    admission(graph.variables([table._entries[0].node])[name])
    return table


def admission(variable: graph.Variable) -> Admission:
    """The settings of a keyed variable, which may have come from a file."""
    name, text = variable.name, variable.extra[graph.KEYED]
    try:
        version, min_count, max_rows = (json.loads(text)[key] for key in ("version", *Admission._fields))
    except (ValueError, TypeError, KeyError):
        version = None
    if version != _VERSION or variable.stype != "row_sparse" or (variable.shape or ())[:-1] != (SLOTS,):
        raise InvalidValueError(f"{name!r} is not a keyed table of format version {_VERSION}: {text!r:.80}")
    if variable.dtype not in FLOATS:
        raise InvalidTypeError(f"the keyed table {name!r} is {variable.dtype}; expected float32 or float64")
    return _checked(name, min_count, max_rows)


def _checked(name: str, min_count: Any, max_rows: Any) -> Admission:
    most = None if max_rows is None else _count(name, "max_rows", max_rows, SLOTS - 1)
    return Admission(_count(name, "min_count", min_count, (1 << COUNT_BITS) - 1), most)


def _count(name: str, what: str, value: Any, most: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or not 1 <= int(value) <= most:
        raise InvalidValueError(
            f"{what} of the keyed table {name!r} is {value!r}; expected an integer from 1 to {most:,}"
        )
    return int(value)
