"""Finding the NaN or the infinity that would ruin the weights, before it does."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc._engine.not_finite import first_bad_value, is_finite
from graphc.runtime.errors import InvalidValueError


def first_not_finite(arrays: Mapping[str, Any]) -> str | None:
    """The name of the first array that holds a NaN or an infinity."""
    return next((name for name, array in arrays.items() if not is_finite(array, name)), None)


def refusal(name: str, array: Any, index: Any) -> InvalidValueError:
    """The error for an array that is not finite. `index` is the batch's, which may number its rows in the data."""
    place = first_bad_value(array, name)
    assert place is not None
    row, value = place
    in_data = f", which is row {index[row]} of the data" if np.ndim(index) == 1 and row < len(index) else ""
    what = "NaN" if math.isnan(value) else "an infinity"
    return InvalidValueError(f"{name} holds {what} in row {row} of the batch{in_data}. Nothing was updated.")
