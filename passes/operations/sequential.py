"""The operations of `ir/sequential.py`, each of which lowers to a call of its routine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Entries, RowMask
from graphc.passes.buffers.values import Value
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    Storage,
)
from graphc.passes.operations.record import Link, Split, by_element, by_run, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim
from graphc.runtime.ir.loops import Builtin, Routine
from graphc.runtime.routines import draws, retrieval, runs


def _call(
    builder: Builder, routine: Builtin, node: Node, operands: Sequence[Value], sizes: Sequence[Dim], *scratch: Buffer
) -> Value:
    result = builder.buffer(routine.name, node.shape, node.dtype)
    builder.call(Routine(routine, tuple(x.values for x in operands), (result, *scratch), tuple(sizes)))
    return Value("dense", node.shape, result)


def _as_matrix(x: Value) -> tuple[Dim, Dim]:
    return expr.product(x.shape[:-1]), x.shape[-1]


def _top_positions(builder: Builder, node: Node, x: Value, excluded: Value | None = None) -> Value:
    flags = int(node.attrs["ascending"]), int(excluded is not None)
    sizes = *_as_matrix(x), node.shape[-1], runs.DTYPES.index(x.values.dtype), *flags
    operands = [x, x if excluded is None else excluded]  # the routine has a second operand whether or not it reads it
    return _call(builder, runs.top_positions, node, operands, sizes, builder.buffer("keys", node.shape, "int64"))


def _whole(builder: Builder, x: Value) -> Buffer:
    """A buffer with every element of `x`. A table is held so already."""
    if x.layout == "dense" or (x.layout == "rows" and isinstance(x.pattern, RowMask)):
        return x.values
    return builder.compute(x.shape, x.values.dtype, lambda *i: x.at(i))


def _top_of_product(builder: Builder, node: Node, users: Value, items: Value, bias: Value, excluded: Value) -> Value:
    (m, depth), n, k, dtype, pattern = users.shape, items.shape[0], node.shape[2], users.values.dtype, excluded.pattern
    assert isinstance(pattern, Entries)
    flags = builder.compute((pattern.count,), "uint8", lambda e: expr.not_equal(excluded.values[e], 0), "flags")
    reads = (*(_whole(builder, x) for x in (users, items, bias)), pattern.indptr, pattern.columns, flags)
    workers = retrieval.WORKERS
    most_heaps = expr.minimum(expr.as_index(workers * m), m + workers * retrieval.BLOCK)
    heaps = [builder.buffer(role, (most_heaps, k), "int64") for role in ("keys", "positions")]
    scratch = builder.buffer("tiles", (workers, retrieval.SCRATCH + depth * retrieval.TILE_COLUMNS), dtype)
    masks = builder.buffer("masks", (workers, retrieval.TILE_ROWS), "int64")
    sizes = m, n, depth, k, int(node.attrs["nan_last"]), 4 if dtype == "float32" else 8
    builder.call(Routine(retrieval.score_items, reads, (*heaps, scratch, masks), sizes))
    result = builder.buffer("best", node.shape, "float64")
    merged = [builder.buffer(role, (m, k), "int64") for role in ("keys", "positions")]
    builder.call(Routine(retrieval.merge_heaps, tuple(heaps), (result, *merged), (m, n, k)))
    return Value("dense", node.shape, result)


def _prefix_sums(builder: Builder, node: Node, x: Value) -> Value:
    return _call(builder, runs.prefix_sums, node, [x], (*_as_matrix(x), runs.DTYPES.index(node.dtype)))


def _first_above(builder: Builder, node: Node, rising: Value, points: Value) -> Value:
    return _call(builder, runs.first_above, node, [rising, points], (*_as_matrix(rising), node.shape[-1]))


def _rejection_draws(builder: Builder, node: Node, *operands: Value) -> Value:
    return _call(builder, draws.rejection_draws, node, operands, (expr.product(node.shape), int(node.attrs["poisson"])))


def _every_axis(node: Node) -> Iterator[Link]:
    return (((node.inputs[0], k), (node, k)) for k, n in enumerate(node.shape) if n != 1)


operation("top_positions", lower=_top_positions, splits=by_run)
operation("prefix_sums", lower=_prefix_sums, splits=by_run, links=_every_axis)
operation("first_above", lower=_first_above, splits=by_run)
operation("rejection_draws", lower=_rejection_draws, splits=by_element)
operation(
    "top_of_product",
    lower=_top_of_product,
    storage=lambda node, operands: Storage("dense", "it holds the best of each row"),
    splits=lambda node, _: [Split(1, (0, None, None, 0))],
    links=lambda node: (),
)
