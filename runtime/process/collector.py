"""Holds off Python's cycle collector while the compiler is imported and while it works, and clears up afterwards."""

from __future__ import annotations

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """Nearly all that is made then stays alive, and scanning it again and again takes a third of the time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def give_back() -> None:
    """Free the cycles that were made in a pause, and return the heap's free pages to the system.

    glibc keeps them for later calls of malloc, but large arrays are mapped apart and would come on top of them.
    """
    gc.collect(0)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
