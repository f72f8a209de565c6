"""What training needs to resume: the optimizer with its states, and the place in the random stream and the data."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from graphc._disk.access import PathLike, blaming, reading
from graphc._distributed.module import Alone
from graphc._engine.training import Training
from graphc._files import container, writing
from graphc._files.container import Contents, field
from graphc._running import seeds
from graphc.io import FrameIter, NDArrayIter
from graphc.io._prefetching import unwrapped
from graphc.module import _growing
from graphc.module._model import Model
from graphc.optimizer import Optimizer, _settings
from graphc.optimizer._parts import ByPattern, title
from graphc.runtime.errors import FormatError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import require_room
from graphc.runtime.memory.store import Store

_VERSION = 3  # version 1 lacks the optimizer's settings, and version 2 the class that trained each parameter


@dataclass
class Position:
    """How far training has come, so that a resumed run shuffles its next epoch as an unbroken one does."""

    epochs: int = 0
    shuffle_seed: int | None = None
    resumed: bool = False  # it was read from a checkpoint, and `fit` has not yet used it

    def begin(self, data: Any, epoch: int, anew: bool) -> None:
        """Start a call of `fit`. After a checkpoint, `data` shuffles with the seed that was saved."""
        self.epochs = max(0 if anew and not self.resumed else self.epochs, epoch)
        if isinstance(data := unwrapped(data), NDArrayIter | FrameIter):
            if self.resumed and self.shuffle_seed is not None:
                data._seed = self.shuffle_seed
            self.shuffle_seed, self.resumed = data._seed, False


def saved(model: Model, position: Position) -> Contents:
    training = model.bound.training
    notes = {
        "states_version": _VERSION,
        "optimizer": title(model.bound.trains_with),
        "trained_by": dict.fromkeys(model.parameters) | _classes(training),
        "settings": _settings.described(model.bound.trains_with),
        "updates": max((weight.steps for weight in training.weights.values()), default=0),
        "epochs": position.epochs,
        "shuffle_seed": position.shuffle_seed,
        "random": seeds.get_state(),
    }
    return Contents(training.states(), notes=notes)


def _classes(training: Training) -> dict[str, str]:
    return {name: title(weight.optimizer) for name, weight in training.weights.items()}


def read(fname: PathLike, ranks: Alone) -> Contents:
    with reading(writing.current(fname)) as file:
        if not container.recognises(start := file.read(9)) and start.startswith(b"\x80"):
            raise FormatError(f"cannot load {fname}: it is a pickle, as MXNet's optimizer states are, and is never run")
    contents = ranks.read(fname, "states")
    notes = contents.notes
    with blaming(fname):
        if notes.get("states_version") not in range(1, _VERSION + 1):
            raise FormatError(f"it does not hold optimizer states of a format version from 1 to {_VERSION}")
        for key, kind in (("optimizer", str), ("random", dict), ("trained_by", dict)):
            field({"trained_by": {}, **notes}, key, kind)
        counts = [field(notes, key, int) for key in ("updates", "epochs")]
        if not all(0 <= count < 2**53 for count in counts) or not isinstance(notes.get("shuffle_seed"), int | None):
            raise FormatError("its counts or its seed are not valid")
    return contents


def saved_optimizer(fname: PathLike, states: Contents) -> Optimizer | ByPattern:
    """The optimizer that the states were saved with."""
    with blaming(fname):
        if (settings := states.notes.get("settings")) is None:
            raise FormatError(
                f"it does not describe its {states.notes['optimizer']}, since the class or the schedule is your own or "
                "the file is of version 1. Pass optimizer= as before."
            )
        return _settings.rebuilt(settings)


def restore(model: Model, fname: PathLike, states: Contents, grow: bool) -> Position:
    """A parameter that is fixed now leaves its saved state out, and one that was fixed then starts from zero."""
    training, notes = model.bound.training, states.notes
    with blaming(fname):
        _require_same_optimizer(training, title(model.bound.trains_with), notes)
        fixed = model.parameters.keys() - training.weights.keys()
        own = model.ranks.own(_without(states.stores, fixed), model.setup, grow)
        stores = {name: x if isinstance(x, Store) else x._store for name, x in own.items()}
        if grow:
            stores = {name: _growing.grown(store, training.states().get(name, store)) for name, store in stores.items()}
        needed = _without(training.states(), {name for name, by in notes.get("trained_by", {}).items() if by is None})
        for name in sorted(stores.keys() | needed.keys()):
            if (found := _kind(stores.get(name))) != (expected := _kind(needed.get(name))):
                raise FormatError(f"its {name} is {found}, and the optimizer's is {expected}")
        pairs = [(target, stores.get(name) or _zeros_like(target)) for name, target in training.states().items()]
        require_room(sum(_prepare_to_adopt(*pair) for pair in pairs), "replace the states, so they keep their values")
        seeds.set_state(notes["random"])
    model.ranks.agree()
    for target, source in pairs:
        target.adopt(source)
    for weight in training.weights.values():
        weight.steps = weight.optimizer.num_update = notes["updates"]
    return Position(notes["epochs"], notes.get("shuffle_seed"), resumed=True)


def _prepare_to_adopt(target: Store, source: Store) -> int:
    """Do what may fail and changes no value. Returns the most bytes that `adopt` then needs."""
    if isinstance(target, KeyedStore):
        return target.prepare_to_adopt(target.require_like(source, "the optimizer's state"))
    target.read()
    source.make_table()
    return 0


def _zeros_like(store: Store) -> Store:
    if isinstance(store, KeyedStore):
        return KeyedStore(store.shape[1], store.dtype)
    return Store.zeros(store.layout, store.shape, store.dtype)


def _require_same_optimizer(training: Training, own: str, notes: Mapping[str, Any]) -> None:
    """Other patterns will do, as long as each parameter keeps its class."""
    then, now = notes.get("trained_by", {}), _classes(training)
    agree = bool(then) and all(then.get(name) in (None, kind) for name, kind in now.items())
    if not agree and notes["optimizer"] != own:
        raise FormatError(
            f"it holds the state of {notes['optimizer']}, and the module's optimizer is {own}. "
            "Pass optimizer= as before."
        )


def _without(states: Mapping[str, Any], weights: Collection[str]) -> dict[str, Any]:
    """The states, which are named STATE(WEIGHT), but for those of some weights."""
    return {name: state for name, state in states.items() if name.partition("(")[2][:-1] not in weights}


def _kind(store: Store | None) -> Any:
    return "missing" if store is None else (store.shape, store.dtype, store.stype)
