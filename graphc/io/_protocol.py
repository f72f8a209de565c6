"""What passes between an iterator and a `Module`."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """One input of an iterator. It unpacks as `(name, shape)`; the shape's first axis is the batch.

    Any other axis may be None, if its length changes from batch to batch.
    """

    dtype: Any
    layout: str
    stype: str | None
    _encoder: Any = None  # that of the FrameIter which makes the input

    def __new__(
        cls, name: str, shape: Sequence[Any], dtype: Any = np.float32, layout: str = "NCHW", stype: str | None = None
    ) -> Self:
        description = super().__new__(cls, name, tuple(shape))
        description.dtype, description.layout, description.stype = dtype, layout, stype
        return description

    def __repr__(self) -> str:
        storage = f", stype={self.stype!r}" if self.stype else ""
        return f"DataDesc({self.name!r}, {self.shape}, {np.dtype(self.dtype).name!r}{storage})"


class DataBatch:
    """Lists of data and label arrays. The last `pad` rows only fill the batch, and count in no metric or prediction."""

    _columns: Any = None  # those by which a FrameIter made the arrays
    _made: Sequence[Any] = ()  # and those arrays, for which the user may put others

    def __init__(
        self,
        data: Sequence[Any],
        label: Sequence[Any] | None = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Sequence[Any] | None = None,
        provide_label: Sequence[Any] | None = None,
    ) -> None:
        if not isinstance(data, (list, tuple)) or not (label is None or isinstance(label, (list, tuple))):
            raise InvalidTypeError("a DataBatch takes lists of arrays, as in DataBatch([x], [y])")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __repr__(self) -> str:
        data, label = ([np.shape(array) for array in arrays or ()] for arrays in (self.data, self.label))
        return f"DataBatch(data shapes {data}, label shapes {label}, pad {self.pad})"


class DataIter:
    """The base of iterators.

    A subclass has `provide_data` and `provide_label`, lists of `DataDesc`, and defines `reset`. It then defines
    either `next`, which returns a `DataBatch` or raises `StopIteration`, or `iter_next`, `getdata` and `getlabel`.
    """

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Start the next epoch."""

    def next(self) -> DataBatch:
        """The next batch of this epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        raise UnsupportedError(f"{type(self).__name__} has to define next(), or iter_next() and getdata()")

    def getdata(self) -> Sequence[Any]:
        """The current batch's data."""
        raise UnsupportedError(f"{type(self).__name__} has to define next(), or iter_next() and getdata()")

    def getlabel(self) -> Sequence[Any] | None:
        """The current batch's labels."""
        return None

    def getpad(self) -> int | None:
        """How many of the current batch's last rows are padding."""
        return None

    def getindex(self) -> Any:
        """The row numbers of the current batch, if the iterator has them."""
        return None


class PartedIter(DataIter):
    """An iterator over one of `num_parts` parts, whose batches come from a generator that `reset` starts again.

    Rows are dealt in rounds of `batch_size * num_parts`, of which part i has the i-th `batch_size`.
    """

    def __init__(self, batch_size: int, num_parts: int, part_index: int) -> None:
        super().__init__(whole_number("batch_size", batch_size, 1))
        self.num_parts = whole_number("num_parts", num_parts, 1)
        self.part_index = whole_number("part_index", part_index, 0)
        if part_index >= num_parts:
            raise InvalidValueError(f"part_index is {part_index}; it must be below num_parts, {num_parts}")
        self._round = self.batch_size * self.num_parts
        self._remaining: Any = None
        self._current = DataBatch([])

    def _batches(self) -> Any:
        raise NotImplementedError

    def _share(self, rows: int) -> tuple[int, int]:
        """Where this part starts and stops in a round of `rows` rows."""
        start = self.part_index * self.batch_size
        return min(start, rows), min(start + self.batch_size, rows)

    def reset(self) -> None:
        self._remaining = None

    def next(self) -> DataBatch:
        if self._remaining is None:
            self._remaining = self._batches()
        self._current = next(self._remaining)
        return self._current

    def iter_next(self) -> bool:
        return next(self, None) is not None

    def getdata(self) -> Sequence[Any]:
        return self._current.data

    def getlabel(self) -> Sequence[Any] | None:
        return self._current.label

    def getpad(self) -> int | None:
        return self._current.pad


def whole_number(name: str, value: Any, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise InvalidValueError(f"{name} is {value!r}; expected a whole number, at least {least}")
    return int(value)


def texts(name: str, given: Any) -> list[str]:
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(value, str) for value in values):
        raise InvalidTypeError(f"{name} is {given!r:.80}; expected a list of strings")
    return list(map(str, values))


def float_type(dtype: Any) -> str:
    for name in ("float32", "float64"):
        if dtype is not None and dtype in (name, np.dtype(name), getattr(np, name)):
            return name
    raise InvalidValueError(f"dtype is {dtype!r}; expected 'float32' or 'float64'")
