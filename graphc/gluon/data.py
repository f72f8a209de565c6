"""Examples by number, and batches of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from graphc import ndarray as nd
from graphc._running import seeds
from graphc.ndarray._convert import as_store, wrap
from graphc.ndarray._padded import PaddedArray, moved
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.rounding import ceil_div

__all__ = ["ArrayDataset", "DataLoader", "Dataset"]


class Dataset:
    """A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: int) -> Any:
        raise InvalidTypeError(f"{type(self).__name__} has to define __getitem__")

    def __len__(self) -> int:
        raise InvalidTypeError(f"{type(self).__name__} has to define __len__")

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self)))

    def transform(self, fn: Callable[..., Any]) -> Dataset:
        """The examples after `fn`, which gets an example's parts as its arguments when the example is read."""
        return _Transformed(self, fn)

    def transform_first(self, fn: Callable[[Any], Any]) -> Dataset:
        """As `transform`, for the first part of each example alone."""
        return self.transform(lambda first, *rest: (fn(first), *rest) if rest else fn(first))


class _Transformed(Dataset):
    def __init__(self, source: Dataset, fn: Callable[..., Any]) -> None:
        self._source, self._fn = source, fn

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Any:
        example = self._source[index]
        return self._fn(*example) if isinstance(example, tuple) else self._fn(example)


class ArrayDataset(Dataset):
    """Example `k` is row `k` of each array. Sparse matrices stay csr."""

    def __init__(self, *arrays: Any) -> None:
        self._arrays = [wrap(as_store(x)) if scipy.sparse.issparse(x) or hasattr(x, "iloc") else x for x in arrays]
        if len(lengths := {len(x) for x in self._arrays}) != 1:
            raise ShapeError(f"ArrayDataset needs arrays of one length; got lengths {sorted(lengths)}")

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: int) -> Any:
        parts = [x[index].asscalar() if isinstance(x, nd.NDArray) and x.ndim == 1 else x[index] for x in self._arrays]
        return tuple(parts) if len(parts) > 1 else parts[0]

    def _batch(self, rows: np.ndarray) -> Any:
        parts = [
            moved(x, lambda array: wrap(as_store(array[rows])))
            if isinstance(x, np.ndarray | nd.NDArray)
            else _stacked([x[k] for k in rows])
            for x in self._arrays
        ]
        return parts if len(parts) > 1 else parts[0]


def _stacked(examples: Sequence[Any]) -> Any:
    first = examples[0]
    if isinstance(first, tuple):
        return [_stacked(parts) for parts in zip(*examples, strict=True)]
    if isinstance(first, nd.sparse.CSRNDArray):
        return wrap(as_store(scipy.sparse.vstack([x.asscipy() for x in examples], "csr")))
    if isinstance(first, PaddedArray) and first.ndim:
        return nd.stack(*examples)
    values = [x.asnumpy() if isinstance(x, nd.NDArray) else x for x in examples]
    return wrap(as_store(np.stack(values) if hasattr(first, "dtype") else values, "the batch"))


class DataLoader:
    """Batches of a dataset, as arrays. They are made in the calling thread, whatever `num_workers` says.

    A short last batch is kept, discarded, or rolled over into the next pass. Shuffling follows `graphc.random.seed`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        if batch_sampler is not None:
            if batch_size is not None or shuffle or sampler is not None or last_batch is not None:
                raise InvalidValueError("batch_sampler takes the place of batch_size, shuffle, sampler and last_batch")
        elif not isinstance(batch_size, int | np.integer) or batch_size < 1:
            raise InvalidValueError(f"batch_size is {batch_size!r}; expected a positive integer")
        if shuffle and sampler is not None:
            raise InvalidValueError("sampler gives the order, so shuffle cannot be True")
        if last_batch not in (None, "keep", "discard", "rollover"):
            raise InvalidValueError(f"last_batch is {last_batch!r}; expected 'keep', 'discard' or 'rollover'")
        self._dataset, self._size, self._shuffle, self._last = dataset, batch_size or 1, shuffle, last_batch or "keep"
        self._sampler, self._batch_sampler, self._batchify = sampler, batch_sampler, batchify_fn
        self._left = np.zeros(0, "int64")

    def __len__(self) -> int:
        if self._batch_sampler is not None:
            return len(self._batch_sampler)
        count = len(self._left) + len(self._dataset if self._sampler is None else self._sampler)
        return ceil_div(count, self._size) if self._last == "keep" else count // self._size

    def _rows(self) -> Iterable[Any]:
        if self._batch_sampler is not None:
            return self._batch_sampler
        order = np.arange(len(self._dataset)) if self._sampler is None else np.fromiter(self._sampler, "int64")
        if self._shuffle:
            np.random.default_rng(seeds.next_seed()).shuffle(order)
        order = np.concatenate([self._left, order])
        end = len(order) if self._last == "keep" else len(order) - len(order) % self._size
        if self._last == "rollover":
            self._left = order[end:]
        return (order[start : start + self._size] for start in range(0, end, self._size))

    def __iter__(self) -> Iterator[Any]:
        dataset = self._dataset
        whole = self._batchify is None and type(dataset).__getitem__ is ArrayDataset.__getitem__
        for rows in self._rows():
            if whole:
                yield dataset._batch(np.asarray(rows))
            else:
                yield (self._batchify or _stacked)([dataset[int(k)] for k in rows])
