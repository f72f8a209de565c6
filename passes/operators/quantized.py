"""Tables whose rows are stored as bytes with a scale. The layout of a row is a stored format.

A row of width w is its codes and then two bytes of scale, high byte first. The codes of "int8" are w bytes from -127
to 127. Those of "float16" are the w high bytes of IEEE half floats and then their w low bytes, so that both are read in
vectors. A value is `code / LARGEST_CODE * exp(scale / SCALE_STEPS)`, and a row of zero bytes is a row of zeros.
"""

from typing import Literal

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import Ids, example, sample
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr

CODE_BYTES = {"int8": 1, "float16": 2}
LARGEST_CODE = {"int8": 127, "float16": 2**15}
SCALE_BYTES = 2
SCALE_STEPS = 256
LARGEST_VALUE = 1e38  # a scale is rounded up, and has to stay within float32
_LEAST_POWER = -87  # the lowest power of e that is a normal float32


def encoded(rows: np.ndarray, codes: str) -> np.ndarray:
    """The bytes of rows whose values are within `LARGEST_VALUE`."""
    largest = np.abs(rows).max(1, keepdims=True).astype(np.float64)
    powers = np.log(largest, out=np.zeros_like(largest), where=largest > 0)
    scale = np.ceil(np.maximum(powers, _LEAST_POWER) * SCALE_STEPS).astype(np.int16)
    scaled = rows * (LARGEST_CODE[codes] * np.exp(scale / -SCALE_STEPS))
    parts = [np.rint(scaled)] if codes == "int8" else _high_and_low(scaled.astype(np.float16).view(np.int16))
    return np.concatenate([part.astype(np.int8) for part in (*parts, *_high_and_low(scale))], 1)


def _high_and_low(words: np.ndarray) -> list[np.ndarray]:
    return [words >> 8, words & 255]


def _reference(data: np.ndarray, codes: str, dtype: str) -> np.ndarray:
    def words(planes: np.ndarray) -> np.ndarray:
        return np.stack(np.split(planes.astype(np.int8), 2, 1), -1).view(">i2")[..., 0].astype(np.int16)

    values = data[:, :-SCALE_BYTES] if codes == "int8" else words(data[:, :-SCALE_BYTES]).view(np.float16)
    scale = np.exp(words(data[:, -SCALE_BYTES:]) / SCALE_STEPS)
    return (values.astype(np.float64) / LARGEST_CODE[codes] * scale).astype(dtype)


def _word(high: Expr, low: Expr) -> Expr:
    return expr.cast(high, "int32") * 256 + (expr.cast(low, "int32") & 255)


def _half(word: Expr, dtype: str) -> Expr:
    """2**25 times the finite half float with these bits, in integer arithmetic that every CPU has in vectors."""
    exponent, fraction = word >> 10 & 31, word & 1023
    significand = expr.select(exponent > 0, fraction + 1024, fraction * 2)
    power = expr.const(2**30, "int32") >> 30 - expr.minimum(exponent, 30)
    return expr.cast(expr.select(word < 0, -significand, significand), dtype) * expr.cast(power, dtype)


@operator(
    "_dequantize",
    reference=_reference,
    example=example([[127, -64, 0, 0], [0, 127, 1, 0]], codes="int8"),
    samples=[sample(Ids((5, 6), 3, -3), codes="int8"), sample(Ids((5, 8), 4), codes="float16")],
)
def dequantize(
    data: Node, *, codes: Literal["int8", "float16"], dtype: Literal["float32", "float64"] = "float32"
) -> Node:
    """The table that `Module.quantized` stored as the bytes in `data`. A lookup decodes only its own rows."""
    length = data.shape[-1]
    if data.ndim != 2 or expr.hint(length) <= SCALE_BYTES or expr.hint(length) % CODE_BYTES[codes]:
        raise ShapeError(f"shape {dims.concrete(data.shape)} is not that of rows of {codes} codes with a scale")
    width = (length - SCALE_BYTES) // CODE_BYTES[codes]
    data = core.cast(data, "int8")
    planes = [core.slice_axis(data, 1, k * width, width) for k in range(CODE_BYTES[codes])]
    scale = [core.slice_axis(data, 1, length - SCALE_BYTES + k, 1) for k in range(SCALE_BYTES)]

    def value(high: Expr, low: Expr, *code: Expr) -> Expr:
        factor = expr.call("exp", expr.cast(_word(high, low), dtype) * (1 / SCALE_STEPS))
        if codes == "int8":
            return expr.cast(code[0], dtype) * (1 / LARGEST_CODE[codes]) * factor
        return _half(_word(*code), dtype) * (2.0**-25 / LARGEST_CODE[codes]) * factor

    return core.cast(core.elementwise(value, *scale, *planes), dtype)
