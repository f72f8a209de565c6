"""Samplers. Each call takes a fresh seed from the stream that `graphc.random.seed` starts.

A parameter is a number or a dense array. With arrays, `shape` draws are made for each element, and the result has the
parameters' shape followed by `shape`. With `out=`, that array is overwritten and gives the defaults of shape and dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc._running import seeds
from graphc.context import Context, _check
from graphc.ndarray._array import NDArray
from graphc.ndarray._convert import as_store, assign, wrap
from graphc.ndarray._creation import check_out
from graphc.ndarray._layouts import check_memory
from graphc.ndarray._running import require_unrecorded
from graphc.ndarray._sparse_creation import row_sparse_array
from graphc.ndarray._values import as_numpy, checked_dtype, checked_shape, converted, copied
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.memory.store import Store

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "shuffle",
    "uniform",
]
_CONTINUOUS = ("uniform", "normal", "exponential", "gamma")  # whose draws have a slope in their parameters


@checked_keywords
def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Uniform from `low` up to `high`, which is never drawn."""

    def draw(generator: np.random.Generator, size: tuple[int, ...], dtype: Any, low: Any, high: Any) -> np.ndarray:
        if (high < low).any():
            raise ValueError("high is less than low")
        values = generator.random(size, _float(dtype))
        values *= high - low
        values += low
        return np.minimum(values, np.nextafter(high.astype(dtype), low.astype(dtype)), out=values)

    return _sample("uniform", draw, shape, dtype, ctx, out, low=low, high=high)


@checked_keywords
def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Normal, with mean `loc` and standard deviation `scale`."""

    def draw(generator: np.random.Generator, size: tuple[int, ...], dtype: Any, loc: Any, scale: Any) -> np.ndarray:
        if (scale < 0).any():
            raise ValueError("scale is negative")
        values = generator.standard_normal(size, _float(dtype))
        values *= scale
        values += loc
        return values

    return _sample("normal", draw, shape, dtype, ctx, out, loc=loc, scale=scale)


@checked_keywords
def randn(
    *shape: int, loc: Any = 0, scale: Any = 1, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """`normal`, with the shape spelt out as in `randn(2, 3)`."""
    return normal(loc, scale, shape or None, dtype, ctx, out)


@checked_keywords
def randint(
    low: Any, high: Any, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Integers from `low` up to `high`, which is never drawn; int32 by default."""

    def draw(generator: np.random.Generator, size: tuple[int, ...], dtype: Any, low: Any, high: Any) -> np.ndarray:
        bounds = converted(low, "int64", "randint: low"), converted(high, "int64", "randint: high")
        return generator.integers(*bounds, size, "int64" if dtype.startswith("float") else dtype)

    dtype = "int32" if dtype is None and out is None else dtype
    return _sample("randint", draw, shape, dtype, ctx, out, low=low, high=high)


@checked_keywords
def exponential(
    scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Exponential, with mean `scale`."""
    return _sample("exponential", lambda g, n, _, scale: g.exponential(scale, n), shape, dtype, ctx, out, scale=scale)


@checked_keywords
def gamma(
    alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Gamma, with shape `alpha` and scale `beta`."""
    return _sample("gamma", lambda g, n, _, a, b: g.gamma(a, b, n), shape, dtype, ctx, out, alpha=alpha, beta=beta)


@checked_keywords
def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None) -> NDArray:
    """Poisson, with mean `lam`."""
    return _sample("poisson", lambda g, n, _, lam: g.poisson(lam, n).astype(float), shape, dtype, ctx, out, lam=lam)


@checked_keywords
def negative_binomial(
    k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """The failures before the `k`th success, where each trial succeeds with probability `p`."""

    def draw(generator: np.random.Generator, size: tuple[int, ...], dtype: Any, k: Any, p: Any) -> np.ndarray:
        return generator.negative_binomial(k, p, size).astype(float)

    return _sample("negative_binomial", draw, shape, dtype, ctx, out, k=k, p=p)


@checked_keywords
def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, ctx: Context | None = None, out: Any = None
) -> NDArray:
    """Counts with mean `mu` and variance `mu + alpha * mu**2`."""

    def draw(generator: np.random.Generator, size: tuple[int, ...], dtype: Any, mu: Any, alpha: Any) -> np.ndarray:
        spread = np.where(alpha == 0, 1, alpha)
        return generator.poisson(np.where(alpha == 0, mu, generator.gamma(1 / spread, spread * mu, size))).astype(float)

    return _sample("generalized_negative_binomial", draw, shape, dtype, ctx, out, mu=mu, alpha=alpha)


