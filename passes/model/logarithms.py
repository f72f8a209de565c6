"""Rewrites the logarithm of a sigmoid, a softmax or 1 + exp, which as written overflows or loses every digit."""

from __future__ import annotations

from collections.abc import Iterator

from graphc.passes.ir import algebra, core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import activations
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, call

_LONGEST_CHAIN = 6  # log(1 - 1 / (1 + exp(-x))) is six operators
_MOVES = ("reshape", "transpose", "slice", "take", "pick")  # of their first input's elements


def _is_unary(node: Node) -> bool:
    return node.op == "map" and [(x.shape, x.dtype) for x in node.inputs] == [(node.shape, node.dtype)]


def _is_call(node: Node, *names: str) -> bool:
    function = node.attrs.get("function")
    return _is_unary(node) and node.dtype in FLOATS and any(function is call(f, expr.arg(0, node.dtype)) for f in names)


def _chains(node: Node) -> Iterator[tuple[Expr, Node]]:
    """`node` as one function of each value in the chain of unary maps below it."""
    function = x = expr.arg(0, node.dtype)
    for _ in range(_LONGEST_CHAIN):
        if not _is_unary(node) or node.attrs["pattern_of"] is not None:
            return
        function, node = expr.substitute(function, {x: node.attrs["function"]}), node.inputs[0]
        yield function, node


def _log_of_sums(x: Expr) -> dict[Expr, tuple[int, int]]:
    """Each spelling of a * softplus(b * x), with its a and b."""
    found = {call("log1p", call("exp", x)): (1, 1)}
    for b, power in ((1, call("exp", x)), (-1, call("exp", -x))):
        for total in (1 + power, power + 1):
            found |= {call("log", total): (1, b), call("log", 1 / total): (-1, b)}
            found |= {call("log", 1 - 1 / total): (-1, -b), call("log1p", -(1 / total)): (-1, -b)}
    return found


def _through_moves(node: Node) -> Iterator[tuple[Node, list[Node]]]:
    """The logarithm `node`, taken before each of the moves that pattern_of to it, with the moves that then follow."""
    moves: list[Node] = []
    yield node, moves
    x = node.inputs[0]
    while x.op in _MOVES:
        moves, x = [x, *moves], x.inputs[0]
        yield core.apply(node.attrs["function"], [x], x.shape), moves


def _moved(x: Node, moves: list[Node]) -> Node:
    for move in moves:
        x = move.with_inputs([x, *move.inputs[1:]])
    return x


def log_to_softplus(node: Node) -> Node | None:
    """log(1 + exp(x)), log(sigmoid(x)) and log(1 - sigmoid(x))."""
    if not _is_call(node, "log", "log1p"):
        return None
    spellings = _log_of_sums(expr.arg(0, node.dtype))
    for log, moves in _through_moves(node):
        for function, x in _chains(log):
            if function in spellings:
                a, b = spellings[function]
                softplus = activations.activation(core.elementwise(lambda v: v * b, x), act_type="softrelu")  # noqa: B023
                return _moved(core.elementwise(lambda v: v * a, softplus), moves)  # noqa: B023
    return None


def _softmax_of(node: Node) -> tuple[Node, int] | None:
    """The logits and the axis, if `node` is exp(x) / sum(exp(x)), as an operator or written out."""
    quotient = node.inputs[0] if node.op == "custom" and not node.attrs["loss"] and len(node.inputs) == 2 else node
    if quotient.op != "map" or len(quotient.inputs) != 2 or len(algebra.arguments(quotient.attrs["function"])) != 2:
        return None
    powers, total = quotient.inputs
    divides = quotient.attrs["function"] is expr.arg(0, powers.dtype) / expr.arg(1, powers.dtype)
    if not divides or total.op != "reduce" or not all(_is_call(x, "exp") for x in (powers, *total.inputs)):
        return None
    if total.attrs["combine"] != "add" or len(total.attrs["axes"]) != 1 or total.inputs[0].inputs != powers.inputs:
        return None
    logits = powers.inputs[0]
    if node is not quotient:  # its gradient is the softmax's own only if it is that of the unshifted logits
        if logits.inputs[:1] != node.inputs[1:]:
            return None
        logits = node.inputs[1]
    return logits, total.attrs["axes"][0]


def log_to_log_softmax(node: Node) -> Node | None:
    if not _is_call(node, "log"):
        return None
    for log, moves in _through_moves(node):
        if (found := _softmax_of(log.inputs[0])) is not None:
            return _moved(activations.log_softmax(found[0], axis=found[1]), moves)
    return None
