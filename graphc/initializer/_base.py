"""The base class of initializers, and finding one by its name."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from graphc._running import seeds
from graphc.initializer._shard import Shard
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import existing_store, wrap
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion
from graphc.runtime.memory.store import Store

_Class = TypeVar("_Class", bound=type)
REGISTERED: dict[str, type] = {}
VALUE_OF_SUFFIX = {"bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}


class InitDesc(str):
    """A parameter's name, with its variable's attributes. `attrs["__init__"]` is the variable's own initializer."""

    attrs: Mapping[str, Any]

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None) -> InitDesc:
        description = super().__new__(cls, name)
        description.attrs = attrs or {}
        return description


class Initializer:
    """The base of the initializers. A subclass defines `_init_weight(self, name, arr)`, which overwrites `arr`.

    As a variable's own `init=`, it sets that variable whatever its name. Given for a whole model, or called as
    `init(name, arr)`, it sets names that end in `bias`, `beta` or `moving_mean` to 0, and `gamma` or `moving_var` to 1.
    """

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        check_call(desc, arr)
        if own := getattr(desc, "attrs", {}).get("__init__"):
            create(own)._fill(str(desc), arr._store)
        elif (ending := suffix(desc)) is None:
            self._init_weight(desc, arr)
        elif hook := getattr(self, f"_init_{ending}", None):
            hook(desc, arr)
        else:
            arr[:] = VALUE_OF_SUFFIX[ending]

    def dumps(self) -> str:
        """The name and the arguments as JSON, from which `create` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), getattr(self, "_kwargs", {})], default=_plain)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in getattr(self, "_kwargs", {}).items())
        return f"{type(self).__name__}({arguments})"

    def _init_weight(self, name: str, arr: NDArray) -> None:
        self._write(Shard.of(name, arr._store))

    def _write(self, shard: Shard) -> None:
        raise InvalidTypeError(f"{type(self).__name__} has to define _init_weight(self, name, arr)")

    def _fill(
        self, name: str, store: Store, first_row: int = 0, row_step: int = 1, full_shape: Sequence[int] | None = None
    ) -> None:
        """Act as the variable's own `init=` on `store`, which holds every `row_step`th row of `full_shape`."""
        shard = Shard.of(name, store, first_row, row_step, full_shape)
        if type(self)._init_weight is not Initializer._init_weight:
            run_on_whole(self._init_weight, shard)
        elif type(self).__module__ != __package__ and type(self).__call__ is not Initializer.__call__:
            run_on_whole(self, shard)
        else:
            self._write(shard)


def register(klass: _Class) -> _Class:
    """A decorator that lets `create`, and so a saved symbol, find a subclass of `Initializer` by its name."""
    if not (isinstance(klass, type) and issubclass(klass, Initializer)):
        raise InvalidTypeError(f"register: {klass!r} is not a subclass of Initializer")
    REGISTERED[klass.__name__.lower()] = klass
    return klass


def create(spec: Any, **kwargs: Any) -> Initializer:
    """An initializer from its name and arguments, or from the text of `dumps()`. An instance is returned as it is."""
    if isinstance(spec, Initializer) and not kwargs:
        return spec
    if not isinstance(spec, str):
        raise InvalidTypeError(f"{spec!r} is not an initializer; expected one such as init.Normal(0.01), or its name")
    name, saved = parsed(spec)
    if name not in REGISTERED:
        raise InvalidValueError(f"there is no initializer {name!r}.{suggestion(name, REGISTERED)}")
    return REGISTERED[name](**{**saved, **kwargs})


def parsed(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the arguments."""
    try:
        name, arguments = json.loads(text) if text.lstrip().startswith("[") else (text, {})
        return {"zeros": "zero", "ones": "one"}.get(name.lower(), name.lower()), {**arguments}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InvalidValueError(f"{text!r} is not an initializer's JSON") from None


def suffix(name: str) -> str | None:
    return next((ending for ending in VALUE_OF_SUFFIX if name.endswith(ending)), None)


def run_on_whole(function: Any, shard: Shard) -> None:
    """A user's code sees the whole parameter, and samplers that no other parameter's draws affect."""
    whole = shard.store if shard.is_whole else Store.zeros(shard.store.layout, shard.full_shape, shard.store.dtype)
    with seeds.named_stream(shard.name):
        function(InitDesc(shard.name), wrap(whole))
    shard.copy(wrap(whole))


def check_call(name: Any, array: Any) -> None:
    if not isinstance(name, str) or not isinstance(array, NDArray):
        given = f"{type(name).__name__} and {type(array).__name__}"
        raise InvalidTypeError(f"an initializer is called with a name and an NDArray; got {given}")


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InvalidTypeError(f"dumps: {value!r} cannot be written as JSON")
    return value.tolist()


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if existing_store(a) is not None or existing_store(b) is not None:
        return a is b
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else bool(a == b)
