"""A Python index, as the key and the arrays of ids that the operator `_getitem` takes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphc.ndarray._values import as_numpy
from graphc.passes.ir import graph
from graphc.passes.operators.indexing import IDS, REST
from graphc.runtime.errors import IdError, InvalidTypeError, UnsupportedError


def _whole(value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise InvalidTypeError(
            f"an index is an integer, a slice, None, ..., a mask or an array of ids; got {value!r:.80}"
        )
    return operator.index(value)


def _bound(value: Any) -> int | None:
    return None if value is None else max(-(2**62), min(_whole(value), 2**62))


def gives_test_numbers(value: Any) -> bool:
    """Whether it is the symbol of a test such as `broadcast_greater`, which gives numbers where `>` gives a mask."""
    node = value._entries[0].node if hasattr(value, "_entries") else None
    return isinstance(node, graph.Call) and node.operator.is_test and not node.attrs.get("boolean")


def _ids(item: Any) -> Any:
    if gives_test_numbers(item):
        raise UnsupportedError(
            f"{item.name} gives numbers, which would index rows 0 and 1. To select, make a mask with Python's "
            "operators, as in x[a > b]. For ids, use astype."
        )
    if hasattr(item, "_entries") or hasattr(item, "_store"):
        return item
    values = as_numpy(item, "the index")
    return values if values.size or values.dtype == bool else values.astype("int64")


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
        raise UnsupportedError(f"an index can hold two arrays of ids or masks, not {len(arrays)}")
    return tuple(key), arrays
