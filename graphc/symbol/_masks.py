"""Which symbols NumPy would hold as booleans. Here they are the numbers 0 and 1."""

from __future__ import annotations

from graphc.passes.ir import graph

MASK = "__mask__"  # the attribute of a variable that stands for an array of booleans


def is_mask(entry: graph.Entry) -> bool:
    waiting, seen = [entry.node], {entry.node}
    while waiting:
        node = waiting.pop()
        if isinstance(node, graph.Call) and node.operator.keeps_mask:
            inputs = {x.node for x in node.inputs[node.operator.keeps_mask]} - seen
            seen |= inputs
            waiting += inputs
        elif not _makes_mask(node):
            return False
    return True


def _makes_mask(node: graph.Source) -> bool:
    if isinstance(node, graph.Variable):
        return MASK in node.extra
    return isinstance(node, graph.Call) and node.operator.gives_mask
