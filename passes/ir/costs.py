"""The prices by which the passes decide, in multiply-adds of a product. They are estimates, and only ratios matter."""

from __future__ import annotations

from collections.abc import Iterable

from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr

# For one element.
OPERATION = 3  # one operation, inside a tile
SLOW = 24  # a quotient, a root, an exponential or a search
GATHER = 10  # it is read through an id, and added to through one
MOVE = 24  # it is stored whole, and read again by another task
SPILL = 48  # what that costs more for an array that does not fit the caches
SORT = 256  # an id, which is sorted with the others
UPDATE = 12 * OPERATION + 2 * SLOW  # an optimizer's step, which is taken to be Adam's

# For one piece of work, of any size.
CALL = 1 << 10  # a call of a microkernel
WATCH = 3 << 14  # a look at whether a weight has changed
TASK = 1 << 20  # a further task, with the wait of all threads before it
WAVE = 8 << 20  # a further wave, which cuts the tiles and the kernels that would have run across it

# What the machine and the data are taken to be like.
LANES = 8  # the elements of a vector
LINE = 16  # the elements of a cache line
CACHED = 1 << 20  # the elements of the largest array that stays in the caches
FILL = 0.5  # the share of a mask that holds, and of a batch's ids that are distinct
ENTRIES = 32  # the stored values in a row of a csr matrix

_VIEWS = ("reshape", "transpose", "slice")
_SLOW = ("call", "div", "search")


def elements(node: Node) -> int:
    return expr.hint(expr.product(node.shape))


def spill(shape: Iterable[Dim]) -> int:
    """Of taking an element of such an array to the memory and back, over what that costs in the caches."""
    return SPILL if expr.hint(expr.product(shape)) >= CACHED else 0


def arithmetic(operations: Iterable[Expr]) -> int:
    """Of making each of them once."""
    return sum(SLOW if e.op in _SLOW else OPERATION for e in operations if e.op != "cast")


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
