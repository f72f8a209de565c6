"""The descriptions that say how a table's columns become a model's inputs."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc.io._frames import hashing
from graphc.io._frames.cells import CellError, as_lists, as_numbers, as_text, holds_lists, shown, spelt
from graphc.io._protocol import float_type, whole_number
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion

Cells = Mapping[str, Any]  # Arrow arrays of one length, by the column's name
_LONGEST_LIST = 1 << 20


def texts(name: str, given: Any) -> list[str]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(value, str) for value in values):
        raise InvalidTypeError(f"{name} is {given!r:.80}; expected a list of strings")
    return list(map(str, values))


class Description:
    """One input of a model, made from one column or from a list of them."""

    dtype: str

    def __init__(self, columns: str | Sequence[str]) -> None:
        self.columns = columns if isinstance(columns, str) else texts("columns", columns)
        self._names = [self.columns] if isinstance(self.columns, str) else self.columns
        if not self._names:
            raise InvalidValueError(f"{type(self).__name__} needs at least one column")

    def __repr__(self) -> str:
        columns, *options = self._arguments().items()
        given = "".join(f", {name}={value!r}" for name, value in options if value is not None)
        return f"{type(self).__name__}({columns[1]!r}{given})"

    def _arguments(self) -> dict[str, Any]:
        """What makes this description again."""
        raise NotImplementedError

    def _row_shape(self, types: Mapping[str, Any]) -> tuple[int | None, ...]:
        """The shape after the batch axis, given the columns' Arrow types. None is a length that changes."""
        return () if isinstance(self.columns, str) else (len(self._names),)

    def _read(self, cells: Cells, shape: tuple[int | None, ...], missing_values: Sequence[str]) -> np.ndarray:
        out = np.empty((len(cells[self._names[0]]), len(self._names)), self.dtype)
        for k, name in enumerate(self._names):
            self._write(cells[name], name, out[:, k], missing_values)
        return out if shape else out[:, 0]

    def _write(self, cells: Any, column: str, out: np.ndarray, missing_values: Sequence[str]) -> None:
        raise NotImplementedError


class Keys(Description):
    """int64 keys, each a fixed hash of the column's name and the value, and never 0.

    `buckets=n` gives ids from 1 to `n - 1` instead, for a table of `n` rows. `namespace` stands in for the column's
    name. A column of lists, or of text with `split` between its items, gives rows that are padded with 0 to
    `max_length`. A longer list is an error, unless `keep` is "first" or "last".

    >>> graphc.io.Keys("genres", split="|", max_length=6)
    Keys('genres', split='|', max_length=6)
    """

    dtype = "int64"

    @checked_keywords
    def __init__(
        self,
        columns: str | Sequence[str],
        *,
        buckets: int | None = None,
        namespace: str | None = None,
        split: str | None = None,
        max_length: int | None = None,
        keep: str | None = None,
    ) -> None:
        super().__init__(columns)
        self.buckets = None if buckets is None else whole_number("buckets", buckets, 2)
        self.max_length = None if max_length is None else whole_number("max_length", max_length, 1)
        self.namespace, self.split, self.keep = namespace, split, keep
        if (self.buckets or 0) >= 2**63:
            raise InvalidValueError(f"buckets is {buckets}, and ids have to fit in an int64")
        if (self.max_length or 0) > _LONGEST_LIST:
            raise InvalidValueError(f"max_length is {max_length}, and the limit is {_LONGEST_LIST:,}")
        for name, value in (("namespace", namespace), ("split", split)):
            if value is not None and not (isinstance(value, str) and value):
                raise InvalidValueError(f"{name} is {value!r}; expected a string that is not empty")
        if keep is not None and (keep not in ("first", "last") or max_length is None):
            raise InvalidValueError(f"keep is {keep!r}; expected 'first' or 'last', together with max_length")
        if (split or max_length) and not isinstance(self.columns, str):
            raise InvalidValueError(f"split and max_length are for one column, as in Keys({self._names[0]!r}, ...)")

    def _arguments(self) -> dict[str, Any]:
        names = "columns", "buckets", "namespace", "split", "max_length", "keep"
        return {name: getattr(self, name) for name in names}

    def _row_shape(self, types: Mapping[str, Any]) -> tuple[int | None, ...]:
        listed = isinstance(self.columns, str) and self.columns in types and holds_lists(types[self.columns])
        return (self.max_length,) if listed or self.split or self.max_length else super()._row_shape(types)

    def _read(self, cells: Cells, shape: tuple[int | None, ...], missing_values: Sequence[str]) -> np.ndarray:
        if shape and isinstance(self.columns, str):
            return self._padded(cells[self.columns], self.columns)
        return self._ids(super()._read(cells, shape, missing_values))

    def _write(self, cells: Any, column: str, out: np.ndarray, missing_values: Sequence[str]) -> None:
        hashing.write_keys(as_text(cells, column), self.namespace or column, out)

    def _ids(self, keys: np.ndarray) -> np.ndarray:
        if self.buckets:
            hashing.put_in_buckets(keys, self.buckets)
        return keys

    def _padded(self, cells: Any, column: str) -> np.ndarray:
        items, rows = as_lists(cells, column, self.split)
        keys = hashing.keys_of(items, self.namespace or column)
        present = keys != hashing.missing_key(self.namespace or column)
        keys, rows = self._ids(keys[present]), rows[present]
        lengths = np.bincount(rows, minlength=len(cells))
        width = self.max_length or lengths.max(initial=0)
        if self.keep is None and (lengths > width).any():
            row = int(np.argmax(lengths > width))
            advice = "Raise it, or cut long lists with keep='first' or keep='last'."
            raise CellError(column, row, f"the list has {lengths[row]} items, and max_length is {width}. {advice}")
        starts = np.cumsum(lengths) - (np.minimum(lengths, width) if self.keep == "last" else lengths)
        places = np.arange(len(keys)) - starts[rows]
        kept = (places >= 0) & (places < width)
        out = np.zeros((len(cells), width), np.int64)
        out[rows[kept], places[kept]] = keys[kept]
        return out


