"""The first values of parameters. Each is a function of the seed, the parameter's name and the position alone."""

from __future__ import annotations

import itertools
import json
import logging
import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._files.arrays import load
from graphc._running import seeds
from graphc.initializer._shard import Shard
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import existing_store, wrap
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError, suggestion
from graphc.runtime.memory.store import Store

__all__ = [
    "Constant",
    "InitDesc",
    "Initializer",
    "Load",
    "MSRAPrelu",
    "Mixed",
    "Normal",
    "One",
    "Orthogonal",
    "Uniform",
    "Xavier",
    "Zero",
    "create",
    "register",
]

_Class = TypeVar("_Class", bound=type)
_REGISTERED: dict[str, type] = {}
_VALUE_OF_SUFFIX = {"bias": 0, "gamma": 1, "beta": 0, "moving_mean": 0, "moving_var": 1}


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
        _check_call(desc, arr)
        if own := getattr(desc, "attrs", {}).get("__init__"):
            create(own)._fill(str(desc), arr._store)
        elif (suffix := _suffix(desc)) is None:
            self._init_weight(desc, arr)
        elif hook := getattr(self, f"_init_{suffix}", None):
            hook(desc, arr)
        else:
            arr[:] = _VALUE_OF_SUFFIX[suffix]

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
            _run_on_whole(self._init_weight, shard)
        elif type(self).__module__ != __name__ and type(self).__call__ is not Initializer.__call__:
            _run_on_whole(self, shard)
        else:
            self._write(shard)


def register(klass: _Class) -> _Class:
    """A decorator that lets `create`, and so a saved symbol, find a subclass of `Initializer` by its name."""
    if not (isinstance(klass, type) and issubclass(klass, Initializer)):
        raise InvalidTypeError(f"register: {klass!r} is not a subclass of Initializer")
    _REGISTERED[klass.__name__.lower()] = klass
    return klass


def create(spec: Any, **kwargs: Any) -> Initializer:
    """An initializer from its name and arguments, or from the text of `dumps()`. An instance is returned as it is."""
    if isinstance(spec, Initializer) and not kwargs:
        return spec
    if not isinstance(spec, str):
        raise InvalidTypeError(f"{spec!r} is not an initializer; expected one such as init.Normal(0.01), or its name")
    name, saved = _parsed(spec)
    if name not in _REGISTERED:
        raise InvalidValueError(f"there is no initializer {name!r}.{suggestion(name, _REGISTERED)}")
    return _REGISTERED[name](**{**saved, **kwargs})


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    """The name and the arguments."""
    try:
        name, arguments = json.loads(text) if text.lstrip().startswith("[") else (text, {})
        return {"zeros": "zero", "ones": "one"}.get(name.lower(), name.lower()), {**arguments}
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise InvalidValueError(f"{text!r} is not an initializer's JSON") from None


@register
class Constant(Initializer):
    """Every element is `value`: a number, or an array that broadcasts to the parameter. Zeros are not stored."""

    @checked_keywords
    def __init__(self, value: Any) -> None:
        self.value = as_numpy(value, "value").copy()[()]
        super().__init__(value=self.value if self.value.ndim else self.value.item())

    def _write(self, shard: Shard) -> None:
        shard.copy(self.value)


@register
class Zero(Initializer):
    """Zeros. A sparse parameter stores nothing."""

    @checked_keywords
    def __init__(self) -> None:
        super().__init__()

    def _write(self, shard: Shard) -> None:
        shard.copy(0)


@register
class One(Initializer):
    """Ones."""

    @checked_keywords
    def __init__(self) -> None:
        super().__init__()

    def _write(self, shard: Shard) -> None:
        shard.copy(1)


@register
class Uniform(Initializer):
    """Uniform between `-scale` and `scale`."""

    @checked_keywords
    def __init__(self, scale: float = 0.07) -> None:
        self.scale = _size("scale", scale)
        super().__init__(scale=self.scale)

    def _write(self, shard: Shard) -> None:
        shard.uniform(self.scale)


@register
class Normal(Initializer):
    """Normal, with mean 0 and standard deviation `sigma`."""

    @checked_keywords
    def __init__(self, sigma: float = 0.01) -> None:
        self.sigma = _size("sigma", sigma)
        super().__init__(sigma=self.sigma)

    def _write(self, shard: Shard) -> None:
        shard.normal(self.sigma)


@register
class Xavier(Initializer):
    """Uniform within ±s, or "gaussian" with deviation s, where s = sqrt(magnitude / fan).

    The fan is that of the inputs ("in": the size of a row), of the outputs ("out": the size over the length of
    axis 1), or their mean ("avg").
    """

    @checked_keywords
    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        self.rnd_type = _choice("rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _choice("factor_type", factor_type, "avg", "in", "out")
        self.magnitude = _size("magnitude", magnitude)
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=self.magnitude)

    def _write(self, shard: Shard) -> None:
        outputs, inputs, *window = _matrix_shape(self, shard)
        fan = {"avg": (inputs + outputs) / 2, "in": inputs, "out": outputs}[self.factor_type] * math.prod(window)
        draw = shard.uniform if self.rnd_type == "uniform" else shard.normal
        draw(math.sqrt(self.magnitude / (fan or 1)))


