"""Finding the NaN or the infinity that would ruin the weights, before it does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc.ndarray._convert import existing_store
from graphc.ndarray._layouts import stored_indices, stored_values
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidValueError


def holds_nan(values: np.ndarray) -> bool:
    return math.isnan(np.minimum.reduce(values, axis=None, initial=0))


def is_finite(array: Any, name: str = "the array") -> bool:
    values = _values(array, name)
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def first_not_finite(arrays: Mapping[str, Any]) -> str | None:
    """The name of the first array that holds a NaN or an infinity."""
    return next((name for name, array in arrays.items() if not is_finite(array, name)), None)


def refusal(name: str, array: Any, index: Any) -> InvalidValueError:
    """The error for an array that is not finite. `index` is the batch's, which may number its rows in the data."""
    store, values = existing_store(array), np.atleast_1d(_values(array, name))
    position = np.unravel_index(np.argmin(np.isfinite(values)), values.shape)
    row = int(position[0])
    if store is not None and store.stype == "csr":
        row = int(store.read()[2].searchsorted(row, "right")) - 1
    elif store is not None and store.stype == "row_sparse":
        row = int(stored_indices(store)[row])
    in_data = f", which is row {index[row]} of the data" if np.ndim(index) == 1 and row < len(index) else ""
    what = "NaN" if np.isnan(values[position]) else "an infinity"
    return InvalidValueError(f"{name} holds {what} in row {row} of the batch{in_data}. Nothing was updated.")


def _values(array: Any, name: str) -> np.ndarray:
    store = existing_store(array)
    return as_numpy(array, name) if store is None else stored_values(store)
