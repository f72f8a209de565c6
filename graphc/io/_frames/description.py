"""What all descriptions of an input share: their columns, and what they remember of the table that they first read."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from graphc.io._frames import hashing, kinds, lists
from graphc.io._frames.cells import CellError, holds_integers, holds_lists, without
from graphc.io._frames.frames import frame_of, is_frame, is_series
from graphc.io._frames.records import is_list, is_missing
from graphc.io._frames.spelling import MISSING_VALUES
from graphc.io._frames.tables import Cells, Table, blaming
from graphc.io._protocol import texts, whole_number
from graphc.ndarray._convert import wrap
from graphc.ndarray._padded import padded_array
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.memory.store import Store

_LONGEST_LIST = 1 << 20


class Description:
    """One input of a model, made from one column or from a list of them.

    The user's own never changes. An iterator reads with a copy, in which `_resolved` has decided all that was left
    open, and a model keeps that copy.
    """

    dtype: str
    split: str | None = None
    max_length: int | None = None
    keep: str | None = None
    version: int | None = 1  # which is that of a pickle that states none
    _listed: bool | None = None  # whether the column holds lists
    _is_looked_up = False  # a model reads a table by those lists, and so takes a 0 in them for padding
    _has_zeros = False  # this copy has read a list with the number 0 as an item
    _missing_values: tuple[str, ...] | None = None
    _known: Mapping[str, int] = MappingProxyType({})  # each column's kinds, which later values are held to
    _integers: frozenset[str] = frozenset()  # the columns whose type says so, before any value is read
    _found: dict[str, int] | None = None  # and those of the values that this copy has read

    def __init__(self, columns: str | Sequence[str], version: int | None) -> None:
        self.columns = columns if isinstance(columns, str) else texts("columns", columns)
        self._names = [self.columns] if isinstance(self.columns, str) else self.columns
        if not self._names:
            raise InvalidValueError(f"{type(self).__name__} needs at least one column")
        if version is not None and whole_number("version", version, 1) > hashing.VERSION:
            raise InvalidValueError(f"version is {version}, and the hash has the versions 1 to {hashing.VERSION}")
        self.version = None if version is None else int(version)

    def _take_list_options(self, split: str | None, max_length: int | None, keep: str | None) -> None:
        self.split, self.keep = split, keep
        self.max_length = None if max_length is None else whole_number("max_length", max_length, 1)
        if (self.max_length or 0) > _LONGEST_LIST:
            raise InvalidValueError(f"max_length is {max_length}, and the limit is {_LONGEST_LIST:,}")
        if split is not None and not (isinstance(split, str) and split):
            raise InvalidValueError(f"split is {split!r}; expected a string that is not empty")
        if keep is not None and (keep not in ("first", "last") or max_length is None):
            raise InvalidValueError(f"keep is {keep!r}; expected 'first' or 'last', together with max_length")
        if (split or max_length) and not isinstance(self.columns, str):
            example = f"{type(self).__name__}({self._names[0]!r}, ...)"
            raise InvalidValueError(f"split and max_length are for one column, as in {example}")

    def _arguments(self) -> dict[str, Any]:
        """What makes this description again, apart from its version."""
        raise NotImplementedError

    def __repr__(self) -> str:
        columns, *options = self._arguments().items()
        given = "".join(f", {name}={value!r}" for name, value in options if value is not None)
        return f"{type(self).__name__}({columns[1]!r}{given}{', version=1' * (self.version == 1)})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __hash__(self) -> int:
        return hash(tuple(self._names))

    def encode(self, values: Any) -> Any:
        """The array that a `FrameIter` gives for these values, which are one for each row, or a frame with the columns.

        >>> graphc.io.Numbers("dwell").encode([[0.75, 0.25], [1]]).tolist()
        [[0.75, 0.25], [1.0, 0.0]]
        """
        import pyarrow as pa

        if is_series(values) or not is_frame(values):
            if not is_list(values) or len(self._names) > 1:
                expected = "a list of values" if len(self._names) == 1 else f"a frame or a dict with {self._names}"
                raise InvalidTypeError(f"encode got {values!r:.80}; expected {expected}")
            values = {self._names[0]: values}
        elif is_record(values, [self]):
            values = [values]
        table = frame_of(values, list(dict.fromkeys(self._names)))
        resolved = self._resolved([table], None, None)
        parts = [arrays[0] for arrays in converted(table, table.blocks(), [resolved])]
        parts = parts or [resolved._read({name: pa.nulls(0) for name in self._names}, table)]
        return resolved._array(joined(parts))

    def _remembered(self) -> dict[str, int]:
        return {name: kinds.joined(self._known.get(name, 0), (self._found or {}).get(name, 0)) for name in self._names}

    def _remember(self, held: dict[str, int]) -> None:
        self._known = held

    def _resolved(
        self, tables: Sequence[Table], missing_values: Sequence[str] | None, model: Description | None
    ) -> Self:
        """A copy that reads those tables as `model` read its own, if there is one, and else as this one did."""
        past = self if model is None or type(model) is not type(self) else model
        if self.version is not None and past.version not in (None, self.version):
            raise InvalidValueError(
                f"{self!r} has version {self.version} of the hash, and the model was trained with version "
                f"{past.version}. Leave version= out, or use the description in the model's columns."
            )
        resolved, held = copy.copy(self), past._remembered()
        resolved.version = self.version or past.version or hashing.VERSION
        renamed = len(self._names) == len(held) == 1
        resolved._known = {name: held.get(past._names[0] if renamed else name, 0) for name in self._names}
        resolved._found, resolved._listed = {}, self._holds_lists(tables, past._listed)
        resolved._missing_values = (
            self._words(past._missing_values) if missing_values is None else tuple(missing_values)
        )
        resolved._integers = frozenset(
            name
            for table in tables
            for name in self._names
            if name in table.types and holds_integers(table.types[name])
        )
        resolved._is_looked_up, resolved._has_zeros = past._is_looked_up, False
        return resolved

    def _words(self, remembered: tuple[str, ...] | None) -> tuple[str, ...]:
        """The missing values, where the iterator names none."""
        return MISSING_VALUES if remembered is None else remembered

    def _holds_lists(self, tables: Sequence[Table], remembered: bool | None) -> bool:
        if not isinstance(self.columns, str):
            return False
        if remembered is None:
            remembered = any(holds_lists(table.types[self.columns]) for table in tables if self.columns in table.types)
        return bool(remembered or self.split or self.max_length)

    @property
    def _row_shape(self) -> tuple[int | None, ...]:
        """The shape after the batch axis. None is a length that changes."""
        return (self.max_length,) if self._listed else () if isinstance(self.columns, str) else (len(self._names),)

    @property
    def _pads(self) -> bool:
        """Whether a 0 in the input is padding. In version 1 a model reads it like any id."""
        return bool(self._listed) and self.version != 1

    def _read(self, cells: Cells, table: Table) -> Any:
        """A block's rows: a NumPy array, or Arrow's lists of numbers."""
        if self.version == 1 and table.is_text:
            cells = {name: without(cells[name], self._missing_values or ()) for name in self._names}
        if self._listed:
            found = self._read_lists(cells[self._names[0]], self._names[0])
            return (found.cut(self.max_length, self.keep, self._names[0]) if self.max_length else found).in_arrow()
        out = np.empty((len(cells[self._names[0]]), len(self._names)), self.dtype)
        for k, name in enumerate(self._names):
            self._write(cells[name], name, out[:, k])
        return out[:, 0] if isinstance(self.columns, str) else out

    def _read_lists(self, cells: Any, column: str) -> lists.Lists:
        return self._items_read(lists.lists_of(cells, column, self.split, self._missing_values or ()), column)

    def _items_read(self, found: lists.Lists, column: str) -> lists.Lists:
        out = np.empty(len(found.items), self.dtype)
        try:
            self._write(found.items, column, out)
        except CellError as error:
            row = None if error.row is None else int(found.rows()[error.row])
            raise CellError(column, row, error.problem) from None
        return found._replace(items=out)

    def _write(self, cells: Any, column: str, out: np.ndarray) -> None:
        raise NotImplementedError

    def _array(self, rows: Any) -> Any:
        """Some of the rows that `_read` gave, as a batch's array."""
        if not self._listed:
            return wrap(Store("dense", rows.shape, [rows]))
        values, items = lists.padded(rows, self.max_length, int(self._pads))  # a maximum needs at least one item
        store = Store("dense", values.shape, [values])
        if not self._pads:
            return wrap(store)
        holds_zero = self._has_zeros and np.count_nonzero(values) < np.count_nonzero(items)
        return padded_array(store, items.astype(self.dtype) if holds_zero else None)


def converted(table: Table, blocks: Iterator[Cells], descriptions: Sequence[Description]) -> Iterator[list[Any]]:
    """What each description reads from each block."""
    before = 0
    for block in blocks:
        with blaming(table.name, before):
            arrays = [description._read(block, table) for description in descriptions]
        before += len(arrays[0])
        yield arrays


def joined(parts: Sequence[Any]) -> Any:
    """What one description has read from several blocks."""
    import pyarrow as pa

    if len(parts) == 1:
        return parts[0]
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)


def is_record(source: Any, descriptions: Sequence[Description]) -> bool:
    """Whether the source is a dict with the values of one row, and not with a list for each column."""
    if not isinstance(source, Mapping):
        return False
    given = [
        (column, source.get(name, source.get(name.split(".")[0], ())))
        for column in descriptions
        for name in column._names
    ]
    if not all(is_list(value) for _, value in given):
        return True
    if not all(
        (column._listed or column.max_length) and not column.split and type(value) is list for column, value in given
    ):
        return False
    return any(not value or not all(map(_is_cell_of_lists, value)) for _, value in given)


def _is_cell_of_lists(value: Any) -> bool:
    return is_list(value) or is_missing(value) or lists.is_printed(value)
