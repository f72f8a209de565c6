"""Batches from arrays in memory."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy.sparse

from graphc._calling.keyword_checks import checked_keywords
from graphc._running import seeds
from graphc.io._picking import picked_in_groups, picked_singly
from graphc.io._protocol import DataBatch, DataDesc, PartedIter, float_type, whole_number
from graphc.io._rows import copy_of_rows, picked, sliced
from graphc.ndarray import _frames
from graphc.ndarray._convert import as_store, existing_store, sparse_in_dtype, wrap
from graphc.ndarray._padded import PaddedArray, padded_like
from graphc.ndarray._parts import csr_from_frame, csr_from_scipy
from graphc.ndarray._values import as_numpy, copied, row_blocks
from graphc.runtime.errors import InvalidValueError, ShapeError, suggestion
from graphc.runtime.memory.store import Store
from graphc.runtime.rounding import ceil_div

_LAST_BATCH_MODES = ("pad", "keep", "discard", "roll_over")


class NDArrayIter(PartedIter):
    """Batches of the rows of graphc or NumPy arrays, SciPy matrices and pandas columns.

    `data` and `label` are each an array, a list of arrays, or a dict from input names to arrays. A graphc array is
    shared. Anything else is copied: SciPy's formats and sparse frames as csr, floats as `dtype`, dense integers as
    they are.

    `last_batch_handle` says what becomes of the rows that do not fill a batch: "pad" adds the epoch's first rows,
    "keep" makes a smaller batch, "discard" drops them, and "roll_over" starts the next epoch with them. With
    `num_parts > 1`, "pad" acts as "keep". A shuffled order depends on `graphc.random.seed` and the epoch alone.
    """

    _padded: Mapping[int, Any] = MappingProxyType({})  # the arrays of padded lists, by their place in a batch

    @checked_keywords
    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        *,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: Any = "float32",
    ) -> None:
        super().__init__(batch_size, num_parts, part_index)
        if last_batch_handle not in _LAST_BATCH_MODES:
            hint = suggestion(str(last_batch_handle), _LAST_BATCH_MODES)
            raise InvalidValueError(f"last_batch_handle is {last_batch_handle!r}; expected {_LAST_BATCH_MODES}.{hint}")
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        inputs, labels = _named(data, data_name), _named(label, label_name)
        if not inputs:
            raise InvalidValueError("data holds no array")
        if both := inputs.keys() & labels.keys():
            raise InvalidValueError(f"{both.pop()!r} names both data and a label")
        dtype = float_type(dtype)
        self._stores = {name: _stored(value, name, dtype) for name, value in (inputs | labels).items()}
        self._padded = {k: x for k, x in enumerate((inputs | labels).values()) if type(x) is PaddedArray}
        self.num_data = self._common_height()
        descriptions = [self._description(name, value, dtype) for name, value in (inputs | labels).items()]
        self.provide_data, self.provide_label = descriptions[: len(inputs)], descriptions[len(inputs) :]
        self._seed, self._epoch = seeds.current_seed(), 0

    def __len__(self) -> int:
        """The number of batches in this epoch."""
        if self.last_batch_handle in ("pad", "keep"):
            return ceil_div(self.num_data, self._round)
        return (self._carried() + self.num_data) // self._round

    def reset(self) -> None:
        self.set_epoch(self._epoch + (self._remaining is not None))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, counted from 0, with the order that it has in a run that never stopped."""
        super().reset()
        self._epoch = whole_number("epoch", epoch, 0)

    def _common_height(self) -> int:
        heights = {name: store.shape[0] if store.shape else None for name, store in self._stores.items()}
        first = next(iter(heights.values()))
        if first is None or len(set(heights.values())) > 1:
            shapes = ", ".join(f"{name} has shape {store.shape}" for name, store in self._stores.items())
            raise ShapeError(f"the arrays need the same number of rows: {shapes}")
        return first

    def _description(self, name: str, value: Any, float_dtype: str) -> DataDesc:
        store = self._stores[name]
        dtype = float_dtype if store.dtype.startswith("float") and not hasattr(value, "_store") else store.dtype
        return DataDesc(name, (self.batch_size, *store.shape[1:]), np.dtype(dtype).type, stype=store.stype)

    def _carried(self) -> int:
        """How many rows the earlier epochs left for this one."""
        return self._epoch * self.num_data % self._round if self.last_batch_handle == "roll_over" else 0

    def _permutation(self, epoch: int) -> np.ndarray:
        if not self.shuffle:
            return np.arange(self.num_data)
        return np.random.default_rng(seeds.derive(self._seed, "shuffle", epoch)).permutation(self.num_data)

    def _order(self) -> np.ndarray:
        """This epoch's rows, after those that were carried over."""
        carried = self._carried()
        first = self._epoch + -carried // max(self.num_data, 1)
        epochs = np.concatenate([self._permutation(epoch) for epoch in range(first, self._epoch + 1)])
        return epochs[len(epochs) - self.num_data - carried :]

    def _batches(self) -> Iterator[DataBatch]:
        return self._cut(copy_of_rows, picked_singly)

    def _borrowed(self) -> Iterator[DataBatch]:
        """The epoch without copies, for a caller that only reads each batch."""
        self._remaining = iter(())
        return self._cut(sliced, picked_in_groups)

    def _cut(
        self, rows_of: Callable[[Store, int, int], Store], pick: Callable[..., Iterator[list[Store]]]
    ) -> Iterator[DataBatch]:
        if self._common_height() != self.num_data:
            raise ShapeError(f"the arrays had {self.num_data} rows when the iterator was made, and no longer do")
        order, carried = self._order(), self._carried()
        pads = self.last_batch_handle == "pad" and self.num_parts == 1
        stores, split = list(self._stores.values()), len(self.provide_data)
        end = len(self) * self._round
        whole = min(end, len(order)) // self._round if self.shuffle else 0
        shuffled = pick(
            stores, order[: whole * self._round].reshape(whole, self.num_parts, self.batch_size)[:, self.part_index]
        )
        for first in range(0, end, self._round):
            start, stop = self._share(len(order) - first)
            start, stop = first + start, first + stop
            rows, pad = order[start:stop], self.batch_size - (stop - start) if pads else 0
            if pad:
                rows = np.concatenate([rows, np.resize(order[:pad], pad)])
            if first < whole * self._round:
                arrays = [wrap(store) for store in next(shuffled)]
            elif self.shuffle or pad or start < carried:
                arrays = [wrap(picked(store, rows)) for store in stores]
            else:
                # An executor holds on to its last batch's pattern, and a slice would keep all the data alive.
                cut = rows_of if first + self._round < end else copy_of_rows
                arrays = [wrap(cut(store, start - carried, stop - carried)) for store in stores]
            for k, source in self._padded.items():
                arrays[k] = padded_like(source, arrays[k], functools.partial(_rows_of, rows))
            yield DataBatch(arrays[:split], arrays[split:], pad, rows)


