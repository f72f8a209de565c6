"""The initializers that choose values, or another initializer, by the parameter's name."""

from __future__ import annotations

import logging
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._files.arrays import load
from graphc.initializer import _base
from graphc.initializer._base import Initializer, create
from graphc.initializer._distributions import Uniform
from graphc.initializer._shard import Shard
from graphc.ndarray._array import NDArray
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, suggestion


class _ByName(Initializer):
    """An initializer that looks at names itself, so that the rules for suffixes do not come first."""

    def __call__(self, desc: str, arr: NDArray) -> None:
        _base.check_call(desc, arr)
        self._write(Shard.of(desc, arr._store))


class Mixed(_ByName):
    """For each name, the initializer of the first regular expression in `patterns` that matches its start."""

    @checked_keywords
    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise InvalidValueError(f"Mixed: there are {len(patterns)} patterns and {len(initializers)} initializers")
        try:
            self._choices = [
                (re.compile(p), _blanket(init).initializer) for p, init in zip(patterns, initializers, strict=True)
            ]
        except re.error as error:
            raise InvalidValueError(f"Mixed: {error.pattern!r} is not a regular expression: {error}") from None
        super().__init__(patterns=list(patterns), initializers=list(initializers))

    def _write(self, shard: Shard) -> None:
        chosen = next((init for pattern, init in self._choices if pattern.match(shard.name)), None)
        if chosen is None:
            raise InvalidValueError(f"Mixed: no pattern matches {shard.name!r}. End with '.*' to give a default.")
        _blanket(chosen)._write(shard)


class Load(_ByName):
    """Values by name from a dict of arrays or a file of `nd.save`, and from `default_init` for the other names."""

    @checked_keywords
    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise InvalidTypeError("Load: param has to be a dict of arrays by name, or the path of a file of one")
        self.param = {re.sub("^(arg|aux):", "", name): value for name, value in arrays.items()}
        self.default_init, self.verbose = None if default_init is None else _blanket(default_init).initializer, verbose
        super().__init__()

    def _write(self, shard: Shard) -> None:
        if shard.name in self.param:
            if (shape := np.shape(self.param[shard.name])) != shard.full_shape:
                raise ShapeError(f"Load: {shard.name!r} has shape {shard.full_shape}, and its saved value {shape}")
            shard.copy(self.param[shard.name])
        elif self.default_init is None:
            hint = suggestion(shard.name, self.param)
            raise InvalidValueError(f"Load: there is no value for {shard.name!r}, and no default_init.{hint}")
        else:
            _blanket(self.default_init)._write(shard)
        if self.verbose:
            logging.getLogger("graphc").info("%s: %s", shard.name, "loaded" if shard.name in self.param else "default")


class _Blanket(_ByName):
    """An initializer that was given for a whole model, behind the rules for suffixes."""

    def __init__(self, initializer: Any) -> None:
        super().__init__(initializer=initializer)
        self.initializer = initializer

    def _write(self, shard: Shard) -> None:
        if not isinstance(self.initializer, Initializer) or type(self.initializer).__module__ != __package__:
            _base.run_on_whole(self.initializer, shard)
        elif (ending := _base.suffix(shard.name)) is None or isinstance(self.initializer, _ByName):
            self.initializer._write(shard)
        else:
            shard.copy(_base.VALUE_OF_SUFFIX[ending])


class _Named(Initializer):
    """One that a saved graph names, and that nobody has registered. A checkpoint has its values, and never needs it."""

    def __init__(self, text: str) -> None:
        self.text = text

    def dumps(self) -> str:
        return self.text

    def _write(self, shard: Shard) -> None:
        if isinstance(found := _restored(self.text), _Named):
            warnings.warn(
                f"{shard.name!r} was saved with the initializer {self.text}, which is not registered, and gets the "
                f"default. Define its class, under @graphc.init.register.",
                stacklevel=2,
            )
            found = _default()
        found._fill(shard.name, shard.store, shard.first_row, shard.row_step, shard.full_shape)


def _restored(text: str) -> Initializer:
    """The initializer of a variable in a file."""
    return create(text) if _base.parsed(text)[0] in _base.REGISTERED else _Named(text)


def _require_registered(name: str, own: Any) -> None:
    """A variable that is to be trained from its first values has to get those that its graph asks for."""
    if isinstance(own, _Named) and isinstance(_restored(own.text), _Named):
        raise InvalidValueError(
            f"{name!r} was saved with the initializer {own.text}, which is not registered. Define its class under "
            "@graphc.init.register, or give its value in arg_params."
        )


def _blanket(spec: Any) -> _Blanket:
    """`spec`, or a function of a name and an array, as an initializer whose `_fill` obeys the rules for suffixes."""
    return _Blanket(spec if callable(spec) and not isinstance(spec, type) else create(spec))


def _default() -> Initializer:
    """What a trained parameter gets when nothing else is said: small uniform weights and zero biases."""
    return _blanket(Uniform(0.01))
