"""The global seed, and the stream of seeds that every random draw takes its own from."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Any

from graphc.runtime.errors import FormatError, InvalidTypeError
from graphc.runtime.process.forking import new_lock

_STATE_VERSION = 1
_seed = 0
_draws = 0
_initializations: Counter[tuple[str, str]] = Counter()  # of each name since the last `restart`, by kind of draw
_lock = new_lock()
_named_stream: ContextVar[Iterator[int] | None] = ContextVar("named_stream", default=None)


def derive(*key: int | str) -> int:
    """A 63-bit seed that is a function of `key` alone, on every machine."""
    return int.from_bytes(hashlib.blake2b(ascii(key).encode(), digest_size=8).digest(), "little") >> 1


def restart(seed: int) -> None:
    global _seed, _draws
    if not isinstance(seed, Integral):
        raise InvalidTypeError(f"the seed is {seed!r}; expected an integer")
    with _lock:
        _seed, _draws = int(seed), 0
        _initializations.clear()


def current_seed() -> int:
    """The seed that the stream started from."""
    return _seed


def next_seed() -> int:
    """A fresh 63-bit seed."""
    global _draws
    if (stream := _named_stream.get()) is not None:
        return next(stream)
    with _lock:
        _draws += 1
        return derive(_seed, _draws)


def next_initialization(kind: str, name: str) -> tuple[int, ...]:
    """What sets this initialization of a parameter apart from its earlier ones, as the end of a key for `derive`.

    Each name has its own count, so no parameter's values depend on which others the model has.
    """
    with _lock:
        earlier = _initializations[kind, name]
        _initializations[kind, name] += 1
    return (earlier,) if earlier else ()


@contextmanager
def named_stream(name: str) -> Iterator[None]:
    """Draw from a stream of this initialization of `name`, and leave the global one where it is."""
    repeat = next_initialization("stream", name)
    token = _named_stream.set(derive(_seed, "stream", str(name), draw, *repeat) for draw in itertools.count())
    try:
        yield
    finally:
        _named_stream.reset(token)


def get_state() -> dict[str, int]:
    """The place in the stream, as JSON can hold it."""
    with _lock:
        return {"version": _STATE_VERSION, "seed": _seed, "draws": _draws}


def set_state(state: Any) -> None:
    """Go back to a place that `get_state` gave. Initializations go on from where they are."""
    global _seed, _draws
    whole = isinstance(state, Mapping) and all(type(state.get(key)) is int for key in ("version", "seed", "draws"))
    if not whole or state["version"] != _STATE_VERSION or state["draws"] < 0:
        raise FormatError(f"{state!r} is not a random state of format version {_STATE_VERSION}")
    with _lock:
        _seed, _draws = state["seed"], state["draws"]
