"""Saving and loading a module: its graph, its parameters with their inputs, and its optimizer's states."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from graphc._disk.access import PathLike, blaming
from graphc._distributed.module import Alone
from graphc._files import changes, checkpoints, container, headers, keyed, names, shards, updating, writing
from graphc._files.container import Contents
from graphc._files.headers import IDENTITY, Header
from graphc._provenance import Provenance, names_in
from graphc.io import DataDesc
from graphc.module import _quantizing, _shapes, _states
from graphc.module._model import Model
from graphc.module._states import Position
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.symbol import Symbol
from graphc.symbol import _checkpoints as graphs

_NAME_LISTS = ("data_names", "label_names", "fixed_param_names")
_KIND = ("shape", "dtype", "stype")


def label_names(model: Model) -> list[str]:
    """With those that only an iterator named."""
    fed = [name for name in model.names.labels if name in model.roles.arguments.variables] if model.binding else []
    return list(dict.fromkeys([*model.roles.label_names, *fed]))


def provenance(model: Model) -> Provenance:
    return Provenance(model.columns, list(model.roles.data_names), label_names(model))


def _parameters(model: Model) -> Contents:
    contents = checkpoints.parameters(*model.by_kind())
    notes = provenance(model).notes() | {"fixed_param_names": model.roles.fixed} | _shapes.notes(model)
    return contents._replace(notes=notes | _quantizing.notes(model.roles, contents))


def save_parameters(model: Model, fname: PathLike) -> None:
    with model.saving() as write:
        write({"params": (fname, _parameters(model))}, {})


def save_states(model: Model, position: Position, fname: PathLike) -> None:
    with model.saving() as write:
        write({"states": (fname, _states.saved(model, position))}, {})


def save(model: Model, position: Position, prefix: PathLike, epoch: int, with_states: bool, since: Any) -> None:
    """Write a checkpoint's files, as of one step. With `since`, they hold the changes since that epoch's."""
    paths = {part: names.path(prefix, epoch, part) for part in ("params", "states")}
    if since is not None and not (isinstance(since, numbers.Integral) and 0 <= int(since) < epoch):
        raise InvalidValueError(f"since is {since!r}; expected the epoch of a checkpoint before {epoch}")
    earlier = None if since is None else model.ranks.base(names.path(prefix, int(since), "params"))
    bases = {} if earlier is None or model.ranks.shards else _bases(earlier, with_states)
    identity = {} if model.ranks.shards else {IDENTITY: checkpoints.new_identity()}
    with model.saving(earlier) as write:
        graph, texts = graphs.to_save(model.roles.symbol, prefix, epoch, earlier)
        whole = {"params": _parameters(model)} | ({"states": _states.saved(model, position)} if with_states else {})
        parts = {}
        for part, contents in whole.items():
            contents = contents._replace(notes={**contents.notes, **identity, **(graph if part == "params" else {})})
            parts[part] = paths[part], changes.since(bases[part], contents) if part in bases else contents
        write(parts, texts)
        follow_changes(model, identity, of_weights=True, of_states=with_states)
        for contents in whole.values():
            keyed.note_saved(contents.stores, identity.get(IDENTITY))


def _bases(params: Header, with_states: bool) -> dict[str, Header]:
    """The earlier files by part. States that were not saved along with those parameters are not built on."""
    found = {"params": params}
    states = headers.peek(params.path.with_suffix(".states")) if with_states else None
    if states is not None and states.identity == params.identity:
        found["states"] = changes.base(states.path)
    return found


def follow_changes(model: Model, notes: Mapping[str, Any], of_weights: bool, of_states: bool) -> None:
    """The weights or their states equal those of the file with these notes. Have training note the rows it changes."""
    if model.ranks.shards or type(identity := notes.get(IDENTITY)) is not str:
        return
    weights = model.setup.training.weights if model.binding and model.setup.training and of_states else {}
    for name, array in model.parameters.items():
        states = weights[name].arrays[1:] if name in weights else ()
        changes.follow(identity, array._store, [*[array._store] * of_weights, *states])


def restore_states(model: Model, fname: PathLike, saved: Contents, grow: bool = False) -> Position:
    with model.sharing.between_steps():
        model.bound.run_waiting()
        position = _states.restore(model, fname, saved, grow)
        if not grow:
            follow_changes(model, saved.notes, of_weights=False, of_states=True)
        return position


class Loaded(NamedTuple):
    """`states` are a path and its contents."""

    symbol: Symbol
    parameters: dict[str, Any]
    path: str
    contents: Contents
    states: tuple[str, Contents] | None

    def names(self) -> dict[str, Any]:
        """The arguments of `Module` that were saved with the parameters."""
        with blaming(self.path):
            return {key: names_in(self.contents.notes, key) for key in _NAME_LISTS if key in self.contents.notes}

    def data_shapes(self) -> dict[str, DataDesc]:
        with blaming(self.path):
            return _shapes.from_notes(self.contents.notes)


def load(prefix: PathLike, epoch: int, with_states: bool, ranks: Alone) -> Loaded:
    path = names.path(prefix, epoch, "params")

    def read() -> Loaded:
        arg_params, aux_params, contents = checkpoints.read_parameters(path, ranks.read)
        states = _states_beside(prefix, epoch, contents, ranks) if with_states else None
        return Loaded(graphs.load(prefix, epoch), arg_params | aux_params, path, contents, states)

    return checkpoints.read_steadily(prefix, epoch, read)


def _states_beside(prefix: PathLike, epoch: int, params: Contents, ranks: Alone) -> tuple[str, Contents]:
    """The path and the contents of the states that were saved with a checkpoint's parameters, or with equal ones."""
    fname = names.path(prefix, epoch, "params")
    header = headers.peek(fname)
    path = fname if header is not None and shards.KEY in header.notes else names.path(prefix, epoch, "states")
    states = _states.read(path, ranks)
    notes = states.notes
    if notes.get(IDENTITY) is not None and notes[IDENTITY] == params.notes.get(IDENTITY):
        belong = True
    elif notes.get(writing.PARAMETERS) is not None:
        belong = header is not None and notes[writing.PARAMETERS] == container.values_checksum(header.arrays)
    elif notes.get("parameters") is not None:  # as versions 1 and 2 of the states have it
        belong = notes["parameters"] == ranks.checksum(params.stores)
    else:  # states that were saved by themselves do not say
        belong = notes.get(IDENTITY) is None
    if not belong:
        raise FormatError(f"cannot load {path}: it was saved with other parameters than those in {fname}")
    return path, states


