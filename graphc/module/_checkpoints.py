"""What a module's checkpoints hold: its parameters, and what training needs to resume."""

from __future__ import annotations

import numbers
import os
import secrets
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphc._disk.access import PathLike, reading
from graphc._distributed.module import Alone
from graphc._files import arrays, changes, checkpoints, container, keyed, shards
from graphc._files.container import Contents, field
from graphc._running import seeds
from graphc.io import FrameIter, NDArrayIter
from graphc.io._frames.saved import SavedColumns
from graphc.module import _growing, _optimizer_settings, _quantizing
from graphc.module._model import Model
from graphc.optimizer import Optimizer
from graphc.optimizer._parts import Parts, title
from graphc.runtime.errors import FormatError, InvalidValueError, UnsupportedError
from graphc.runtime.memory.store import Store

_STATES_VERSION = 2  # version 1 lacks the optimizer's settings
_NAME_LISTS = ("data_names", "label_names", "fixed_param_names")


@dataclass
class Position:
    """How far training has come, so that a resumed run shuffles its next epoch as an unbroken one does."""

    epochs: int = 0
    shuffle_seed: int | None = None
    resumed: bool = False  # it was read from a checkpoint, and `fit` has not yet used it

    def begin(self, data: Any, epoch: int, anew: bool) -> None:
        """Start a call of `fit`. After a checkpoint, `data` shuffles with the seed that was saved."""
        self.epochs = max(0 if anew and not self.resumed else self.epochs, epoch)
        if isinstance(data, NDArrayIter | FrameIter):
            if self.resumed and self.shuffle_seed is not None:
                data._seed = self.shuffle_seed
            self.shuffle_seed, self.resumed = data._seed, False


def label_names(model: Model) -> list[str]:
    """With those that only an iterator named."""
    fed = [name for name in model.names.labels if name in model.roles.arguments.variables] if model.binding else []
    return list(dict.fromkeys([*model.roles.label_names, *fed]))


def saved_parameters(model: Model, arg_params: Any, aux_params: Any) -> Contents:
    names = dict(zip(_NAME_LISTS, (model.roles.data_names, label_names(model), model.roles.fixed), strict=True))
    columns = {"columns": model.columns.to_json()} if model.columns else {}
    contents = checkpoints.parameters(arg_params, aux_params)
    return contents._replace(notes=names | columns | _quantizing.notes(model.roles, contents))


def saved_states(model: Model, position: Position, checksum: int | None) -> Contents:
    model.bound.run_waiting()
    training = model.bound.training
    notes = {
        "states_version": _STATES_VERSION,
        "optimizer": title(model.bound.trains_with),
        "settings": _optimizer_settings.described(model.bound.trains_with),
        "updates": max((weight.steps for weight in training.weights.values()), default=0),
        "epochs": position.epochs,
        "shuffle_seed": position.shuffle_seed,
        "random": seeds.get_state(),
        "parameters": checksum,
    }
    return Contents(training.states(), notes=notes)


def save(
    model: Model, position: Position, params: Contents, prefix: PathLike, epoch: int, with_states: bool, since: Any
) -> None:
    """Write a checkpoint's files. With `since`, they hold the changes since that epoch's."""
    ranks, whole = model.ranks, {"params": params}
    paths = {part: checkpoints.path(prefix, epoch, part) for part in ("params", "states")}
    if since is not None and ranks.shards:
        raise UnsupportedError("since= does not work with comm=")
    if since is not None and not (isinstance(since, numbers.Integral) and 0 <= int(since) < epoch):
        raise InvalidValueError(f"since is {since!r}; expected the epoch of a checkpoint before {epoch}")
    if with_states:
        checksum = None if ranks.shards or since is not None else container.checksum(params.stores)
        whole["states"] = saved_states(model, position, checksum)
    identity = {} if ranks.shards else {keyed.IDENTITY: secrets.token_hex(8)}
    follow_changes(model, identity, of_weights=True, of_states=with_states)
    parts = {}
    for part, contents in whole.items():
        contents = contents._replace(notes={**contents.notes, **identity})
        if since is not None:
            earlier = checkpoints.path(prefix, int(since), part)
            if part == "params" or os.path.exists(earlier):
                contents = changes.since(earlier, contents)
        parts[part] = paths[part], contents
    texts = {checkpoints.symbol_path(prefix): model.roles.symbol.tojson()}
    ranks.write(parts, texts, model.setup if model.binding else None)
    for contents in whole.values():
        keyed.note_saved(contents.stores, identity)


