"""New tensors, copies and casts."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, equal, maximum
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    dense,
    mapped,
    positions,
    promoted,
    size,
    sizes,
    where,
)
from graphc.torch._aten.rules.sizes import larger
from graphc.torch._aten.table import rule


def filled(shape: Sequence[Dim | Node], value: Operand, dtype: str) -> Node:
    if isinstance(value, Node):
        return core.broadcast(as_node(value, dtype), sizes(shape))
    return core.full(sizes(shape), value, dtype)


def _of_one_number(name: str, value: int) -> None:
    rule(name)(lambda shape, *, dtype: filled(shape, value, dtype))
    rule(f"new_{name}")(lambda x, shape, *, dtype: filled(shape, value, dtype))
    rule(f"{name}_like")(lambda x, *, dtype: filled(x.shape, value, dtype))


_of_one_number("zeros", 0)
_of_one_number("empty", 0)
_of_one_number("ones", 1)
rule("full")(filled)
rule("new_full")(lambda x, shape, value, *, dtype: filled(shape, value, dtype))
rule("full_like")(lambda x, value, *, dtype: filled(x.shape, value, dtype))
rule("empty_strided", "empty_permuted")(lambda shape, order, *, dtype: filled(shape, 0, dtype))
rule("scalar_tensor")(lambda value, *, dtype: filled((), value, dtype))
rule("fill")(lambda x, value: filled(x.shape, value, x.dtype))
rule("zero")(lambda x: filled(x.shape, 0, x.dtype))
rule("copy")(lambda x, source: filled(x.shape, source, x.dtype))

# Every rule's result is cast to the dtype that PyTorch gives it, so these have nothing left to do.
rule("clone", "contiguous", "alias", "lift_fresh", "lift_fresh_copy", "positive", "resolve_conj", "resolve_neg")(
    lambda x: x
)
rule("to", "_to_copy", "type_as", "prims.convert_element_type")(lambda x, like=None, dtype=None: x)
rule("to_dense", "_to_dense")(lambda x, dtype, masked_grad: dense(x))
rule("detach", "detach_copy")(lambda x: core.stop_gradient(x) if x.dtype in FLOATS else x)


def _count(start: Any, end: Any, step: Any) -> Dim:
    if not any(isinstance(size(n), Expr) for n in (start, end, step)):
        return max(0, math.ceil((end - start) / step))
    if any(isinstance(n, float) and not n.is_integer() for n in (start, end, step)):
        raise UnsupportedError("a range with a fractional bound or step cannot have a length that changes")
    start, end, step = (expr.as_index(n) for n in (start, end, step))
    span, step = (end - start, step) if dims.holds(step > 0) else (start - end, -step)
    if span // step * step is span and span.op != "const" and min(expr.terms(span).values()) > 0:
        return expr.as_dim(span // step)
    return expr.as_dim((larger(span, expr.as_index(0)) + step - 1) // step)


@rule("arange.start", "arange.start_step")
def arange(start: Operand, end: Operand, step: Operand = 1, *, dtype: str) -> Node:
    counted = core.iota(_count(start, end, step))
    if (start, step) == (0, 1):
        return counted
    wide = "float64" if promoted(start, step) in FLOATS else "int64"
    return mapped(lambda i, first, stride: first + i * stride, counted, start, step, dtype=wide)


rule("arange.default")(lambda end, *, dtype: arange(0, end, dtype=dtype))


@rule("linspace")
def linspace(start: Operand, end: Operand, steps: Dim, *, dtype: str) -> Node:
    def point(i: Expr, a: Expr, b: Expr, n: Expr) -> Expr:
        return a + (b - a) * i / maximum(n - 1, 1)

    return mapped(point, core.iota(size(steps)), start, end, steps, dtype="float64")


@rule("eye")
def eye(n: Dim, m: Dim | None = None, *, dtype: str) -> Node:
    shape = sizes([n, n if m is None else m])
    return mapped(equal, positions(shape, 0), positions(shape, 1))


@rule("one_hot")
def one_hot(ids: Node, classes: Dim) -> Node:
    if classes == -1:
        raise UnsupportedError("the number of classes would depend on the ids. Pass num_classes")
    return core.one_hot(ids, size(classes), "int64")


def _triangle(keeps: Callable[[Expr, Expr], Expr]) -> Callable[[Node, Operand], Node]:
    def expand(x: Node, diagonal: Operand) -> Node:
        rows, columns = positions(x.shape[-2:], 0), positions(x.shape[-2:], 1)
        return where(mapped(lambda i, j, k: keeps(j - i, k), rows, columns, diagonal), x, False)

    return expand


rule("tril")(_triangle(operator.le))
rule("triu")(_triangle(operator.ge))


@rule("fill_diagonal")
def fill_diagonal(x: Node, value: Operand, wrap: bool) -> Node:
    if x.ndim != 2 or wrap:
        raise UnsupportedError("only the one diagonal of a matrix can be filled")
    return where(mapped(expr.equal, positions(x.shape, 0), positions(x.shape, 1)), value, x, x.dtype)
