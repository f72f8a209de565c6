"""Keeps the best k of a run of values, in a heap whose root is the worst of them.

A value is held as an int64 key that orders as it does. Of two equal keys, the one at the lower position is better.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native

HIGHEST, LOWEST = 2**63 - 1, -(2**63)


@native.helper
def key_of(value: float) -> Any:
    """NaN is above every number, and -0 equals 0."""
    bits = np.float64(value + 0.0).view(np.int64)
    return HIGHEST if value != value else bits ^ (bits >> 63 & HIGHEST)


@native.helper
def value_of(key: int) -> Any:
    """The inverse of `key_of`. Both `HIGHEST` and `LOWEST` give NaN."""
    return np.int64(key ^ (key >> 63 & HIGHEST)).view(np.float64)


@native.helper
def clear(keys: Any, positions: Any) -> None:
    """Fill a heap with entries that any real one beats."""
    for j in range(len(keys)):
        keys[j], positions[j] = LOWEST, HIGHEST


@native.helper
def _is_worse(key: int, position: int, other_key: int, other_position: int) -> bool:
    return (key < other_key) | ((key == other_key) & (position > other_position))


@native.helper
def _replace_root(keys: Any, positions: Any, size: int, key: int, position: int) -> None:
    at, child = 0, 1
    while child < size:
        if child + 1 < size:
            child += _is_worse(keys[child + 1], positions[child + 1], keys[child], positions[child])
        if not _is_worse(keys[child], positions[child], key, position):
            break
        keys[at], positions[at] = keys[child], positions[child]
        at, child = child, 2 * child + 1
    keys[at], positions[at] = key, position


@native.helper
def offer(keys: Any, positions: Any, key: int, position: int) -> None:
    """Let an entry take the place of the worst, if it is better. The heap has at least one."""
    if _is_worse(keys[0], positions[0], key, position):
        _replace_root(keys, positions, len(keys), key, position)


@native.helper
def put_best_first(keys: Any, positions: Any) -> None:
    """Sort the heap. A place that no real entry has taken comes last, and gets the position -1."""
    for last in range(len(keys) - 1, 0, -1):
        key, position = keys[last], positions[last]
        keys[last], positions[last] = keys[0], positions[0]
        _replace_root(keys, positions, last, key, position)
    for j in range(len(keys)):
        if positions[j] == HIGHEST:
            positions[j] = -1
