"""The array class of a keyed table, of its gradient and of its optimizer state."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc.ndarray import _layouts
from graphc.ndarray._convert import CLASS_OF_STYPE, fitted, wrap
from graphc.ndarray._sparse_arrays import RowSparseNDArray, _listing
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.runtime.keyed.store import KeyedStore


def as_keys(value: Any) -> np.ndarray:
    """Integers as int64. One of 2**63 or more is taken by its bits."""
    if isinstance(value, list | tuple | int | range):  # NumPy would make floats of a mix of large and small ones
        listed = np.array(value, object)
        if all((type(k) is int or isinstance(k, np.integer)) and -(2**63) <= int(k) < 2**64 for k in listed.flat):
            return np.array([int(k) % 2**64 for k in listed.flat], np.uint64).view(np.int64).reshape(listed.shape)
    elif not isinstance(value, slice) and (keys := np.asarray(value)).dtype.kind in "iu":
        return keys.astype(np.int64, copy=False)
    raise InvalidTypeError(f"a keyed table is indexed by integers of at most 64 bits; got {value!r:.80}")


class KeyedNDArray(RowSparseNDArray):
    """Rows whose numbers are any 64-bit integers: `data[k]` is the row of key `indices[k]`, and the others are zero.

    `table[keys]` copies rows out, `table[keys] = rows` sets them, and `len(table)` counts them. It cannot be read
    whole. The first number of its `shape` is only a limit on the number of rows.
    """

    _store: KeyedStore

    @checked_keywords
    def evict(self, idle_steps: int) -> int:
        """Drop the rows that none of the last `idle_steps` training steps used, with their state. Returns how many."""
        if not isinstance(idle_steps, numbers.Integral) or idle_steps < 0:
            raise InvalidValueError(f"idle_steps is {idle_steps!r}; expected a whole number, at least 0")
        with self._store.index.lock:
            return self._store.index.evict(min(int(idle_steps), 2**62))

    def copy(self) -> Any:
        return self._pass_on(wrap(self._store.copy()))

    def asnumpy(self) -> np.ndarray:
        raise InvalidValueError(str(self._store.missing))

    def wait_to_read(self) -> None:
        """A keyed table's updates are lazy, so no row is ever behind."""

    def __getitem__(self, key: Any) -> Any:
        keys = as_keys(self._one_axis(key))
        return wrap(_layouts.dense_store(self._store.get(keys.reshape(-1)).reshape(*keys.shape, self.shape[1])))

    def __setitem__(self, key: Any, value: Any) -> None:
        keys = as_keys(self._one_axis(key))
        shape = (*keys.shape, self.shape[1])
        rows = np.broadcast_to(fitted(value, shape, self._store.dtype, "the rows"), shape)
        self._store.put(keys.reshape(-1), rows.reshape(-1, shape[-1]))

    @staticmethod
    def _one_axis(key: Any) -> Any:
        if isinstance(key, tuple):
            raise InvalidTypeError("a keyed table takes one index, its keys. Choose columns after: table[keys][:, 0]")
        return key

    def __len__(self) -> int:
        return len(self._store.index)

    def __contains__(self, key: Any) -> bool:
        with self._store.index.lock:
            return bool(self._store.index.find(as_keys(key).reshape(-1)).all())

    def __iter__(self) -> Iterator[Any]:
        raise InvalidValueError(str(self._store.missing))

    def __repr__(self) -> str:
        keys, rows = self._store.items()
        return _listing(indices=keys, data=rows) + f"<KeyedNDArray of {len(keys)} rows of {self.shape[1]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise UnsupportedError("a keyed table cannot be pickled. Use nd.save and nd.load.")


CLASS_OF_STYPE["keyed"] = KeyedNDArray
