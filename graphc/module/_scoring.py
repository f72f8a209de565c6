"""The forward passes of `score` and `predict`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphc import ndarray as nd
from graphc.io import DataDesc, DataIter, NDArrayIter
from graphc.io._frames.sources import is_files, is_source
from graphc.io._rows import joined
from graphc.module import _inputs
from graphc.module._inputs import Batch
from graphc.module._model import Model
from graphc.ndarray._convert import wrap
from graphc.runtime.errors import InvalidValueError

_PREDICTION_BATCH = 1024


def forward_all(
    model: Model, data: Any, limit: int | None, reset: bool, use: Callable[[Batch], Any], scoring: bool
) -> Iterator[tuple[Any, Any]]:
    """Each batch, and what `use` makes of it while the outputs are that batch's."""
    bound, names = model.bound, model.names_in(data)
    with model.ranks.together("predict"):
        model.shuffle_alike(data)
        if reset:
            data.reset()
        for given in model.batches(itertools.islice(data, limit), names):
            batch = _inputs.named(given, names)
            if model.ranks.shards:  # the second pass below would need all the other ranks
                batch = _inputs.without_padding(batch)
            with model.lock:
                bound.forward(model.feed(batch, False, scoring), False)
                if model.real_outputs(batch) is None:
                    batch = _inputs.without_padding(batch)
                    bound.forward(model.feed(batch, False, scoring), False)
                result = use(batch)
            yield given, result


def copies(model: Model, batch: Batch) -> list[Any]:
    outputs = model.real_outputs(batch)
    assert outputs is not None
    return [output.copy() for output in outputs.values()]


def iterator(model: Model, data: Any, bound_shapes: Sequence[DataDesc]) -> DataIter:
    every = model.roles.data_names
    size = max(bound_shapes[0].shape[0], 1) if bound_shapes else _PREDICTION_BATCH
    if model.columns and is_source(data):
        return model.columns.iterator(data, set(every) - model.roles.loss_inputs, size)
    if is_files(data):
        raise InvalidValueError("the model was not fitted to a FrameIter, so it needs an iterator to read a file")
    for names in (every, [name for name in every if name not in model.roles.loss_inputs]):
        if isinstance(data, list | tuple) and len(data) == len(names) > 1:
            data = dict(zip(names, data, strict=True))
    wide = any(np.dtype(array.dtype) == np.float64 for array in model.parameters.values())
    return NDArrayIter(data, None, size, dtype="float64" if wide else "float32")


def concatenated(parts: Sequence[Any]) -> Any:
    if parts[0].stype == "row_sparse":
        return nd.concat(*parts, dim=0)
    return wrap(joined([part._store for part in parts]))
