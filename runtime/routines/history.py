"""Products of the 2 x 2 matrices of past steps, from which a row that missed some is brought up to date.

The product from step s to now is `heads[s // BLOCK] @ tails[s]`: a tail runs to the end of its block, and a head
from there on. Both only ever grow by a multiplication, so nothing is inverted and rounding does not build up.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native

BLOCK = 256
STEPS = 1 << 17  # after this many, every row is brought up to date and the history starts again


@native.helper
def _multiply(step: Any, products: Any, first: int, last: int) -> None:
    for k in range(4 * first, 4 * last, 4):
        for j in (k, k + 1):
            top, bottom = products[j], products[j + 2]
            top, bottom = step[0] * top + step[1] * bottom, step[2] * top + step[3] * bottom
            # Old momentum would decay into subnormal numbers and stay there, and those are slow on many CPUs.
            products[j] = 0.0 if abs(top) < 1e-150 else top
            products[j + 2] = 0.0 if abs(bottom) < 1e-150 else bottom


def advance(matrix: int, tails_address: int, heads_address: int, clock: int) -> int:
    """Record the step that takes `clock` to clock + 1."""
    step = native.array(matrix, 4, np.float64)
    tails = native.array(tails_address, 4 * STEPS, np.float64)
    heads = native.array(heads_address, 4 * STEPS // BLOCK, np.float64)
    _multiply(step, tails, clock // BLOCK * BLOCK, clock + 1)
    _multiply(step, heads, 0, clock // BLOCK)
    for j in range(4):
        tails[4 * (clock + 1) + j] = heads[(clock + 1) // BLOCK * 4 + j] = j % 3 == 0
    return 0
