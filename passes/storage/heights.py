"""Finds the axes of the core graph whose length grows with the height of a table, or with the depth of a one-hot.

A height is usually a plain number, which a width or a sequence length may equal by chance. So axes are matched by what
the operations do with them, and lowering gives each such length as a `Height`, which loops then carry as their bound.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx

from graphc.passes.ir import dims
from graphc.passes.ir.nodes import Node, Origin
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape

Axis = tuple[Node, int]
_RANGE = -1  # in place of an axis number: the range that a node's ids choose from
_SAME_SHAPE = ("map", "reduce", "convert", "stored", "refuse", "empty", "ids", "prefix_sums", "first_extreme")


@dataclass(frozen=True, eq=False)
class Tall:
    """Axes that have to grow together. `tables` are the variables among them, each with its axis."""

    tables: tuple[Axis, ...]
    looked_up: bool  # some value is read along it, by ids or through a csr matrix
    of_parameters: bool  # that value is computed from parameters alone
    one_hot: Node | None


class Height(int):
    """A length that grows with `tall`."""

    tall: Tall

    def __new__(cls, length: int, tall: Tall) -> Height:
        height = super().__new__(cls, length)
        height.tall = tall
        return height

    def __add__(self, other: Any) -> Any:
        return Height(int(self) + int(other), self.tall) if isinstance(other, int) else NotImplemented

    def __mul__(self, other: Any) -> Any:
        return Height(int(self) * int(other), self.tall) if isinstance(other, int) else NotImplemented

    __radd__, __rmul__ = __add__, __mul__


def _reshaped(node: Node) -> Iterator[tuple[Axis, Axis]]:
    """Within each run of axes that holds the same elements before and after, the longest takes the growth."""
    [x] = node.inputs
    old, new = ([(n, k) for k, n in enumerate(dims.concrete(y.shape)) if n != 1] for y in (x, node))
    while old and new:
        a = b = 1
        while (left := expr.product(n for n, _ in old[:a])) != (right := expr.product(n for n, _ in new[:b])):
            if a + b >= len(old) + len(new):
                break
            a, b = (a + 1, b) if b == len(new) or (a < len(old) and left < right) else (a, b + 1)
        yield (x, max(old[:a])[1]), (node, max(new[:b])[1])
        old, new = old[a:], new[b:]


def _links(node: Node) -> Iterator[tuple[Axis, Axis]]:
    """The pairs of axes that this node ties together."""

    def along(x: Node, axes: Sequence[int], y: Node, others: Sequence[int]) -> Iterator[tuple[Axis, Axis]]:
        return (((x, k), (y, j)) for k, j in zip(axes, others, strict=False) if 1 not in (x.shape[k], y.shape[j]))

    own, inputs = range(node.ndim), node.inputs
    if node.op in ("reshape", "concat") and node.dtype == "int64":
        yield from (((x, _RANGE), (node, _RANGE)) for x in inputs)
    if node.op in _SAME_SHAPE or (node.op == "assign" and len(inputs) == 2):
        for x in inputs:
            yield from along(x, own, node, own)
    elif node.op in ("assign", "at_stored"):  # the pattern has the shape of the whole array
        yield from along(inputs[0], range(inputs[0].ndim), inputs[-1], range(inputs[-1].ndim))
    elif node.op in ("slice", "pad", "concat"):  # a large part of a tall axis is tall, and a few rows of it are not
        k = node.attrs["axis"]
        for x in inputs:
            shorter, longer = sorted(expr.hint(y.shape[k]) for y in (x, node))
            kept = [j for j in own if j != k or 2 * len(inputs) * shorter * abs(node.attrs.get("step", 1)) >= longer]
            yield from along(x, kept, node, kept)
    elif node.op == "transpose":
        yield from along(inputs[0], node.attrs["axes"], node, own)
    elif node.op == "reshape":
        yield from _reshaped(node)
    elif node.op == "matmul":
        (a, b), last = inputs, node.ndim - 1
        yield from along(a, own[:-1], node, own[:-1])
        yield from along(b, [*own[:-2], last], node, [*own[:-2], last])
        yield from along(a, [last], b, [last - 1])
    elif node.op in ("take", "segment_sum"):
        (table, rows), ids = (inputs[0], node) if node.op == "take" else (node, inputs[0]), inputs[1]
        yield (table, 0), (ids, _RANGE)
        yield from along(ids, range(ids.ndim), rows, range(ids.ndim))
        yield from along(table, range(1, table.ndim), rows, range(ids.ndim, rows.ndim))
    elif node.op in ("pick", "place", "one_hot"):
        ids, wide = inputs[-1], inputs[0] if node.op == "pick" else node
        yield (wide, wide.ndim - 1), (ids, _RANGE)
        for x in (node, *inputs[:-1]):
            yield from along(ids, range(ids.ndim), x, range(ids.ndim))


def _looked_up(node: Node, storages: Storages) -> Iterator[Axis]:
    if node.op == "take" and node.inputs[1].op == "ids":
        yield node.inputs[0], 0
    elif node.op == "matmul" and node.ndim == 2:
        a, b = node.inputs
        if storages[a].layout == "csr":
            yield b, 0
        if storages[b].layout == "csc":
            yield a, 1


def axes_read(order: Sequence[Node], outputs: Sequence[Node], storages: Storages) -> dict[Node, set[int | None]]:
    """The axes along which each node is looked up, perhaps after work row by row, and None if it is read whole."""
    found: dict[Node, set[int | None]] = {node: {None} if node in outputs else set() for node in order}
    for node in reversed(order):
        direct = dict(_looked_up(node, storages))
        tied = {(x, k): j for (x, j), (y, k) in _links(node) if y is node and j != _RANGE}
        for x in node.inputs:
            found[x] |= {direct[x]} if x in direct else {None if k is None else tied.get((x, k)) for k in found[node]}
    return found


class Heights:
    """The tall axes of a graph whose nodes, inputs first, are `order`."""

    def __init__(self, order: Sequence[Node], storages: Storages) -> None:
        self._of_axis: dict[Axis, Tall] = {}
        self._of_size: dict[Expr, Tall] = {}
        self.operations: dict[Origin, list[Node]] = {}  # the nodes with a tall axis, in or out
        if not any(node.op in ("ids", "matmul") for node in order):
            return
        tied = nx.utils.UnionFind()
        constants = {node for node in order if not node.inputs and node.op != "variable"}
        links = [link for node in order for link in _links(node)]
        for a, b in links:
            if a[0] not in constants:  # equal constants are one node, which would tie unrelated axes
                tied.union(a, b)
        members: dict[Axis, list[Axis]] = {}
        for node in order:
            for k in range(node.ndim):
                members.setdefault(tied[node, k], []).append((node, k))
        lookups = {axis for node in order for axis in _looked_up(node, storages)}
        for axes in members.values():
            self._add(axes, lookups)
        self._of_axis |= {a: self._of_axis[b] for a, b in links if a[0] in constants and b in self._of_axis}
        tall = {node for node, _ in self._of_axis}
        for node in order:
            if node in tall or not tall.isdisjoint(node.inputs):
                self.operations.setdefault(node.origin, []).append(node)

    def _add(self, axes: list[Axis], lookups: set[Axis]) -> None:
        variables = [(x, k) for x, k in axes if x.op == "variable"]
        read = [(x, k) for x, k in axes if (x, k) in lookups]
        if any(isinstance(x.shape[k], Expr) for x, k in variables):
            # An input whose height may change is a table only if it is read by ids itself, and is no batch of ids.
            variables = [axis for axis in variables if axis in lookups and not any(x.op == "ids" for x, _ in axes)]
            read = variables
        tables = tuple(sorted(variables, key=lambda axis: (axis not in lookups, axis[0].attrs["layout"] == "csr")))
        of_parameters = any(all(isinstance(n, int) for j, n in enumerate(x.shape) if j != k) for x, k in read)
        hot = (x for x, k in axes if x.op == "one_hot" and k == x.ndim - 1 and x.origin.phase == "forward")
        tall = Tall(tables, bool(read and tables), of_parameters and bool(tables), next(hot, None))
        if tall.looked_up or tall.one_hot:
            self._of_axis |= dict.fromkeys(axes, tall)
            self._of_size |= {n: tall for x, k in tables if isinstance(n := x.shape[k], Expr)}

    def shape(self, node: Node) -> Shape:
        """The node's shape, with a `Height` for each constant length that is tall."""
        return tuple(
            Height(n, self._of_axis[node, k]) if isinstance(n, int) and (node, k) in self._of_axis else n
            for k, n in enumerate(node.shape)
        )

    def found(self, size: Expr, tall: Tall) -> None:
        """Note a size that the program finds by running along a tall axis, such as the number of rows stored."""
        self._of_size[size] = tall

    def of(self, length: Dim) -> Tall | None:
        """What a loop's bound or a buffer's length grows with."""
        if isinstance(length, Expr):
            return next((self._of_size[e] for e in expr.walk(length) if e in self._of_size), None)
        return length.tall if isinstance(length, Height) else None
