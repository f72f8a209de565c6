"""The operations of `ir/masks.py`: finding where a mask holds, and moving rows to and from there."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Pattern
from graphc.passes.buffers.values import Index, Value
from graphc.passes.ir import masks
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    Storage,
    read_in_place,
)
from graphc.passes.operations.record import Gradients, Split, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, as_index
from graphc.runtime.ir.loops import Routine
from graphc.runtime.routines import patterns


def _nonzero(builder: Builder, node: Node, mask: Value) -> tuple[Value, Value]:
    count = node.attrs["count"]
    flags = builder.compute(mask.shape, "uint8", lambda i: expr.cast(mask.at((i,)), "bool"), "flags")
    positions, places = builder.buffer("positions", (count,), "int64"), builder.buffer("places", mask.shape, "int64")
    builder.call(Routine(patterns.number, (flags,), (positions, places), mask.shape, count))
    return Value("dense", (count,), positions), Value("dense", mask.shape, places)


def _reorder_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    x, sources, _ = operands
    source = sources.at(index[:1])
    element = x.at((as_index(source), *index[1:]))
    return element if node.attrs["whole"][0] else expr.branch(source >= 0, element, expr.const(0, node.dtype))


def _reorder_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    _, sources, targets = node.inputs
    return [masks.reorder(g, targets, sources, node.attrs["whole"][::-1]), None, None]


operation("nonzero", lower=_nonzero, storage=lambda node, operands: Storage("dense", "it lists positions"))
operation(
    "reorder",
    element=_reorder_element,
    storage=read_in_place,
    gradient=_reorder_gradient,
    splits=lambda node, _: (Split(k, (k, None, None)) for k in range(1, node.ndim)),
    moves=True,
    linear=True,
)
