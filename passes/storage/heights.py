"""Finds the axes of the core graph whose length grows with the height of a table, or with the depth of a one-hot.

A height is usually a plain number, which a width or a sequence length may equal by chance. So axes are matched by what
the operations do with them, and lowering gives each such length as a `Height`, which loops then carry as their bound.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import networkx as nx

from graphc.passes.ir.heights import RANGE, Axis, Height, Tall
from graphc.passes.ir.nodes import Node, Origin, ordered
from graphc.passes.operations.record import links
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape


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
        tied = {(x, k): j for (x, j), (y, k) in links(node) if y is node and j != RANGE}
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
        pairs = [link for node in order for link in links(node)]
        for a, b in pairs:
            if a[0] not in constants:  # equal constants are one node, which would tie unrelated axes
                tied.union(a, b)
        members: dict[Axis, list[Axis]] = {}
        for node in order:
            for k in range(node.ndim):
                members.setdefault(tied[node, k], []).append((node, k))
        lookups = {axis for node in order if node.origin.phase != "backward" for axis in _looked_up(node, storages)}
        for axes in members.values():
            self._add(axes, lookups)
        self._of_axis |= {a: self._of_axis[b] for a, b in pairs if a[0] in constants and b in self._of_axis}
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
        inside = {x for x, _ in axes}
        sources = ordered((x for x, _ in read), lambda node: filter(inside.__contains__, node.inputs))
        if not any(x.op == "variable" for x in sources):  # such as sums over bags, beside which the labels lie
            variables = []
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
