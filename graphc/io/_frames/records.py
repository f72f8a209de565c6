"""Python's own values, in lists and dicts, as Arrow's columns."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import itertools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.io._frames import kinds
from graphc.io._frames.cells import CellError, holds_lists
from graphc.io._frames.spelling import canonical, spelt
from graphc.ndarray._values import detached

_LISTS = (list, tuple, set, frozenset, np.ndarray)
# The types that Arrow puts into one column with no change of a value.
_FAMILIES = (
    (bool, np.bool_),
    (np.timedelta64,),  # which is among NumPy's integers
    (int, float, decimal.Decimal, np.integer, np.float32),
    (str,),
    (datetime.date,),
    (datetime.timedelta,),
    _LISTS,
)


def is_list(value: Any) -> bool:
    """Whether the value is several, as a list, an array or a series is."""
    return (
        isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0
    )


def in_numpy(value: Any) -> Any:
    """An array of graphc, PyTorch or the like as NumPy's, and one with no axes as its element.

    A masked element becomes a missing value.
    """
    if not _is_foreign(value):
        return value
    if isinstance(value, np.ma.MaskedArray):
        return value.filled(np.nan)[()] if value.dtype.kind == "f" else value.tolist()
    return (value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(detached(value)))[()]


def is_missing(value: Any) -> bool:
    if "pandas" in sys.modules and not is_list(value):
        return bool(sys.modules["pandas"].isna(value))
    return value is None or (isinstance(value, float | np.floating | np.datetime64) and bool(np.isnan(value)))


def members(values: Sequence[Any], name: str) -> list[Any] | None:
    """What each dict holds under a name such as "os" or "device.os", or None if there are dicts and none has it.

    A list of dicts gives a list.
    """
    seen: set[bool] = set()  # whether each value that could have had the name did

    def member(value: Any, name: str) -> Any:
        if not isinstance(value, Mapping):
            if is_list(value):
                return [member(item, name) for item in value]
            seen.update(() if is_missing(value) else [False])
            return None
        if name not in value and (root := root_of(name, value)) is not None:
            return member(value[root], name[len(root) + 1 :])
        seen.add(name in value)
        return value.get(name)

    found = [member(value, name) for value in values]
    return found if True in seen or False not in seen else None


def root_of(name: str, columns: Any) -> str | None:
    """The column of dicts or structs that would hold a field of that name."""
    return next((name[:k] for k in range(len(name), 0, -1) if name[k : k + 1] == "." and name[:k] in columns), None)


def arrow_of(values: Any, column: str) -> Any:
    """An array of the values' type, or of their text if they have no type in common."""
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        cells = values
    elif hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc"):
        cells = pa.chunked_array(values)
    elif (cells := _inferred(values)) is None:
        if any(map(_is_foreign, values)):
            return arrow_of([in_numpy(value) for value in values], column)
        cells = _one_by_one([None if is_missing(value) else value for value in values], column)
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def _inferred(values: Any) -> Any:
    import pyarrow as pa

    values = values.sparse.to_dense() if hasattr(values, "sparse") else values
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        if getattr(values, "dtype", object) != object:  # noqa: E721
            return pa.array(values, from_pandas=True)
        if not _are_alike(values.tolist() if hasattr(values, "tolist") else values):
            return None
        cells = pa.array(values, from_pandas=True)
        if holds_lists(cells.type):
            return None if pa.types.is_temporal(cells.type.value_type) else cells
        # Among Python's objects, Arrow takes a time for a date if the first is one, and drops zones and nanoseconds.
        pairs = zip(values, cells.to_pylist(), strict=True) if pa.types.is_temporal(cells.type) else ()
        if all(held is None or held == value for value, held in pairs):
            return cells
    return None


def _are_alike(values: Sequence[Any]) -> bool:
    """Whether Arrow may find the type. Among others it makes 1.0 of True, and it crashes on some of NumPy's values."""
    types = set(map(type, values))
    has_arrays = any(hasattr(cls, "__dlpack_device__") or hasattr(cls, "asnumpy") for cls in types)
    if has_arrays and any(map(_is_foreign, values)):
        return False
    if len(families := _families(types)) > 1:
        values = [value for value in values if type(value) in (str, list) or not is_missing(value)]
        families = _families(set(map(type, values)))
    if families != {_LISTS}:
        return len(families) < 2
    # One item stands for a typed array.
    items = (x[:1] if isinstance(x, np.ndarray) and x.dtype.kind != "O" else x for x in values if x is not None)
    return _are_alike(list(itertools.chain.from_iterable(items)))


def _is_foreign(value: Any) -> bool:
    """Whether it is an array that `in_numpy` changes."""
    if isinstance(value, np.ndarray):
        return not value.ndim or isinstance(value, np.ma.MaskedArray)
    if isinstance(value, np.generic):
        return False
    return hasattr(value, "asnumpy") or (hasattr(value, "__dlpack_device__") and hasattr(value, "shape"))


def _families(types: set[type]) -> set[tuple[type, ...]]:
    types = types - {type(None)}
    return {next((family for family in _FAMILIES if issubclass(cls, family)), (cls,)) for cls in types}


def _text(value: Any) -> str | bytes | None:
    """What a column of the value's own type would hash."""
    if isinstance(value, decimal.Decimal):
        return canonical(spelt(value) or "", kinds.NUMBER)[0]
    return value if isinstance(value, bytes) else spelt(value)


def _one_by_one(values: list[Any], column: str) -> Any:
    import pyarrow as pa

    listed = [is_list(value) for value in values]
    for row, value in enumerate(values):
        if isinstance(value, Mapping):
            raise CellError(column, row, f"it holds a dict. Name one of its fields, as in '{column}.field'.")
    if not any(listed):
        try:
            has_bytes = any(isinstance(value, bytes) for value in values)
            return pa.array(map(_text, values), pa.binary() if has_bytes else pa.string())
        except UnicodeError as error:
            raise CellError(column, None, f"it holds text that is not Unicode: {error}") from None
    if single := [row for row, value in enumerate(values) if value is not None and not listed[row]]:
        raise CellError(column, single[0], f"it holds {values[single[0]]!r:.80}, where other rows hold lists")
    lists = [[] if value is None else list(value) for value in values]
    try:
        items = arrow_of([item for listed in lists for item in listed], column)
    except CellError as error:
        raise CellError(column, None, f"in a list, {error.problem}") from None
    return pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, lists)]), items)
