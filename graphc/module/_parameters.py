"""A module's parameters: arrays that fit a binding, and their first values."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from graphc import initializer as initializers
from graphc._distributed.module import Alone
from graphc._engine import keyed
from graphc._engine.compiled import Compiled
from graphc._files.shards import Unread
from graphc.module import _growing
from graphc.ndarray._convert import assign, existing_store, wrap
from graphc.ndarray._values import as_numpy, check_cast
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.keyed.store import KeyedStore
from graphc.runtime.memory.store import STYPE_OF_LAYOUT, Store


def fill(parameters: Mapping[str, Any], given: dict[str, Any], initializer: Any, setup: Compiled, ranks: Alone) -> None:
    """Copy `given` in, and initialize the other parameters."""
    blanket = initializers._default() if initializer is None else initializers._blanket(initializer)
    for name, array in parameters.items():
        if isinstance(value := given.get(name), Unread) and not value.fits(array._store):
            given[name] = wrap(value.rows())
        if name in given and not isinstance(given[name], Unread):
            _check_fit(name, given[name], array._store)
        elif name not in given and name in setup.arguments.variables:
            initializers._require_registered(name, setup.arguments.variables[name].init)
    ranks.agree()
    for name, array in parameters.items():
        if isinstance(value := given.get(name), Unread):
            value.read_into(array._store)
        elif name in given:
            assign(array._store, given[name], name)
        elif isinstance(array._store, KeyedStore):
            keyed.initialize(name, array._store)
        else:
            own = setup.arguments.variables[name].init
            (blanket if own is None else initializers._create(own))._fill(name, array._store, *setup.rows_held(name))


def grown(parameters: Mapping[str, Any], saved: Mapping[str, Any], setup: Compiled) -> dict[str, Any]:
    """The saved parameters, with rows from the variable's initializer below those of any that is too short."""
    taller = dict(saved)
    for name in saved.keys() & parameters.keys():
        own = setup.arguments.variables[name].init
        if saved[name].shape != parameters[name].shape:
            initializers._require_registered(name, own)
        init = initializers._default() if own is None else initializers._create(own)
        taller[name] = wrap(_growing.grown(saved[name]._store, parameters[name]._store, partial(init._fill, name)))
    return taller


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
