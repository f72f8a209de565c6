"""The axes along which each core operation can be done a piece at a time, and so be split between the ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape

_BY_ELEMENT = ("map", "convert", "stored", "refuse", "empty", "ids", "rejection_draws")
_BY_RUN = ("pick", "place", "one_hot", "take_along", "top_positions", "prefix_sums", "first_above")


class Loop(NamedTuple):
    """An axis of the result, or None if the pieces are combined, with that of each operand which is not read whole."""

    result: int | None
    operands: tuple[int | None, ...]


def loops(node: Node, shapes: Sequence[Shape]) -> Iterator[Loop]:
    """`shapes` are those of the operands. An operation that is not named here has none."""
    op, attrs, own, count = node.op, node.attrs, range(node.ndim), len(shapes)
    if op in _BY_ELEMENT:
        yield from (Loop(k, tuple(None if shape[k] == 1 else k for shape in shapes)) for k in own)
    elif op in _BY_RUN:
        yield from (Loop(k, (k,) * count) for k in range(max(map(len, (node.shape, *shapes))) - 1))
    elif op in ("slice", "pad", "concat"):
        yield from (Loop(k, (k,) * count) for k in own if k != attrs["axis"])
    elif op == "reduce":
        yield from (Loop(k, (k,)) for k in own if k not in attrs["axes"])
        yield from (Loop(None, (k,)) for k in attrs["axes"] if not attrs.get("stored"))
    elif op == "transpose":
        yield from (Loop(k, (attrs["axes"][k],)) for k in own)
    elif op == "reshape":
        before = {expr.product(node.shape[:k]): k for k in own if node.shape[k] != 1}
        yield from (
            Loop(before[n], (k,)) for k in range(len(shapes[0])) if (n := expr.product(shapes[0][:k])) in before
        )
    elif op == "matmul":
        rows, columns = own[-2:]
        yield from (Loop(k, (k, k)) for k in own[:-2])
        yield from (Loop(rows, (rows, None)), Loop(columns, (None, columns)), Loop(None, (columns, rows)))
    elif op == "take":
        n = len(shapes[1])
        yield from (Loop(k, (None, k) if k < n else (k - n + 1, None)) for k in own)
    elif op == "segment_sum":
        n = len(shapes[1])
        yield from (Loop(None, (k, k)) for k in range(n))
        yield from (Loop(k, (k + n - 1, None)) for k in own[1:])
    elif op == "largest_term":
        yield Loop(0, (0, None, 0)[:count])
    elif op == "top_of_product":
        yield Loop(1, (0, None, None, 0))
