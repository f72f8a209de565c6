"""The prices by which rewrites of the core graph decide, in multiply-adds of a product. Only their ratios matter."""

from __future__ import annotations

from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr

OPERATION = 3  # one operation on one element, inside a tile
GATHER = 10  # an element that is read through an id, and added to through one
MOVE = 24  # an element that is stored whole, and read again by another task
TASK = 1 << 20  # a further task, with the wait of all threads before it
FILL = 0.5  # the share of a mask that is taken to hold
_VIEWS = ("reshape", "transpose", "slice")


def elements(node: Node) -> int:
    return expr.hint(expr.product(node.shape))


def is_broadcast(node: Node) -> bool:
    return node.op == "map" and len(node.inputs) == 1 and node.attrs["function"] is expr.arg(0, node.dtype)


def reading(node: Node) -> int:
    """Of reading an element in another task. A lookup, an input or a broadcast need not be stored for that."""
    while node.op in _VIEWS:
        node = node.inputs[0]
    is_at_hand = node.op in ("take", "variable", "uniform") or is_broadcast(node) or not node.inputs
    return 2 * OPERATION if is_at_hand else MOVE


def work(node: Node) -> int:
    """Of computing a dense node from its operands."""
    if node.op == "matmul":
        return elements(node) * expr.hint(node.inputs[0].shape[-1])
    return 0 if node.op in _VIEWS else OPERATION * max(map(elements, (node, *node.inputs)))
