"""LIBSVM files, streamed in batches or loaded whole."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc._files.access import PathLike, file_name, naming
from graphc._keywords import checked_keywords
from graphc.io._parser import Parser
from graphc.io._protocol import DataBatch, DataDesc, PartedIter, float_type, whole_number
from graphc.io._rows import joined, picked, sliced
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import ShapeError
from graphc.runtime.store import Store

Block = Sequence[Store]  # features and labels


@checked_keywords
def load_libsvm(
    path: PathLike, num_features: int | None = None, *, binary_labels: bool = False, dtype: Any = "float32"
) -> tuple[Any, Any]:
    """A whole LIBSVM file, as a `CSRNDArray` and a vector of labels.

    Column numbers are kept as written, and `num_features` defaults to the largest one plus 1.
    `binary_labels=True` turns a label of -1 into 0.
    """
    width = None if num_features is None else whole_number("num_features", num_features, 0)
    dtype = float_type(dtype)
    empty = Store.zeros("csr", (0, width or 0), dtype), Store.zeros("dense", (0,), dtype)
    features, labels = _joined([empty, *_blocks(_files(path), width, dtype, binary_labels)])
    return wrap(features), wrap(labels)


class LibSVMIter(PartedIter):
    """Batches of csr features and dense labels from a LIBSVM file, which is read again in every epoch.

    `data_shape` is `(number of columns,)`; column numbers are kept as written. `binary_labels=True` turns a label
    of -1 into 0. The last batch is padded with the first rows, unless `round_batch=False` or `num_parts > 1`.
    """

    @checked_keywords
    def __init__(
        self,
        data_libsvm: PathLike,
        data_shape: Sequence[int] | int,
        batch_size: int,
        *,
        binary_labels: bool = False,
        round_batch: bool = True,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
    ) -> None:
        super().__init__(batch_size, num_parts, part_index)
        if np.size(data_shape) != 1:
            raise ShapeError(f"data_shape is {data_shape}; expected (number of columns,), without the batch")
        self._width = whole_number("the number of columns in data_shape", np.ravel(data_shape).item(), 1)
        self._paths, self._dtype, self._binary_labels = _files(data_libsvm), float_type(dtype), binary_labels
        self._pads = round_batch and num_parts == 1
        kind = np.dtype(self._dtype).type
        self.provide_data = [DataDesc(data_name, (self.batch_size, self._width), kind, stype="csr")]
        self.provide_label = [DataDesc(label_name, (self.batch_size,), kind, stype="default")]

    def _batches(self) -> Iterator[DataBatch]:
        first = None
        for block in _regrouped(_blocks(self._paths, self._width, self._dtype, self._binary_labels), self._round):
            rows = block[0].shape[0]
            pad = self.batch_size - rows if self._pads else 0
            if first is None:
                first = [picked(store, np.arange(min(rows, self.batch_size))) for store in block]
            if pad:
                block = _joined([block, [picked(store, np.arange(pad) % store.shape[0]) for store in first]])
            elif self.num_parts > 1:
                block = _sliced(block, *self._share(rows))
            yield DataBatch([wrap(block[0])], [wrap(block[1])], pad)


def _files(path: PathLike) -> list[str]:
    """The file, or a folder's files in order of name, without hidden ones and markers such as _SUCCESS."""
    name = file_name(path)
    with naming("read", name):
        os.stat(name)
        if not os.path.isdir(name):
            return [name]
        return [os.path.join(name, entry) for entry in sorted(os.listdir(name)) if not entry.startswith((".", "_"))]


def _blocks(paths: Sequence[str], width: int | None, dtype: str, binary_labels: bool) -> Iterator[Block]:
    return itertools.chain.from_iterable(Parser(path, width, dtype, binary_labels).blocks() for path in paths)


def _sliced(block: Block, start: int, stop: int) -> Block:
    return [sliced(store, start, stop) for store in block]


def _joined(blocks: Sequence[Block]) -> Block:
    return [joined(stores) for stores in zip(*blocks, strict=True)]


def _regrouped(blocks: Iterator[Block], size: int) -> Iterator[Block]:
    """The same rows in blocks of `size`, and then what is left."""
    waiting: list[Block] = []
    missing = size
    for block in blocks:
        start, rows = 0, block[0].shape[0]
        while rows - start >= missing:
            yield _joined([*waiting, _sliced(block, start, start + missing)])
            start, waiting, missing = start + missing, [], size
        if start < rows:
            waiting.append(_sliced(block, start, rows))
            missing -= rows - start
    if waiting:
        yield _joined(waiting)
