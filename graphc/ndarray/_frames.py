"""The columns of pandas' frames and series. Pandas is no dependency: whoever holds a frame has imported it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def is_pandas(value: Any) -> bool:
    """Whether the value is a frame, a series, an index or one of pandas' own arrays."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        value, pandas.DataFrame | pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    )


def columns(value: Any) -> list[Any]:
    """Each column of a frame, or the one that anything else of pandas' is, as a series."""
    return [column for _, column in value.items()] if value.ndim == 2 else [sys.modules["pandas"].Series(value)]


def is_sparse_frame(value: Any) -> bool:
    """Whether it is a frame whose every column is sparse and leaves out zeros. One that leaves out NaNs is dense."""
    if not is_pandas(value) or value.ndim != 2 or not value.shape[1]:
        return False
    sparse = sys.modules["pandas"].SparseDtype
    return all(isinstance(t, sparse) and np.isscalar(t.fill_value) and t.fill_value == 0 for t in value.dtypes)
