"""Arrays that NumPy is to see as booleans. There is no such dtype, so they hold 0 and 1 and carry a mark."""

from __future__ import annotations

from typing import Any

from graphc.ndarray import _layouts
from graphc.ndarray._convert import wrap


def _holds_truth_values(array: Any) -> bool:
    values = _layouts.stored_values(array._store)
    return bool(((values == 0) | (values == 1)).all())


def is_mask(value: Any) -> bool:
    """Whether it has the mark, and nobody has written another number into it since."""
    return getattr(value, "_is_mask", False) is True and _holds_truth_values(value)


def marked(array: Any) -> Any:
    array._is_mask = True
    return array


def like(source: Any, result: Any) -> Any:
    """`result`, which holds elements of `source`, with its mark."""
    return marked(result) if source._is_mask else result


def from_floats(array: Any) -> Any:
    """An operand of `&`, `|`, `^` or `~`. A float array of zeros and ones is a mask, as a comparison gives them."""
    return marked(wrap(array._store)) if array.dtype.kind == "f" and _holds_truth_values(array) else array
