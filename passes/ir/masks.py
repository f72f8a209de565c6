"""Selections by a mask, whose lengths are found while the program runs."""

from __future__ import annotations

from typing import NamedTuple

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape


def reorder(x: Node, sources: Node, targets: Node, whole: tuple[bool, bool] = (False, False)) -> Node:
    """Row i is row `sources[i]` of `x`, or zero for a source of -1. No row is taken twice.

    `targets` says the same the other way round, so the gradient needs no sort. `whole` says which of the two has no -1.
    """
    return Node("reorder", (x, sources, targets), (*sources.shape, *x.shape[1:]), x.dtype, {"whole": whole}, x.weak)


class Selection(NamedTuple):
    """Some of the positions of an array of that `shape`, in some order, as the rows of another.

    `positions` has each row's position in the flat array, and `places` each position's row, or -1.
    """

    shape: Shape
    positions: Node
    places: Node

    def of(self, x: Node) -> Node:
        """The selected parts of `x`, whose first axes have that shape."""
        n = len(self.shape)
        if not dims.same_shape(x.shape[:n], self.shape):
            raise ShapeError(f"a mask of shape {dims.concrete(self.shape)} does not fit {dims.concrete(x.shape)}")
        return reorder(core.reshape(x, (*self.places.shape, *x.shape[n:])), self.positions, self.places, (True, False))

    def spread(self, rows: Node) -> Node:
        """The transpose of `of`: the rows back in their positions, among zeros."""
        return core.reshape(reorder(rows, self.places, self.positions, (False, True)), (*self.shape, *rows.shape[1:]))


def where_true(mask: Node) -> Selection:
    """The positions at which `mask` is not zero, in order. Each call has a length of its own: see `mode.selection`."""
    n = expr.product(mask.shape)
    count = dims.found("selected", expr.hint(n) // 2, n)
    both = Node("nonzero", (core.reshape(mask, (n,)),), (), "int64", {"count": count})
    return Selection(mask.shape, core.result(both, 0, (count,), "int64"), core.result(both, 1, (n,), "int64"))
