"""Arrays in pickles: their parts, under a format version, and checked again when they are read."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ndarray import _layouts, _parts
from graphc.ndarray._convert import wrap
from graphc.ndarray._values import as_numpy, checked_dtype, checked_shape
from graphc.runtime.errors import FormatError
from graphc.runtime.memory.store import Store

VERSION = 1
_PARTS_OF_STYPE = {"default": 1, "row_sparse": 2, "csr": 3}


def state(store: Store) -> tuple[Any, ...]:
    """The arguments of `restore`. They are copies, since a pickler can hand its buffers to the user."""
    parts = store.stored_rows() if store.stype == "row_sparse" else store.read()
    return VERSION, store.stype, store.shape, *map(np.array, parts)


def restore(version: int, *fields: Any) -> Any:
    """The pickles of 0.1 and 0.2 name this function, so it stays in this module under this name."""
    if version != VERSION:
        raise FormatError(f"the pickled array has format version {version!r}, and this graphc reads {VERSION}")
    if len(fields) < 3 or len(fields) != 2 + _PARTS_OF_STYPE.get(str(fields[0]), 0):
        raise FormatError("the pickled array lacks a storage type, a shape or some of its parts")
    stype, shape, values, *structure = fields
    shape, values = checked_shape(shape), as_numpy(values, "data")
    dtype = checked_dtype(values.dtype)
    if stype == "csr":
        return wrap(_parts.csr_from_parts(values, structure[0], structure[1], shape, dtype))
    if stype == "row_sparse":
        return wrap(_parts.rows_from_parts(values, structure[0], shape, dtype))
    if values.shape != shape:
        raise FormatError(f"the pickled array has shape {shape} and values of shape {values.shape}")
    return wrap(_layouts.dense_store(values))
