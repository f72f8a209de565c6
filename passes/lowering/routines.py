"""Lowers the operations of `ir/sequential.py`, each to a call of its routine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphc.passes.ir.nodes import Node
from graphc.passes.lowering.builder import Builder
from graphc.passes.lowering.values import Value
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim
from graphc.runtime.ir.loops import Builtin, Routine
from graphc.runtime.routines import draws, runs


def _call(
    builder: Builder, routine: Builtin, node: Node, operands: Sequence[Value], sizes: Sequence[Dim], *scratch: Buffer
) -> Value:
    result = builder.buffer(routine.name, node.shape, node.dtype)
    builder.call(Routine(routine, tuple(x.values for x in operands), (result, *scratch), tuple(sizes)))
    return Value("dense", node.shape, result)


def _as_matrix(x: Value) -> tuple[Dim, Dim]:
    return expr.product(x.shape[:-1]), x.shape[-1]


def _top_positions(builder: Builder, node: Node, x: Value) -> Value:
    sizes = *_as_matrix(x), node.shape[-1], runs.DTYPES.index(x.values.dtype), int(node.attrs["ascending"])
    return _call(builder, runs.top_positions, node, [x], sizes, builder.buffer("keys", node.shape, "int64"))


def _prefix_sums(builder: Builder, node: Node, x: Value) -> Value:
    return _call(builder, runs.prefix_sums, node, [x], (*_as_matrix(x), runs.DTYPES.index(node.dtype)))


def _first_above(builder: Builder, node: Node, rising: Value, points: Value) -> Value:
    return _call(builder, runs.first_above, node, [rising, points], (*_as_matrix(rising), node.shape[-1]))


def _rejection_draws(builder: Builder, node: Node, *operands: Value) -> Value:
    return _call(builder, draws.rejection_draws, node, operands, (expr.product(node.shape), int(node.attrs["poisson"])))


ROUTINES: dict[str, Callable[..., Value]] = {
    "top_positions": _top_positions,
    "prefix_sums": _prefix_sums,
    "first_above": _first_above,
    "rejection_draws": _rejection_draws,
}
