"""Sliding windows, from which convolution and pooling are made. The channels are the last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.passes.ir import dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Shape


class Window(NamedTuple):
    """Along one axis: `size` elements, `dilation` apart, at every `stride`th place of the axis with its padding."""

    size: Dim
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: Dim = 0

    @property
    def span(self) -> Dim:
        return (self.size - 1) * self.dilation + 1

    def along(self, length: Dim) -> Dim:
        """How many windows an axis of that length has."""
        padded = length + self.before + self.after
        if not dims.holds(expr.as_index(padded) >= self.span):
            raise ShapeError(
                f"a window that spans {expr.hint(self.span)} elements does not fit an axis of {expr.hint(padded)}, "
                f"padding included"
            )
        return expr.as_dim(expr.as_index(padded - self.span + self.stride) // self.stride)


def windows(x: Node, along: Sequence[Window], padding: float = 0, use: str = "") -> Node:
    """From (examples, *lengths, channels) to (examples, *counts, *sizes, channels).

    With a `use`, the result is stored, as a product needs. Those for different uses are made apart, each in the tile
    that reads it, so that none has to be kept for the whole batch.
    """
    counts = (w.along(n) for w, n in zip(along, x.shape[1:-1], strict=True))
    shape = (x.shape[0], *counts, *(w.size for w in along), x.shape[-1])
    return Node("windows", (x,), shape, x.dtype, {"along": tuple(along), "padding": padding, "use": use})


def overlapped(g: Node, along: Sequence[Window], shape: Shape) -> Node:
    """The transpose of `windows`: each element is the sum of its places in all the windows."""
    return Node("overlapped", (g,), shape, g.dtype, {"along": tuple(along)})
