"""A Python index, as the key and the arrays of ids that the operator `_getitem` takes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphc.ndarray._values import as_numpy
from graphc.passes.operators.indexing import IDS, REST
from graphc.runtime.errors import IdError, InvalidTypeError, UnsupportedError
from graphc.symbol._masks import is_mask


def _whole(value: Any) -> int:
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise InvalidTypeError(f"an index is an integer, a slice, None, ... or an array of ids; got {value!r:.80}")
    return operator.index(value)


def _bound(value: Any) -> int | None:
    return None if value is None else max(-(2**62), min(_whole(value), 2**62))


def _ids(item: Any) -> Any:
    if hasattr(item, "_entries") and any(map(is_mask, item._entries)):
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
