"""The descriptions that say how a table's columns become a model's inputs."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc.io._frames import hashing, kinds, lists, spelling
from graphc.io._frames.cells import (
    CellError,
    as_integers,
    as_numbers,
    as_text,
    as_text_with_kinds,
    decoded,
    is_text,
    shown,
    without,
)
from graphc.io._frames.description import Description
from graphc.io._frames.records import is_missing
from graphc.io._frames.tables import Table
from graphc.io._protocol import whole_number
from graphc.ndarray._padded import HOLDS_ZERO
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion


class Keys(Description):
    """int64 keys, each a fixed hash of the column's name and the value, and never 0.

    `buckets=n` gives ids from 1 to `n - 1` instead, for a table of `n` rows. `namespace` stands in for the column's
    name. A column of lists, or of text with `split` between its items, gives rows that are padded with 0 to
    `max_length`. A longer list is an error, unless `keep` is "first" or "last". `version` is that of the hash, and
    defaults to the model's, or else to the latest.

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
        version: int | None = None,
    ) -> None:
        super().__init__(columns, version)
        self._take_list_options(split, max_length, keep)
        self.buckets, self.namespace = None if buckets is None else whole_number("buckets", buckets, 2), namespace
        if (self.buckets or 0) >= 2**63:
            raise InvalidValueError(f"buckets is {buckets}, and ids have to fit in an int64")
        if namespace is not None and not (isinstance(namespace, str) and namespace):
            raise InvalidValueError(f"namespace is {namespace!r}; expected a string that is not empty")

    def _arguments(self) -> dict[str, Any]:
        names = "columns", "buckets", "namespace", "split", "max_length", "keep"
        return {name: getattr(self, name) for name in names}

    def _of_single(self, column: str) -> Keys:
        """The same keys for one of the columns, with one value in each row."""
        single = copy.copy(self)
        single.columns, single._names, single._listed = column, [column], False
        single.split = single.max_length = single.keep = None
        if column in self._integers and not single._remembered()[column]:
            single._known = {column: kinds.NUMBER}
        return single

    def _read(self, cells: dict[str, Any], table: Table) -> Any:
        rows = super()._read(cells, table)
        return rows if self._listed else self._ids(rows)

    def _read_lists(self, cells: Any, column: str) -> lists.Lists:
        if self.version == 1:
            found = self._items_read(lists.lists_of_version_1(cells, column, self.split), column)
            found = found.only(found.items != hashing.missing_key(self.namespace or column))
        else:
            found = super()._read_lists(cells, column)
        return found._replace(items=self._ids(found.items))

    def _ids(self, keys: np.ndarray) -> np.ndarray:
        if self.buckets:
            hashing.put_in_buckets(keys, self.buckets)
        return keys

    def _write(self, cells: Any, column: str, out: np.ndarray) -> None:
        if self.version == 1:
            hashing.write_keys_of_version_1(as_text(cells, column), self.namespace or column, out)
            return
        assert self._found is not None
        (text, carrier), known = as_text_with_kinds(cells, column), self._known[column]
        reading = kinds.read_as(known, carrier)
        found = hashing.write_keys(text, self.namespace or column, out, self._missing_values or (), reading)
        found = kinds.carried(found, carrier)
        if problem := kinds.conflict(known, found):
            raise self._refusal(text, column, carrier, problem)
        self._found[column] = self._found.get(column, 0) | found

    def _refusal(self, text: Any, column: str, carrier: int, problem: str) -> CellError:
        known = self._known[column]
        missing = spelling.missing_texts(self._missing_values or (), known)
        for row, value in enumerate(text.to_pylist() if carrier == kinds.TEXT else ()):
            value, kind = spelling.canonical(value or "", known)
            if value not in missing and kinds.conflict(known, kind | carrier):
                advice = "or list it in missing_values= if it stands for a missing value"
                return CellError(column, row, f"{shown(text, row)}: {problem}, {advice}.")
        return CellError(column, None, f"{problem}.")