@register
class MSRAPrelu(Xavier):
    """He's rule for layers before a rectifier of that `slope`: a gaussian `Xavier` of magnitude 2 / (1 + slope²)."""

    @checked_keywords
    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        slope = _size("slope", slope)
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Orthogonal(Initializer):
    """`scale` times the orthonormal rows or columns nearest to a "uniform" or "normal" matrix of the rows."""

    @checked_keywords
    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        self.scale, self.rand_type = _size("scale", scale), _choice("rand_type", rand_type, "uniform", "normal")
        super().__init__(scale=self.scale, rand_type=rand_type)

    def _write(self, shard: Shard) -> None:
        height, *rest = _matrix_shape(self, shard)
        width = math.prod(rest)

        def draw(generator: np.random.Generator, rows: int) -> np.ndarray:
            shape = rows, width
            return generator.uniform(-1, 1, shape) if self.rand_type == "uniform" else generator.standard_normal(shape)

        blocks = itertools.starmap(draw, shard.blocks())
        if height < 4 * width or not width:
            left, _, right = np.linalg.svd(np.concatenate([np.empty((0, width)), *blocks]), full_matrices=False)
            shard.copy((self.scale * left @ right).reshape(shard.full_shape))
            return
        # A tall random A is well conditioned, so A (A'A)^(-1/2) is accurate, and needs only a block at a time.
        squares, axes = np.linalg.eigh(sum((block.T @ block for block in blocks), np.zeros((width, width))))
        turn = self.scale * axes / np.sqrt(squares) @ axes.T
        shard.sample(lambda generator, out: np.copyto(out, draw(generator, len(out)) @ turn))


class _ByName(Initializer):
    """An initializer that looks at names itself, so that the rules for suffixes do not come first."""

    def __call__(self, desc: str, arr: NDArray) -> None:
        _check_call(desc, arr)
        self._write(Shard.of(desc, arr._store))


class Mixed(_ByName):
    """For each name, the initializer of the first regular expression in `patterns` that matches its start."""

    @checked_keywords
    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise InvalidValueError(f"Mixed: there are {len(patterns)} patterns and {len(initializers)} initializers")
        try:
            self._choices = [(re.compile(p), _blanket(init)) for p, init in zip(patterns, initializers, strict=True)]
        except re.error as error:
            raise InvalidValueError(f"Mixed: {error.pattern!r} is not a regular expression: {error}") from None
        super().__init__(patterns=list(patterns), initializers=list(initializers))

    def _write(self, shard: Shard) -> None:
        chosen = next((init for pattern, init in self._choices if pattern.match(shard.name)), None)
        if chosen is None:
            raise InvalidValueError(f"Mixed: no pattern matches {shard.name!r}. End with '.*' to give a default.")
        chosen._write(shard)


class Load(_ByName):
    """Values by name from a dict of arrays or a file of `nd.save`, and from `default_init` for the other names."""

    @checked_keywords
    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise InvalidTypeError("Load: param has to be a dict of arrays by name, or the path of a file of one")
        self.param = {re.sub("^(arg|aux):", "", name): value for name, value in arrays.items()}
        self.default_init, self.verbose = None if default_init is None else _blanket(default_init), verbose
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
            self.default_init._write(shard)
        if self.verbose:
            logging.getLogger("graphc").info("%s: %s", shard.name, "loaded" if shard.name in self.param else "default")


class _Blanket(_ByName):
    """An initializer that was given for a whole model, behind the rules for suffixes."""

    def __init__(self, initializer: Any) -> None:
        super().__init__(initializer=initializer)
        self.initializer = initializer

    def _write(self, shard: Shard) -> None:
        if not isinstance(self.initializer, Initializer) or type(self.initializer).__module__ != __name__:
            _run_on_whole(self.initializer, shard)
        elif (suffix := _suffix(shard.name)) is None or isinstance(self.initializer, _ByName):
            self.initializer._write(shard)
        else:
            shard.copy(_VALUE_OF_SUFFIX[suffix])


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


_create = create


def _restored(text: str) -> Initializer:
    """The initializer of a variable in a file."""
    return create(text) if _parsed(text)[0] in _REGISTERED else _Named(text)


def _blanket(spec: Any) -> Initializer:
    """`spec`, or a function of a name and an array, as an initializer whose `_fill` obeys the rules for suffixes."""
    return _Blanket(spec if callable(spec) and not isinstance(spec, type) else create(spec))


def _default() -> Initializer:
    """What a trained parameter gets when nothing else is said: small uniform weights and zero biases."""
    return _blanket(Uniform(0.01))


def _suffix(name: str) -> str | None:
    return next((suffix for suffix in _VALUE_OF_SUFFIX if name.endswith(suffix)), None)


def _run_on_whole(function: Any, shard: Shard) -> None:
    """A user's code sees the whole parameter, and samplers that depend on the seed and the name alone."""
    whole = shard.store if shard.is_whole else Store.zeros(shard.store.layout, shard.full_shape, shard.store.dtype)
    with seeds.named_stream(shard.name):
        function(InitDesc(shard.name), wrap(whole))
    shard.copy(wrap(whole))


def _check_call(name: Any, array: Any) -> None:
    if not isinstance(name, str) or not isinstance(array, NDArray):
        given = f"{type(name).__name__} and {type(array).__name__}"
        raise InvalidTypeError(f"an initializer is called with a name and an NDArray; got {given}")


def _size(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise InvalidValueError(f"{name} is {value!r}; expected a finite number that is not negative")
    return float(value)


def _choice(name: str, value: Any, *known: str) -> str:
    if value not in known:
        raise InvalidValueError(f"{name} is {value!r}; expected one of {known}.{suggestion(str(value), known)}")
    return value


def _matrix_shape(initializer: Initializer, shard: Shard) -> tuple[int, ...]:
    if len(shard.full_shape) < 2:
        raise ShapeError(
            f"{type(initializer).__name__} needs two axes or more, and {shard.name!r} has shape {shard.full_shape}. "
            "Give that variable an init= of its own."
        )
    return shard.full_shape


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
