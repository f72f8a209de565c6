"""Reading a tensor at ids or by a mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import expect_shape, move_axis
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape
from graphc.torch._aten.operands import (
    at_least_1d,
    axis,
    dense,
    flat,
    mapped,
    positions,
    resized,
)
from graphc.torch._aten.table import rule


def _unexpanded(ids: Node) -> Node:
    """`ids` with a length of 1 along the axes on which `expand` repeats them."""
    while ids.op == "map" and len(ids.inputs) == 1 and ids.attrs["function"].op == "arg":
        ids = ids.inputs[0]
    return ids


class Rows(NamedTuple):
    """The elements that `gather` or `scatter` names, as whole rows of the tensor with its first axes made one."""

    ids: Node
    shape: Shape  # of the tensor as rows

    @staticmethod
    def along(shape: Shape, k: int, index: Node) -> Rows:
        """The last axes, along which the index only repeats, stay as the rows' elements."""
        ids, joined = _unexpanded(index), len(shape)
        while joined > k + 1 and ids.shape[joined - 1] == 1 and index.shape[joined - 1] == shape[joined - 1]:
            joined -= 1
        outer = index.shape[:joined]
        checked = core.checked_ids(core.reshape(ids, ids.shape[:joined]), shape[k])
        coordinates = [checked if j == k else positions(outer, j) for j in range(joined)]
        rows = core.broadcast(offsets(shape[:joined], coordinates), outer)
        return Rows(rows, (expr.product(shape[:joined]), *shape[joined:]))


def offsets(shape: Shape, coordinates: Sequence[Node]) -> Node:
    """The positions in C order of the elements with those coordinates."""
    result = coordinates[0]
    for n, coordinate in zip(shape[1:], coordinates[1:], strict=True):
        result = mapped(lambda before, length, i: before * length + i, result, n, coordinate)
    return result


@rule("gather.default")
def gather(x: Node, dim: int, index: Node, *, sparse_grad: bool = False) -> Node:
    if not x.ndim or not index.ndim:
        return core.reshape(core.take(flat(x), flat(index)), index.shape)
    k = axis(x, dim)
    for j, n in enumerate(index.shape):
        if j != k and not dims.same(n, x.shape[j]):
            if not dims.holds(n < x.shape[j]):
                raise ShapeError(
                    f"an index of shape {dims.concrete(index.shape)} is larger than {dims.concrete(x.shape)}"
                )
            x = core.slice_axis(x, j, 0, n, lookup=False)
    if k and index.shape[k] == 1:  # one element of each run, whose gradient needs no sort
        ids = core.broadcast(core.checked_ids(_unexpanded(index), x.shape[k]), index.shape)
        runs = _with_dense_gradient(move_axis(x, k, x.ndim - 1))
        return core.reshape(core.pick(runs, core.reshape(ids, runs.shape[:-1])), index.shape)
    rows = Rows.along(x.shape, k, index)
    table = core.reshape(x, rows.shape)
    return core.take(_with_dense_gradient(table) if k else table, rows.ids)


def _with_dense_gradient(x: Node) -> Node:
    return core.with_gradient(x, [x], lambda g: [dense(g)])


@rule("take_along_dim")
def take_along_dim(x: Node, index: Node, dim: int | None) -> Node:
    if dim is None:
        return core.take(flat(x), flat(index), 0, "python")
    k = axis(x, dim)
    shape = core.broadcast_shape(resized(x.shape, k, 1), resized(index.shape, k, 1))
    index = core.checked_ids(index, x.shape[k], "python")
    x, index = (core.broadcast(y, resized(shape, k, y.shape[k])) for y in (x, index))
    return gather(x, k, index)


rule("index_select")(lambda x, dim, index: core.take(x, flat(index), axis(x, dim)))
rule("take")(lambda x, index: core.take(flat(x), index, 0, "python"))


def is_mask(index: Node) -> bool:
    return index.dtype in ("bool", "uint8")


