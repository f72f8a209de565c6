"""Masks as numbers: the dtype in which an operator reads the zeros and ones of a bool input."""

from collections.abc import Sequence

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir.expr import FLOATS, widest


def compared_dtype(masks: Sequence[Node]) -> str:
    """The dtype of the values that the masks were made from, or float32 for masks that came as they are."""
    found, waiting, seen = [], list(masks), set(masks)
    while waiting:
        node = waiting.pop()
        if sources := [x for x in node.inputs if x.dtype == "bool"]:
            waiting += (x for x in sources if x not in seen)
            seen.update(sources)
        else:
            found.append(core.common_dtype(node.inputs) if node.inputs else "float32")
    return widest(found)


def as_numbers(operands: Sequence[Node], alone: str = "float32") -> list[Node]:
    """The operands, with each mask in the dtype of the others. Among masks and float constants it becomes `alone`."""
    typed = [x for x in operands if x.dtype != "bool" and not (x.weak and x.dtype in FLOATS)]
    dtype = core.common_dtype(typed) if typed else alone
    return [core.cast(x, dtype) if x.dtype == "bool" else x for x in operands]


def counted(*operands: Node) -> list[Node]:
    """The operands of Python's arithmetic, in which `1 - (ids > 0)` has to stay an integer."""
    masks = [x for x in operands if x.dtype == "bool"]
    return as_numbers(operands, compared_dtype(masks)) if masks else list(operands)
