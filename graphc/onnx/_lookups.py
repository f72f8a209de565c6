"""Computes a value that is made row by row only at the rows that are looked up.

A runtime would compute it whole as it loads the model: a second table, and for a quantized one the full size again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from graphc.onnx import _arrays as arrays
from graphc.onnx import _rules
from graphc.onnx._graph import Tensor
from graphc.onnx._values import Value, chosen, dense, has, read, some_rows, spread, whole
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.ir.storage import Storage
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape
from graphc.runtime.routines.keys import SLOTS

_DENSE = Storage("dense", "every row that is read is stored")


def goes_by_rows(node: Node, storages: Storages) -> bool:
    """Whether each row of the node is made from the same row of its `_tall` inputs."""
    if node.shape[:1] in ((), (1,)):
        return False
    match node.op:
        case "slice" | "concat":
            return node.attrs["axis"] != 0
        case "transpose":
            return node.attrs["axes"][0] == 0
        case "reduce" | "reshape":
            return node.inputs[0].shape[:1] == node.shape[:1]
        case "matmul":
            return node.ndim == 2 and storages[node.inputs[0]].layout in ("dense", "rows")
    return node.op in ("map", "convert", "stored", "empty")


def _tall(node: Node) -> list[int]:
    return [0] if node.op == "matmul" else [k for k, x in enumerate(node.inputs) if x.shape[0] != 1]


def rows_of(root: Node, values: Mapping[Node, Value], storages: Storages, ids: Tensor) -> Tensor:
    """The rows of a node that goes by rows, at a vector of ids."""
    g, count = ids.graph, expr.size("ids", 1)
    g.sizes[count] = arrays.length(ids)
    order = ordered([root], lambda n: [n.inputs[k] for k in _tall(n)] if goes_by_rows(n, storages) else ())
    sources = {node for node in order if not goes_by_rows(node, storages)}
    beside = (x for node in order if node not in sources for k, x in enumerate(node.inputs) if k not in _tall(node))
    all_stored = (
        all(_stores_all_read(values[x]) for x in sources)
        and not any(values[x].axes for x in beside)
        and not any(node.op in ("convert", "empty") and values[node].axes for node in order)
    )
    found: dict[Node, Value] = {}
    for node in order:
        shape = (count, *node.shape[1:])
        if node not in sources:
            operands = [found[x] if k in _tall(node) else values[x] for k, x in enumerate(node.inputs)]
            storage = _DENSE if all_stored else storages[node]
            found[node] = _rules.apply(g, replace(node, shape=shape), storage, operands)
        elif all_stored:
            found[node] = dense(shape, read(values[node], {0: ids}))
        else:
            found[node] = _with_pattern(values[node], ids, shape)
    return whole(found[root])


def _stores_all_read(x: Value) -> bool:
    """A keyed table stores the slot of every key, with zeros in that of the keys that have no row."""
    return not x.axes or (x.axes == (0,) and (x.complete or (x.shape[0] == SLOTS and x.whole is not None)))


def _with_pattern(x: Value, ids: Tensor, shape: Shape) -> Value:
    if x.axes not in ((), (0,)):
        return some_rows(x, ids, shape)
    rows = dense(shape, read(x, {0: ids}))
    if not x.axes:
        return rows
    listed, stored = spread(rows, (0,)), has(x, {0: ids})
    return listed if stored is None else chosen(listed, arrays.flat(stored))
