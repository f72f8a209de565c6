"""An Arrow column of any type as text or as numbers."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.io._frames import kinds
from graphc.io._frames.spelling import duration, spelt

_ROUNDED = "ids as {}, which has too few digits, so they may have been rounded. Read the column as text or as integers."
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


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


def holds_integers(kind: Any) -> bool:
    """Alone, or in lists."""
    from pyarrow import types

    return bool(types.is_integer(kind.value_type if holds_lists(kind) else kind))


def is_text(kind: Any) -> bool:
    import pyarrow as pa

    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def decoded(cells: Any) -> Any:
    """The values themselves, where the column holds codes for them or wraps them in a type of its own."""
    import pyarrow as pa

    if isinstance(cells, pa.ExtensionArray):
        if cells.type.extension_name == "arrow.uuid":
            return pa.array([None if value is None else str(value) for value in cells.to_pylist()], pa.string())
        return decoded(cells.storage)
    if pa.types.is_dictionary(cells.type):
        return decoded(cells.dictionary).take(cells.indices)
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    if pa.types.is_binary_view(cells.type) or pa.types.is_fixed_size_binary(cells.type):
        return cells.cast(pa.large_binary())
    return cells


def as_text(cells: Any, column: str) -> Any:
    """Strings or bytes, with nulls. A number has no exponent, since text that has one is not taken for a number."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if is_text(cells.type) or is_text((cells := decoded(cells)).type):
        return cells
    if pa.types.is_floating(cells.type):
        if _may_be_rounded(values := cells.to_numpy(zero_copy_only=False)).any():
            warnings.warn(f"column {column!r} holds {_ROUNDED.format(values.dtype)}", stacklevel=1)
        return _floats_as_text(values)
    if pa.types.is_decimal(cells.type):
        return pa.array(map(spelt, cells.to_pylist()), pa.string())
    if pa.types.is_nested(cells.type):
        advice = " Give a column of lists a Keys of its own." if holds_lists(cells.type) else ""
        if pa.types.is_struct(cells.type):
            advice = f" Name one of its fields, as in '{column}.field'."
        raise CellError(column, None, f"it holds {cells.type}, and not one value in each row.{advice}")
    try:
        text = _times_as_text(cells) if pa.types.is_timestamp(cells.type) else cells.cast(pa.string())
    except pa.ArrowNotImplementedError:
        raise CellError(column, None, f"it holds {cells.type}, which graphc cannot read") from None
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):  # whose unit decides how many zeros they show
        text = pc.replace_substring_regex(text, r"(?:\.0+|(\.\d*[1-9])0*)($|[Z+-])", r"\1\2")
    if pa.types.is_timestamp(cells.type):  # pandas has no other type for a date
        text = pc.replace_substring_regex(text, " 00:00:00$", "")
    return text


def _times_as_text(cells: Any) -> Any:
    """Older versions of pyarrow, such as 18, cannot spell a time whose zone is an offset, as in `+01:00`."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if not (offset := re.fullmatch(r"([+-])(\d\d):?(\d\d)", cells.type.tz or "")):
        return cells.cast(pa.string())
    sign, hours, minutes = offset.groups()
    seconds = int(sign + hours) * 3600 + int(sign + minutes) * 60
    local = pc.add(cells.cast(pa.timestamp(cells.type.unit)), pa.scalar(seconds, pa.duration("s")))
    return pc.binary_join_element_wise(local.cast(pa.string()), ("-" if seconds < 0 else "+") + hours + minutes, "")


def as_text_with_kinds(cells: Any, column: str) -> tuple[Any, int]:
    """The text for version 2 of the hash, and what the column's type says of the values' kinds."""
    import pyarrow as pa

    cells = decoded(_without_periods(cells, column))
    if is_text(cells.type):
        return cells, kinds.TEXT | (0 if cells.type in (pa.string(), pa.large_string()) else kinds.BYTES)
    if pa.types.is_duration(cells.type):
        coded, unit = cells.cast(pa.int64()).dictionary_encode(), _NANOSECONDS[cells.type.unit]
        return pa.array([duration(n * unit) for n in coded.dictionary.to_pylist()], pa.string()).take(coded.indices), 0
    if not pa.types.is_floating(cells.type):
        is_number = pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type)
        return as_text(cells, column), kinds.NUMBER * is_number
    values = cells.to_numpy(zero_copy_only=False)
    _refuse_rounded(values, column)
    narrow = np.unique(values[values != np.trunc(values)]) if values.itemsize < 8 else ()
    return _floats_as_text(values), kinds.NUMBER | kinds.FLOAT32 * any(spelt(x) != spelt(float(x)) for x in narrow)


def _without_periods(cells: Any, column: str) -> Any:
    """pandas's periods as the text that it writes for them. Arrow holds their numbers."""
    import pyarrow as pa

    if pa.types.is_dictionary(cells.type) and isinstance(cells.dictionary, pa.ExtensionArray):
        cells = cells.dictionary.take(cells.indices)
    if "pandas.period" not in (getattr(cells.type, name, None) for name in ("extension_name", "vendor_name")):
        return cells
    try:
        import pandas
    except ImportError:
        raise CellError(column, None, "it holds pandas's periods, and reading those needs pandas") from None
    frequency = getattr(cells.type, "freq", None) or json.loads(cells.type.type_name)["freq"]
    coded = cells.storage.dictionary_encode()
    periods = (pandas.Period(ordinal=number, freq=frequency) for number in coded.dictionary.to_pylist())
    return pa.array(map(str, periods), pa.string()).take(coded.indices)


