"""Operators that give the same elements another shape or order of axes, or repeat them."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axes_of, axis_of
from graphc.passes.operators.parameters import Count, Ints
from graphc.passes.operators.record import MOST_IN_NUMPY, operator
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Shape

_moving = functools.partial(operator, moves=True, method=True)


def _quotient(whole: Sequence[Dim], known: Sequence[Dim]) -> Dim:
    """The length that -1 stands for. Dimensions that both sides share cancel, so an empty batch keeps its width."""
    top, bottom = list(whole), []
    for n in known:
        if n in top:
            top.remove(n)
        else:
            bottom.append(n)
    divisor = expr.product(bottom)
    return expr.as_dim(expr.product(top) // divisor) if divisor != 0 else 0


def decoded(source: Shape, codes: Sequence[int], reverse: bool = False) -> list[Dim]:
    """The shape that `reshape`'s codes stand for."""
    problem = ShapeError(f"cannot reshape {dims.concrete(source)} to {tuple(codes)}")
    step = -1 if reverse else 1
    left, todo = list(source[::step]), list(codes[::step])
    out: list[Dim] = []
    while todo:
        code = todo.pop(0)
        used = {-2: len(left), -3: 2}.get(code, 1)
        taken, left = left[:used], left[used:]
        if code < -4 or (code in (0, -3, -4) and len(taken) < used):
            raise problem
        if code == -4:
            pair, todo = todo[:2], todo[2:]
            if len(pair) < 2 or max(pair) < 1 or min(pair) < -1 or 0 in pair:
                raise problem
            out += [_quotient(taken, [max(pair)]) if n == -1 else n for n in pair]
        else:
            out += {0: taken, -2: taken, -3: [expr.product(taken)]}.get(code, [code])
    if out.count(-1) > 1:
        raise ShapeError(f"shape {tuple(codes)} has more than one -1")
    out = [_quotient(source, [m for m in out if m != -1]) if n == -1 else n for n in out]
    if not dims.same(expr.product(source), expr.product(out)):
        raise problem
    return out[::step]


_MOST_NUMPY_AXES = 8


def _is_plain_shape(shape: Sequence[int], size: int) -> bool:
    """Whether it has no codes but one -1, and fits."""
    known = [n for n in shape if n != -1]
    if not 0 < len(shape) <= _MOST_NUMPY_AXES or min(known, default=1) < 1 or len(shape) > len(known) + 1:
        return False
    return size % math.prod(known) == 0 if -1 in shape else size == math.prod(known)


def _is_small_tiling(reps: Sequence[int], size: int) -> bool:
    return 0 < len(reps) <= _MOST_NUMPY_AXES and min(reps) > 0 and size * math.prod(reps) <= MOST_IN_NUMPY


@_moving(
    "reshape",
    "Reshape",
    in_numpy=lambda x, shape, **_: x.reshape(shape) if _is_plain_shape(shape, x.size) else None,
    reference=lambda data, shape, reverse, **old: data.reshape(
        dims.concrete(tuple(decoded(data.shape, shape, reverse)))
    ),
    example=example([[1, 2, 3], [4, 5, 6]], shape=(-1, 2)),
    samples=[sample((6, 4), shape=(-1, 8)), sample((6, 4), shape=(0, -4, 2, -1)), sample((4, 3, 2), shape=(-3, -2))],
)
def reshape(
    data: Node, *, shape: Ints = (), reverse: bool = False, target_shape: Ints = (), keep_highest: bool = False
) -> Node:
    """The same elements, in C order, in another shape.

    In `shape`, 0 copies the input's next dimension, -1 is whatever is left, -2 copies all remaining dimensions, -3
    merges the next two, and -4 splits the next one into the two numbers that follow. `reverse` matches from the
    right. `target_shape` and `keep_highest` are the spelling of old files, in which 0 is whatever is left.
    """
    if not shape and target_shape:
        shape = tuple(0 if keep_highest and k == 0 else n or -1 for k, n in enumerate(target_shape))
    return core.reshape(data, decoded(data.shape, shape, reverse))


def _run_of_axes(shape: Shape, begin: int | None, end: int | None) -> slice:
    start, stop = (k + len(shape) if k < 0 else k for k in (begin or 0, len(shape) if end is None else end))
    if not 0 <= start <= stop <= len(shape):
        raise ShapeError(f"{begin}:{end} is not a run of axes of shape {dims.concrete(shape)}")
    return slice(start, stop)


