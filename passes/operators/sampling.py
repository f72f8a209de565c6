"""Random draws inside a graph. They are new on each forward pass, and the same in its backward pass.

A distribution is one function of its parameters, from which three operators are made, under MXNet's names: one whose
parameters are numbers, one whose parameters are arrays, and one that takes its shape from an array.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from graphc.passes.ir import core, dims, mode, selections, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.ordering import as_positions
from graphc.passes.operators.parameters import DType, Ints, Number
from graphc.passes.operators.record import operator
from graphc.passes.operators.reductions import total
from graphc.passes.operators.samples import Values, sample
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.dtypes import RECORDS, is_signed
from graphc.runtime.ir.expr import FLOATS, Expr, Shape, call, select


class Domain(NamedTuple):
    """The values that a parameter may have. `holds` takes a number or an expression."""

    text: str
    holds: Callable[[Any], Any]


_FINITE = Domain("finite", lambda x: abs(x) < math.inf)
_NOT_NEGATIVE = Domain("finite and not negative", lambda x: (x >= 0) & (x < math.inf))
_POSITIVE = Domain("finite and positive", lambda x: (x > 0) & (x < math.inf))
_PROBABILITY = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
_WHOLE = Domain("a whole number within ±2**53", lambda x: (abs(x) <= 2**53) & (x % 1 <= 0))


def _checked_array(x: Node, name: str, domain: Domain) -> Node:
    return core.refusing(x, lambda v: ~domain.holds(expr.cast(v, "float64")), f"{name} has to be {domain.text}.")


def _checked_shape(shape: Sequence[int]) -> Shape:
    if min(shape, default=0) < 0:
        raise ShapeError(f"shape {tuple(shape)} has a negative length")
    return tuple(shape)


def _keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def distribution(
    name: str,
    doc: str,
    draw: Callable[..., Node],
    parameters: Mapping[str, tuple[float, Domain]],
    usual_dtype: str = "float32",
) -> None:
    """`draw(shape, dtype, *parameters)` gets nodes that broadcast to `shape`. Each has a default and a domain."""

    def drawn(shape: Shape, dtype: str, values: Sequence[Node]) -> Node:
        if usual_dtype in FLOATS and dtype not in FLOATS:
            raise InvalidTypeError(f"dtype is {dtype}, and this sampler gives floats. Use randint for integers")
        return core.cast(draw(shape, dtype, *(core.cast(x, "float64") for x in values)), dtype)

    def constants(numbers: Mapping[str, float]) -> list[Node]:
        for key, (_, domain) in parameters.items():
            if not domain.holds(numbers[key]):
                raise InvalidValueError(f"{key} is {numbers[key]}; it has to be {domain.text}")
        return [core.full((), numbers[key], "float64") for key in parameters]

    def from_numbers(*, shape: Ints, dtype: str, **numbers: float) -> Node:
        return drawn(_checked_shape(shape) or (1,), dtype, constants(numbers))

    def like(data: Node, *, shape: Ints, dtype: str | None, **numbers: float) -> Node:
        own = data.dtype if usual_dtype in FLOATS and data.dtype in FLOATS else usual_dtype
        return drawn(data.shape + _checked_shape(shape), dtype or own, constants(numbers))

    def from_arrays(*arrays: Node, shape: Ints, dtype: str | None) -> Node:
        draws, own = _checked_shape(shape), core.common_dtype(arrays)
        checked = [_checked_array(x, key, parameters[key][1]) for key, x in zip(parameters, arrays, strict=True)]
        whole = core.broadcast_shape(*(x.shape for x in arrays)) + draws
        dtype = dtype or (own if usual_dtype in FLOATS and own in FLOATS else usual_dtype)
        return drawn(whole, dtype, [core.reshape(x, x.shape + (1,) * len(draws)) for x in checked])

    numbers = [_keyword(key, Number, default) for key, (default, _) in parameters.items()]
    inputs = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD) for key in ("data", *parameters)]
    shape, dtype = _keyword("shape", Ints, ()), _keyword("dtype", DType | None, None)
    forms: list[tuple[str, Any, list[inspect.Parameter], str, int]] = [
        (f"_random_{name}", from_numbers, [*numbers, shape, _keyword("dtype", DType, usual_dtype)], "", 0),
        (f"_random_{name}_like", like, [inputs[0], *numbers, shape, dtype], "of `data`", 1),
        (f"_sample_{name}", from_arrays, [*inputs[1:], shape, dtype], "of the parameters", len(parameters)),
    ]
    for key, expand, arguments, source, count in forms:
        expand.__signature__ = inspect.Signature(arguments)
        operator(
            key,
            doc=doc + (f" It makes `shape` draws for each element {source}." if source else ""),
            is_random=True,
            ignored=("ctx",),
            samples=[sample(*[Values((5, 4), 0.5, 1)] * count, shape=() if count else (3,))],
        )(expand)


def _ordered(low: Node, high: Node, refused: Callable[[Expr], Expr], advice: str) -> Node:
    return core.refusing(core.elementwise(lambda a, b: b - a, low, high), refused, advice)


def _uniform(shape: Shape, dtype: str, low: Node, high: Node) -> Node:
    """A draw that rounds up to `high` becomes `low`."""
    width = _ordered(low, high, lambda w: w < 0, "That is high - low, and high may not be less than low.")
    x = core.cast(core.elementwise(lambda a, w, u: a + w * u, low, width, mode.uniform(shape, dtype)), dtype)
    return core.elementwise(lambda v, a, b: select(v < b, v, a), x, core.cast(low, dtype), core.cast(high, dtype))


def _randint(shape: Shape, dtype: str, low: Node, high: Node) -> Node:
    bits = RECORDS[dtype].digits
    least, most, advice = -(2.0**bits) if is_signed(dtype) else 0, 2.0**bits, f"{dtype} cannot hold that bound."
    low, high = (core.refusing(x, lambda v: (v < least) | (v > most), advice) for x in (low, high))
    width = _ordered(low, high, lambda w: w <= 0, "That is high - low, and high has to be above low.")
    draws = core.elementwise(lambda a, w, u: a + call("floor", w * u), low, width, mode.uniform(shape, "float64"))
    return core.stop_gradient(draws)


def _standard_exponential(shape: Shape, dtype: str) -> Node:
    """It starts from 53 bits in any dtype, since 24 would cut the tail short."""
    rest = core.cast(core.elementwise(lambda u: 1 - u, mode.uniform(shape, "float64")), dtype)
    return core.elementwise(lambda u: abs(call("log", u)), rest)


def _normal(shape: Shape, dtype: str, loc: Node, scale: Node) -> Node:
    """The Box-Muller transform."""
    polar = _standard_exponential(shape, dtype), mode.uniform(shape, dtype)
    standard = core.elementwise(lambda e, u: call("sqrt", 2 * e) * call("cos", 2 * math.pi * u), *polar)
    return core.elementwise(lambda z, m, s: m + s * z, standard, core.cast(loc, dtype), core.cast(scale, dtype))


def _exponential(shape: Shape, dtype: str, lam: Node) -> Node:
    return core.elementwise(lambda e, rate: e / rate, _standard_exponential(shape, dtype), core.cast(lam, dtype))


def _gamma(shape: Shape, dtype: str, alpha: Node, beta: Node) -> Node:
    return core.multiply(sequential.rejection_draws("gamma", alpha, mode.uniform(shape, "float64")), beta)


def _poisson(shape: Shape, dtype: str, lam: Node) -> Node:
    return sequential.rejection_draws("poisson", lam, mode.uniform(shape, "float64"))


def _negative_binomial(shape: Shape, dtype: str, k: Node, p: Node) -> Node:
    return _poisson(shape, dtype, _gamma(shape, dtype, k, core.elementwise(lambda q: (1 - q) / q, p)))


def _generalized_negative_binomial(shape: Shape, dtype: str, mu: Node, alpha: Node) -> Node:
    factors = _gamma(shape, dtype, core.elementwise(lambda a: 1 / a, alpha), alpha)
    return _poisson(shape, dtype, core.elementwise(lambda m, a, f: select(a > 0, m * f, m), mu, alpha, factors))


# fmt: off
distribution("uniform", "Uniform from `low` up to `high`, which is never drawn.", _uniform,
             {"low": (0, _FINITE), "high": (1, _FINITE)})
distribution("randint", "Integers from `low` up to `high`, which is never drawn.", _randint,
             {"low": (0, _WHOLE), "high": (2, _WHOLE)}, "int32")
distribution("normal", "Normal, with mean `loc` and standard deviation `scale`.", _normal,
             {"loc": (0, _FINITE), "scale": (1, _NOT_NEGATIVE)})
distribution("exponential", "Exponential, with mean 1 / `lam`.", _exponential, {"lam": (1, _POSITIVE)})
distribution("gamma", "Gamma, with shape `alpha` and scale `beta`.", _gamma,
             {"alpha": (1, _POSITIVE), "beta": (1, _POSITIVE)})
distribution("poisson", "Poisson, with mean `lam`.", _poisson, {"lam": (1, _NOT_NEGATIVE)})
distribution("negative_binomial", "The failures before the `k`th success, which has probability `p`.",
             _negative_binomial, {"k": (1, _POSITIVE), "p": (1, _PROBABILITY)})
distribution("generalized_negative_binomial", "Counts with mean `mu` and variance `mu + alpha * mu**2`.",
             _generalized_negative_binomial, {"mu": (1, _NOT_NEGATIVE), "alpha": (1, _NOT_NEGATIVE)})
# fmt: on


@operator(
    "_sample_multinomial",
    is_random=True,
    outputs=lambda attrs: 1 + attrs["get_prob"],
    samples=[sample(Values((5, 4), 0.5, 1), shape=(2,))],
)
def multinomial(
    data: Node, like: Node | None = None, *, shape: Ints = (), get_prob: bool = False, dtype: DType = "int32"
) -> list[Node]:
    """Positions along the last axis of `data`, drawn in proportion to its values, `shape` times for each run.

    With `like`, `shape` times for each element of that. `get_prob` adds the logarithms of their probabilities.
    """
    runs, length, last = data.shape[:-1], data.shape[-1], data.ndim - 1
    if not dims.holds(length > 0):
        raise ShapeError(f"data has shape {dims.concrete(data.shape)}, which leaves nothing to choose from")
    draws = (() if like is None else like.shape) + _checked_shape(shape)
    weights = core.cast(_checked_array(data, "data", _NOT_NEGATIVE), "float64")
    rising = core.stop_gradient(sequential.prefix_sums(weights))
    sums = core.slice_axis(rising, last, length - 1, 1, lookup=False)
    sums = core.refusing(sums, 0, "That is the sum of a run of data, which has to be positive.")
    points = core.multiply(mode.uniform((*runs, expr.product(draws)), "float64"), sums)
    positions = sequential.first_above(rising, points)
    results = [as_positions(positions, length, dtype)]
    if get_prob:
        chosen = selections.take_along(weights, positions)
        logs = core.elementwise(lambda w, s: call("log", w / s), chosen, total(weights, [last], keepdims=True))
        results.append(core.cast(logs, data.dtype if data.dtype in FLOATS else "float32"))
    return [core.reshape(x, runs + draws) for x in results]


@operator("_shuffle", is_random=True, samples=[sample((5, 4))])
def shuffle(data: Node) -> Node:
    """The rows of `data` in a random order."""
    return core.take(data, sequential.top_positions(mode.uniform(data.shape[:1], "float64"), data.shape[0], True))
