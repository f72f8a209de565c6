"""Checkpoints of a symbol and its parameters, what training reports, and the search for a NaN."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphc import symbol as sym
from graphc._disk.access import PathLike
from graphc._engine.not_finite import NotFinite
from graphc._files import checkpoints
from graphc._files.container import Contents
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.symbol._inference import require_known

__all__ = [
    "BatchEndParam",
    "History",
    "NotFinite",
    "find_not_finite",
    "load_checkpoint",
    "load_params",
    "save_checkpoint",
]


class BatchEndParam(NamedTuple):
    """`epoch` and `nbatch` count from 0. `locals` holds the module as "self" and the batch as "data_batch"."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Mapping[str, Any]


@dataclass
class History:
    """What `Module.fit` returns. `train` and `validation` map a metric's name to its figure in each of `epochs`."""

    epochs: list[int] = field(default_factory=list)
    train: dict[str, list[float]] = field(default_factory=dict)
    validation: dict[str, list[float]] = field(default_factory=dict)
    best_epoch: int | None = None  # with early stopping
    skipped: list[tuple[int, int]] = field(default_factory=list)  # the epoch and the batch of each skipped step


def find_not_finite(symbol: sym.Symbol, arrays: Mapping[str, Any], is_train: bool = False) -> NotFinite | None:
    """Where a NaN or an infinity in the outputs comes from, or else the graph's first NaN, or None.

    `arrays` has every argument and auxiliary state. They and the random stream stay as they were.
    """
    names = symbol.list_arguments(), symbol.list_auxiliary_states()
    require_known(arrays, [*names[0], *names[1]], "arrays")
    if missing := [name for group in names for name in group if name not in arrays]:
        raise InvalidValueError(f"missing input: no array for {', '.join(map(repr, missing))}")
    arguments, states = ({name: wrap(as_store(arrays[name], name)) for name in group} for group in names)
    return symbol.bind(None, arguments, None, "null", states, "ignore").find_not_finite(is_train)


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any] | None = None,
) -> None:
    """Write PREFIX-symbol.json and PREFIX-EPOCH.params. A kill or a full disk leaves the previous ones whole."""
    graph = {} if symbol is None else {checkpoints.symbol_path(prefix): symbol.tojson()}
    params = checkpoints.parameters(arg_params, aux_params)
    if (shares := checkpoints.as_shares(arg_params)) is not None:
        shares.write(checkpoints.path(prefix, epoch, "params"), params, graph)
    else:
        if symbol is not None and "mpi4py.MPI" in sys.modules:  # else there are no ranks
            _refuse_partial_tables(symbol, params)
        checkpoints.write({checkpoints.path(prefix, epoch, "params"): params, **graph})


def _refuse_partial_tables(symbol: sym.Symbol, params: Contents) -> None:
    """A NumPy copy of a rank's rows no longer says what it is, and saving it would lose the other ranks' rows."""
    for name, shape in zip(symbol.list_arguments(), symbol.infer_shape_partial()[0], strict=True):
        store = params.stores.get(f"arg:{name}")
        if store is not None and shape and store.shape[1:] == shape[1:] and store.shape < shape:
            raise ShapeError(
                f"{name} has shape {store.shape}, and the symbol needs {shape}. If these are one rank's rows, save "
                "the module's own arrays or their copy(), on every rank."
            )


def load_params(prefix: PathLike, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The parameters and auxiliary states of a checkpoint from graphc or MXNet."""
    return checkpoints.read_parameters(checkpoints.path(prefix, epoch, "params"))[:2]


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[sym.Symbol, dict[str, Any], dict[str, Any]]:
    """The symbol, parameters and auxiliary states of a checkpoint from graphc or MXNet."""
    return sym.load(checkpoints.symbol_path(prefix)), *load_params(prefix, epoch)
