"""What a module knows of its inputs from their columns: how raw values become them, and which are padded or keys."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from graphc.io import Categories, DataDesc, FrameIter, Keys, Numbers
from graphc.io._frames import kinds
from graphc.io._frames.description import Description
from graphc.io._frames.frames import is_frame, is_series
from graphc.io._frames.requests import RequestEncoder
from graphc.io._frames.saved import SavedColumns
from graphc.io._frames.sources import is_files
from graphc.io._prefetching import unwrapped
from graphc.module import _inputs
from graphc.module._inputs import Batch
from graphc.module._roles import Roles
from graphc.ndarray._convert import wrap
from graphc.ndarray._padded import PaddedArray, hides_padding, is_padded, require_no_zero
from graphc.runtime.errors import InvalidValueError

_SMALL = 2**32  # one key in two thousand million is nearer to zero


def of(batches: Any) -> SavedColumns | None:
    source = unwrapped(batches)
    return source._encoder.current if isinstance(source, FrameIter) else None


class Inputs:
    """All the names here are the graph's, which for a single input or label need not be the iterator's."""

    _compared: tuple[SavedColumns, ...] = ()  # its own columns and an iterator's, which were found to give the same ids

    def __init__(self, roles: Roles) -> None:
        self.roles = roles
        self.columns: SavedColumns | None = None
        self.padded: set[str] = set()
        self._looked_up: set[str] = set()  # those of them that a table is read by
        self.integers: set[str] = set()  # the data that is described as int64 numbers
        self.described: dict[str, Description] = {}  # by `columns`
        self.expected: dict[str, Description] = {}  # by the iterator that was bound to
        self._keys: list[str] = []  # the data that holds 64-bit keys
        self.renumbered: list[str] = []  # the data that holds small ids in place of the column of its name
        self._requests: RequestEncoder | None = None

    def use(self, columns: SavedColumns | None) -> None:
        self.columns, self.described, self._requests = columns, {} if columns is None else self.named(columns), None
        self._keys = [
            name for name, column in self.described.items() if isinstance(column, Keys) and not column.buckets
        ]
        self.renumbered = [name for name, column in self._for_prediction().items() if _renumbers(name, column)]
        self._learn(self.described)

    def named(self, columns: SavedColumns) -> dict[str, Description]:
        data = [name for name in self.roles.data_names if name not in self.roles.loss_inputs]
        return _renamed(columns.columns, data) | _renamed(columns.labels, self.roles.label_names)

    def columns_of(self, names: Collection[str]) -> SavedColumns | None:
        """The columns of just those inputs, under the graph's names for them."""
        own = {name: column for name, column in self.described.items() if name in names}
        labels = {name: own.pop(name) for name in self.roles.label_names if name in own}
        return SavedColumns(own, labels, self.columns.options) if self.columns and own else None

    def take_padding(self, whole: Inputs) -> None:
        """Know of the inputs what the model that this one is a part of does."""
        self.integers |= whole.integers
        self._pad(self.padded | whole.padded.intersection(self.roles.arguments.names))

    @property
    def encoded(self) -> set[str]:
        """The inputs that are known to be made by a description, which pads its lists with 0."""
        return self.padded | self.described.keys()

    def _learn(self, described: Mapping[str, Description]) -> None:
        integers = {
            name for name, column in described.items() if isinstance(column, Numbers) and column.dtype == "int64"
        }
        self.integers |= integers.intersection(self.roles.data_names)
        self._pad({*(self.padded - described.keys()), *(name for name, column in described.items() if column._pads)})
        for name in self._looked_up & described.keys() if self.padded else ():
            described[name]._is_looked_up = True

    def _pad(self, padded: set[str]) -> None:
        if padded != self.padded:
            self.padded, self._looked_up = padded, self.roles.skip_padding(padded)

    def expect(self, inputs: Mapping[str, DataDesc]) -> None:
        """Take note of the inputs that are being bound."""
        described = self.expected = {}
        for name, bound in inputs.items():
            if bound._encoder is not None:
                bound._encoder.follow(self.columns)
                described[name] = bound._encoder.current.descriptions[bound.name]
            if (own := self.described.get(name)) is not None and own._listed is None and None in bound.shape:
                own._listed = True  # which version 1 did not save
        self._learn(described)

    def provided(self, data: Any) -> tuple[list[DataDesc], list[DataDesc]]:
        """The inputs of an iterator, which from now on makes this model's keys."""
        for encoder in {given._encoder for group in _inputs.provided(data) for given in group} - {None}:
            encoder.follow(self.columns)
        inputs, labels = _inputs.provided(data)
        return [self._of_any_width(given, len(inputs) == 1) for given in inputs], labels

    def _of_any_width(self, given: DataDesc, is_alone: bool) -> DataDesc:
        """An array of lists is as wide as its longest, and the next may be wider."""
        own = self.described.get(self.roles.data_names[0] if is_alone else given.name)
        if own is None or own.max_length or len(given.shape) != 2 or given._encoder or not isinstance(own.columns, str):
            return given
        listed = own._listed or own.split or (own._listed is None and given.shape[1] != 1)
        return DataDesc(given.name, (given.shape[0], None), given.dtype, stype=given.stype) if listed else given

    def checked(self, batch: Batch, is_train: bool) -> Batch:
        """The batch with plain arrays, once it is known to hold this model's keys."""
        if (source := batch.source) is None:
            for name in self._keys:
                if name in batch.data:
                    _require_keys(name, batch.data[name], self.described[name])
        elif self.columns is None:
            if is_train and all(map(operator.is_, source.data, source._made)):
                self.use(source._columns)
        elif source._columns is not self.columns:
            if self._compared != (self.columns, source._columns):
                self.columns.require_same_ids(source._columns)
                self._compared = self.columns, source._columns
            self.columns.require_agreement(source._columns)
        else:
            self._requests = None  # the columns may have met other kinds of values
        if PaddedArray not in map(type, (*batch.data.values(), *batch.labels.values())):
            return batch
        arrays = batch.data | batch.labels
        for name in filter(lambda name: hides_padding(arrays[name]), arrays):
            self.roles.allow_hidden_padding(name)
        self._pad(self.padded | {name for name in arrays.keys() - self.described if is_padded(arrays[name])})
        for name in self._looked_up & (arrays.keys() - self.described):
            require_no_zero(arrays[name], name)
        plain = {name: wrap(x._store) if type(x) is PaddedArray else x for name, x in arrays.items()}
        return batch._replace(data={n: plain[n] for n in batch.data}, labels={n: plain[n] for n in batch.labels})

    def _for_prediction(self) -> dict[str, Description]:
        needed = set(self.roles.data_names) - self.roles.loss_inputs
        return {name: column for name, column in self.described.items() if name in needed}

    def is_raw(self, data: Any) -> bool:
        """Whether the data holds the columns' values, and not the graph's inputs."""
        if self.columns is None or not (is_files(data) or is_frame(data)):
            return False
        inputs = {*self.roles.data_names, *self.columns.columns}
        columns = {name.split(".")[0] for column in self._for_prediction().values() for name in column._names}
        if is_series(data):
            return data.name in columns or data.name not in inputs
        if not isinstance(data, Mapping) or not data.keys() <= inputs:
            return True
        if not data.keys() >= columns:
            return False
        if not all(map(_is_array_of_numbers, data.values())):
            return True
        for name in filter(lambda name: self._reads_two_ways(name, data.get(name)), self.renumbered):
            raise InvalidValueError(
                f"{name!r} names both a column and an input, so its array may hold raw values or the ids that "
                f"{self.described[name]!r:.80} gives. Pass raw values in lists or a frame, and ids as a graphc array."
            )
        return False

    def _reads_two_ways(self, name: str, value: Any) -> bool:
        column = self.described[name]
        return value is not None and not hasattr(value, "_store") and bool(column._remembered()[name] & kinds.NUMBER)

    def request(self, data: Any) -> dict[str, np.ndarray] | None:
        """The inputs for a few rows of raw values in Python's own types, or None for other data."""
        if type(data) is not dict and type(data) is not list:
            return None
        if (requests := self._requests) is None:
            requests = self._requests = RequestEncoder(self._for_prediction())
        return requests(data)

    def iterator(self, source: Any, batch_size: int) -> FrameIter:
        assert self.columns is not None
        return FrameIter(source, self._for_prediction(), None, batch_size, **dataclasses.asdict(self.columns.options))

    def labelled(self, source: Any, batch_size: int) -> FrameIter:
        assert self.columns is not None
        if not self.columns.labels and self.roles.label_names:
            raise InvalidValueError(
                "the model does not know its label's column. Pass FrameIter(source, model.columns, label=...)."
            )
        options = dataclasses.asdict(self.columns.options)
        return FrameIter(source, self.columns.columns, self.columns.labels, batch_size, **options)


