"""What the rules share: PyTorch's promotion of dtypes, and its way of naming axes and sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import axes_of, axis_of
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import dtypes, expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr

Operand: TypeAlias = Node | Expr | float  # a tensor, a size or a Python number
SIZE_FROM_VALUES = "a size here is read from a tensor's values"


def default_float() -> str:
    return "float64" if torch.get_default_dtype() == torch.float64 else "float32"


def _dtype_of(x: Operand) -> str:
    if isinstance(x, Node):
        return x.dtype
    return "bool" if isinstance(x, bool) else default_float() if isinstance(x, float) else "int64"


def _category(dtype: str) -> int:
    return (dtype != "bool") + (dtype in FLOATS)


def promoted(*operands: Operand) -> str:
    """Tensors with axes decide. Those without, and then numbers, count only if they are of a higher category."""
    tiers: list[list[str]] = [[], [], []]
    for x in operands:
        tiers[(not x.ndim) if isinstance(x, Node) else 2].append(_dtype_of(x))
    return max((expr.widest(tier) for tier in tiers if tier), key=_category)


def floating(*operands: Operand) -> str:
    return dtype if (dtype := promoted(*operands)) in FLOATS else default_float()


def as_node(x: Operand, dtype: str) -> Node:
    if isinstance(x, Node):
        return x if x.dtype == dtype else core.cast(x, dtype)
    return core.full((), x, dtype)


def _constant(number: float, dtype: str) -> Expr:
    if dtype not in (*FLOATS, "bool") and not dtypes.limits(dtype)[0] <= number <= dtypes.limits(dtype)[1]:
        dtype = "int64"
    return expr.const(number, dtype)


def mapped(
    function: Callable[..., Expr],
    *operands: Operand,
    dtype: str | None = None,
    gradient: Callable[..., Any] | None = None,
) -> Node:
    """`function` of each element, on expressions of `dtype`, which is by default the operands' promoted one.

    `gradient(g, *operands, result)` gives one expression, or one for each operand, in place of the derivative.
    """
    common = dtype or promoted(*operands)
    nodes = {k: as_node(x, "int64") if isinstance(x, Expr) else x for k, x in enumerate(operands)}
    tensors = {k: x for k, x in nodes.items() if isinstance(x, Node)}

    def with_numbers(elements: Sequence[Expr]) -> list[Expr]:
        given = iter(elements)
        return [next(given) if isinstance(x, Node) else _constant(x, common) for x in nodes.values()]

    def tensors_gradient(g: Expr, *values: Expr) -> list[Expr | None]:
        assert gradient is not None
        parts = gradient(g, *with_numbers(values[:-1]), values[-1])
        parts = dict(enumerate(parts if isinstance(parts, tuple) else [parts]))
        return [parts.get(k) for k in tensors]

    inputs = list(tensors.values())
    result = function(*with_numbers([expr.cast(expr.arg(k, x.dtype), common) for k, x in enumerate(inputs)]))
    shape = core.broadcast_shape((), *(x.shape for x in inputs))
    return core.apply(result, inputs, shape, gradient=tensors_gradient if gradient else None)


def where(condition: Node, x: Operand, y: Operand, dtype: str | None = None) -> Node:
    return mapped(expr.select, condition, x, y, dtype=dtype or promoted(x, y))


def divided(x: Operand, y: Operand) -> Node:
    return mapped(lambda a, b: a / b, x, y, dtype=floating(x, y))


def scaled(x: Node, factor: Operand | None) -> Node:
    return x if factor is None or factor == 1 else mapped(lambda a, b: a * b, x, factor)


def shifted(x: Node, addend: Operand | None) -> Node:
    return x if addend is None else mapped(lambda a, b: a + b, x, addend)


def with_value(x: Node, value: Node) -> Node:
    """`value`, whose gradient goes to `x` as if nothing had changed."""
    return core.with_gradient(value, [x], lambda g: [g])


def size(n: Dim | Node) -> Dim:
    if isinstance(n, Node):
        raise UnsupportedError(f"{SIZE_FROM_VALUES}. Compute it from shapes, or select by a mask")
    return n


def sizes(shape: Sequence[Dim | Node]) -> list[Dim]:
    return [size(n) for n in shape]


def axis(x: Node, dim: int) -> int:
    """PyTorch lets a tensor without axes be treated as if it had one."""
    return axis_of(x.shape or (1,), dim)


def axes(x: Node, dim: int | Sequence[int] | None) -> list[int]:
    """The axes of a reduction, which are all of them if none is named."""
    named = [dim] if isinstance(dim, int) else dim
    return axes_of(x.shape, named) if named and x.ndim else list(range(x.ndim))


def at_least_1d(x: Node) -> Node:
    return core.reshape(x, x.shape or (1,))


def flat(x: Node) -> Node:
    return core.reshape(x, [expr.product(x.shape)])


def resized(shape: Sequence[Dim], k: int, *lengths: Dim) -> tuple[Dim, ...]:
    """`shape` with any number of axes in place of axis `k`."""
    return (*shape[:k], *lengths, *shape[k + 1 :])


def positions(shape: Sequence[Dim], k: int) -> Node:
    """Each element's index along axis `k`, shaped to broadcast."""
    return core.reshape(core.iota(shape[k]), resized([1] * len(shape), k, shape[k]))


def dense(x: Node) -> Node:
    return core.cast_storage(x, "default")
