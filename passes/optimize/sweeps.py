"""Lets an update that sweeps a narrow table, such as one of biases, run in vectors along the rows.

Looking each row up in a sparse gradient would take them one at a time. So that gradient is first spread over zeros.
"""

from __future__ import annotations

from collections.abc import Iterable

from graphc.passes.ir import costs
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr

_BY_ELEMENT = ("map", "reshape", "convert")


def _is_narrow_table(x: Node) -> bool:
    width = expr.product(x.shape[1:])
    if not x.ndim or not isinstance(width, int) or not width:
        return False
    saved = (costs.LANES - width) * costs.UPDATE - 2 * width * costs.MOVE  # a row's idle lanes, less its zeros
    return expr.hint(x.shape[0]) * saved > costs.TASK


def spread_narrow_gradients(roots: Iterable[Node], storages: Storages) -> dict[Node, Node]:
    roots = list(roots)
    updates = [x for x in roots if x.op == "assign" and len(x.inputs) == 2 and _is_narrow_table(x)]

    def sources(node: Node) -> tuple[Node, ...]:
        return node.inputs if node.op in _BY_ELEMENT and storages[node].layout == "dense" else ()

    swept = {node for node in ordered((x.inputs[1] for x in updates), sources) if sources(node)}
    new: dict[Node, Node] = {}

    def operand(x: Node, reader: Node) -> Node:
        is_gradient = reader in swept and storages[x].layout == "rows" and x.shape == reader.shape
        if is_gradient and x.dtype in expr.FLOATS and _is_narrow_table(x):
            return Node("spread", (new[x],), x.shape, x.dtype, origin=reader.origin)
        return new[x]

    for node in ordered(roots) if updates else roots:
        new[node] = node.with_inputs([operand(x, node) for x in node.inputs]) if updates else node
    return new
