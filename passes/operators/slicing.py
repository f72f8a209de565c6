"""Operators that cut arrays into evenly spaced parts, and that join them."""

import functools

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axes_of, axis_of
from graphc.passes.operators.parameters import Bounds, Count, Ints
from graphc.passes.operators.record import operator, same_shapes
from graphc.passes.operators.reshaping import expand_dims
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir.expr import Dim

_moving = functools.partial(operator, moves=True)
_selecting = functools.partial(_moving, selects=True)


def sliced(x: Node, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Node:
    """`x[start:stop:step]` along one axis, with Python's rules for bounds."""
    if step == 0:
        raise InvalidValueError("the step of a slice cannot be 0")
    step, n = step or 1, x.shape[axis]
    low: Dim = 0 if step > 0 else -1
    high = n + low

    def bound(given: int | None, default: Dim) -> Dim:
        if given is None:
            return default
        if given < 0:
            return n + given if dims.holds(n + given >= low) else low
        return given if (given == 0 and step > 0) or dims.holds(given <= high) else high

    first = bound(start, low if step > 0 else high)
    last = bound(stop, high if step > 0 else low)
    span = last - first if step > 0 else first - last
    if not dims.holds(span >= 0):
        return core.slice_axis(x, axis, 0, 0)
    length = (span + abs(step) - 1) // abs(step)
    return core.slice_axis(x, axis, 0 if length == 0 else first, length, step)


@_selecting(
    "slice",
    "crop",
    method=True,
    reference=lambda x, begin, end, step: x[tuple(map(slice, begin, end, step or [None] * len(begin)))],
    example=example([[1, 2, 3], [4, 5, 6]], begin=(1, 0), end=(2, 2)),
    samples=[
        sample((6, 4), begin=(1,), end=(4,)),
        sample((6, 4), begin=(None, 1), end=(-1, 3)),
        sample((6, 4), begin=(None, 0), end=(None, None), step=(-2, 3)),
    ],
)
def slice_(data: Node, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Node:
    """`data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]`."""
    step = step if any(s is not None for s in step) else (None,) * len(begin)
    if not len(begin) == len(end) == len(step) <= data.ndim:
        raise ShapeError(f"begin {begin}, end {end} and step {step} do not fit shape {dims.concrete(data.shape)}")
    for axis, bounds in enumerate(zip(begin, end, step, strict=True)):
        data = sliced(data, axis, *bounds)
    return data


def _slice_axis_in_numpy(x: np.ndarray, axis: int, begin: int, end: int | None) -> np.ndarray | None:
    if not -x.ndim <= axis < x.ndim or max(abs(begin or 0), abs(end or 0)) > x.shape[axis]:
        return None
    return x[(slice(None),) * (axis % x.ndim) + (slice(begin, end),)]


@_selecting(
    "slice_axis",
    in_numpy=_slice_axis_in_numpy,
    method=True,
    reference=lambda x, axis, begin, end: np.take(x, np.arange(x.shape[axis])[begin:end], axis),
    example=example([[1, 2, 3], [4, 5, 6]], axis=1, begin=1, end=None),
    samples=[sample((6, 4), axis=0, begin=2, end=None), sample((6, 4), axis=-1, begin=-3, end=3)],
)
def slice_axis(data: Node, *, axis: int, begin: int, end: int | None) -> Node:
    """The elements from `begin` up to `end` along one axis. Bounds beyond the axis are an error."""
    k = axis_of(data.shape, axis)
    if not all(dims.holds(abs(bound) <= data.shape[k]) for bound in (begin, end) if bound):
        raise ShapeError(f"{begin}:{end} is beyond axis {axis} of shape {dims.concrete(data.shape)}")
    return sliced(data, k, begin, end)


@_moving(
    "reverse",
    "flip",
    method=True,
    reference=np.flip,
    example=example([1, 2, 3], axis=0),
    samples=[sample((5, 4), axis=0), sample((5, 4), axis=1)],
)
def reverse(data: Node, *, axis: Ints) -> Node:
    """The elements in reverse order along each axis in `axis`."""
    for k in axes_of(data.shape, axis):
        data = core.slice_axis(data, k, data.shape[k] - 1, data.shape[k], -1, lookup=False)
    return data


@_selecting(
    "split",
    "SliceChannel",
    method=True,
    numbered_outputs=True,
    outputs=lambda attrs: attrs["num_outputs"],
    reference=lambda data, num_outputs, axis, squeeze_axis: [
        part.squeeze(axis) if squeeze_axis else part for part in np.split(data, num_outputs, axis)
    ],
    example=example([[1, 2, 3, 4]], num_outputs=2),
    samples=[
        sample((6, 4), num_outputs=2),
        sample((6, 4), num_outputs=3, axis=0),
        sample((5, 2, 3), num_outputs=2, squeeze_axis=True),
    ],
)
def split(data: Node, *, num_outputs: Count, axis: int = 1, squeeze_axis: bool = False) -> list[Node]:
    """`num_outputs` equal parts along `axis`. `squeeze_axis` drops that axis from parts of length 1."""
    k = axis_of(data.shape, axis)
    length = 1 if squeeze_axis else data.shape[k] // num_outputs
    if not dims.same(length * num_outputs, data.shape[k]):
        parts = "parts of length 1" if squeeze_axis else "equal parts"
        raise ShapeError(f"axis {axis} of shape {dims.concrete(data.shape)} does not split into {num_outputs} {parts}")
    pieces = [core.slice_axis(data, k, part * length, length, lookup=False) for part in range(num_outputs)]
    return [core.reshape(x, x.shape[:k] + x.shape[k + 1 :]) for x in pieces] if squeeze_axis else pieces


@_moving(
    "concat",
    "Concat",
    "_rnn_param_concat",
    joined_by=lambda attrs: ("concat", attrs),
    ignored=("num_args",),
    reference=lambda *data, dim: np.concatenate(data, dim),
    example=example([[1, 2]], [[3, 4]], dim=0),
    samples=[sample((5, 4), (2, 4), dim=0), sample((5, 4), (5, 2))],
)
def concat(*data: Node, dim: int = 1) -> Node:
    """The arrays joined along the axis `dim`."""
    return core.concat(data, axis_of(data[0].shape, dim))


@_moving(
    "stack",
    joined_by=lambda attrs: ("concat", {"dim": attrs["axis"]}),
    infer=same_shapes,
    ignored=("num_args",),
    reference=lambda *data, axis: np.stack(data, axis),
    example=example([1, 2], [3, 4], axis=1),
    samples=[sample((5, 4), (5, 4), axis=1), sample((5,), (5,))],
)
def stack(*data: Node, axis: int = 0) -> Node:
    """Arrays of one shape, joined along a new axis."""
    for x in data:
        if not dims.same_shape(x.shape, data[0].shape):
            raise ShapeError(f"shapes {dims.concrete(data[0].shape)} and {dims.concrete(x.shape)} differ")
    return core.concat([expand_dims(x, axis=axis) for x in data], axis_of(data[0].shape, axis, added=1))


def _like_reference(data: np.ndarray, shape_like: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    for axis in axes or range(data.ndim):
        data = data.take(range(shape_like.shape[axis % data.ndim]), axis)
    return data


@operator(
    "slice_like",
    takes_masks=True,
    method=True,
    reference=_like_reference,
    example=example([[1, 2, 3], [4, 5, 6]], [[0, 0]]),
    samples=[sample((6, 4), (3, 2)), sample((6, 4), (9, 3), axes=(-1,))],
)
def slice_like(data: Node, shape_like: Node, *, axes: Ints = ()) -> Node:
    """The start of `data`, as long as `shape_like` on each of `axes`, or on all. Negative axes count in `data`."""
    shapes = f"shape {dims.concrete(data.shape)} to {dims.concrete(shape_like.shape)}"
    if not axes and data.ndim != shape_like.ndim:
        raise ShapeError(f"cannot cut {shapes} on all axes; name some, with axes=")
    for k in axes_of(data.shape, axes or range(data.ndim)):
        if k >= shape_like.ndim or not dims.holds(shape_like.shape[k] <= data.shape[k]):
            raise ShapeError(f"cannot cut {shapes} on axis {k}")
        data = core.slice_axis(data, k, 0, shape_like.shape[k])
    return data
