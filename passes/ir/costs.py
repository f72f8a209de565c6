"""The prices by which rewrites of the core graph decide, in multiply-adds of a product. Only their ratios matter."""

from __future__ import annotations

from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr

OPERATION = 3  # one operation on one element, inside a tile
MOVE = 10  # an element that is stored whole, and read again by another task
TASK = 1 << 20  # a further task, with the wait of all threads before it
FILL = 0.5  # the share of a mask that is taken to hold
_VIEWS = ("reshape", "transpose", "slice")


def elements(node: Node) -> int:
    return expr.hint(expr.product(node.shape))


def work(node: Node) -> int:
    """Of computing a dense node from its operands."""
    if node.op == "matmul":
        return elements(node) * expr.hint(node.inputs[0].shape[-1])
    return 0 if node.op in _VIEWS else OPERATION * max(map(elements, (node, *node.inputs)))
