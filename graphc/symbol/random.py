"""Samplers inside a graph. They draw anew on each forward pass, and follow `graphc.random.seed`.

A parameter is a number, a symbol or an array. With symbols or arrays, `shape` draws are made for each element, and the
result has the parameters' shape followed by `shape`. A `*_like` sampler does the same for each element of `data`, whose
values it does not read, so that the draws follow the size of the batch. Other keywords are `name` and `attr`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc._calling import arithmetic
from graphc.passes.operators import OPERATORS
from graphc.runtime.errors import InvalidValueError
from graphc.symbol import _building
from graphc.symbol._symbol import Symbol

__all__ = [
    "exponential",
    "exponential_like",
    "gamma",
    "gamma_like",
    "generalized_negative_binomial",
    "generalized_negative_binomial_like",
    "multinomial",
    "negative_binomial",
    "negative_binomial_like",
    "normal",
    "normal_like",
    "poisson",
    "poisson_like",
    "randint",
    "randint_like",
    "randn",
    "shuffle",
    "uniform",
    "uniform_like",
]


def _run(name: str, /, *args: Any, **keywords: Any) -> Symbol:
    return _building.run(OPERATORS[name], name, args, keywords)


def _sample(name: str, parameters: tuple[Any, ...], shape: Any, dtype: Any, keywords: dict[str, Any]) -> Symbol:
    if all(map(arithmetic.is_number, parameters)):
        return _run(f"_random_{name}", *parameters, shape, dtype, **keywords)
    # Python's numbers would become float32 constants, which lose the last digits of a large bound.
    return _run(
        f"_sample_{name}", *([x] if arithmetic.is_number(x) else x for x in parameters), shape, dtype, **keywords
    )


def uniform(low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Uniform from `low` up to `high`, which is never drawn."""
    return _sample("uniform", (low, high), shape, dtype, keywords)


def normal(loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Normal, with mean `loc` and standard deviation `scale`."""
    return _sample("normal", (loc, scale), shape, dtype, keywords)


def randn(*shape: int, loc: Any = 0, scale: Any = 1, dtype: Any = None, **keywords: Any) -> Symbol:
    """`normal`, with the shape spelt out as in `randn(2, 3)`."""
    return normal(loc, scale, shape, dtype, **keywords)


def randint(low: Any, high: Any, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Integers from `low` up to `high`, which is never drawn; int32 by default."""
    return _sample("randint", (low, high), shape, dtype, keywords)


def exponential(scale: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Exponential, with mean `scale`."""
    if arithmetic.is_number(scale) and not scale > 0:
        raise InvalidValueError(f"exponential: scale is {scale}; it has to be positive")
    rate = 1 / scale if arithmetic.is_number(scale) else _run("reciprocal", scale)
    return _sample("exponential", (rate,), shape, dtype, keywords)


def gamma(alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Gamma, with shape `alpha` and scale `beta`. `alpha` gets no gradient."""
    return _sample("gamma", (alpha, beta), shape, dtype, keywords)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """Poisson, with mean `lam`."""
    return _sample("poisson", (lam,), shape, dtype, keywords)


def negative_binomial(k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any) -> Symbol:
    """The failures before the `k`th success, where each trial succeeds with probability `p`."""
    return _sample("negative_binomial", (k, p), shape, dtype, keywords)


def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, **keywords: Any
) -> Symbol:
    """Counts with mean `mu` and variance `mu + alpha * mu**2`."""
    return _sample("generalized_negative_binomial", (mu, alpha), shape, dtype, keywords)


def multinomial(
    data: Any, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", *, like: Any = None, **keywords: Any
) -> Symbol:
    """Positions along the last axis of `data`, drawn in proportion to its values, `shape` times for each run.

    With `like`, they are drawn `shape` times for each element of that. With `get_prob`, which is the default as in
    MXNet, a second output holds the logarithms of their probabilities. Each forward pass reads all of `data`.

    >>> counts, clicked = sym.var("counts"), sym.var("clicked")
    >>> negatives = sym.random.multinomial(counts, 5, get_prob=False, like=clicked)
    >>> negatives.infer_shape(counts=(1000,), clicked=(32,))[1]
    [(32, 5)]
    """
    return _run("_sample_multinomial", data, like, shape, get_prob, dtype, **keywords)


def shuffle(data: Any, **keywords: Any) -> Symbol:
    """The rows of `data` in a random order."""
    return _run("_shuffle", data, **keywords)


def _like(name: str) -> Callable[..., Symbol]:
    return _building.function(f"_random_{name}_like", f"{name}_like", __name__)


uniform_like = _like("uniform")
normal_like = _like("normal")
randint_like = _like("randint")
exponential_like = _like("exponential")
gamma_like = _like("gamma")
poisson_like = _like("poisson")
negative_binomial_like = _like("negative_binomial")
generalized_negative_binomial_like = _like("generalized_negative_binomial")
