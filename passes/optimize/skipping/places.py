"""Where in a value the positions of a batch of sequences lie, and how operations pass them on."""

from __future__ import annotations

from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operations.record import splits
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Shape

_BY_POSITION = ("map", "reshape", "transpose", "slice", "pad", "concat", "reduce", "matmul")


class Place(NamedTuple):
    """The axes of the examples and of the steps, or one axis that joins them. If `flipped`, its steps come first."""

    axes: tuple[int, ...]
    flipped: bool = False


SHARED, PARTLY = Place(()), Place((), True)  # an operand that is the same at all positions, or along one axis of them


def long_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(k for k, n in enumerate(shape) if n != 1)


class Grid(NamedTuple):
    """All the positions."""

    examples: Dim
    steps: Dim

    def places(self, shape: Shape) -> list[Place]:
        """Those that the shape allows."""
        firsts, seconds, joined = (
            [k for k, n in enumerate(shape) if n == length] for length in (*self, expr.product(self))
        )
        apart = [Place((i, j)) for i in firsts for j in seconds if i != j]
        return apart + [Place((k,), flipped) for k in joined for flipped in (False, True)]

    def _strides(self, shape: Shape, place: Place) -> tuple[Dim, ...]:
        strides = tuple(expr.product(shape[k + 1 :]) for k in place.axes)
        if len(strides) == 2:
            return strides
        outer = expr.product((self.examples if place.flipped else self.steps, *strides))
        return (*strides, outer) if place.flipped else (outer, *strides)

    def of_operands(self, node: Node, place: Place) -> list[Place] | None:
        """The operands' places, if each position of the node needs only the same position of those."""
        if node.op not in _BY_POSITION:
            return None
        if node.op == "reshape":
            shape, strides = node.inputs[0].shape, self._strides(node.shape, place)
            return next(([other] for other in self.places(shape) if self._strides(shape, other) == strides), None)
        along = {split.result: split.operands for split in splits(node)}
        if not all(k in along for k in place.axes):
            return None
        found = []
        for axes in zip(*(along[k] for k in place.axes), strict=True):
            known = tuple(k for k in axes if k is not None)
            found.append(Place(known, place.flipped) if len(known) == len(axes) else PARTLY if known else SHARED)
        return found if node.op == "map" or PARTLY not in found else None

    def _apart(self, shape: Shape, place: Place) -> tuple[Shape, list[int]]:
        """The shape with an axis for the examples and one for the steps, and the order that puts those first."""
        axes = place.axes
        if len(axes) == 1:
            [k] = axes
            shape = (*shape[:k], *self[:: -1 if place.flipped else 1], *shape[k + 1 :])
            axes = (k + 1, k) if place.flipped else (k, k + 1)
        return shape, [*axes, *(k for k in range(len(shape)) if k not in axes)]

    def to_front(self, x: Node, place: Place) -> Node:
        """As (examples, steps, ...)."""
        shape, order = self._apart(x.shape, place)
        return core.transpose(core.reshape(x, shape), order)

    def from_front(self, x: Node, shape: Shape, place: Place) -> Node:
        order = self._apart(shape, place)[1]
        return core.reshape(core.transpose(x, [order.index(k) for k in range(x.ndim)]), shape)


def shortened(shape: Shape, place: Place, count: Dim) -> Shape:
    """The shape of a value at `count` of the positions, which lie along the first of its place's axes."""
    return tuple(count if k == place.axes[0] else 1 if k in place.axes else n for k, n in enumerate(shape))


def _others_before(place: Place) -> int:
    return place.axes[0] - sum(k < place.axes[0] for k in place.axes)


def from_rows(rows: Node, shape: Shape, place: Place) -> Node:
    """A value with a row for each chosen position, in its `shortened` shape."""
    k = _others_before(place)
    moved = core.transpose(rows, [*range(1, k + 1), 0, *range(k + 1, rows.ndim)])
    return core.reshape(moved, shortened(shape, place, rows.shape[0]))


def to_rows(x: Node, place: Place) -> Node:
    k, x = _others_before(place), core.reshape(x, [n for j, n in enumerate(x.shape) if j not in place.axes[1:]])
    return core.transpose(x, [k, *range(k), *range(k + 1, x.ndim)])
