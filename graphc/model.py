"""Checkpoints of a symbol and its parameters, what training reports, and the search for a NaN."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphc import _provenance
from graphc import symbol as sym
from graphc._disk.access import PathLike
from graphc._engine.not_finite import NotFinite
from graphc._files import checkpoints, keyed, names, writing
from graphc._files.container import Contents
from graphc._files.headers import IDENTITY
from graphc.ndarray._convert import as_store, wrap
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.symbol import _checkpoints as graphs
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
    groups = symbol.list_arguments(), symbol.list_auxiliary_states()
    require_known(arrays, [*groups[0], *groups[1]], "arrays")
    if missing := [name for group in groups for name in group if name not in arrays]:
        raise InvalidValueError(f"missing input: no array for {', '.join(map(repr, missing))}")
    arguments, states = ({name: wrap(as_store(arrays[name], name)) for name in group} for group in groups)
    return symbol.bind(None, arguments, None, "null", states, "ignore").find_not_finite(is_train)


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, Any],
    aux_params: Mapping[str, Any] | None = None,
) -> None:
    """Write PREFIX-symbol.json and PREFIX-EPOCH.params. A kill or a full disk leaves the previous ones whole.

    Parameters that come from a module or a checkpoint, or are copies of such, are saved with its columns.
    """
    path, values = names.path(prefix, epoch, "params"), [*arg_params.values(), *(aux_params or {}).values()]
    params, shares = checkpoints.parameters(arg_params, aux_params), checkpoints.as_shares(arg_params)
    notes, texts = ({}, {}) if symbol is None else graphs.to_save(symbol, prefix, epoch)
    if (origin := _provenance.of(values)) is not None:
        notes |= origin.notes(() if symbol is None else set(symbol.list_arguments()).difference(arg_params))
    if shares is None:
        if symbol is not None and "mpi4py.MPI" in sys.modules:  # else there are no ranks
            _refuse_partial_tables(symbol, params)
        notes[IDENTITY] = checkpoints.new_identity()
    with writing.saving() if shares is None else shares.saving() as write, _provenance.between_steps(values):
        write({"params": (path, params._replace(notes=notes))}, texts)
        keyed.note_saved(params.stores, notes.get(IDENTITY))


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
    path = names.path(prefix, epoch, "params")
    arg_params, aux_params, contents = checkpoints.read_parameters(path)
    origin = _provenance.Provenance.from_notes(path, contents.notes)
    for array in (*arg_params.values(), *aux_params.values()):
        array._provenance = origin
    return arg_params, aux_params


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[sym.Symbol, dict[str, Any], dict[str, Any]]:
    """The symbol, parameters and auxiliary states of a checkpoint from graphc or MXNet."""

    def read() -> tuple[sym.Symbol, dict[str, Any], dict[str, Any]]:
        arg_params, aux_params = load_params(prefix, epoch)
        return graphs.load(prefix, epoch), arg_params, aux_params

    return checkpoints.read_steadily(prefix, epoch, read)
