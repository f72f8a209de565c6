"""The first values of a large parameter: the numbers that NumPy's SFC64 generator gives, at a fraction of its cost.

NumPy calls through a pointer for each number. SFC64 is Doty-Humphrey's "small fast counting" generator.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address


@native.helper
def _next(a: Any, b: Any, c: Any, count: Any) -> tuple[Any, Any, Any, Any]:
    """64 random bits, and the new `a`, `b` and `c`."""
    u64, bits = np.uint64, a + b + count
    return bits, b ^ (b >> u64(11)), c + (c << u64(3)), ((c << u64(24)) | (c >> u64(40))) + bits


@native.helper
def _single(bits: Any) -> Any:
    """From the highest 24 of the lower 32 bits, a number from -0.5 up to 0.5."""
    return np.float32((np.int64(bits >> np.uint64(8)) & 0xFFFFFF) - 0x800000) * np.float32(2.0**-24)


def _fill(state: int, width: int, out: int, n: int, item_size: int) -> int:
    a, b, c, count = native.array(state, 4, np.uint64)
    if item_size == 8:
        doubles, span = native.array(out, n, np.float64), native.array(width, 1, np.float64)[0]
        for k in range(n):
            bits, a, b, c = _next(a, b, c, count + np.uint64(k))
            doubles[k] = (np.int64(bits >> np.uint64(11)) * 2.0**-53 - 0.5) * span
        return 0
    singles, factor = native.array(out, n, np.float32), native.array(width, 1, np.float32)[0]
    for k in range(n // 2):
        bits, a, b, c = _next(a, b, c, count + np.uint64(k))
        singles[np.uint64(2 * k)] = _single(bits) * factor
        singles[np.uint64(2 * k + 1)] = _single(bits >> np.uint64(32)) * factor
    if n % 2:
        singles[n - 1] = _single(a + b + count + np.uint64(n // 2)) * factor
    return 0


def fill_centred(generator: np.random.Generator, out: np.ndarray, width: float) -> None:
    """Write `(generator.random(out.shape, out.dtype) - 0.5) * width`. The generator is new, and is not advanced."""
    assert out.flags.c_contiguous and out.dtype in (np.float32, np.float64)
    state, span = generator.bit_generator.state["state"]["state"], np.array([width], out.dtype)
    native.function(_fill, 5)(address(state), address(span), address(out), out.size, out.itemsize)