@operator(
    "reshape_like",
    takes_masks=True,
    method=True,
    reference=lambda lhs, rhs, lhs_begin, lhs_end, rhs_begin, rhs_end: lhs.reshape(
        lhs.shape[: lhs_begin or 0] + rhs.shape[rhs_begin:rhs_end] + (() if lhs_end is None else lhs.shape[lhs_end:])
    ),
    example=example([1, 2, 3, 4], [[0, 0], [0, 0]]),
    samples=[sample((6, 4), (3, 8)), sample((6, 4), (5, 2, 3), lhs_end=-1, rhs_begin=1)],
)
def reshape_like(
    lhs: Node,
    rhs: Node,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Node:
    """`lhs` in the shape of `rhs`, or with its axes `lhs_begin:lhs_end` in the shape of `rhs_begin:rhs_end`."""
    old, new = _run_of_axes(lhs.shape, lhs_begin, lhs_end), _run_of_axes(rhs.shape, rhs_begin, rhs_end)
    return core.reshape(lhs, lhs.shape[: old.start] + rhs.shape[new] + lhs.shape[old.stop :])


@_moving(
    "flatten",
    "Flatten",
    reference=lambda data: data.reshape(len(data), -1),
    example=example([[[1, 2], [3, 4]]]),
    samples=[sample((4, 3, 2)), sample((5,))],
)
def flatten(data: Node) -> Node:
    """A matrix with one row for each index of the first axis."""
    return core.reshape(data, (data.shape[0], expr.product(data.shape[1:])))


@_moving(
    "transpose",
    reference=lambda data, axes: data.transpose(axes or None),
    example=example([[1, 2], [3, 4]]),
    samples=[sample((5, 4)), sample((4, 3, 2), axes=(0, 2, 1))],
)
def transpose(data: Node, *, axes: Ints = ()) -> Node:
    """The axes in the order of `axes`, or reversed."""
    return core.transpose(data, axes_of(data.shape, axes) if axes else None)


@_moving(
    "swapaxes",
    "SwapAxis",
    reference=lambda data, dim1, dim2: data.swapaxes(dim1, dim2),
    example=example([[1, 2, 3]], dim1=0, dim2=1),
    samples=[sample((4, 3, 2), dim1=1, dim2=2)],
)
def swapaxes(data: Node, *, dim1: int = 0, dim2: int = 0) -> Node:
    """The array with two axes exchanged."""
    a, b = axis_of(data.shape, dim1), axis_of(data.shape, dim2)
    return core.transpose(data, [{a: b, b: a}.get(k, k) for k in range(data.ndim)])


@_moving(
    "expand_dims",
    reference=np.expand_dims,
    example=example([1, 2], axis=1),
    samples=[sample((5, 4), axis=1), sample((5,), axis=-1)],
)
def expand_dims(data: Node, *, axis: int) -> Node:
    """The array with a new axis of length 1 at `axis`."""
    k = axis_of(data.shape, axis, added=1)
    return core.reshape(data, (*data.shape[:k], 1, *data.shape[k:]))


@_moving(
    "squeeze",
    reference=np.squeeze,
    example=example([[1], [2]]),
    samples=[sample((5, 1, 4)), sample((5, 1), axis=1)],
)
def squeeze(data: Node, *, axis: Ints | None = None) -> Node:
    """The array without the axes in `axis`, which have length 1, or without all that have."""
    named = range(data.ndim) if axis is None else axes_of(data.shape, axis)
    dropped = [k for k in named if dims.same(data.shape[k], 1)]
    if axis is not None and len(dropped) < len(named):
        raise ShapeError(f"axis {axis} of shape {dims.concrete(data.shape)} does not have length 1")
    return core.reshape(data, [n for k, n in enumerate(data.shape) if k not in dropped])


@_moving(
    "broadcast_to",
    reference=lambda x, shape: np.broadcast_to(x, [n or x.shape[k - len(shape)] for k, n in enumerate(shape)]),
    example=example([[1], [2]], shape=(2, 3)),
    samples=[sample((5, 1), shape=(0, 4)), sample((1, 4), shape=(5, 4))],
)
def broadcast_to(data: Node, *, shape: Ints) -> Node:
    """The array repeated along its axes of length 1, to `shape`, in which 0 keeps a dimension."""
    if len(shape) < data.ndim or min(shape) < 0:
        raise ShapeError(f"shape {dims.concrete(data.shape)} does not broadcast to {shape}")
    own = (1,) * (len(shape) - data.ndim) + data.shape
    return core.broadcast(data, [n or m for n, m in zip(shape, own, strict=True)])


def _stretched(data: Node, axes: Sequence[int], lengths: Sequence[Dim]) -> Node:
    if len(axes) != len(lengths):
        raise ShapeError(f"{len(axes)} axes are given for {len(lengths)} lengths")
    new = dict(zip(axes_of(data.shape, axes), lengths, strict=True))
    return core.broadcast(data, [new.get(k, n) for k, n in enumerate(data.shape)])


@_moving(
    "broadcast_axis",
    "broadcast_axes",
    reference=lambda x, axis, size: np.broadcast_to(
        x, [size[axis.index(k)] if k in axis else n for k, n in enumerate(x.shape)]
    ),
    example=example([[1], [2]], axis=1, size=3),
    samples=[sample((5, 1), axis=1, size=4)],
)
def broadcast_axis(data: Node, *, axis: Ints = (), size: Ints = ()) -> Node:
    """The array with each axis in `axis`, which has length 1, repeated to its `size`."""
    if min(size, default=0) < 0:
        raise ShapeError(f"size {size} is negative")
    return _stretched(data, axis, size)


@operator(
    "broadcast_like",
    takes_masks=True,
    method=True,
    reference=lambda lhs, rhs, lhs_axes, rhs_axes: (
        np.repeat(lhs, rhs.shape[rhs_axes[0]], lhs_axes[0]) if lhs_axes else np.broadcast_to(lhs, rhs.shape)
    ),
    example=example([[1], [2]], [[0, 0], [0, 0]]),
    samples=[sample((5, 1), (5, 4)), sample((5, 1), (3, 2), lhs_axes=(1,), rhs_axes=(0,))],
)
def broadcast_like(lhs: Node, rhs: Node, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None) -> Node:
    """`lhs` broadcast to the shape of `rhs`, or its `lhs_axes` to the lengths of the `rhs_axes` of `rhs`."""
    if lhs_axes is None and rhs_axes is None:
        return core.broadcast(lhs, rhs.shape)
    return _stretched(lhs, lhs_axes or (), [rhs.shape[axis_of(rhs.shape, k)] for k in rhs_axes or ()])


@_moving(
    "tile",
    in_numpy=lambda x, reps: np.tile(x, reps) if _is_small_tiling(reps, x.size) else None,
    reference=lambda data, reps: np.tile(data, reps),
    example=example([1, 2], reps=(2,)),
    samples=[sample((3, 2), reps=(2, 3))],
)
def tile(data: Node, *, reps: Ints) -> Node:
    """The whole array, repeated `reps` times along each axis."""
    if min(reps, default=0) < 0:
        raise ShapeError(f"reps {reps} is negative")
    ndim = max(data.ndim, len(reps))
    pairs = list(zip((1,) * (ndim - len(reps)) + reps, (1,) * (ndim - data.ndim) + data.shape, strict=True))
    spaced = core.reshape(data, [m for _, n in pairs for m in (1, n)])
    return core.reshape(core.broadcast(spaced, [m for pair in pairs for m in pair]), [r * n for r, n in pairs])


@_moving(
    "repeat",
    reference=lambda data, repeats, axis: np.repeat(data, repeats, axis),
    example=example([1, 2], repeats=2),
    samples=[sample((3, 2), repeats=2, axis=1), sample((3, 2), repeats=3)],
)
def repeat(data: Node, *, repeats: Count, axis: int | None = None) -> Node:
    """Each element `repeats` times in a row, along `axis` or in the flattened array."""
    shape = data.shape if axis is not None else (expr.product(data.shape),)
    k = axis_of(shape, axis or 0)
    before, n, after = shape[:k], shape[k], shape[k + 1 :]
    wide = core.broadcast(core.reshape(data, (*before, n, 1, *after)), (*before, n, repeats, *after))
    return core.reshape(wide, (*before, n * repeats, *after))
