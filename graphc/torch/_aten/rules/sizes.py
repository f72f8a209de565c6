"""Python's numbers in a captured graph: sizes, their arithmetic, `item()`, and assertions about them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, call, equal, not_equal
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    axis,
    mapped,
    promoted,
    where,
)
from graphc.torch._aten.table import RULES, rule

ASSUMED = "The model was captured for values that meet this condition:"
_COMPARISONS, _LARGEST = ("lt", "le", "gt", "ge", "eq", "ne"), 2**63 - 1

rule("sym_size.int", "size.int")(lambda x, dim: x.shape[axis(x, dim)])
rule("sym_numel", "numel")(lambda x: expr.product(x.shape))
rule("item", "_local_scalar_dense", "is_nonzero")(lambda x: core.stop_gradient(core.reshape(x, ())))


def _are_sizes(*operands: Operand) -> bool:
    return all(isinstance(x, Expr | int) for x in operands)


def _on_numbers(name: str, on_sizes: Callable[..., Any] | None, tensor_rule: str) -> None:
    """Arithmetic on sizes gives a size. Any other is that of tensors without axes, in Python's precision."""

    @rule(f"sym.{name}")
    def expand(*operands: Any) -> Any:
        if name in _COMPARISONS:  # export bounds a length by a multiple of the largest int64
            operands = tuple(max(-_LARGEST, min(x, _LARGEST)) if type(x) is int else x for x in operands)
        if on_sizes is not None and _are_sizes(*operands):
            return on_sizes(*map(expr.as_index, operands))
        dtype = "float64" if tensor_rule == "div" or promoted(*operands) in FLOATS else promoted(*operands)
        return RULES[tensor_rule].expand(*(as_node(x, dtype) for x in operands))


def _at_most(a: Expr, b: Expr) -> Expr:
    """Export asserts of every length that is found in the step that it is not negative."""
    return expr.const(True, "bool") if b.op == "size" and a.op == "const" and a.value <= 0 else a <= b


def _is_size(n: Expr) -> bool:
    """Whether `n` is not negative, as the division of sizes needs."""
    return bool(dims.found_sizes(n)) or dims.holds(n >= 0)


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    return a // b if _is_size(a) and _is_size(b) else expr.as_index(expr.cast(a, "int64") // expr.cast(b, "int64"))


def _extreme(op: str) -> Callable[[Expr, Expr], Expr]:
    def chosen(a: Expr, b: Expr) -> Expr:
        if dims.found_sizes(a - b):
            return expr.binary(op, a, b)
        return a if dims.holds(a <= b) == (op == "min") else b

    return chosen


smaller, larger = _extreme("min"), _extreme("max")

for _name, _on_sizes, _tensor_rule in [
    ("add", operator.add, "add"),
    ("sub", operator.sub, "sub"),
    ("mul", operator.mul, "mul"),
    ("neg", operator.neg, "neg"),
    ("floordiv", _floor_quotient, "floor_divide"),
    ("mod", lambda a, b: a - b * _floor_quotient(a, b), "remainder"),
    ("truediv", None, "div"),
    ("sym_min", smaller, "minimum"),
    ("sym_max", larger, "maximum"),
    ("abs", lambda a: larger(a, -a), "abs"),
    ("eq", equal, "eq"),
    ("ne", not_equal, "ne"),
    ("lt", operator.lt, "lt"),
    ("gt", operator.gt, "gt"),
    ("le", _at_most, "le"),
    ("ge", lambda a, b: _at_most(b, a), "ge"),
    ("and_", None, "bitwise_and"),
    ("or_", None, "bitwise_or"),
    ("sym_not", None, "logical_not"),
    ("not_", None, "logical_not"),
    ("ceil", None, "ceil"),
    ("floor", None, "floor"),
    ("trunc", None, "trunc"),
]:
    _on_numbers(_name, _on_sizes, _tensor_rule)  # type: ignore[arg-type]

rule("sym.sym_float", "sym.sym_int", "sym.pos")(lambda x: x)
rule("sym.round")(lambda x, digits=None: RULES["round"].expand(as_node(x, "float64"), decimals=digits or 0))
rule("sym.sym_sum")(lambda terms: functools.reduce(RULES["sym.add"].expand, terms))
rule("sym.sym_ite")(lambda condition, a, b: where(as_node(condition, "bool"), a, b))
rule("sym._sym_sqrt", "sym.sym_sqrt", "sym.sqrt")(lambda x: mapped(lambda a: call("sqrt", a), x, dtype="float64"))


@rule("sym.pow")
def power(base: Any, exponent: Any) -> Node | Dim:
    if _are_sizes(base) and isinstance(exponent, int) and exponent >= 0:
        return expr.product([base] * exponent)
    return mapped(lambda a, b: call("pow", a, b), base, exponent, dtype="float64")


def _asserted(condition: Operand, advice: str) -> Node:
    holds = core.reshape(as_node(condition, "bool"), ())
    if holds.op == "map" and expr.is_const(holds.attrs["function"], True) and not holds.inputs:
        return holds
    return core.refusing(core.cast(holds, "int32"), 0, advice)


rule("_assert_scalar")(lambda condition, message: _asserted(condition, f"{ASSUMED} {message}"))
rule("_assert_async")(lambda condition, message="An assertion of the model failed.": _asserted(condition, message))


@rule("sym_constrain_range", "sym_constrain_range_for_size")
def constrain_range(n: Operand, *, min: int | None, max: int | None) -> Node:
    low, high = -math.inf if min is None else min, math.inf if max is None else max
    within = mapped(lambda a: (a >= low) & (a <= high), n, dtype="float64")
    return _asserted(within, f"{ASSUMED} a number lies between {low} and {high}")