@contextlib.contextmanager
def opened(model: Model, fname: PathLike, in_place: bool) -> Iterator[Contents]:
    """With `in_place`, what can go straight into the module's own arrays is left unread, or read only as changes."""
    read = model.ranks.read
    with model.lock:
        own = {} if model.ranks.shards else checkpoints.parameters(*model.by_kind()).stores
    with updating.opened(fname, own) if in_place else contextlib.nullcontext(read(fname, "params")) as contents:
        _quantizing.check_saved(fname, model.roles, contents)
        yield contents


def note_loaded(model: Model, contents: Contents) -> None:
    """The parameters that have taken a file's values, with no conversion, equal that file from now on."""
    if model.ranks.shards or type(identity := contents.notes.get(IDENTITY)) is not str:
        return
    for key, store in checkpoints.parameters(*model.by_kind()).stores.items():
        saved = contents.stores[key]
        if isinstance(saved, updating.Changes) or all(getattr(saved, x) == getattr(store, x) for x in _KIND):
            keyed.note_saved({key: store}, identity)
            changes.follow(identity, store, [store])


def require_keys_of_whole(model: Model, origin: Provenance | None) -> None:
    """A part's weights are also the whole model's, which would go on reading them by its own columns."""
    if not model.roles.is_part or origin is None or origin.columns is None:
        return
    own = model.inputs.described
    for name, column in model.inputs.named(origin.columns).items():
        if own.get(name, column) != column:
            raise InvalidValueError(
                f"these weights read {name!r} as {column!r}, and the model that shares this part's weights reads it as "
                f"{own[name]!r}. Give them to that model, or make a new module with Module.load."
            )


def take_columns(model: Model, origin: Provenance | None, whole: bool) -> None:
    """Parameters bring their columns, if those describe this model's inputs. Only all of them replace its own."""
    if origin is None or (columns := origin.columns) is None or columns is model.columns:
        return
    needed = set(model.roles.data_names) - model.roles.loss_inputs
    if (whole or model.columns is None) and (
        needed <= columns.columns.keys() or len(needed) == len(columns.columns) == 1
    ):
        model.columns = columns
