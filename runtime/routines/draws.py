"""The samplers that reject candidates until one fits, and so need a loop.

Each element has its own generator, SplitMix64, which starts from a uniform number that the element is given.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphc.runtime.jit import native
from graphc.runtime.routines.record import buffer_of, builtin, size_of


@native.helper
def _next(state: Any) -> tuple[Any, Any]:
    """The new state, and a number between 0 and 1 that is neither."""
    u64 = np.uint64
    state = state + u64(0x9E3779B97F4A7C15)
    z = (state ^ (state >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> u64(27))) * u64(0x94D049BB133111EB)
    return state, (np.float64((z ^ (z >> u64(31))) >> u64(12)) + 0.5) / 4503599627370496.0


@native.helper
def _gamma(state: Any, alpha: float) -> Any:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw scaled back."""
    state, u = _next(state)
    d, scale = (alpha + 2 / 3, math.exp(math.log(u) / alpha)) if alpha < 1 else (alpha - 1 / 3, 1.0)
    while True:
        state, radius = _next(state)
        state, angle = _next(state)
        state, u = _next(state)
        x = math.sqrt(-2 * math.log(radius)) * math.cos(2 * math.pi * angle)
        root = 1 + x / math.sqrt(9 * d)
        v = root * root * root
        if v > 0 and math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
            return d * v * scale


@native.helper
def _log_poisson(k: float, mean: float) -> Any:
    """The logarithm of the probability of k, with Stirling's series for a large factorial."""
    if k < 10:
        factorial = 1.0
        for j in range(2, int(k) + 1):
            factorial *= j
        return k * math.log(mean) - mean - math.log(factorial)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * k * k)) / (k * k)) / k
    return k - mean - k * math.log1p((k - mean) / mean) - math.log(2 * math.pi * k) / 2 - series


@native.helper
def _poisson(state: Any, mean: float) -> Any:
    """Counts arrivals if the mean is small, and else uses Hörmann's transformed rejection."""
    if mean < 10:
        count, left = -1.0, mean
        while left >= 0:
            state, u = _next(state)
            count, left = count + 1, left + math.log(u)
        return count
    b = 0.931 + 2.53 * math.sqrt(mean)
    a, hat = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)
    while True:
        state, u = _next(state)
        state, v = _next(state)
        edge = min(u, 1 - u)
        k = np.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        if k >= 0 and math.log(v * hat / (a / (edge * edge) + b)) <= _log_poisson(k, mean):
            return k


@builtin(divisible=True)
def rejection_draws(frame: int, slots: int, part: int, parts: int) -> int:
    """(n, poisson), parameters, uniforms, draws. Gamma draws of those shapes, or Poisson draws of those means.

    A parameter that is not positive and finite is passed on as it is, so that every loop ends.
    """
    n, poisson = size_of(frame, slots, 0), size_of(frame, slots, 1)
    if parts == 0:
        return 80 * n
    parameters, uniforms = buffer_of(frame, slots, 1, np.float64), buffer_of(frame, slots, 2, np.float64)
    draws = buffer_of(frame, slots, 3, np.float64)
    for j in range(n * part // parts, n * (part + 1) // parts):
        state, parameter = np.uint64(uniforms[j] * 9007199254740992.0), parameters[j]
        if 0 < parameter < 1e300:
            draws[j] = _poisson(state, parameter) if poisson else _gamma(state, parameter)
        else:
            draws[j] = parameter
    return 0
