"""LIBSVM files, streamed in batches or loaded whole."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._disk.access import PathLike, file_name, naming
from graphc.io._parser import Options, Parser
from graphc.io._protocol import DataBatch, DataDesc, PartedIter, float_type, whole_number
from graphc.io._rows import joined, picked, sliced
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import InvalidValueError, ShapeError, user_location
from graphc.runtime.memory.store import Store

Block = Sequence[Store]  # features, labels, and then the weights and query ids if they are asked for


@checked_keywords
def load_libsvm(
    path: PathLike,
    num_features: int | None = None,
    *,
    binary_labels: bool = False,
    dtype: Any = "float32",
    multilabel: bool = False,
    num_labels: int | None = None,
    weights: bool = False,
    query_id: bool = False,
) -> tuple[Any, ...]:
    """A whole LIBSVM file, as a `CSRNDArray` and a vector of labels.

    Column numbers are kept as written, and `num_features` defaults to the largest one plus 1.
    `binary_labels=True` turns a label of -1 into 0. With `multilabel=True` a row has any number of labels, which come
    as a csr matrix of `num_labels` columns. `weights=True` and `query_id=True` each add a vector to the result.
    """
    width = None if num_features is None else whole_number("num_features", num_features, 0)
    if num_labels is not None:
        num_labels = whole_number("num_labels", num_labels, 0)
        if not multilabel:
            raise InvalidValueError("num_labels needs multilabel=True")
    options = Options(width, num_labels, float_type(dtype), *map(bool, (binary_labels, multilabel, weights, query_id)))
    return tuple(map(wrap, _joined([options.no_rows(), *_blocks(file_name(path), _files(path), options)])))


class LibSVMIter(PartedIter):
    """Batches of csr features and their labels from a LIBSVM file, which is read again in every epoch.

    `data_shape` is `(number of columns,)`; column numbers are kept as written. `binary_labels=True` turns a label
    of -1 into 0. The last batch is padded with the first rows, unless `round_batch=False` or `num_parts > 1`.

    With `multilabel=True` the labels are csr, and `label_shape` is `(number of labels,)` unless a header says it.
    `weight_name` and `query_id_name` each add an input of that name to the data.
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
        multilabel: bool = False,
        label_shape: Sequence[int] | int | None = None,
        weight_name: str | None = None,
        query_id_name: str | None = None,
    ) -> None:
        super().__init__(batch_size, num_parts, part_index)
        width = _width("data_shape", data_shape, "columns")
        num_labels = None if label_shape is None else _width("label_shape", label_shape, "labels")
        if not multilabel and num_labels not in (None, 1):
            raise InvalidValueError(f"label_shape is {label_shape}, and several labels in a row need multilabel=True")
        extras = [(weight_name, float_type(dtype)), (query_id_name, "int64")]
        asked = [name is not None for name, _ in extras]
        options = Options(width, num_labels, float_type(dtype), bool(binary_labels), bool(multilabel), *asked)
        self._source, self._paths = file_name(data_libsvm), _files(data_libsvm)
        if multilabel and num_labels is None:
            options = dataclasses.replace(options, num_labels=_labels_in_header(self._paths, options))
        self._options, self._pads = options, round_batch and num_parts == 1
        kind, size = np.dtype(options.dtype).type, self.batch_size
        self.provide_data = [DataDesc(data_name, (size, width), kind, stype="csr")]
        self.provide_data += [
            DataDesc(name, (size,), np.dtype(kind).type, stype="default") for name, kind in extras if name is not None
        ]
        labels = options.no_rows()[1]
        self.provide_label = [DataDesc(label_name, (size, *labels.shape[1:]), kind, stype=labels.stype)]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_options" not in state:  # pickled by version 0.1.0
            width, dtype, binary_labels = (state.pop(key) for key in ("_width", "_dtype", "_binary_labels"))
            state["_options"] = Options(width, None, dtype, bool(binary_labels), False, False, False)
            state["_source"] = ", ".join(state["_paths"])
        self.__dict__.update(state)

    def _batches(self) -> Iterator[DataBatch]:
        first = None
        for block in _regrouped(_blocks(self._source, self._paths, self._options), self._round):
            rows = block[0].shape[0]
            pad = self.batch_size - rows if self._pads else 0
            if first is None:
                first = [picked(store, np.arange(min(rows, self.batch_size))) for store in block]
            if pad:
                block = _joined([block, [picked(store, np.arange(pad) % store.shape[0]) for store in first]])
            elif self.num_parts > 1:
                block = _sliced(block, *self._share(rows))
            features, labels, *extras = map(wrap, block)
            yield DataBatch([features, *extras], [labels], pad)


def _width(name: str, shape: Sequence[int] | int, what: str) -> int:
    if np.size(shape) != 1:
        raise ShapeError(f"{name} is {shape}; expected (number of {what},), without the batch")
    return whole_number(f"the number of {what} in {name}", np.ravel(shape).item(), 1)


def _labels_in_header(paths: Sequence[str], options: Options) -> int:
    for path in paths:
        parser = Parser(path, options)
        if any(parser.started for _ in parser.blocks()) and parser.header:
            return parser.header.labels
        if parser.started:
            break
    raise InvalidValueError("multilabel=True needs label_shape=(number of labels,), since the file has no header")


def _files(path: PathLike) -> list[str]:
    """The file, or a folder's files in order of name, without hidden ones and markers such as _SUCCESS."""
    name = file_name(path)
    with naming("read", name):
        os.stat(name)
        if not os.path.isdir(name):
            return [name]
        return [os.path.join(name, entry) for entry in sorted(os.listdir(name)) if not entry.startswith((".", "_"))]


def _blocks(source: str, paths: Sequence[str], options: Options) -> Iterator[Block]:
    rows = 0
    for path in paths:
        parser = Parser(path, options)
        yield from parser.blocks()
        rows += parser.rows
    if not rows:
        warnings.warn_explicit(f"{source} is empty: it has no rows", UserWarning, *user_location())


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
