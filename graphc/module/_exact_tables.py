"""The tables that must not be quantized, because a small error in their values is a large one in the result."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphc.passes.ir import algebra
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.model.exact_ids import id_inputs
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr

# Each element of these comes from one element of an operand, with no sum in which errors even out.
_BY_ELEMENT = ("map", "take", "pick", "take_along", "reshape", "transpose", "slice", "concat", "convert", "refuse")
_COMPARISONS = ("lt", "le", "eq", "ne")
_DISCONTINUOUS = ("floor", "ceil", "trunc", "rint", "round", "fmod", "mod", "floordiv")


def read_exactly(outputs: Sequence[Node]) -> set[str]:
    """The variables from which ids are computed, and those whose elements are rounded, made integers or compared."""
    maps = (node for node in ordered(outputs) if node.op == "map" and node.inputs[:1] != node.inputs[1:])  # not x == x
    discrete = [node.inputs[k] for node in maps for k in _discontinuous_in(node.attrs["function"])]
    return {*id_inputs(outputs).some, *_variables_behind(discrete)}


def _discontinuous_in(function: Expr) -> set[int]:
    """The arguments that reach the result only by rounding or comparing, unlike that of `x if x > 0 else 0.1 * x`."""
    smooth = ordered([function], lambda e: () if _is_discontinuous(e) else e.args)
    return set(algebra.arguments(function)) - {e.value for e in smooth if e.op == "arg"}


def _is_discontinuous(e: Expr) -> bool:
    if e.op in _COMPARISONS:  # quantizing keeps zeros, flips no sign, and makes no NaN
        return e.args[0] is not e.args[1] and not any(expr.is_const(a, 0) for a in e.args)
    return (e.value if e.op == "call" else e.op) in _DISCONTINUOUS or (e.op == "cast" and _truncates(e))


def _truncates(cast: Expr) -> bool:
    return cast.args[0].dtype in FLOATS and cast.dtype not in (*FLOATS, "bool")


def _variables_behind(values: Iterable[Node]) -> set[str]:
    def sources(node: Node) -> list[Node]:
        return [x for x in node.inputs if x.dtype in FLOATS] if node.op in _BY_ELEMENT else []

    return {x.attrs["name"] for x in ordered(values, sources) if x.op == "variable"}
