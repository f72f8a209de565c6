"""The initializers that give constant or random values."""

from __future__ import annotations

import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc.initializer._base import Initializer, register
from graphc.initializer._shard import Shard
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidValueError, ShapeError, suggestion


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
        shard.draw(lambda generator, out: np.copyto(out, draw(generator, len(out)) @ turn))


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