def _rows_of(rows: np.ndarray, array: Any) -> Any:
    return wrap(picked(array._store, rows))


def _named(value: Any, default: str) -> dict[str, Any]:
    """The arrays by name, in MXNet's order."""
    if value is None:
        return {}
    if isinstance(value, Mapping) and not scipy.sparse.issparse(value):  # SciPy's dok format is a dict
        return dict(value if isinstance(value, OrderedDict) else sorted(value.items()))
    if not isinstance(value, list | tuple) or not all(len(getattr(item, "shape", ())) for item in value):
        return {default: value}
    return {default: value[0]} if len(value) == 1 else {f"_{k}_{default}": item for k, item in enumerate(value)}


def _stored(value: Any, name: str, dtype: str) -> Store:
    if scipy.sparse.issparse(value):
        return csr_from_scipy(value, dtype)
    if _has_sparse_column(value):
        return _frame_as_csr(value, name, dtype)
    if (store := existing_store(value)) is not None:
        if store.layout != "table":
            return store
        values, rows = store.stored_rows()
        return Store("rows", store.shape, [values, rows], len(rows))
    values = as_numpy(value, name)
    if values.dtype.kind in "iub":
        return as_store(values, name)
    return Store("dense", values.shape, [copied(values, "float64" if _may_be_large_ids(values) else dtype, name)])


def _leaves_out_zeros(dtype: Any) -> bool:
    """Whether this is the dtype of a sparse pandas column whose unstored values are 0, and not NaN or NA."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, int | float | np.number | np.bool_) and fill == 0


def _has_sparse_column(value: Any) -> bool:
    return _frames.is_pandas(value) and value.ndim == 2 and any(map(_leaves_out_zeros, value.dtypes))


def _frame_as_csr(frame: Any, name: str, dtype: str) -> Store:
    import pandas  # noqa: PLC0415 - optional

    frame = frame.copy(deep=False)
    for k, (label, column) in enumerate(list(frame.items())):
        if not _leaves_out_zeros(column.dtype):
            values = as_numpy(column, f"{name}[{label!r}]")
            frame.isetitem(k, pandas.arrays.SparseArray(values, fill_value=values.dtype.type(0)))
    store = csr_from_frame(frame, "float64")
    return store if _may_be_large_ids(store.read()[0]) else sparse_in_dtype(store, dtype, name)


def _may_be_large_ids(values: np.ndarray) -> bool:
    """Whether float32 would turn a whole number into its neighbour. Only the model knows if that matters."""
    if values.dtype.itemsize < 8 or not values.ndim:
        return False
    for block in row_blocks(values.shape):
        large = values[block][np.abs(values[block]) > 2**24]
        large = large[np.abs(large) < 2**63]
        if ((large == np.trunc(large)) & (large != large.astype(np.float32))).any():
            return True
    return False