class Numbers(Description):
    """The columns' numbers. A missing one becomes `missing`, and is an error without it.

    `dtype` is "float32", "float64" or "int64". Lists of numbers are read and padded as `Keys` does it.

    >>> graphc.io.Numbers(["price", "age"], missing=0)
    Numbers(['price', 'age'], missing=0.0, dtype='float32')
    """

    version = None

    @checked_keywords
    def __init__(
        self,
        columns: str | Sequence[str],
        *,
        missing: float | None = None,
        dtype: Any = "float32",
        split: str | None = None,
        max_length: int | None = None,
        keep: str | None = None,
    ) -> None:
        super().__init__(columns, None)
        self._take_list_options(split, max_length, keep)
        names = [name for name in ("float32", "float64", "int64") if dtype in (name, getattr(np, name))]
        if not names:
            raise InvalidValueError(f"dtype is {dtype!r}; expected 'float32', 'float64' or 'int64'")
        self.dtype, whole = names[0], names[0] == "int64"
        if missing is not None and not (_fits(missing, self.dtype) and (not whole or missing == int(missing))):
            raise InvalidValueError(f"missing is {missing!r}; expected a finite {self.dtype} number")
        self.missing = None if missing is None else int(missing) if whole else float(missing)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("columns", "missing", "dtype", "split", "max_length", "keep")}

    def __repr__(self) -> str:
        return super().__repr__().replace(", version=1)", ")")  # which only a model gives it

    def _words(self, remembered: tuple[str, ...] | None) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*spelling.MISSING_VALUES, *(remembered or ())]))

    def _missing_numbers(self) -> list[float]:
        """The missing values that are numbers, such as -999, which a frame holds as such."""
        found = []
        for word in (self._missing_values or ()) if self.version != 1 else ():
            with contextlib.suppress(ValueError):
                found += [] if math.isnan(number := float(word)) else [number]
        return found

    def _write(self, cells: Any, column: str, out: np.ndarray) -> None:
        cells, words = decoded(cells), self._missing_values or ()
        if self.version != 1 and is_text(cells.type):
            cells = without(cells, words)
        read = (as_integers if self.dtype == "int64" else as_numbers)(cells, column, words)
        values, missing = np.ma.getdata(read), np.ma.getmaskarray(read) if self.dtype == "int64" else np.isnan(read)
        if listed := self._missing_numbers():
            missing = missing | np.isin(values, listed)
        with np.errstate(over="ignore"):
            values = values.astype(self.dtype)
        if missing.any():
            if self.missing is None:
                advice = f"Remove the row, or give a number to use, as in Numbers({column!r}, missing=0)."
                raise CellError(column, int(np.argmax(missing)), f"the value is missing. {advice}")
            values[missing] = self.missing
        if not (finite := np.isfinite(values)).all():
            row = int(np.argmin(finite))
            raise CellError(column, row, f"{shown(cells, row)} is not a finite {self.dtype} number")
        if (self._listed or self._is_looked_up) and (zeros := (values == 0) & ~missing).any():
            if self._is_looked_up:
                raise CellError(column, int(np.argmax(zeros)), f"the list {HOLDS_ZERO}")
            self._has_zeros = True
        out[:] = values


