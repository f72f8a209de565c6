"""Which symbols NumPy would hold as booleans. Here they are the numbers 0 and 1."""

from __future__ import annotations

import re

from graphc.passes.ir import graph

MASK = "__mask__"  # the attribute of a variable that stands for an array of booleans
_TRUTH_VALUED = re.compile("equal|greater|lesser|logical")
# Operators that give a mask if these of their inputs are masks.
_KEEP_MASKS = {
    **dict.fromkeys(
        ("_getitem", "abs", "broadcast_to", "expand_dims", "flatten", "identity", "max", "min", "repeat", "reshape",
         "reshape_like", "squeeze", "stop_gradient", "swapaxes", "take", "tile", "transpose"),
        slice(1),
    ),
    **dict.fromkeys(("_maximum", "_minimum", "_mul", "concat", "stack"), slice(None)),
    **dict.fromkeys(("_where", "where"), slice(1, None)),
}  # fmt: skip


def is_mask(entry: graph.Entry) -> bool:
    waiting, seen = [entry.node], {entry.node}
    while waiting:
        node = waiting.pop()
        if isinstance(node, graph.Call) and node.operator.name in _KEEP_MASKS:
            inputs = {x.node for x in node.inputs[_KEEP_MASKS[node.operator.name]]} - seen
            seen |= inputs
            waiting += inputs
        elif not _makes_mask(node):
            return False
    return True


def _makes_mask(node: graph.Source) -> bool:
    if isinstance(node, graph.Variable):
        return MASK in node.extra
    return isinstance(node, graph.Call) and bool(_TRUTH_VALUED.search(node.operator.name))
