"""Operators on sequences, which may be padded to one length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.passes.ir import core, dims, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import along, axis_of, expect_shape, move_axis
from graphc.passes.operators.binary import choose
from graphc.passes.operators.filled import held_by
from graphc.passes.operators.parameters import Count, DType, Number
from graphc.passes.operators.record import Attrs, Shapes, operator
from graphc.passes.operators.reductions import summable
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import expr


@operator(
    "cumsum",
    "_np_cumsum",
    takes_masks=True,
    reference=lambda a, axis, dtype: np.cumsum(a, axis, dtype),
    example=example([[1, 2], [3, 4]], axis=1),
    samples=[sample((5, 4), axis=1), sample((4, 3, 2), axis=0), sample((5, 4))],
)
def cumsum(a: Node, *, axis: int | None = None, dtype: DType | None = None) -> Node:
    """Each element plus all before it along `axis`, or in the flat array.

    The elements are first cast to `dtype`, which for masks and integers is int64 by default.
    """
    x = core.cast(a if axis is not None else core.reshape(a, [expr.product(a.shape)]), dtype or summable(a).dtype)
    k, last = axis_of(x.shape, axis or 0), x.ndim - 1
    return move_axis(core.cast(sequential.prefix_sums(move_axis(x, k, last)), x.dtype), last, k)


def _arange_reference(data: np.ndarray, start: float, step: float, repeat: int, axis: int | None) -> np.ndarray:
    positions = np.arange(data.size).reshape(data.shape) if axis is None else np.arange(data.shape[axis])
    return (start + positions // repeat * step).astype(data.dtype)


@operator(
    "_contrib_arange_like",
    ignored=("ctx",),
    reference=_arange_reference,
    example=example([[7, 7, 7], [7, 7, 7]], axis=1),
    samples=[sample((5, 4), start=1, step=0.5, repeat=2), sample((5, 4), axis=-1)],
)
def arange_like(data: Node, *, start: Number = 0, step: Number = 1, repeat: Count = 1, axis: int | None = None) -> Node:
    """Numbers from `start`, `step` apart, each `repeat` times, in the dtype and shape of `data`, or along one axis."""
    shape = data.shape if axis is None else (data.shape[axis_of(data.shape, axis)],)
    numbers = core.elementwise(lambda i: i // repeat * step + start, core.iota(expr.product(shape)))
    return core.reshape(core.cast(numbers, data.dtype), shape)


def _check_axes(shape: expr.Shape, axis: int) -> None:
    if axis not in (0, 1):
        raise InvalidValueError(f"axis is {axis}; expected 0, for (time, batch, ...), or 1, for (batch, time, ...)")
    if len(shape) < 2:
        raise ShapeError(f"data has shape {dims.concrete(shape)}; expected an axis of time and one of the batch")


def _infer_lengths(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    if list(known) != ["data"]:
        return {}
    _check_axes(known["data"], attrs["axis"])
    return {"sequence_length": (known["data"][1 - attrs["axis"]],)}


_WITH_LENGTHS: dict[str, Any] = {
    "ids": ("sequence_length",),
    "needs": {"sequence_length": lambda attrs: attrs["use_sequence_length"]},
    "infer": _infer_lengths,
}


def _mask_reference(data: np.ndarray, lengths: Any = np.inf, *, value: float, axis: int, **rest: Any) -> np.ndarray:
    within = np.arange(data.shape[axis])[:, None] < lengths
    return np.where((within.T if axis else within)[(..., *[None] * (data.ndim - 2))], data, value)


@operator(
    "SequenceMask",
    reference=_mask_reference,
    example=example([[1, 2, 3], [4, 5, 6]], [1, 2], use_sequence_length=True, axis=1),
    samples=[
        sample((5, 4), Ids((5,), 6), use_sequence_length=True, axis=1),
        sample((4, 3, 2), Ids((3,), 5), use_sequence_length=True, value=-1),
    ],
    **_WITH_LENGTHS,
)
def sequence_mask(
    data: Node,
    sequence_length: Node | None = None,
    *,
    use_sequence_length: bool = False,
    value: Number = 0,
    axis: int = 0,
) -> Node:
    """`data`, with `value` past the end of each sequence. Time is `axis`, 0 or 1, and the batch is the other."""
    _check_axes(data.shape, axis)
    if sequence_length is None:
        return data
    expect_shape("sequence_length", sequence_length, (data.shape[1 - axis],))
    lengths = along(core.cast(sequence_length, "int64"), 1 - axis, data.ndim)
    within = core.elementwise(lambda t, n: t < n, along(core.iota(data.shape[axis]), axis, data.ndim), lengths)
    return choose(within, data, core.full((), held_by(data.dtype, value), data.dtype) if value else None)


def _last_reference(data: np.ndarray, lengths: Any = None, *, axis: int, **rest: Any) -> np.ndarray:
    steps = np.moveaxis(data, axis, 0)
    padded = np.concatenate([np.zeros_like(steps[:1]), steps])
    return steps[-1] if lengths is None else padded[lengths.astype(int), np.arange(len(lengths))]


@operator(
    "SequenceLast",
    reference=_last_reference,
    example=example([[1, 2, 3], [4, 5, 6]], [1, 2], use_sequence_length=True, axis=1),
    samples=[
        sample((5, 4), Ids((5,), 5), use_sequence_length=True, axis=1),
        sample((4, 3, 2), Ids((3,), 5), use_sequence_length=True),
        sample((4, 3, 2), axis=1),
    ],
    **_WITH_LENGTHS,
)
def sequence_last(
    data: Node, sequence_length: Node | None = None, *, use_sequence_length: bool = False, axis: int = 0
) -> Node:
    """The last step of each sequence, or zeros for an empty one. Time is `axis`, 0 or 1, and the batch is the other."""
    _check_axes(data.shape, axis)
    runs, steps = move_axis(data, axis, data.ndim - 1), data.shape[axis]
    if not dims.holds(steps > 0):
        return core.full(runs.shape[:-1], 0, data.dtype)
    if sequence_length is None:
        return core.reshape(core.slice_axis(data, axis, steps - 1, 1, lookup=False), runs.shape[:-1])
    expect_shape("sequence_length", sequence_length, runs.shape[:1])
    lengths = along(core.checked_ids(sequence_length, steps + 1), 0, data.ndim - 1)
    last = core.broadcast(core.elementwise(lambda n: expr.maximum(n - 1, 0), lengths), runs.shape[:-1])
    return choose(lengths, core.pick(runs, last))