class Categories(Description):
    """A number for each known value: its place in a list, or what a dict gives it.

    Any other value gets the number `unknown`, and is an error without it. Values are compared as `Keys` compares them,
    and `None` stands for a missing one. The result is int64, or float32 if one of the numbers is a float.

    >>> graphc.io.Categories("answer", ["no", "yes"], unknown=2).encode(["yes", "maybe"]).tolist()
    [1, 2]
    """

    unknown: float | None = None
    _tables: dict[int, tuple[np.ndarray, np.ndarray]]  # what `_sorted` gives, for each way to read the values
    _listed_kinds = kinds.TEXT  # those of the known values

    @checked_keywords
    def __init__(
        self,
        column: str | Sequence[str],
        values: Sequence[Any] | Mapping[Any, float],
        *,
        unknown: float | None = None,
        version: int | None = None,
    ) -> None:
        super().__init__(column, version)
        if isinstance(values, str | bytes | set | frozenset) or not isinstance(values, Iterable):
            raise InvalidTypeError(f"values is {values!r:.80}; expected a list, or a dict from values to numbers")
        pairs = list(values.items()) if isinstance(values, Mapping) else [(v, k) for k, v in enumerate(values)]
        whole = all(isinstance(number, numbers.Integral) for _, number in [*pairs, (None, unknown or 0)])
        self.dtype = "int64" if whole else "float32"
        if not pairs or not all(_fits(number, self.dtype) for _, number in pairs):
            raise InvalidValueError(f"values is {values!r:.80}; expected at least one, each with a finite number")
        if unknown is not None and (isinstance(unknown, bool) or not _fits(unknown, self.dtype)):
            raise InvalidValueError(f"unknown is {unknown!r}; expected the number for other values, as {len(pairs)}")
        self.unknown = None if unknown is None else np.array(unknown, self.dtype).item()
        known = ["" if is_missing(value) else spelling.spelt(value) or "" for value, _ in pairs]
        given = np.array([number for _, number in pairs], self.dtype).tolist()
        self._listed_kinds = kinds.NUMBER
        if not all(_is_number(value) for (value, _), text in zip(pairs, known, strict=True) if text):
            self._listed_kinds = functools.reduce(
                operator.or_, (spelling.canonical(t, 0)[1] for t in known), kinds.TEXT
            )
        self._sorted(known, given, self._listed_kinds)
        self.values = dict(zip(known, given, strict=True))

    def _arguments(self) -> dict[str, Any]:
        return {"column": self.columns, "values": self.values, "unknown": self.unknown}

    def _remembered(self) -> dict[str, int]:
        return dict.fromkeys(self._names, self._listed_kinds)

    def _remember(self, held: dict[str, int]) -> None:
        self._listed_kinds = held.get(self._names[0], self._listed_kinds)

    def _resolved(
        self, tables: Sequence[Table], missing_values: Sequence[str] | None, model: Description | None
    ) -> Self:
        resolved = super()._resolved(tables, missing_values, model)
        resolved._listed, resolved._tables = False, {}
        return resolved

    def _unlisted(self, words: Sequence[str]) -> tuple[str, ...]:
        """A word that is one of the categories is no missing value."""
        return tuple(word for word in words if word not in self.values)

    def _keys_of(self, text: Any, words: tuple[str, ...], reading: int) -> tuple[np.ndarray, int]:
        keys = np.empty(len(text), np.int64)
        if self.version == 1:
            hashing.write_keys_of_version_1(text, "", keys)
            return keys, 0
        return keys, hashing.write_keys(text, "", keys, words, reading)

    def _sorted(self, known: Sequence[str], given: Sequence[float], reading: int) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the known values in order, and their numbers."""
        import pyarrow as pa

        keys, _ = self._keys_of(pa.array(known, pa.string()), (), reading)
        order = np.argsort(keys, kind="stable")
        keys, sorted_numbers = keys[order], np.array(given, self.dtype)[order]
        for k in np.flatnonzero((np.diff(keys) == 0) & (np.diff(sorted_numbers) != 0)):
            first, second = known[order[k]], known[order[k + 1]]
            raise InvalidValueError(f"values has {first!r} and {second!r}, which are one value, with two numbers")
        return keys, sorted_numbers

    def _write(self, cells: Any, column: str, out: np.ndarray) -> None:
        text, carrier = (as_text(cells, column), 0) if self.version == 1 else as_text_with_kinds(cells, column)
        reading = kinds.read_as(self._listed_kinds, carrier)
        if reading not in self._tables:
            try:
                self._tables[reading] = self._sorted(list(self.values), list(self.values.values()), reading)
            except InvalidValueError as error:
                raise CellError(column, None, f"it holds numbers, and as such {error.message}") from None
        known, given = self._tables[reading]
        keys, found = self._keys_of(text, self._unlisted(self._missing_values or ()), reading)
        places = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        out[:] = given[places]
        if (others := known[places] != keys).any():
            row = int(np.argmax(others))
            if self.unknown is None:
                raise CellError(column, row, self._refusal(str(text[row].as_py() or "").strip()))
            comparable = self._listed_kinds | (kinds.NUMBER if self._listed_kinds & kinds.CODE else 0)
            if not carrier & kinds.TEXT and found & ~comparable:
                raise CellError(column, row, f"{shown(text, row)} is of another kind than the categories are")
            out[others] = self.unknown

    def _refusal(self, value: str) -> str:
        words = self._missing_values or ()
        if value and (self.version == 1 or value not in words):
            known = ", ".join(map(repr, list(self.values)[:8])) + (", ..." if len(self.values) > 8 else "")
            advice = suggestion(value, self.values) or f" To accept others, pass unknown={len(self.values)}."
            return f"{value!r:.80} is not among the categories, which are {known}.{advice}"
        if self.version == 1 and (hidden := [known for known in self.values if known and known in words]):
            return f"the value is missing, or is {hidden[0]!r}, which counts as missing unless missing_values=[]"
        return "the value is missing. Remove the row, or put None among the categories."


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number) and not isinstance(value, bool | np.timedelta64)


def _fits(number: Any, dtype: str) -> bool:
    largest = 2**63 - 1 if dtype == "int64" else float(np.finfo(dtype).max)
    return isinstance(number, numbers.Real) and abs(number) <= largest and math.isfinite(number)  # type: ignore[operator]