class Numbers(Description):
    """The columns' numbers. A missing one becomes `missing`, and is an error without it.

    >>> graphc.io.Numbers(["price", "age"], missing=0)
    Numbers(['price', 'age'], missing=0.0, dtype='float32')
    """

    @checked_keywords
    def __init__(self, columns: str | Sequence[str], *, missing: float | None = None, dtype: Any = "float32") -> None:
        super().__init__(columns)
        self.dtype = float_type(dtype)
        if missing is not None and not _fits(missing, self.dtype):
            raise InvalidValueError(f"missing is {missing!r}; expected a finite {self.dtype} number")
        self.missing = None if missing is None else float(missing)

    def _arguments(self) -> dict[str, Any]:
        return {"columns": self.columns, "missing": self.missing, "dtype": self.dtype}

    def _write(self, cells: Any, column: str, out: np.ndarray, missing_values: Sequence[str]) -> None:
        with np.errstate(over="ignore"):
            values = as_numbers(cells, column, missing_values).astype(self.dtype)
        if self.missing is not None:
            values[np.isnan(values)] = self.missing
        if not (finite := np.isfinite(values)).all():
            row = int(np.argmin(finite))
            if np.isnan(values[row]):
                advice = f"Remove the row, or give a number to use, as in Numbers({column!r}, missing=0)."
                raise CellError(column, row, f"the value is missing. {advice}")
            raise CellError(column, row, f"{shown(cells, row)} is not a finite {self.dtype} number")
        out[:] = values


class Categories(Description):
    """A number for each known value: its place in a list, or what a dict gives it. Any other value is an error.

    Values are compared as `Keys` compares them, and `None` stands for a missing one. The result is int64, or float32
    if the dict holds a float.

    >>> graphc.io.Categories("answer", ["no", "yes"])
    Categories('answer', values={'no': 0, 'yes': 1})
    """

    @checked_keywords
    def __init__(self, column: str | Sequence[str], values: Sequence[Any] | Mapping[Any, float]) -> None:
        import pyarrow as pa

        super().__init__(column)
        if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
            raise InvalidTypeError(f"values is {values!r:.80}; expected a list, or a dict from values to numbers")
        pairs = list(values.items()) if isinstance(values, Mapping) else [(v, k) for k, v in enumerate(values)]
        whole = all(isinstance(number, numbers.Integral) for _, number in pairs)
        self.dtype = "int64" if whole else "float32"
        if not pairs or not all(_fits(number, self.dtype) for _, number in pairs):
            raise InvalidValueError(f"values is {values!r:.80}; expected at least one, each with a finite number")
        known = [spelt(value) or "" for value, _ in pairs]
        given = np.array([number for _, number in pairs], self.dtype)
        keys = hashing.keys_of(pa.array(known, pa.string()), "")
        order = np.argsort(keys, kind="stable")
        self._keys, self._numbers = keys[order], given[order]
        for k in np.flatnonzero((np.diff(self._keys) == 0) & (np.diff(self._numbers) != 0)):
            first, second = pairs[order[k]][0], pairs[order[k + 1]][0]
            raise InvalidValueError(f"values has {first!r} and {second!r}, which are one value, with two numbers")
        self.values = dict(zip(known, given.tolist(), strict=True))

    def _arguments(self) -> dict[str, Any]:
        return {"column": self.columns, "values": self.values}

    def _write(self, cells: Any, column: str, out: np.ndarray, missing_values: Sequence[str]) -> None:
        text = as_text(cells, column)
        keys = hashing.keys_of(text, "")
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        if (unknown := self._keys[places] != keys).any():
            row = int(np.argmax(unknown))
            raise CellError(column, row, self._refusal(str(text[row].as_py() or "").strip(), missing_values))
        out[:] = self._numbers[places]

    def _refusal(self, value: str, missing_values: Sequence[str]) -> str:
        if value:
            known = ", ".join(map(repr, list(self.values)[:8])) + (", ..." if len(self.values) > 8 else "")
            return f"{value!r:.80} is not among the categories, which are {known}.{suggestion(value, self.values)}"
        if hidden := [known for known in self.values if known and known in missing_values]:
            return f"the value is missing, or is {hidden[0]!r}, which counts as missing unless missing_values=[]"
        return "the value is missing. Remove the row, or put None among the categories."


def _fits(number: Any, dtype: str) -> bool:
    largest = 2**63 - 1 if dtype == "int64" else float(np.finfo(dtype).max)
    return isinstance(number, numbers.Real) and abs(number) <= largest and math.isfinite(number)  # type: ignore[operator]
