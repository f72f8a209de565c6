"""Keeps ids exact that the graph computes, as in `table[(a * 100_003 + b) % 1000]`.

Floats drop the last digits of a large whole number, and a remainder or a difference then shows the loss as another
row. So the inputs of such arithmetic are held as integers where they can be, and are checked where they are not.
"""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node, ordered, working_for
from graphc.passes.operations import OPERATIONS
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import EXACT_BELOW
from graphc.runtime.ir.expr import FLOATS

_ROUNDING = {"floor", "ceil", "trunc", "rint", "round"}
_ADVICE = (
    "That is too large for {dtype} to keep the last digits, on which an id depends. Give the inputs of this "
    "arithmetic dtype='int64'."
)


def _operands(node: Node) -> tuple[Node, ...]:
    """The inputs of whose numbers this node's are made."""
    if OPERATIONS[node.op].moves:
        return node.inputs[:1]
    if node.attrs.get("first"):  # the position of an extreme is none of the values compared
        return ()
    return node.inputs if node.op in ("map", "concat", "reduce", "matmul") else ()


def _operations(node: Node) -> set[str]:
    if node.op != "map":
        return {"add"} if node.op == "matmul" or node.attrs.get("combine") == "add" else set()
    walked = list(expr.walk(node.attrs["function"]))
    found = {e.value if e.op == "call" else e.op for e in walked}
    if any(e.op == "cast" and e.args[0].dtype in FLOATS and e.dtype not in (*FLOATS, "bool") for e in walked):
        found.add("trunc")
    if any(e.op == "const" and e.dtype in FLOATS and e.value % 1 for e in walked):
        found.add("div")
    return found - {"arg", "const", "cast"}


def _is_remainder(operations: set[str]) -> bool:
    return "fmod" in operations and "rint" not in operations  # a floored quotient is computed from one too


def _keeps_last_digit(node: Node) -> bool:
    """Whether every digit of the operands counts in the result, as it does not in a quotient or a comparison."""
    operations = _operations(node)
    chooses = node.op == "map" and node.attrs["function"].op == "select"
    return _is_remainder(operations) or operations <= {"add", "sub", "mul", "fabs", *_ROUNDING} or chooses


class IdInputs(NamedTuple):
    """The float variables from which ids are computed."""

    some: Set[str]
    only: Set[str]  # nothing else is computed from them
    whole: Set[str]  # of those, the ones that must be whole numbers for the ids to be


def id_inputs(roots: Iterable[Node]) -> IdInputs:
    roots = list(roots)
    reaches, escapes, rounded = set[Node](), set(roots), set[Node]()
    order = ordered(roots)
    for node in reversed(order):
        operands = _operands(node)
        if node.op == "ids":
            reaches.update(node.inputs)
            continue
        if node in reaches:
            reaches.update(operands)
            if node in rounded or not _keeps_last_digit(node) or _operations(node) & _ROUNDING:
                rounded.update(operands)
        if node in escapes or node not in reaches:
            escapes.update(node.inputs)
    found = [x for x in order if x.op == "variable" and x in reaches and x.dtype in FLOATS]
    groups = found, [x for x in found if x not in escapes], [x for x in found if x not in escapes | rounded]
    return IdInputs(*(frozenset(x.attrs["name"] for x in group) for group in groups))


def guarded(roots: Iterable[Node]) -> dict[Node, Node]:
    """Each node's replacement, in which float arithmetic that would give a wrong id stops with an error instead."""
    order = ordered(roots)
    reaches, exact, checked = set[Node](), set[Node](), set[Node]()
    for node in reversed(order):
        if node.op == "ids":
            reaches.update(node.inputs)
            exact.update(node.inputs)
        elif node in reaches:
            reaches.update(_operands(node))
            operations = _operations(node)
            if _is_remainder(operations) or (node in exact and _keeps_last_digit(node)):
                exact.update(_operands(node))
                if node.op == "map" and node.dtype in FLOATS and not operations.isdisjoint(("fmod", "add", "sub")):
                    checked.add(node)
    new: dict[Node, Node] = {}
    for node in order:
        with working_for(node.origin):
            new[node] = node.with_inputs(
                [_checked(new[x], node.dtype) if node in checked else new[x] for x in node.inputs]
            )
    return new


def _checked(x: Node, dtype: str) -> Node:
    dtype = x.dtype if x.dtype in FLOATS else dtype
    return core.refusing(x, lambda v: abs(v) >= EXACT_BELOW[dtype], _ADVICE.format(dtype=dtype))
