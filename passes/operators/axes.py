"""Axes as users give them, which may be negative or out of range, turned into the core's."""

from collections.abc import Sequence

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir.expr import Shape


def axis_of(shape: Shape, axis: int, added: int = 0) -> int:
    """An axis of `shape`, or of a result that has `added` more axes."""
    count = len(shape) + added
    if not -count <= axis < count:
        raise ShapeError(f"axis {axis} is out of range for shape {dims.concrete(shape)}")
    return axis % count


def axes_of(shape: Shape, axes: Sequence[int], added: int = 0) -> list[int]:
    found = [axis_of(shape, axis, added) for axis in axes]
    if len(set(found)) < len(found):
        raise ShapeError(f"axes {tuple(axes)} name one axis of shape {dims.concrete(shape)} twice")
    return found


def move_axis(x: Node, source: int, target: int) -> Node:
    order = [k for k in range(x.ndim) if k != source]
    return core.transpose(x, [*order[:target], source, *order[target:]])


def along(vector: Node, axis: int, ndim: int) -> Node:
    """A vector, shaped to broadcast along one of `ndim` axes."""
    return core.reshape(vector, [vector.shape[0] if k == axis else 1 for k in range(ndim)])


def expect_shape(name: str, x: Node, shape: Shape) -> None:
    if not dims.same_shape(x.shape, shape):
        raise ShapeError(f"{name} has shape {dims.concrete(x.shape)}; expected {dims.concrete(shape)}")
