"""The operations on whole arrays: the caller's own, their storage types, and checks of their values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Listing, Pattern, RowList, RowMask
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Value
from graphc.passes.ir.heights import Height
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    SPARSE_AXES,
    Storage,
    kept,
    read_in_place,
)
from graphc.passes.operations.record import Link, by_element, operation, passed_on
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import RECORDS
from graphc.runtime.ir.expr import Expr, as_index
from graphc.runtime.ir.loops import Routine
from graphc.runtime.memory.store import LAYOUT_OF_STYPE
from graphc.runtime.routines import runs


def _declared(node: Node, operands: Sequence[Storage]) -> Storage:
    layout = {"table": "rows"}.get(node.attrs["layout"], node.attrs["layout"])
    return Storage(layout, "the variable has that storage type")


def _storing_nothing(node: Node, operands: Sequence[Storage]) -> Storage | None:
    return Storage(LAYOUT_OF_STYPE[node.attrs["stype"]], "it stores nothing") if node.attrs["stype"] else None


def _empty_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    nothing = Listing(0, lambda j: [0] * len(SPARSE_AXES[storage.layout]))
    return supports.build(storage.layout, node.shape, [nothing], canonical=True)


def _convert_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    [x], layout = operands, storage.layout
    whole = node.attrs.get("whole", False)
    if x.pattern is not None and (whole or x.layout == layout or layout == "rows" or x.layout == "csc"):
        return supports.as_layout(x, layout)
    extents = tuple(node.shape[k] for k in SPARSE_AXES[layout])
    if x.pattern is None:
        listing = Listing(expr.product(extents), lambda j: expr.unravel(extents, j))
    else:
        pattern = supports.as_layout(x, layout)
        listing = Listing(pattern.count, pattern.coordinates)

    def nonzero(j: Expr) -> Expr:
        index = (*map(as_index, listing.coordinates(j)), *[as_index(0)] * (node.ndim - len(extents)))
        inner = range(len(extents), node.ndim)
        return x.combine("max", inner, index, lambda at, v: expr.cast(expr.not_equal(v, 0), "int32")) > 0

    if (
        layout == "rows" and not whole and isinstance(node.shape[0], Height)
    ):  # a table, of which only some rows may be wanted
        return RowMask(supports.builder, node.shape[0], nonzero)
    return supports.build(layout, node.shape, [listing if whole else listing._replace(valid=nonzero)], canonical=True)


def _whole_array_links(node: Node) -> Iterator[Link]:
    """A pattern has the shape of the whole array, as has a value that is assigned without one."""
    first, last = node.inputs[0], node.inputs[-1]
    others = [last, node] if node.op == "assign" and len(node.inputs) == 2 else [last]
    for x in others:
        pairs = enumerate(zip(first.shape, x.shape, strict=False))
        yield from (((first, k), (x, k)) for k, lengths in pairs if 1 not in lengths)


def _spread(builder: Builder, node: Node, x: Value) -> Value:
    if not isinstance(rows := x.pattern, RowList):  # it is held at full height
        return Value("dense", node.shape, builder.compute(node.shape, node.dtype, lambda *i: x.at(i)))
    whole, words = builder.buffer("spread", node.shape, node.dtype), RECORDS[node.dtype].nbytes // 4
    sizes = node.shape[0], expr.product((*node.shape[1:], words)), rows.count
    builder.call(Routine(runs.spread_rows, (x.values, rows.keys), (whole,), sizes))
    return Value("dense", node.shape, whole)


operation("spread", lower=_spread, storage=read_in_place, splits=by_element)  # sparse rows, among zeros
operation("variable", made_sparse=_declared)
operation("assign", storage=read_in_place, links=_whole_array_links)
operation("at_stored", storage=read_in_place, links=_whole_array_links)
operation("refuse", storage=kept("it is only checked"), gradient=passed_on, splits=by_element, moves=True)
operation(
    "empty",
    element=lambda node, *_: expr.const(0, node.dtype),
    storage=kept("it has the storage type of its input"),
    made_sparse=_storing_nothing,
    pattern=_empty_pattern,
    splits=by_element,
)
operation(
    "convert",
    element=lambda node, operands, index, _: operands[0].at(index),
    made_sparse=lambda node, _: Storage(LAYOUT_OF_STYPE[node.attrs["stype"]], "it is converted"),
    pattern=_convert_pattern,
    gradient=passed_on,
    splits=by_element,
    moves=True,
)
operation("result", lower=lambda builder, node, results: results[node.attrs["position"]])
