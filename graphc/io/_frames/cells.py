"""An Arrow column of any type as text, as numbers or as lists."""

from __future__ import annotations

import decimal
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np


class CellError(Exception):
    """What is wrong with a cell, or with a whole column if `row` is None. The iterator adds where the rows are from."""

    def __init__(self, column: str, row: int | None, problem: str) -> None:
        super().__init__(column, row, problem)
        self.column, self.row, self.problem = column, row, problem


def shown(cells: Any, row: int) -> str:
    return f"{cells[row].as_py()!r:.80}"


def holds_lists(kind: Any) -> bool:
    from pyarrow import types

    tests = types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view
    return any(test(kind) for test in tests)


def _is_text(kind: Any) -> bool:
    import pyarrow as pa

    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def _decoded(cells: Any) -> Any:
    """The values themselves, where the column holds codes for them or wraps them in a type of its own."""
    import pyarrow as pa

    if isinstance(cells, pa.ExtensionArray):
        if cells.type.extension_name == "arrow.uuid":
            return pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())
        return _decoded(cells.storage)
    if pa.types.is_dictionary(cells.type):
        return _decoded(cells.dictionary).take(cells.indices)
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_binary_view(cells.type) or pa.types.is_fixed_size_binary(cells.type):
        return cells.cast(pa.large_binary())
    return cells


def spelt(value: Any) -> str | None:
    """A Python value as the text that an Arrow column of its type gives."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else np.format_float_positional(value)
    if isinstance(value, decimal.Decimal):
        return format(value, "f")
    return None if value is None else str(value)


def as_text(cells: Any, column: str) -> Any:
    """Strings or bytes, with nulls. A number has no exponent, since text that has one is not taken for a number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if _is_text(cells.type) or _is_text((cells := _decoded(cells)).type):
        return cells
    if pa.types.is_floating(cells.type):
        return _floats_as_text(cells, column)
    if pa.types.is_decimal(cells.type):
        return pa.array(map(spelt, cells.to_pylist()), pa.string())
    if pa.types.is_nested(cells.type):
        advice = " Give a column of lists a Keys of its own." if holds_lists(cells.type) else ""
        raise CellError(column, None, f"it holds {cells.type}, and not one value in each row.{advice}")
    try:
        text = cells.cast(pa.string())
    except pa.ArrowNotImplementedError:
        raise CellError(column, None, f"it holds {cells.type}, which graphc cannot read") from None
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):  # whose unit decides how many zeros they show
        text = pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0*)($|[Z+-])", r"\1\2")
    if pa.types.is_timestamp(cells.type):  # pandas has no other type for a date
        text = pc.replace_substring_regex(text, " 00:00:00$", "")
    return text


def _floats_as_text(cells: Any, column: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    values = cells.to_numpy(zero_copy_only=False)
    large = np.isfinite(values) & (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))
    if large.any():
        warnings.warn(
            f"column {column!r} holds ids as {values.dtype}, which has too few digits for them, so they may have been "
            "rounded and then have other keys. Read the column as text or as integers.",
            stacklevel=1,
        )
    whole = (values == np.trunc(values)) & ~large & np.isfinite(values)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole).cast(pa.string())
    if not (others := ~whole & ~np.isnan(values)).any():
        return integers
    distinct, places = np.unique(values[others], return_inverse=True)
    return pc.replace_with_mask(integers, pa.array(others), pa.array(map(spelt, distinct), pa.string()).take(places))


def as_numbers(cells: Any, column: str, missing_values: Sequence[str]) -> np.ndarray:
    """float64 values, with NaN for a missing one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = _decoded(cells)
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        raise CellError(column, None, f"it holds {cells.type}, and not numbers")
    try:
        return _floats(cells)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = pc.utf8_trim_whitespace(as_text(cells, column).cast(pa.large_string()))
    text = pc.if_else(pc.is_in(text, pa.array(["", *missing_values], text.type)), None, text)
    for word, number in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(pc.ascii_lower(text), word), number, text)
    try:
        return _floats(text)
    except pa.ArrowInvalid:
        row = _first_unreadable(text)
    if re.fullmatch(r"[-+]?[\d.]*\d[,' \xa0\u202f][\d.,' \xa0\u202f]+", text[row].as_py()):
        advice = "Write numbers with a decimal point, and with nothing between their thousands."
    else:
        advice = "If it stands for a missing value, list it in missing_values=. Keys and Categories read text."
    raise CellError(column, row, f"{shown(text, row)} is not a number. {advice}")


def _floats(cells: Any) -> np.ndarray:
    return cells.cast("float64", safe=False).to_numpy(zero_copy_only=False)


def _first_unreadable(text: Any) -> int:
    """Arrow does not say which cell it could not convert, so this halves the column until one is left."""
    import pyarrow as pa

    start, stop = 0, len(text)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            _floats(text[start:middle])
            start = middle
        except pa.ArrowInvalid:
            stop = middle
    return start


def as_lists(cells: Any, column: str, split: str | None) -> tuple[Any, np.ndarray]:
    """The text of all the lists' items, and the row of each."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not holds_lists(cells.type):
        if split is None and not pa.types.is_null(cells.type):
            raise CellError(column, None, "it does not hold lists. For text such as 'a|b', give Keys split='|'.")
        cells = pc.split_pattern(as_text(cells, column), split or " ")
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    return as_text(cells.flatten(), column), np.repeat(np.arange(len(cells)), lengths)
