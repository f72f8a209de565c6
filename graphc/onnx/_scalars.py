"""Scalar expressions, which are the functions of maps and the sizes in shapes, as ONNX's elementwise operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence

import numpy as np

from graphc.onnx._functions import COMPOSED
from graphc.onnx._graph import Graph, Tensor
from graphc.passes.ir.nodes import ordered
from graphc.passes.operators.unary import log1p_exp
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr

_SAME_NAME = "add sub mul div min max sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh pow"
_OPERATORS = {name: name.title() for name in (*_SAME_NAME.split(), "floor", "ceil")}
_OPERATORS |= {"lt": "Less", "le": "LessOrEqual", "eq": "Equal", "fabs": "Abs", "rint": "Round"}


def evaluate(g: Graph, function: Expr, arguments: Sequence[Tensor] = ()) -> Tensor:
    """The function of each element. Its result is broadcast only among the arguments that it reads."""
    values: dict[Expr, Tensor] = {}
    for e in ordered([function], lambda e: e.args):
        values[e] = arguments[e.value] if e.op == "arg" else _operation(g, e, values)
    return values[function]


def _operation(g: Graph, e: Expr, values: Mapping[Expr, Tensor]) -> Tensor:
    operands = [values[a] for a in e.args]
    name, dtype = e.value if e.op == "call" else e.op, "int64" if e.dtype == "index" else e.dtype
    if composed := COMPOSED.get(dtype, {}).get(name):
        return evaluate(g, composed(*(expr.arg(k, dtype) for k in range(len(operands)))), operands)
    match name:
        case "const":
            return g.constant(e.value, dtype)
        case "size":
            return g.sizes[e]
        case "poly":
            terms = (functools.reduce(operator.mul, (operands[p] for p in at), g.constant(c)) for at, c in e.value)
            return functools.reduce(operator.add, terms)
        case "cast":
            return _cast(operands[0], dtype)
        case "select" | "branch":
            return operands[0].where(*operands[1:])
        case "ne":
            return ~operands[0].equals(operands[1])
        case "lt" | "le" | "min" | "max" if operands[0].dtype == "bool":
            return g.op(_OPERATORS[name], *(x.cast("int32") for x in operands)).cast(dtype)
        case "max" if dtype in FLOATS and expr.is_const(e.args[1], 0):
            return g.op("Relu", operands[0])
        case "min" | "max":
            return (Tensor.minimum if name == "min" else Tensor.maximum)(*operands)
        case "add" if dtype == "float32" and e.args[0].op == "max" and e is log1p_exp(inner := e.args[0].args[0]):
            return g.op("Softplus", values[inner])
        case "and" | "or" | "xor":
            return g.op(name.title() if dtype == "bool" else f"Bitwise{name.title()}", *operands)
        case "shr" if dtype == "uint64":
            return g.op("BitShift", *operands, direction="RIGHT")
        case "shr":  # ONNX shifts no signed number, so this is an exact division, after the low bits are dropped
            x, power = operands[0].cast("int64"), g.constant([1 << k for k in range(63)])[operands[1].cast("int64")]
            return ((x - x % power) // power).cast(dtype)
        case "erf":  # some versions of ONNX Runtime give 1 for NaN
            return g.op("IsNaN", operands[0]).where(operands[0], g.op("Erf", operands[0]))
        case "fmod":
            return g.op("Mod", *operands, fmod=1)
        case "floordiv" if e.dtype == "index":
            return operands[0] // operands[1].maximum(1)
        case "floordiv" | "mod":
            return _floored(*operands)[name == "mod"]
    if name not in _OPERATORS:
        raise UnsupportedError(f"ONNX has nothing for the function {name} of {dtype}")
    return g.op(_OPERATORS[name], *operands)


def _cast(x: Tensor, dtype: str) -> Tensor:
    """ONNX leaves undefined what a float outside an integer's range becomes. Here it saturates, and NaN is 0."""
    if x.dtype not in FLOATS or dtype in (*FLOATS, "bool"):
        return x.cast(dtype)
    limits = np.iinfo(dtype)
    above_least = (x > float(limits.min)).where(x.cast(dtype), limits.min)
    return x.graph.op("IsNaN", x).where(0, (x >= float(limits.max)).where(limits.max, above_least))


def _floored(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Python's // and % of integers. Division by zero gives zero, and no division traps."""
    traps = b.equals(0) if a.dtype.startswith("u") else b.equals(0) | b.equals(-1)
    divisor = traps.where(1, b)
    remainder = a % divisor
    rounded_up = a.graph.op("Xor", a < 0, divisor < 0) & ~remainder.equals(0)
    return traps.where(a * b, a // divisor - rounded_up.cast(a.dtype)), remainder
