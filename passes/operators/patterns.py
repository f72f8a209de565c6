"""Operators that set, or are defined on, which entries an array stores."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axis_of
from graphc.passes.operators.parameters import Number, SType
from graphc.passes.operators.record import operator, same_shapes
from graphc.passes.operators.samples import Ids, Values, example, sample
from graphc.runtime.ir.expr import not_equal, select

_ROWS = [[1, 2], [3, 4], [5, 6]]
_DIVISOR = Values((6, 4), 0.5, 2)


@operator(
    "cast_storage",
    moves=True,
    reference=lambda data, stype: data,
    example=example([[0, 1], [0, 0]], stype="csr"),
    samples=[sample((5, 4), stype=stype) for stype in ("row_sparse", "csr", "default")],
)
def cast_storage(data: Node, *, stype: SType) -> Node:
    """The same values in another storage type. The conversion is the user's own, so it is no fallback."""
    return core.cast_storage(data, stype)


def _row_mask(x: Node, ids: Node) -> Node:
    """A row-sparse column that stores 1 in the rows of `x` that `ids` names."""
    ones = core.full(ids.shape + (1,) * (x.ndim - 1), 1, x.dtype)
    return core.stored(core.segment_sum(ones, ids, x.shape[0]))


def _named_rows(x: np.ndarray, ids: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(len(x)), ids).reshape(-1, *[1] * (x.ndim - 1))


@operator(
    "retain",
    "_sparse_retain",
    ids=("indices",),
    reference=lambda data, indices: np.where(_named_rows(data, indices), data, 0),
    example=example(_ROWS, [0, 2]),
    samples=[sample((6, 4), Ids((3,), 6))],
)
def retain(data: Node, indices: Node) -> Node:
    """The rows of `data` that `indices` names, in their places, and zeros elsewhere. It stores exactly those rows."""
    return core.elementwise(
        lambda kept, x: select(not_equal(kept, 0), x, 0), _row_mask(data, indices), data, pattern_of=0
    )


@operator(
    "scatter_add",
    ids=("idx",),
    positional=("lhs", "scalar", "idx"),
    reads_pattern=True,
    reference=lambda lhs, idx=None, *, scalar, pattern: (
        lhs + scalar * (pattern if idx is None else _named_rows(lhs, idx))
    ),
    example=example(_ROWS, [1], scalar=10),
    samples=[sample((6, 4), scalar=1.5), sample((6, 4), Ids((3,), 6), scalar=1.5)],
)
def scatter_add(lhs: Node, idx: Node | None = None, *, scalar: Number) -> Node:
    """`lhs` with `scalar` added to the rows in `idx`, or without `idx` to the values that it stores."""
    if idx is None:
        return core.elementwise(lambda x: x + scalar, lhs, pattern_of=0)
    return core.elementwise(lambda x, named: select(not_equal(named, 0), x + scalar, x), lhs, _row_mask(lhs, idx))


def _div_reference(lhs: np.ndarray, rhs: np.ndarray, idx: np.ndarray | None = None, *, pattern: Any) -> np.ndarray:
    return np.where(pattern if idx is None else pattern & _named_rows(lhs, idx), lhs / rhs, lhs)


@operator(
    "scatter_div",
    "_scatter_elemwise_div",
    ids=("idx",),
    infer=lambda known, names, attrs: same_shapes({k: known[k] for k in names[:2] if k in known}, names[:2], attrs),
    reads_pattern=True,
    reference=_div_reference,
    example=example(_ROWS, [[2, 2], [2, 2], [2, 2]], [1]),
    samples=[sample((6, 4), _DIVISOR), sample((6, 4), _DIVISOR, Ids((3,), 6))],
)
def scatter_div(lhs: Node, rhs: Node, idx: Node | None = None) -> Node:
    """`lhs` with the values that it stores divided by `rhs`: all of them, or those in the rows in `idx`."""
    if idx is None:
        return core.elementwise(lambda x, y: x / y, lhs, rhs, pattern_of=0)
    mask = _row_mask(lhs, idx)
    return core.elementwise(lambda x, y, named: x / select(not_equal(named, 0), y, 1), lhs, rhs, mask, pattern_of=0)


def _on_stored(name: str, doc: str, function: Callable[[Any, float], Any]) -> None:
    @operator(
        name,
        doc=doc,
        ignored=("is_int",),
        reads_pattern=True,
        reference=lambda data, scalar, pattern: np.where(pattern, function(data, scalar), 0),
        example=example([1, 2], scalar=10),
        samples=[sample((6, 4), scalar=1.5)],
    )
    def expand(data: Node, *, scalar: Number) -> Node:
        return core.elementwise(lambda x: function(x, scalar), data, pattern_of=0)


_on_stored("_scatter_plus_scalar", "`scalar` added to each value that `data` stores.", lambda x, c: x + c)
_on_stored("_scatter_minus_scalar", "`scalar` taken from each value that `data` stores.", lambda x, c: x - c)


@operator(
    "_contrib_getnnz",
    reads_pattern=True,
    reference=lambda data, axis, pattern: pattern.sum(axis),
    example=example(_ROWS, axis=1),
    samples=[sample((6, 4)), sample((6, 4), axis=0), sample((6, 4), axis=1)],
)
def getnnz(data: Node, *, axis: int | None = None) -> Node:
    """How many values `data` stores, zeros included, in all or along `axis`, as int64."""
    axes = range(data.ndim) if axis is None else [axis_of(data.shape, axis)]
    return core.reduce("add", core.cast(core.stored(data), "int64"), axes)