@checked_keywords
def multinomial(data: Any, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32") -> Any:
    """Positions along the last axis of `data`, drawn in proportion to its values, `shape` times for each run.

    With `get_prob`, a list of the positions and the logarithms of their probabilities.
    """
    if get_prob:
        require_unrecorded("multinomial(get_prob=True)", data)
    weights = as_numpy(data, "multinomial: data")
    if not weights.ndim or not weights.shape[-1]:
        raise ShapeError(f"multinomial: data has shape {weights.shape}, which leaves nothing to choose from")
    runs = weights.reshape(-1, weights.shape[-1])
    totals = np.cumsum(runs, axis=1, dtype=np.float64)
    if not ((runs >= 0).all() and np.isfinite(totals[:, -1]).all() and (totals[:, -1] > 0).all()):
        raise InvalidValueError("multinomial: data has to be finite and not negative, with a positive sum in each run")
    draws = () if shape is None else checked_shape(shape)
    size = weights.shape[:-1] + draws or (1,)
    check_memory(size, "float64")
    chosen = np.empty((len(runs), math.prod(draws)), np.int64)
    for run, points in enumerate(_generator().random(chosen.shape)):
        chosen[run] = np.searchsorted(totals[run] / totals[run, -1], points, "right")
    positions = _deliver("multinomial", chosen.reshape(size), checked_dtype(dtype, "int32"), out)
    if not get_prob:
        return positions
    logs = np.log(np.take_along_axis(runs, chosen, 1) / totals[:, -1:]).reshape(size)
    return [positions, _deliver("multinomial", logs, "float64" if weights.dtype == "float64" else "float32", None)]


@checked_keywords
def shuffle(data: Any, out: Any = None) -> Any:
    """The rows of `data` in a random order. A sparse array stays sparse."""
    source: Any = data if isinstance(data, NDArray) else wrap(as_store(data, "shuffle: data"))
    check_memory([len(source)], "int64")
    order = _generator().permutation(len(source))
    if source.stype == "row_sparse":
        shuffled = row_sparse_array((source.data, np.argsort(order)[source.indices.asnumpy()]), source.shape)
    else:
        shuffled = source[order]
    if out is None:
        return shuffled
    check_out(out, shuffled.shape)
    return shuffled.copyto(out)


def _generator() -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seeds.next_seed()))


def _float(dtype: Any) -> Any:
    if not dtype.startswith("float"):
        raise InvalidTypeError(f"dtype is {dtype}, and this sampler gives floats. Use randint for integers.")
    return dtype


def _sample(
    name: str, draw: Callable[..., np.ndarray], shape: Any, dtype: Any, ctx: Any, out: Any, /, **parameters: Any
) -> NDArray:
    _check(ctx)
    if name in _CONTINUOUS:
        require_unrecorded(f"nd.random.{name}", *parameters.values())
    if out is not None:
        check_out(out, None)
    arrays = [as_numpy(value, f"{name}: {key}") for key, value in parameters.items()]
    dtype = checked_dtype(dtype, "float32" if out is None else out._store.dtype)
    try:
        if not all(np.isfinite(array).all() for array in arrays):
            raise ValueError("a parameter is not finite")
        leading = np.broadcast_shapes(*(array.shape for array in arrays))
        default = (() if leading else (1,)) if out is None else out.shape[len(leading) :]
        draws = default if shape is None else checked_shape(shape)
        check_memory(leading + draws, "float64")
        aligned = [array.reshape(array.shape + (1,) * len(draws)) for array in arrays]
        values = np.asarray(draw(_generator(), leading + draws, dtype, *aligned))
    except GraphcError:
        raise
    except ValueError as error:
        given = ", ".join(f"{key}={array}" for key, array in zip(parameters, arrays, strict=True))
        raise InvalidValueError(f"{name} cannot sample with {given}: {error}") from None
    return _deliver(name, values, dtype, out)


def _deliver(name: str, values: np.ndarray, dtype: str, out: Any) -> NDArray:
    if out is None:
        return wrap(Store("dense", values.shape, [copied(values, dtype, name)]))
    check_out(out, values.shape)
    assign(out._store, values, name)
    return out
