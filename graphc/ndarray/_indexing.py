"""Reading and writing a part of an array. A sparse array's parts are in `_row_indexing` and `_csr_indexing`."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.ndarray import _csr_indexing, _layouts, _row_indexing
from graphc.ndarray._convert import assign, fitted
from graphc.ndarray._keys import ALL, checked_key, is_whole, selected_shape
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.memory.store import Store

_SPARSE: dict[str, Any] = {"row_sparse": _row_indexing, "csr": _csr_indexing}


def read(store: Store, key: Any) -> Store:
    """`store[key]`. One element has shape (1,), and a contiguous part of a dense store is a view of it."""
    checked = checked_key(key, store.shape)
    if is_whole(checked):
        return store
    if store.layout != "dense":
        return _sparse_rules(store, checked).read(store, checked)
    part = np.atleast_1d(store.read()[0][(*checked, ...)])
    looked_up = any(isinstance(item, np.ndarray) for item in checked)
    return store.view(part) if part.flags.c_contiguous and not looked_up else _layouts.dense_store(part)


def write(store: Store, key: Any, value: Any) -> None:
    """`store[key] = value`, all or nothing."""
    if (type(key) is slice and key == ALL) or is_whole(checked := checked_key(key, store.shape)):
        assign(store, value, "value")
    elif store.layout != "dense":
        _sparse_rules(store, checked).write(store, checked, value)
    else:
        values = fitted(value, selected_shape(store.shape, checked), store.dtype, "value")
        store.write()[0][(*checked, ...)] = values
    store.end_write()


def _sparse_rules(store: Store, key: tuple[Any, ...]) -> Any:
    if key[0] is None or (store.layout == "csr" and len(key) > 2):
        raise UnsupportedError(f"indexing cannot add that axis to a {store.stype} array. Use expand_dims.")
    return _SPARSE[store.stype]
