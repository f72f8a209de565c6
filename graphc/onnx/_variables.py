"""A model's arrays in ONNX: inputs, weights and outputs, of every storage type."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from graphc.onnx import _arrays as arrays
from graphc.onnx._graph import Declared, Graph, Rows, Tensor
from graphc.onnx._values import Value, dense, find, keys_of
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir.expr import Expr, Shape
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import Store

_MOSTLY_ABSENT = 8  # a table that stores less than one row in so many is written without the others


def declared(shape: Shape, names: Mapping[Expr, str]) -> Declared:
    return tuple(n if isinstance(n, int) else names.get(n) for n in shape)


def fed(g: Graph, node: Node, names: Mapping[Expr, str]) -> Value:
    """An input, which gives the graph each size in its shape that no earlier one has."""
    name = node.attrs["name"]
    if node.attrs["layout"] == "csr":
        return _fed_csr(g, node)
    values = g.input(name, node.dtype, declared(node.shape, names))
    for axis, n in enumerate(node.shape):
        if isinstance(n, Expr):
            g.sizes.setdefault(n, arrays.length(values, axis))
    return dense(node.shape, values)


def _fed_csr(g: Graph, node: Node) -> Value:
    name, (height, width) = node.attrs["name"], node.shape
    values = g.input(f"{name}.data", node.dtype, (f"{name}.stored",))
    columns = g.input(f"{name}.indices", "int64", (f"{name}.stored",))
    indptr = g.input(f"{name}.indptr", "int64", (height + 1 if isinstance(height, int) else f"{name}.rows_plus_1",))
    rows, count, ends = arrays.length(indptr) - 1, arrays.length(values), arrays.part(indptr, 1, arrays.END)
    if isinstance(height, Expr):
        g.sizes.setdefault(height, rows)
    fits = indptr[0].equals(0) & indptr[-1].equals(count) & arrays.length(columns).equals(count)
    misfits = arrays.with_axes(~(fits & rows.equals(arrays.scalar(g, height))), [0])
    refused = arrays.concat([misfits, ends < arrays.part(indptr, 0, -1)])
    owners = arrays.owners(arrays.unless(ends, refused, "indptr does not fit the data or the batch"), count)
    keys = keys_of(node.shape, {0: owners, 1: columns})
    unordered = arrays.part(keys, 1, arrays.END) <= arrays.part(keys, 0, -1)
    refused = arrays.concat([columns < 0, columns >= arrays.scalar(g, width), unordered])
    problem = "indices have to be in range, and to rise within each row"
    values, columns = (arrays.unless(x, refused, problem) for x in (values, columns))
    return Value(node.shape, values, {0: owners, 1: columns})


def weight(g: Graph, node: Node, store: Store) -> Value:
    """The arrays are the store's own memory wherever they are large."""
    name, dtype = node.attrs["name"], node.dtype
    if isinstance(store, KeyedStore):
        rows = g.array(name, dtype, store.used_memory)
        return _table(g, node, rows, len(store.used_memory()), store.index.marks())
    buffers = store.read()
    if store.layout == "table" and _MOSTLY_ABSENT * store.stored_count() < store.shape[0]:
        return _stored_rows(g, node, *buffers)
    values = g.array(name, dtype, lambda: buffers[0])
    if store.layout == "dense":
        return dense(node.shape, values)
    if store.layout == "table":
        return _table(g, node, values, store.shape[0], buffers[1], store.is_full())
    indices = g.array(f"{name}.indices", "int64", lambda: buffers[1])
    if store.layout == "rows":
        return Value(node.shape, values, {0: indices})
    owners = arrays.owners(g.array(f"{name}.ends", "int64", lambda: buffers[2][1:]), g.constant(store.count))
    return Value(node.shape, values, {0: owners, 1: indices})


def _table(g: Graph, node: Node, values: Tensor, height: int, bitmap: np.ndarray, complete: bool = False) -> Value:
    unpacked = functools.partial(np.unpackbits, bitmap, count=height, bitorder="little")
    present = g.array(f"{values.name}.present", "bool", lambda: unpacked().view(bool))
    rows = arrays.arange(g, height) if complete else arrays.positions_of(present)
    return Value(node.shape, values if complete else values[rows], {0: rows}, values, present, complete)


def _stored_rows(g: Graph, node: Node, table: np.ndarray, bitmap: np.ndarray) -> Value:
    """They follow one absent row, which is what a search for any other finds."""
    no_columns = np.empty((len(table), 0))
    ids = Store("table", no_columns.shape, [no_columns, bitmap]).stored_rows()[1]
    absent = np.count_nonzero(ids == np.arange(len(ids)))
    rows = g.array(node.attrs["name"], node.dtype, lambda: Rows(table, np.insert(ids, 0, absent)))
    indices = g.array(f"{rows.name}.indices", "int64", lambda: ids)
    stored = arrays.part(rows, 1, arrays.END)
    return Value(node.shape, stored, {0: indices}, rows=lambda wanted: rows[find(indices, len(ids), wanted)])


def result_parts(name: str, x: Value, names: Mapping[Expr, str]) -> list[tuple[str, Tensor, Declared]]:
    """An output's arrays. A sparse one has those that graphc shows of it."""
    shape, stored = declared(x.shape, names), f"{name}.stored"
    if not x.axes:
        return [(name, x.values, shape)]
    if x.axes == (0,):
        return [(f"{name}.data", x.values, (stored, *shape[1:])), (f"{name}.indices", x.coordinates[0], (stored,))]
    rows, columns = x.coordinates.values()
    counts = arrays.scatter("add", arrays.expand_like(rows.graph.constant(1), rows), rows + 1, [x.shape[0] + 1])
    indptr = f"{name}.indptr", arrays.prefix_sums(counts), (None,)
    return [(f"{name}.data", x.values, (stored,)), (f"{name}.indices", columns, (stored,)), indptr]