@rule("nonzero_numpy", "where.default")
def coordinates_of(mask: Node) -> list[Node]:
    """The coordinates of the elements that are not zero."""
    found, shape = mode.selection(at_least_1d(mask)).positions, mask.shape or (1,)
    if len(shape) == 1:
        return [found]
    return [mapped(lambda i, m, n: i // m % n, found, expr.product(shape[k + 1 :]), n) for k, n in enumerate(shape)]


@rule("nonzero", "argwhere")
def nonzero(mask: Node) -> Node:
    columns = core.concat([core.reshape(i, (*i.shape, 1)) for i in coordinates_of(mask)], 1)
    return core.slice_axis(columns, 1, 0, mask.ndim)


@rule("masked_select")
def masked_select(x: Node, mask: Node) -> Node:
    shape = core.broadcast_shape(x.shape, mask.shape, (1,))
    return mode.selection(core.broadcast(mask, shape)).of(core.broadcast(x, shape))


class Indexed(NamedTuple):
    """NumPy's indexing by arrays, as a lookup in the tensor with the indexed axes first and made one."""

    axes: list[int]
    ids: list[Node]

    @staticmethod
    def by(x: Node, indices: Sequence[Node | None]) -> Indexed:
        expanded: list[Node | None] = []
        for index in indices:
            if index is not None and is_mask(index):
                expect_shape("the mask", index, x.shape[len(expanded) : len(expanded) + index.ndim])
                expanded += coordinates_of(index)
            else:
                expanded.append(index)
        named = {k: core.checked_ids(ids, x.shape[k], "python") for k, ids in enumerate(expanded) if ids is not None}
        return Indexed(list(named), list(named.values()))

    @property
    def place(self) -> int:
        """Where the axes of the ids go in the result: first, unless the indexed axes are neighbours."""
        return self.axes[0] if self.axes[-1] - self.axes[0] == len(self.axes) - 1 else 0

    def order(self, x: Node) -> list[int]:
        return [*self.axes, *(k for k in range(x.ndim) if k not in self.axes)]

    def rows(self, x: Node) -> tuple[Node, Node]:
        moved, n = core.transpose(x, self.order(x)), len(self.axes)
        return core.reshape(moved, (expr.product(moved.shape[:n]), *moved.shape[n:])), offsets(
            moved.shape[:n], self.ids
        )


def moved_axes(x: Node, count: int, source: int, target: int) -> Node:
    """`x` with `count` neighbouring axes moved from one place to another."""
    block = range(source, source + count)
    rest = [k for k in range(x.ndim) if k not in block]
    return core.transpose(x, [*rest[:target], *block, *rest[target:]])


def only_mask(indices: Sequence[Node | None]) -> tuple[int, Node] | None:
    """The first axis that a mask covers, and the mask, if nothing else indexes the tensor."""
    given = [(k, index) for k, index in enumerate(indices) if index is not None]
    return given[0] if len(given) == 1 and is_mask(given[0][1]) else None


def _within_examples(x: Node, indices: Sequence[Node | None]) -> Node | None:
    """`x[arange(len(x)), ids]` as a `gather`, in which each example reads only its own row."""
    if len(indices) != 2 or indices[0] is None or indices[1] is None or is_mask(indices[1]):
        return None
    examples, ids = indices[0], indices[1]
    counted = examples.inputs[0] if examples.op == "reshape" else examples
    if counted.op != "iota" or examples.shape != (x.shape[0], *[1] * (ids.ndim - 1)) or ids.shape[:1] != x.shape[:1]:
        return None
    leading = (x.shape[0], expr.product(ids.shape[1:]))
    index = core.reshape(core.checked_ids(ids, x.shape[1], "python"), (*leading, *[1] * (x.ndim - 2)))
    return core.reshape(gather(x, 1, core.broadcast(index, (*leading, *x.shape[2:]))), (*ids.shape, *x.shape[2:]))


@rule("index.Tensor", "_unsafe_index")
def index_(x: Node, indices: Sequence[Node | None]) -> Node:
    if (masked := only_mask(indices)) is not None:
        k, mask = masked
        return move_axis(mode.selection(mask).of(moved_axes(x, mask.ndim, k, 0)), 0, k)
    if (gathered := _within_examples(x, indices)) is not None:
        return gathered
    indexed = Indexed.by(x, indices)
    table, ids = indexed.rows(x)
    return moved_axes(core.take(table, ids), ids.ndim, 0, indexed.place)
