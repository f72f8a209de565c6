"""A Python index, as the key and the arrays of ids that the operator `_getitem` takes."""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from graphc.ndarray._values import as_numpy
from graphc.passes import graph
from graphc.passes.operators.indexing import IDS, REST
from graphc.runtime.errors import IdError, InvalidTypeError, UnsupportedError

MASK = "__mask__"  # the attribute of a variable that stands for an array of booleans
_TRUTH_VALUED = re.compile("equal|greater|lesser|logical")
_REARRANGING = ("_getitem", "reshape", "flatten", "squeeze", "expand_dims", "transpose", "stop_gradient")


def _whole(value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise InvalidTypeError(f"an index is an integer, a slice, None, ... or an array of ids; got {value!r:.80}")
    return operator.index(value)


def _bound(value: Any) -> int | None:
    return None if value is None else max(-(2**62), min(_whole(value), 2**62))


def _is_mask(entry: graph.Entry) -> bool:
    """Whether NumPy would hold the value as booleans. Here they are numbers, and would pass for the ids 0 and 1."""
    node = entry.node
    while isinstance(node, graph.Call) and node.operator.name in _REARRANGING:
        node = node.inputs[0].node
    if isinstance(node, graph.Variable):
        return MASK in node.extra
    return isinstance(node, graph.Call) and bool(_TRUTH_VALUED.search(node.operator.name))


def _ids(item: Any) -> Any:
    if hasattr(item, "_entries") and any(map(_is_mask, item._entries)):
        raise UnsupportedError("a mask cannot index a symbol; choose with sym.where, or multiply by the mask")
    if hasattr(item, "_entries") or hasattr(item, "_store"):
        return item
    values = as_numpy(item, "the index")
    if values.dtype == bool:
        raise UnsupportedError("a mask cannot index a symbol; give its positions, np.flatnonzero(mask)")
    return values if values.size else values.astype("int64")


def encoded(index: Any) -> tuple[tuple[Any, ...], list[Any]]:
    key: list[Any] = []
    arrays = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is ...:
            key.append(item and REST)
        elif isinstance(item, slice):
            key.append((_bound(item.start), _bound(item.stop), _bound(item.step)))
        elif isinstance(item, list | tuple | range) or hasattr(item, "_entries") or getattr(item, "shape", None):
            key.append(IDS)
            arrays.append(_ids(item))
        elif abs(_whole(item)) >= 2**63:
            raise IdError(f"index {item} is out of range")
        else:
            key.append(_whole(item))
    if len(arrays) > 2:
        raise UnsupportedError(f"an index can hold two arrays of ids, not {len(arrays)}")
    return tuple(key), arrays