def _renamed(described: Mapping[str, Description], names: list[str]) -> dict[str, Description]:
    return dict(zip(names, described.values(), strict=True) if len(described) == len(names) == 1 else described)


def _renumbers(name: str, column: Description) -> bool:
    if column._names != [name]:
        return False
    if isinstance(column, Categories):
        return column.version != 1 and any(text != str(number) for text, number in column.values.items())
    return isinstance(column, Keys) and bool(column.buckets)


def _is_array_of_numbers(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype.kind in "biuf"
    return not is_series(value) and bool(getattr(value, "shape", ()))


def _require_keys(name: str, array: Any, description: Description) -> None:
    """A raw id in place of its key would find no row, and be scored as unknown."""
    store = getattr(array, "_store", None)
    if store is not None and store.layout != "dense":
        return
    keys = np.asarray(array) if store is None else store.read()[0]
    if keys.dtype.kind not in "iuf" or not keys.size or abs(keys.item(0)) >= _SMALL:
        return
    if max(keys.max().item(), -keys.min().item()) < _SMALL and (keys.any() or keys.ndim == 1):
        raise InvalidValueError(
            f"{name!r} takes the 64-bit keys of {description!r}, and the array holds only small numbers. Pass raw "
            "values in a frame or in lists under their columns' names, or make keys with model.columns[...].encode()."
        )