def _may_be_rounded(values: np.ndarray) -> np.ndarray:
    return np.isfinite(values) & (np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))


def _refuse_rounded(values: np.ndarray, column: str) -> None:
    if (rounded := _may_be_rounded(values)).any():
        raise CellError(column, int(np.argmax(rounded)), f"it holds {_ROUNDED.format(values.dtype)}")


def _floats_as_text(values: np.ndarray) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    whole = (values == np.trunc(values)) & ~_may_be_rounded(values) & np.isfinite(values)
    integers = pa.array(np.where(whole, values, 0).astype(np.int64), mask=~whole).cast(pa.string())
    if not (others := ~whole & ~np.isnan(values)).any():
        return integers
    distinct, places = np.unique(values[others], return_inverse=True)
    return pc.replace_with_mask(integers, pa.array(others), pa.array(map(spelt, distinct), pa.string()).take(places))


def without(text: Any, words: Sequence[str]) -> Any:
    """Text, with nulls in place of the words."""
    import pyarrow as pa
    import pyarrow.compute as pc

    found = pc.is_in(text, pa.array(words, pa.string()).cast(text.type))
    return pc.if_else(found, None, text) if found.true_count else text


def as_numbers(cells: Any, column: str, missing_values: Sequence[str]) -> np.ndarray:
    """float64 values, with NaN for a missing one."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = decoded(cells)
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        raise CellError(column, None, f"it holds {cells.type}, and not numbers")
    try:
        return _floats(cells)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = pc.utf8_trim_whitespace(as_text(cells, column).cast(pa.large_string()))
    text = without(text, ["", *missing_values])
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


def as_integers(cells: Any, column: str, missing_values: Sequence[str]) -> np.ma.MaskedArray:
    """Exact int64 values, with the missing ones masked."""
    import pyarrow as pa

    cells, floats = decoded(cells), as_numbers(cells, column, missing_values)
    missing = np.isnan(floats)
    if pa.types.is_floating(cells.type):
        _refuse_rounded(cells.to_numpy(zero_copy_only=False), column)
    if cells.type == pa.int64():
        return np.ma.array(cells.fill_null(0).to_numpy(), mask=missing)
    exact = (np.abs(floats) < 2**53) & (floats == np.trunc(floats))
    values, others = np.where(exact, floats, 0).astype(np.int64), np.flatnonzero(~exact & ~missing)
    for row, text in zip(others.tolist(), as_text(cells.take(others), column).to_pylist(), strict=True):
        digits = re.fullmatch(r"\s*([+-]?\d{1,19})(\.0*)?\s*", str(text))
        if not digits or not -(2**63) <= int(digits[1]) < 2**63:
            raise CellError(column, row, f"{shown(cells, row)} is not an int64 number")
        values[row] = int(digits[1])
    return np.ma.array(values, mask=missing)
