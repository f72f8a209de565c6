"""The part of `Module` that writes and reads checkpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from graphc import symbol as sym
from graphc._disk.access import PathLike, reading
from graphc._files import arrays, checkpoints, container, shards
from graphc._files.container import Contents, field
from graphc._running import seeds
from graphc.executor._executor import engine_of
from graphc.module._ranks import Alone, collective, ranks_of
from graphc.module._stepping import DEFAULT_OPTIONS, Stepping
from graphc.runtime.errors import FormatError
from graphc.runtime.memory.store import Store

_STATES_VERSION = 1
_NAME_LISTS = ("data_names", "label_names", "fixed_param_names")


class Saving(Stepping):
    # With these two, the next epoch is shuffled as it would have been had training not stopped.
    _epochs_done = 0
    _shuffle_seed: int | None = None
    _resumed = False
    _unread_states: tuple[str, Contents] | None = None  # loaded, and waiting for an optimizer

    @collective
    def save_checkpoint(self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False) -> None:
        """Write PREFIX-symbol.json, PREFIX-EPOCH.params, and if asked PREFIX-EPOCH.states.

        With `comm`, each rank writes one file, and PREFIX-EPOCH.params is their manifest, for the states too.
        """
        params = self._saved_parameters()
        parts = {"params": (checkpoints.path(prefix, epoch, "params"), params)}
        if save_optimizer_states:
            checksum = None if self._ranks.shards else container.checksum(params.stores)
            parts["states"] = checkpoints.path(prefix, epoch, "states"), self._saved_states(checksum)
        self._write(parts, {checkpoints.symbol_path(prefix): self.symbol.tojson()})

    def _write(self, parts: Mapping[str, tuple[PathLike, Contents]], texts: Mapping[str, str]) -> None:
        self._ranks.write(parts, texts, self._binding.passes if self._binding else None)

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """A module from a checkpoint of graphc or MXNet. `kwargs` go to `Module`; input names default to those saved.

        The optimizer's state takes effect in `fit` or `init_optimizer`, which have to be given the same optimizer.
        """
        ranks = ranks_of(kwargs.get("comm"))
        with ranks.together("load"):
            return cls._loaded(prefix, epoch, load_optimizer_states, ranks, kwargs)

    @classmethod
    def _loaded(cls, prefix: PathLike, epoch: int, with_states: bool, ranks: Alone, kwargs: dict[str, Any]) -> Self:
        symbol, fname = sym.load(checkpoints.symbol_path(prefix)), checkpoints.path(prefix, epoch, "params")
        arg_params, aux_params, contents = checkpoints.read_parameters(fname, ranks.read)
        with arrays.blaming(fname):
            names: dict[str, Any] = {
                key: list(map(str, field(dict(contents.notes), key, list)))
                for key in _NAME_LISTS
                if key in contents.notes
            }
        module = cls(symbol, **(names | kwargs))
        module._parameters, module.params_initialized = arg_params | aux_params, True
        if with_states:
            path = fname if shards.KEY in (shards.notes_of(fname) or ()) else checkpoints.path(prefix, epoch, "states")
            states = _read_states(path, ranks)
            if (saved_with := states.notes.get("parameters")) is not None and saved_with != ranks.checksum(
                contents.stores
            ):
                raise FormatError(f"cannot load {path}: it was saved with other parameters than those in {fname}")
            module._unread_states = path, states
        return module

    @collective
    def save_params(self, fname: PathLike) -> None:
        """Write the parameters alone."""
        self._write({"params": (fname, self._saved_parameters())}, {})

    @collective
    def load_params(self, fname: PathLike) -> None:
        """Copy the parameters in from a file."""
        self.set_params(*checkpoints.read_parameters(fname, arrays.unread)[:2])

    @collective
    def save_optimizer_states(self, fname: PathLike) -> None:
        """Write the optimizer's states and count, and the place in the random stream and in the shuffling."""
        self._write({"states": (fname, self._saved_states(None))}, {})

    @collective
    def load_optimizer_states(self, fname: PathLike) -> None:
        """Go back to what `save_optimizer_states` wrote."""
        self._restore(fname, _read_states(fname, self._ranks))

    @collective
    def init_optimizer(
        self,
        kvstore: str | None = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIONS,
        force_init: bool = False,
    ) -> None:
        before = self._binding
        super().init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        if self._unread_states is not None:
            try:
                self._restore(*self._unread_states)
            except FormatError:
                self._binding = before
                raise
            self._unread_states = None

    def _saved_parameters(self) -> Contents:
        names = dict(zip(_NAME_LISTS, (self.data_names, self.label_names, self._fixed), strict=True))
        if self.binded:  # an iterator may have named labels that label_names did not
            fed = (name for name in self._names.labels if name in self._arguments.variables)
            names["label_names"] = list(dict.fromkeys([*self.label_names, *fed]))
        return checkpoints.parameters(*self.get_params())._replace(notes=names)

    def _saved_states(self, checksum: int | None) -> Contents:
        self._ready.catch_up()
        training = self._ready.training
        notes = {
            "states_version": _STATES_VERSION,
            "optimizer": type(training.optimizer).__name__,
            "updates": training.steps,
            "epochs": self._epochs_done,
            "shuffle_seed": self._shuffle_seed,
            "random": seeds.get_state(),
            "parameters": checksum,
        }
        return Contents(training.states, notes=notes)

    def _restore(self, fname: PathLike, saved: Contents) -> None:
        self._ready.catch_up()
        training, notes = self._ready.training, saved.notes
        with arrays.blaming(fname):
            if notes["optimizer"] != (own := type(training.optimizer).__name__):
                raise FormatError(f"it holds the state of {notes['optimizer']}, and the module's optimizer is {own}")
            own_rows = self._ranks.own(saved.stores, engine_of(self._bound.passes).setup)
            saved = saved._replace(
                stores={name: x if isinstance(x, Store) else x._store for name, x in own_rows.items()}
            )
            found, needed = (
                {name: (s.shape, s.dtype, s.stype) for name, s in stores.items()}
                for stores in (saved.stores, training.states)
            )
            for name in sorted(found.keys() | needed.keys()):
                if found.get(name) != needed.get(name):
                    raise FormatError(f"its {name} is {found.get(name)}, and the optimizer's is {needed.get(name)}")
            seeds.set_state(notes["random"])
        self._ranks.agree()
        for name, store in saved.stores.items():
            store.make_table()
            training.states[name].adopt(store)
        training.steps = training.optimizer.num_update = notes["updates"]
        self._epochs_done, self._shuffle_seed, self._resumed = notes["epochs"], notes.get("shuffle_seed"), True


def _read_states(fname: PathLike, ranks: Alone) -> Contents:
    with reading(fname) as file:
        if not container.recognises(start := file.read(9)) and start.startswith(b"\x80"):
            raise FormatError(f"cannot load {fname}: it is a pickle, as MXNet's optimizer states are, and is never run")
    contents = ranks.read(fname, "states")
    notes = dict(contents.notes)
    with arrays.blaming(fname):
        if notes.get("states_version") != _STATES_VERSION:
            raise FormatError(f"it does not hold optimizer states of format version {_STATES_VERSION}")
        field(notes, "optimizer", str), field(notes, "random", dict)
        counts = [field(notes, key, int) for key in ("updates", "epochs")]
        if not all(0 <= count < 2**53 for count in counts) or not isinstance(notes.get("shuffle_seed"), int | None):
            raise FormatError("its counts or its seed are not valid")
    return contents
