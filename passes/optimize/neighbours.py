"""Sums over a node's neighbours once for each distinct id. A popular node is looked up often, and has many of them."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.passes.ir import costs, selections
from graphc.passes.ir.nodes import Node, transform
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr

_BY_ROW = ("map", "reshape", "transpose", "slice", "concat", "reduce")


def sum_distinct_neighbours(roots: Iterable[Node], storages: Storages) -> dict[Node, Node]:
    sums: set[Node] = set()  # the products with a graph, and what is made from them row by row

    def rule(node: Node) -> Node:
        is_product = node.op == "matmul" and storages[node.inputs[0]].layout == "csr"
        if is_product or (node.op in _BY_ROW and not sums.isdisjoint(node.inputs)):
            sums.add(node)
        elif node.op == "take" and (x := node.inputs[0]) in sums and storages[x].layout == "dense":
            ids = node.inputs[1]
            saved = costs.elements(node) * (1 - costs.FILL) * costs.ENTRIES * costs.GATHER
            if saved > costs.TASK + costs.SORT * costs.elements(ids) and x.dtype in expr.FLOATS:
                return node.with_inputs([selections.named_rows(x, ids), ids])
        return node

    return transform(roots, rule)
