"""What compiled Python may call. The functions without a body exist only in compiled code: see `numba_bridge.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

helpers: list[Callable[..., Any]] = []
F = TypeVar("F", bound=Callable[..., Any])


def helper(function: F) -> F:
    """Let compiled functions call this one."""
    helpers.append(function)
    return function


def array(address: int, length: int, dtype: Any) -> Any:
    """The memory at `address` as a vector."""


def atomic_add(address: int, amount: int) -> Any:
    """Add to an int64, and return what it held."""


def atomic_swap(address: int, value: int) -> Any:
    """Replace an int64, and return what it held."""


def atomic_load(address: int) -> Any:
    """Read an int64 that other threads write."""


def call(function: int, arguments: tuple[Any, ...]) -> Any:
    """Call the C function at an address with integers or pointers. The result is an int64."""


def prefetch(address: int) -> None:
    """Ask for the cache line at an address, which need not be valid."""


def pause() -> None:
    """Tell the CPU that this is a waiting loop."""
