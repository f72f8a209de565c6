"""Which array of a batch goes to which argument of the graph, and which rows of a result are real."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.io import DataBatch, DataDesc
from graphc.io._rows import sliced
from graphc.ndarray._convert import as_store, wrap
from graphc.ndarray._padded import moved
from graphc.passes.model.inputs import Spec
from graphc.runtime.errors import InvalidTypeError, InvalidValueError
from graphc.runtime.memory.store import Store


class Names(NamedTuple):
    """The graph's names for the arrays of a batch, in the batch's order."""

    data: tuple[str, ...]
    labels: tuple[str, ...]
    optional_data: Collection[str] = ()  # inputs that only losses read, so a batch for prediction may lack them
    optional_labels: Collection[str] = ()  # the examples' weights, which a batch for scoring may lack


class Batch(NamedTuple):
    data: dict[str, Any]
    labels: dict[str, Any]
    rows: int
    pad: int
    numbers: Any = None  # each row's number in the whole data, if the iterator gives them
    source: Any = None  # the DataBatch, if a FrameIter made it


def descriptions(shapes: Any, what: str) -> list[DataDesc]:
    try:
        pairs = shapes.items() if isinstance(shapes, Mapping) else shapes or ()
        found = [pair if isinstance(pair, DataDesc) else DataDesc(*pair) for pair in pairs]
    except TypeError:
        raise InvalidTypeError(f"{what} is {shapes!r}; expected a list such as [('data', (32, 10))]") from None
    for name, shape in found:
        if shape and shape[0] is None:
            raise InvalidValueError(f"the batch size of {name!r} is None. Give the usual one; it may change anyway.")
    return found


def provided(data: Any) -> tuple[list[Any], list[Any]]:
    if not hasattr(data, "provide_data") or not hasattr(data, "reset"):
        raise InvalidTypeError(
            f"the data is of type {type(data).__name__}; expected an iterator with provide_data and reset(), "
            "such as graphc.io.NDArrayIter(features, labels, batch_size)"
        )
    labels = getattr(data, "provide_label", None)
    return descriptions(data.provide_data, "provide_data"), descriptions(labels, "provide_label")


def matched(given: Sequence[str], expected: Sequence[str], optional: Collection[str], what: str) -> tuple[str, ...]:
    """The module's names for an iterator's. Where each has one, the two need not be spelt alike."""
    if given and sorted(given) == sorted(name for name in expected if name in given or name not in optional):
        return tuple(given)
    if len(given) == len(required := _present(expected, 1, optional)) == 1:
        return required
    raise InvalidValueError(f"the inputs are named {list(given)}, and the module's {what} are {list(expected)}")


def _present(names: Sequence[str], count: int, optional: Collection[str]) -> tuple[str, ...]:
    """The names of `count` arrays: all, or else those that are not optional."""
    required = tuple(name for name in names if name not in optional)
    return required if count == len(required) else tuple(names)


def named(batch: DataBatch, names: Names) -> Batch:
    data, labels = getattr(batch, "data", None), getattr(batch, "label", None) or ()
    if not isinstance(data, (list, tuple)):
        raise InvalidTypeError(f"a batch is of type {type(batch).__name__}; expected an io.DataBatch")
    if len(data) != len(names.data) or len(labels) != len(names.labels):
        present = _present(names.labels, len(labels), names.optional_labels)
        names = Names(_present(names.data, len(data), names.optional_data), present)
    if len(data) != len(names.data) or (labels and names.labels and len(labels) != len(names.labels)):
        raise InvalidValueError(
            f"a batch has {len(data)} data and {len(labels)} label arrays, for {names.data} and {names.labels}"
        )
    rows, pad = (data[0].shape if hasattr(data[0], "shape") else np.shape(data[0]))[0], getattr(batch, "pad", 0) or 0
    if not 0 <= pad <= rows:
        raise InvalidValueError(f"a batch of {rows} rows has pad={pad}")
    label_names = names.labels or [f"<label {k}>" for k in range(len(labels))]  # a metric may still want them
    by_name = dict(zip(names.data, data, strict=True)), dict(zip(label_names, labels, strict=False))
    source = batch if getattr(batch, "_columns", None) else None
    return Batch(*by_name, rows, pad, getattr(batch, "index", None), source)


def zeros(spec: Spec, rows: int) -> Any:
    return wrap(Store.zeros(spec.layout, (rows, *spec.shape[1:]), spec.dtype))


def empty(names: Names, specs: Mapping[str, Spec]) -> DataBatch:
    """A batch of no rows."""
    data, labels = ([zeros(specs.get(name, Spec((0,), "float32")), 0) for name in group] for group in names[:2])
    return DataBatch(data, labels, 0)


def unpadded(arrays: Mapping[str, Any], batch: Batch) -> Mapping[str, Any] | None:
    """The arrays without the rows that come from padding, or None if one of them does not go row by row."""
    if not batch.pad:
        return arrays
    stores = {name: as_store(array, name) for name, array in arrays.items()}
    if any(math.prod(store.shape[:1]) % batch.rows for store in stores.values()):
        return None

    def real_rows(array: Any) -> Any:
        store = as_store(array)
        return wrap(sliced(store, 0, store.shape[0] // batch.rows * (batch.rows - batch.pad)))

    return {name: moved(array, real_rows) for name, array in arrays.items()}


def without_padding(batch: Batch) -> Batch:
    data, labels = unpadded(batch.data, batch), unpadded(batch.labels, batch)
    if data is None or labels is None:
        raise InvalidValueError(f"a batch has pad={batch.pad}, and not all of its arrays have {batch.rows} rows")
    return Batch(dict(data), dict(labels), batch.rows - batch.pad, 0)
