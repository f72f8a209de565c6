"""A module's parameters: arrays that fit a binding, and their first values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from graphc import initializer as initializers
from graphc._distributed.module import Alone
from graphc._engine import keyed
from graphc._engine.compiled import Compiled
from graphc._files.shards import Unread
from graphc._files.updating import Changes
from graphc.module import _growing
from graphc.ndarray._convert import assign, existing_store, prepare_to_assign, wrap
from graphc.ndarray._values import as_numpy, check_cast
from graphc.passes.ir.graph import Variable
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.buffers import require_room
from graphc.runtime.memory.store import STYPE_OF_LAYOUT, Store
from graphc.runtime.process.signals import uninterrupted


def assign_all(parameters: Mapping[str, Any], given: dict[str, Any], ranks: Alone) -> None:
    """Copy each one's value in. All are checked, and so is the memory for them, before the first is written."""
    for name, array in parameters.items():
        if isinstance(value := given[name], Unread | Changes) and not value.fits(array._store):
            given[name] = wrap(value.rows())
        if not isinstance(given[name], Unread | Changes):
            _check_fit(name, given[name], array._store)
    if needs := [_room(name, given[name], array._store) for name, array in parameters.items()]:
        require_room(sum(needs), "replace the parameters, so they keep their values")
    ranks.agree()
    uninterrupted(_assign_checked, parameters, given)


def _room(name: str, value: Any, store: Store) -> int:
    return value.room(store) if isinstance(value, Unread | Changes) else prepare_to_assign(store, value, name)


def _assign_checked(parameters: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    for name, array in parameters.items():
        if isinstance(value := given[name], Unread | Changes):
            value.read_into(array._store)
        else:
            assign(array._store, value, name)


def require_initializers(names: Iterable[str], variables: Mapping[str, Variable]) -> None:
    for name in names:
        if name in variables:
            initializers._require_registered(name, variables[name].init)


def initialize(parameters: Mapping[str, Any], blanket: Any, setup: Compiled) -> None:
    """By each variable's own initializer, or else by `blanket`."""
    for name, array in parameters.items():
        if isinstance(array._store, KeyedStore):
            keyed.initialize(name, array._store)
        else:
            own = setup.arguments.variables[name].init
            _fill(blanket if own is None else initializers._create(own), name, setup, array._store)


def grown(parameters: Mapping[str, Any], saved: Mapping[str, Any], setup: Compiled) -> dict[str, Any]:
    """The saved parameters, with rows from the variable's initializer below those of any that is too short."""
    taller = dict(saved)
    for name in saved.keys() & parameters.keys():
        own = setup.arguments.variables[name].init
        if saved[name].shape != parameters[name].shape:
            initializers._require_registered(name, own)
        init = initializers._default() if own is None else initializers._create(own)
        fill = partial(_fill, init, name, setup)
        taller[name] = wrap(_growing.grown(saved[name]._store, parameters[name]._store, fill))
    return taller


def _fill(init: initializers.Initializer, name: str, setup: Compiled, store: Store) -> None:
    init._fill(name, store, *setup.rows_held(name))


def _check_fit(name: str, value: Any, target: Store) -> None:
    """Raise what `assign` would, so that one bad value leaves every parameter as it was."""
    store = existing_store(value)
    if isinstance(target, KeyedStore):
        target.require_like(store, name)
        return
    values = as_numpy(value, name) if store is None else store.read()[0]
    if (shape := (store or values).shape) != target.shape:
        raise ShapeError(f"{name} has shape {shape}, and the model needs {target.shape}")
    check_cast(values, target.dtype, name)


def fitted(name: str, setup: Compiled, array: Any, initialized: bool) -> Any:
    """A parameter's array: the one that it has, with no copy, if that is what the graph needs."""
    spec = setup.specs[name]
    if initialized and array is None:
        raise InvalidValueError(f"there is no value for {name!r}. If it is an input, name it in data_names.")
    if array is not None:
        keyed.require_kind(name, spec.keyed, array._store)
    if array is not None and array.shape == spec.shape:
        if (array.stype, array._store.dtype) == (STYPE_OF_LAYOUT[spec.layout], spec.dtype):
            array._store.make_table()
            return array
    elif initialized:
        raise ShapeError(f"{name} has shape {array.shape}, and inputs of these shapes need {spec.shape}")
    fresh = keyed.new_store(spec)
    if initialized:
        assign(fresh, array, name)
    return wrap(fresh)
