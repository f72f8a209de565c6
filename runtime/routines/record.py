"""How a routine is recorded, and how it reads its arguments.

Its docstring lists its sizes, which come as one buffer, then the buffers that it reads and writes, and last the size
that it finds. Argument k is where `slots[k]` says in the frame.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphc.runtime.ir.frame import FAULT, OUT_OF_ROOM
from graphc.runtime.ir.loops import Builtin
from graphc.runtime.jit import native
from graphc.runtime.jit.native import array


def builtin(divisible: bool = False) -> Callable[[Callable[[int, int, int, int], int]], Builtin]:
    """Record `function(frame, slots, part, parts)`, which numba compiles when a program first needs it."""
    return lambda function: Builtin(function.__name__, function, divisible)


@native.helper
def words_of(frame: int, slots: int, k: int) -> Any:
    return array(frame + 8 * array(slots, k + 1, np.int64)[k], 2, np.int64)


@native.helper
def buffer_of(frame: int, slots: int, k: int, dtype: Any) -> Any:
    words = words_of(frame, slots, k)
    return array(words[0], words[1], dtype)


@native.helper
def size_of(frame: int, slots: int, k: int) -> Any:
    return buffer_of(frame, slots, 0, np.int64)[k]


@native.helper
def found(frame: int, slots: int, k: int, total: int) -> bool:
    """Record a size, and say whether the buffers have room for it."""
    words = words_of(frame, slots, k)
    words[0] = total
    if total > words[1]:
        native.atomic_swap(frame + 8 * FAULT, OUT_OF_ROOM)
    return total <= words[1]
