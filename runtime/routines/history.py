"""The record of past steps, from which a row that missed some is brought up to date.

Of a linear rule it holds products of 2 x 2 matrices. The product from step s to now is `heads[s // BLOCK] @ tails[s]`:
a tail runs to the end of its block, and a head from there on. Both only ever grow by a multiplication, so nothing is
inverted and rounding does not build up.

Of Adam it holds in the same way the three numbers by which the weight, m and v have decayed, and a series. The missed
steps move the weight by `-m * sum(a / (u + x))`, where u is the root of v, and a and x depend only on the steps. With
x0 the first x, `y = (x - x0) / (x + x0)` and `q = (u - x0) / (u + x0)`,

    a / (u + x) = a * (1 - y) / (u + x0) * (1 + y * q + (y * q)**2 + ...).

So for each step s it is enough to keep x0 and the sums of `a * (1 - y) * y**j`. The series converges for every u, and
fast, since x changes little in the 200 steps or so after which a has vanished.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native

BLOCK = 256
STEPS, ADAM_STEPS = 1 << 17, 1 << 14  # the most in a history
TERMS, SERIES_WIDTH = 12, 16  # a step's x0 and sums fill one cache line of float32
# Adam's routine works in float64 on the last `WINDOW` steps. Each has a row of `work`, with the sums from `_SUMS` on.
WINDOW = 2048
_FIRST_X, _ROOT, _SHARE, _WHOLE, _ERROR, _SUMS = range(6)
WORK_WIDTH = _SUMS + TERMS
_TINY = 1e-12  # stands for a factor of zero, by which the routine divides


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


@native.helper
def _decay(step: Any, products: Any, first: int, last: int) -> None:
    for k in range(4 * first, 4 * last, 4):
        for j in range(3):
            product = products[k + j] * step[2 + j]
            products[k + j] = 0.0 if abs(product) < 1e-150 else product


def advance_adam(step_address: int, addresses: int, clock: int, itemsize: int, recording: int) -> int:
    """Record an `AdamStep`. Without `recording` only check it, and return 1 if the series would not be exact.

    `addresses` holds those of the tails, the heads, the series and the work, and the first step whose sums still grow.
    """
    step, words = native.array(step_address, 5, np.float64), native.array(addresses, 5, np.int64)
    tails = native.array(words[0], 4 * ADAM_STEPS, np.float64)
    heads = native.array(words[1], 4 * ADAM_STEPS // BLOCK, np.float64)
    narrow = native.array(words[2], ADAM_STEPS * SERIES_WIDTH, np.float32)
    wide = native.array(words[2], ADAM_STEPS * SERIES_WIDTH, np.float64)
    work = native.array(words[3], WINDOW * WORK_WIDTH, np.float64)
    if abs(step[2]) < _TINY:
        step[2] = _TINY
    rate, epsilon, root = step[0], step[1], max(np.sqrt(step[4]), _TINY * 1e-8)
    share, rounding = step[3] / (root * step[2]), 2.0**-23 if itemsize == 4 else 2.0**-50
    first, newest = words[4] if clock else 0, clock % WINDOW * WORK_WIDTH
    if clock - first >= WINDOW:
        return 1
    for j in range(WORK_WIDTH):
        work[newest + j] = 1.0 if j in (_ROOT, _SHARE) else 0.0
    work[newest + _FIRST_X] = epsilon / root
    for s in range(first, clock + 1):
        at = s % WINDOW * WORK_WIDTH
        x0, x, kept = work[at + _FIRST_X], epsilon / (work[at + _ROOT] * root), work[at + _SHARE] * share
        y, ratio = ((x - x0) / (x + x0), x0 / x) if x > 0 else (-1.0 if x0 > 0 else 0.0, 1.0)
        cube = y * y * y
        whole = work[at + _WHOLE] + abs(rate * kept) * min(1.0, ratio)
        error = work[at + _ERROR] + abs(rate * kept) * max(1.0, ratio) * (cube * cube) * (cube * cube)
        if not recording:
            if s < clock and not (error <= rounding * whole and abs(kept) < 1e6 and x < 1e18):
                return 1
            continue
        work[at + _ROOT] *= root
        work[at + _SHARE], work[at + _WHOLE], work[at + _ERROR] = kept, whole, error
        term = rate * kept * (1 - y)
        for j in range(TERMS):
            work[at + _SUMS + j] += term
            term *= y
        for j in range(TERMS + 1):
            value = work[at + _SUMS + j - 1] if j else x0
            if itemsize == 4:
                narrow[s * SERIES_WIDTH + j] = value if abs(value) > 1e-30 or j < 2 else 0.0
            else:
                wide[s * SERIES_WIDTH + j] = value
    if not recording:
        return 0
    while first < clock and abs(work[first % WINDOW * WORK_WIDTH + _SHARE]) < rounding / 1024:
        first += 1
    words[4] = first
    _decay(step, tails, clock // BLOCK * BLOCK, clock + 1)
    _decay(step, heads, 0, clock // BLOCK)
    s = clock + 2  # the next step stamps its rows with this, before it is recorded
    for j in range(SERIES_WIDTH):
        if itemsize == 4:
            narrow[s * SERIES_WIDTH + j] = j == 0
        else:
            wide[s * SERIES_WIDTH + j] = j == 0
    for j in range(3):
        tails[4 * s + j] = heads[s // BLOCK * 4 + j] = 1.0
    return 0
