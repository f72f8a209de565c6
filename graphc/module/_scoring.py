"""The forward passes of `score` and `predict`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from graphc import ndarray as nd
from graphc.io import DataDesc, DataIter, NDArrayIter
from graphc.io._frames.sources import is_files
from graphc.io._rows import joined
from graphc.module import _inputs
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import GraphcError, InvalidValueError, ShapeError
from graphc.runtime.memory.store import Store

_PREDICTION_BATCH = 1024
_ARRAYS = (np.ndarray, nd.NDArray, scipy.sparse.csr_matrix, scipy.sparse.csr_array)


def forward_all(
    model: Model, data: Any, limit: int | None, reset: bool, use: Callable[[Batch], Any], scoring: bool
) -> Iterator[tuple[Any, Any]]:
    """Each batch, and what `use` makes of it while the outputs are that batch's."""
    if reset and hasattr(data, "provide_data"):
        model.inputs.provided(data)
    names = model.names_in(data)
    with model.ranks.together("predict"):
        model.shuffle_alike(data)
        if reset:
            data.reset()
        for given in model.batches(itertools.islice(data, limit), names):
            batch = _inputs.named(given, names)
            if model.ranks.shards:  # the second pass below would need all the other ranks
                batch = _inputs.without_padding(batch)
            with model.lock:
                feed = model.feed(batch, False, scoring)
                model.bound.forward(feed, False)
                if model.real_outputs(batch) is None:
                    batch = _inputs.without_padding(batch)
                    model.bound.forward(model.feed(batch, False, scoring), False)
                result = use(batch)
            yield given, result


def copies(model: Model, batch: Batch) -> list[Any]:
    outputs = model.real_outputs(batch)
    assert outputs is not None
    return [_copy(output) for output in outputs.values()]


def _batch_size(bound_shapes: Sequence[DataDesc]) -> int:
    return max(bound_shapes[0].shape[0], 1) if bound_shapes else _PREDICTION_BATCH


def scored(model: Model, data: Any, bound_shapes: Sequence[DataDesc]) -> Any:
    """An iterator with labels for raw values, and anything else as it is."""
    return model.inputs.labelled(data, _batch_size(bound_shapes)) if model.inputs.is_raw(data) else data


def iterator(model: Model, data: Any, bound_shapes: Sequence[DataDesc]) -> DataIter:
    every = model.roles.data_names
    size = _batch_size(bound_shapes)
    if model.inputs.is_raw(data):
        return model.inputs.iterator(data, size)
    if is_files(data):
        raise InvalidValueError("the model was not fitted to a FrameIter, so it needs an iterator to read a file")
    for names in (every, [name for name in every if name not in model.roles.loss_inputs]):
        if isinstance(data, list | tuple) and len(data) == len(names) > 1:
            data = dict(zip(names, data, strict=True))
    wide = any(np.dtype(array.dtype) == np.float64 for array in model.parameters.values())
    wide |= any(call.attrs["dtype"] == "float64" for call in model.roles.quantized.values())
    return NDArrayIter(data, None, size, dtype="float64" if wide else "float32")


def one_batch(model: Model, data: Any) -> list[Any] | None:
    """The outputs for a request that fits one batch, with no iterator and no padding, or None if it takes an iterator.

    This is the path of a server's request, so each call of Python in it counts.
    """
    if model.binding is None:
        return None
    if model.columns and (encoded := model.inputs.request(data)):
        data = encoded
    elif type(data) is not dict:
        listed = data if type(data) in (list, tuple) else (data,)
        names = model.roles.data_names if len(listed) == len(model.roles.data_names) else model.required
        if len(listed) != len(names):
            return None
        data = dict(zip(names, listed, strict=True))
    else:
        are_inputs = data.keys() == set(model.required) or data.keys() == set(model.roles.data_names)
        if not are_inputs or (model.inputs.renumbered and model.inputs.is_raw(data)):
            return None
    rows = None
    for value in data.values():
        if not isinstance(value, _ARRAYS) or not (shape := value.shape) or rows not in (None, shape[0]):
            return None
        rows = shape[0]
    if not rows or rows not in model.unpadded_sizes:
        return None
    with model.lock:
        model.bound.run_waiting()  # an error in that batch is not this one's
        try:
            feed = model.feed(Batch(data, {}, rows, 0), False)
            outputs = model.bound.forward(feed, False)
        except GraphcError:  # an iterator converts more, and says what is wrong in its own terms
            return None
        return list(map(_copy, outputs))


def _copy(output: Any) -> Any:
    store = output._store
    return wrap(Store("dense", store.shape, [store.buffers[0].copy()])) if store.layout == "dense" else output.copy()


def merged(model: Model, batches: Sequence[Sequence[Any]]) -> list[Any]:
    """Each output, over all the batches."""
    if not batches:
        return [nd.zeros((0, *o.shape[1:]), dtype=o.dtype, stype=o.stype) for o in model.bound.outputs()]
    return [_concatenated(parts) for parts in zip(*batches, strict=True)]


def _concatenated(parts: Sequence[Any]) -> Any:
    if len(shapes := {part.shape[1:] for part in parts}) > 1:
        raise ShapeError(
            f"an output's rows have the shapes {min(shapes)} and {max(shapes)} in different batches, so they make no "
            "one array. Pass merge_batches=False, or give the lists a max_length."
        )
    if parts[0].stype == "row_sparse":
        return nd.concat(*parts, dim=0)
    return wrap(joined([part._store for part in parts]))
