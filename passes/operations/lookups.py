"""The operations that read or write at ids."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphc.passes.buffers import moves
from graphc.passes.buffers.patterns import TRUE, Entries, OnePerRow, Pattern, RowList
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value, only_where
from graphc.passes.ir import core
from graphc.passes.ir.heights import RANGE
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    Storage,
    densifying,
    read_in_place,
)
from graphc.passes.operations.record import Link, Split, by_element, by_run, operation, tied
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, Shape, as_index


def _take_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    if operands[0].layout == "rows":
        return Storage("dense", "a lookup gives a row for each id")
    if node.ndim == 2:
        return Storage("cols" if operands[0].layout == "cols" else "csr", "it looks up sparse rows", (0,))
    return densifying(operands[:1], "csr holds two dimensions, and these ids have more than one", "flat_ids")


def _take_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    x, ids = operands
    return x.at((as_index(ids.at(index[: len(ids.shape)])), *index[len(ids.shape) :]))


def _take_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    x, ids = operands
    if x.layout == "cols":
        return x.stored
    entries = supports.as_layout(x, "csr")
    assert isinstance(entries, Entries)
    taken, source = moves.chosen_rows(supports.builder, entries, node.shape[0], lambda j: as_index(ids.at((j,))), None)
    return supports.with_sources(x, taken, source) if x.layout == "csr" else taken


def _take_splits(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    n = len(shapes[1])
    return (Split(k, (None, k) if k < n else (k - n + 1, None)) for k in range(node.ndim))


def _segment_sum_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    rows, ids = operands
    assert isinstance(pattern, RowList) and pattern.groups is not None
    u = pattern.locate(index[0]).position
    op = node.attrs.get("combine", "add")
    return pattern.groups.combine(op, u, lambda _, j: rows.at((*expr.unravel(ids.shape, j), *index[1:])))


def _segment_sum_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    def make() -> Pattern:
        groups = supports.builder.group(operands[1].values, node.shape[0])
        return RowList(groups.unique, groups)

    return supports.once(("ids", operands[1].values), make)


def _segment_sum_splits(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    n = len(shapes[1])
    yield from (Split(None, (k, k)) for k in range(n))
    yield from (Split(k, (k + n - 1, None)) for k in range(1, node.ndim))


def _row_links(node: Node) -> Iterator[Link]:
    yield (node.inputs[0] if node.op == "take" else node, 0), (node.inputs[1], RANGE)
    yield from tied(node)


def _run_links(node: Node) -> Iterator[Link]:
    wide = node.inputs[0] if node.op == "pick" else node
    yield (wide, wide.ndim - 1), (node.inputs[-1], RANGE)
    yield from tied(node)


def _is_id(ids: Value, index: Index) -> Expr:
    return expr.equal(as_index(ids.at(index[:-1])), index[-1])


def _place_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    return only_where(_is_id(operands[1], index) if pattern is None else TRUE, operands[0].at(index[:-1]))


def _placed_in_matrix(node: Node, operands: Sequence[Storage]) -> Storage | None:
    if node.ndim != 2:
        return None
    return Storage("csr", "only the picked elements have a gradient", born_sparse=True, every_row=True)


def _place_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    def make() -> Pattern:
        height, width = node.shape
        indptr, rows = (supports.builder.compute((n,), "int64", lambda i: i) for n in (height + 1, height))
        return OnePerRow(supports.builder, width, indptr, operands[1].values, rows)

    return supports.once(("place", operands[1].values), make)


operation(
    "ids",
    storage=lambda node, operands: densifying(operands, "ids are read one by one, zeros included", "convert"),
    splits=by_element,
)
operation(
    "take",
    element=_take_element,
    storage=_take_storage,
    pattern=_take_pattern,
    gradient=lambda node, g, _: [core.segment_sum(g, node.inputs[1], node.inputs[0].shape[0]), None],
    splits=_take_splits,
    links=_row_links,
    moves=True,
    linear=True,
)
operation(
    "segment_sum",
    element=_segment_sum_element,
    made_sparse=lambda *_: Storage("rows", "only the rows that were looked up have a gradient", born_sparse=True),
    pattern=_segment_sum_pattern,
    gradient=lambda node, g, _: [core.take(g, node.inputs[1]), None],
    splits=_segment_sum_splits,
    links=_row_links,
    linear=True,
)
operation(
    "segment_extreme",
    element=_segment_sum_element,
    made_sparse=lambda *_: Storage("rows", "only the rows that an id names have a value", born_sparse=True),
    pattern=_segment_sum_pattern,
    splits=lambda node, shapes: (split for split in _segment_sum_splits(node, shapes) if split.result is not None),
    links=_row_links,
)
operation(
    "pick",
    element=lambda node, operands, index, _: operands[0].at((*index, as_index(operands[1].at(index)))),
    storage=read_in_place,
    gradient=lambda node, g, _: [core.place(g, node.inputs[1], node.inputs[0].shape[-1]), None],
    splits=by_run,
    links=_run_links,
    moves=True,
    linear=True,
)
operation(
    "place",
    element=_place_element,
    storage=read_in_place,
    made_sparse=_placed_in_matrix,
    pattern=_place_pattern,
    gradient=lambda node, g, _: [core.pick(g, node.inputs[1]), None],
    splits=by_run,
    links=_run_links,
    linear=True,
)
operation(
    "one_hot", element=lambda node, operands, index, _: _is_id(operands[0], index), splits=by_run, links=_run_links
)
operation(
    "take_along",
    element=lambda node, operands, index, _: operands[0].at((*index[:-1], as_index(operands[1].at(index)))),
    storage=read_in_place,
    splits=by_run,
    moves=True,
)
