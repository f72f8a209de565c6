"""Arrays whose values come from no input."""

import functools
import math

import numpy as np

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.parameters import Count, DType, Ints, Number
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir import dtypes, expr

_like = functools.partial(operator, method=True, takes_masks=True, example=example([1, 2]), samples=[sample((5, 4))])


def held_by(dtype: str, value: float) -> float:
    """The value, unless `dtype` is an integer type that would change it."""
    if dtype not in expr.FLOATS and not (
        value % 1 == 0 and dtypes.limits(dtype)[0] <= value <= dtypes.limits(dtype)[1]
    ):
        raise InvalidValueError(f"{dtype} cannot hold {value}")
    return value


@_like("zeros_like", reference=np.zeros_like)
def zeros_like(data: Node) -> Node:
    """Zeros with the shape, dtype and storage type of `data`."""
    return core.zeros_like(data)


@_like("ones_like", reference=np.ones_like)
def ones_like(data: Node) -> Node:
    """Ones with the shape and dtype of `data`."""
    return core.full(data.shape, 1, data.dtype)


@operator(
    "_full",
    ignored=("ctx",),
    reference=lambda shape, value, dtype: np.full(shape, value, dtype),
    example=example(shape=(2,), value=7),
    samples=[sample(shape=(3, 2), value=1.5)],
)
def full(*, shape: Ints, value: Number, dtype: DType = "float32") -> Node:
    """An array that holds `value` throughout."""
    if min(shape, default=0) < 1:
        raise ShapeError(f"shape {shape} is not fully known; zeros_like and ones_like follow another array's")
    return core.full(shape, held_by(dtype, value), dtype)


def _constant(name: str, value: int) -> None:
    @operator(
        f"_{name}",
        doc=f"An array of {name}.",
        ignored=("ctx",),
        reference=lambda shape, dtype: np.full(shape, value, dtype),
        example=example(shape=(2,)),
        samples=[sample(shape=(3, 2))],
    )
    def expand(*, shape: Ints, dtype: DType = "float32") -> Node:
        return full(shape=shape, value=value, dtype=dtype)


_constant("zeros", 0)
_constant("ones", 1)


@operator(
    "_arange",
    ignored=("ctx", "infer_range"),
    reference=lambda start, stop, step, repeat, dtype: np.arange(start, stop, step).repeat(repeat).astype(dtype),
    example=example(start=3),
    samples=[sample(start=1, stop=4, step=0.5, repeat=2)],
)
def arange(
    *, start: Number, stop: Number | None = None, step: Number = 1, repeat: Count = 1, dtype: DType = "float32"
) -> Node:
    """The numbers from `start` up to `stop`, or from 0 up to `start`, `step` apart, each `repeat` times."""
    first, last = (0, start) if stop is None else (start, stop)
    if step == 0 or not math.isfinite((last - first) / step):
        raise InvalidValueError(f"there is no range from {first} to {last} in steps of {step}")
    positions = core.iota(max(math.ceil((last - first) / step), 0) * repeat)
    return core.cast(core.elementwise(lambda i: i // repeat * step + first, positions), dtype)
