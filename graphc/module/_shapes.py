"""The shapes of a model's data, which a checkpoint keeps so that a loaded model can be exported at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphc._files.container import field
from graphc.io import DataDesc
from graphc.module._model import Model
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.memory.store import STYPE_OF_LAYOUT

_NOTE = "data_shapes"
_USUAL_BATCH = 1024


def notes(model: Model) -> dict[str, Any]:
    """Ranks write none, since their batches may differ and their notes must not."""
    shapes = {} if model.ranks.shards else model.data_shapes
    listed = [
        {
            "name": name,
            "shape": [n and int(n) for n in entry.shape],
            "dtype": np.dtype(entry.dtype).name,
            "stype": entry.stype,
        }
        for name, entry in shapes.items()
    ]
    return {_NOTE: listed} if listed else {}


def from_notes(saved: Mapping[str, Any]) -> dict[str, DataDesc]:
    found = {}
    for entry in field(saved, _NOTE, list) if _NOTE in saved else ():
        name, shape, dtype = field(entry, "name", str), field(entry, "shape", list), field(entry, "dtype", str)
        is_shape = all(n is None or (type(n) is int and n >= 0) for n in shape)
        if not is_shape or dtype not in np.sctypeDict or entry.get("stype") not in (None, *STYPE_OF_LAYOUT.values()):
            raise FormatError(f"its description of the input {name!r} is damaged")
        found[name] = DataDesc(name, shape, dtype, stype=entry.get("stype"))
    return found


def usual(model: Model) -> list[DataDesc]:
    """What prediction reads: as it was last bound, or else as its column or its variable describes it."""
    found = []
    for name in (name for name in model.roles.data_names if name not in model.roles.loss_inputs):
        column, declared = model.inputs.described.get(name), model.roles.arguments.variables[name].shape
        if name in model.data_shapes:
            found.append(model.data_shapes[name])
        elif column is not None:
            found.append(DataDesc(name, (_USUAL_BATCH, *column._row_shape), column.dtype))
        elif declared and all(declared):
            found.append(DataDesc(name, declared))
        else:
            raise InvalidValueError(
                f"the module is not bound, and its checkpoint does not give the shape of {name!r}. Call "
                "bind(data_shapes, for_training=False) or predict first."
            )
    return found
