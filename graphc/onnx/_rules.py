"""Chooses a core operation's rule, and keeps what is known of a table through it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from graphc.onnx import _arrays as arrays
from graphc.onnx import _dense, _sparse
from graphc.onnx._graph import Graph
from graphc.onnx._values import Value, dense, read, whole
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import Storage
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.routines.keys import SLOTS

_MOVES = ("reshape", "transpose", "slice", "concat")  # what these make of tables is held at full height too


def apply(g: Graph, node: Node, storage: Storage, operands: Sequence[Value]) -> Value:
    is_dense = storage.layout == "dense" and not any(x.axes for x in operands)
    if node.op == "take" and storage.layout == "dense" and _computes_rows(*operands):
        x, ids = operands
        rows = read(x, {0: arrays.flat(_dense.within(ids.values, x.shape[0]))})
        return dense(node.shape, arrays.reshape(rows, node.shape))
    if node.op in _dense.RULES and (is_dense or node.op not in _sparse.RULES):
        return dense(node.shape, _dense.RULES[node.op](g, node, *map(whole, operands)))
    if node.op not in _sparse.RULES:
        random = node.op == "uniform"
        raise UnsupportedError("it draws random numbers in prediction" if random else f"ONNX has no {node.op}")
    value = _sparse.RULES[node.op](g, node, storage, *operands)
    for x in operands:
        if x.present is not None and x.coordinates == value.coordinates and value.axes == (0,):
            value = replace(value, present=x.present, complete=x.complete, whole=value.values if x.complete else None)
    if node.op in _MOVES and value.axes and all(x.whole and x.shape[0] != SLOTS for x in operands):
        moved = _dense.RULES[node.op](g, node, *map(whole, operands))
        return replace(value, whole=moved, complete=all(x.complete for x in operands))
    return value


def _computes_rows(x: Value, ids: Value) -> bool:
    """Rows of a table are computed after the lookup, and those of a batch if that makes them fewer."""
    return x.rows is not None and (x.values.fixed or expr.hint(expr.product(ids.shape)) < expr.hint(x.shape[0]))