def follow_changes(model: Model, notes: Mapping[str, Any], of_weights: bool, of_states: bool) -> None:
    """The weights or their states equal those of the file with these notes. Have training note the rows it changes."""
    if model.ranks.shards:
        return
    weights = model.setup.training.weights if model.binding and model.setup.training and of_states else {}
    for name, array in model.parameters.items():
        states = weights[name].arrays[1:] if name in weights else ()
        changes.follow(notes.get(keyed.IDENTITY), array._store, [*[array._store] * of_weights, *states])


def saved_optimizer(fname: PathLike, saved: Contents) -> Optimizer | Parts | None:
    """The optimizer that states were saved with, if they describe it."""
    if (settings := saved.notes.get("settings")) is not None:
        with arrays.blaming(fname):
            return _optimizer_settings.rebuilt(settings)
    if saved.notes["optimizer"] == "SGD" and "settings" in saved.notes:  # no error will say that it is another SGD
        warnings.warn(
            f"{fname} lacks its custom SGD or schedule, so the default is used. Pass optimizer=.",
            stacklevel=5,
        )
    return None


def restore_states(model: Model, fname: PathLike, saved: Contents, grow: bool = False) -> Position:
    model.bound.run_waiting()
    training, notes = model.bound.training, saved.notes
    with arrays.blaming(fname):
        if notes["optimizer"] != (own := title(model.bound.trains_with)):
            raise FormatError(
                f"it holds the state of {notes['optimizer']}, and the module's optimizer is {own}. "
                "Pass optimizer= as before."
            )
        own_rows = model.ranks.own(saved.stores, model.setup)
        saved = saved._replace(stores={name: x if isinstance(x, Store) else x._store for name, x in own_rows.items()})
        if grow:
            taller = {n: _growing.grown(s, training.states().get(n, s)) for n, s in saved.stores.items()}
            saved = saved._replace(stores=taller)
        found, needed = (
            {name: (s.shape, s.dtype, s.stype) for name, s in stores.items()}
            for stores in (saved.stores, training.states())
        )
        for name in sorted(found.keys() | needed.keys()):
            if found.get(name) != needed.get(name):
                raise FormatError(f"its {name} is {found.get(name)}, and the optimizer's is {needed.get(name)}")
        seeds.set_state(notes["random"])
    model.ranks.agree()
    for name, state in training.states().items():
        saved.stores[name].make_table()
        state.adopt(saved.stores[name])
    for weight in training.weights.values():
        weight.steps = weight.optimizer.num_update = notes["updates"]
    if not grow:
        follow_changes(model, notes, of_weights=False, of_states=True)
    return Position(notes["epochs"], notes.get("shuffle_seed"), resumed=True)


def saved_names(fname: PathLike, params: Contents) -> dict[str, Any]:
    """The arguments of `Module` that were saved with the parameters."""
    notes = dict(params.notes)
    with arrays.blaming(fname):
        return {key: list(map(str, field(notes, key, list))) for key in _NAME_LISTS if key in notes}


def saved_columns(fname: PathLike, params: Contents) -> SavedColumns | None:
    with arrays.blaming(fname):
        return SavedColumns.from_json(params.notes["columns"]) if "columns" in params.notes else None


def states_beside(prefix: PathLike, epoch: int, params: Contents, ranks: Alone) -> tuple[str, Contents]:
    """The path and the contents of the states that were saved with a checkpoint's parameters."""
    fname = checkpoints.path(prefix, epoch, "params")
    path = fname if shards.KEY in (shards.notes_of(fname) or ()) else checkpoints.path(prefix, epoch, "states")
    states = read_states(path, ranks)
    if (saved_with := states.notes.get("parameters")) is not None:
        foreign = saved_with != ranks.checksum(params.stores)
    else:  # a checkpoint of changes takes no checksum, which would read every row
        foreign = states.notes.get(keyed.IDENTITY) not in (None, params.notes.get(keyed.IDENTITY))
    if foreign:
        raise FormatError(f"cannot load {path}: it was saved with other parameters than those in {fname}")
    return path, states


def read_states(fname: PathLike, ranks: Alone) -> Contents:
    with reading(fname) as file:
        if not container.recognises(start := file.read(9)) and start.startswith(b"\x80"):
            raise FormatError(f"cannot load {fname}: it is a pickle, as MXNet's optimizer states are, and is never run")
    contents = ranks.read(fname, "states")
    notes = dict(contents.notes)
    with arrays.blaming(fname):
        if notes.get("states_version") not in (1, _STATES_VERSION):
            raise FormatError(f"it does not hold optimizer states of format version 1 or {_STATES_VERSION}")
        field(notes, "optimizer", str), field(notes, "random", dict)
        counts = [field(notes, key, int) for key in ("updates", "epochs")]
        if not all(0 <= count < 2**53 for count in counts) or not isinstance(notes.get("shuffle_seed"), int | None):
            raise FormatError("its counts or its seed are not valid")
    return contents
