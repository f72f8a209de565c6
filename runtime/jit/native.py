"""Python functions of integers and raw memory, compiled by numba and kept in the kernel cache.

numba's own cache takes no lock and leaves helpers out of its key, so only its compiler is used, and a process
with a warm cache never imports it.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphc.runtime.errors import GraphcError
from graphc.runtime.ir import frame
from graphc.runtime.ir.frame import OUT_OF_BOUNDS
from graphc.runtime.jit import engine
from graphc.runtime.jit.intrinsics import (
    array,
    atomic_add,
    atomic_load,
    atomic_swap,
    call,
    helper,
    helpers,
    pause,
    prefetch,
)
from graphc.runtime.process import settings

__all__ = [
    "OUT_OF_BOUNDS",
    "address",
    "array",
    "atomic_add",
    "atomic_load",
    "atomic_swap",
    "call",
    "function",
    "helper",
    "helpers",
    "pause",
    "prefetch",
]


def _sources(function: Callable[..., Any]) -> str:
    """The text of every file that the compiled function can depend on."""
    names, compiled = [function.__module__], {__name__, *(h.__module__ for h in helpers)}
    for name in names:  # which grows meanwhile
        values = vars(sys.modules[name]).values()
        used = (x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", None) for x in values)
        names.extend(found for found in dict.fromkeys(used) if found and found in compiled and found not in names)
    return "".join(Path(inspect.getfile(sys.modules[name])).read_text("utf-8") for name in names) + _toolchain()


@functools.cache
def _toolchain() -> str:
    numba = importlib.util.find_spec("numba")
    assert numba is not None and numba.origin is not None
    paths = (
        Path(__file__).with_name("numba_bridge.py"),
        Path(frame.__file__),
        Path(numba.origin).with_name("_version.py"),
    )
    return "".join(path.read_text("utf-8") for path in paths)


@functools.cache
def address(function: Callable[..., Any], n_args: int) -> int:
    """The machine code of a function that takes `n_args` int64s and returns one."""
    checked = settings.checked()

    def source() -> str:
        from graphc.runtime.jit import numba_bridge  # noqa: PLC0415 - it imports numba, which is slow

        return numba_bridge.llvm_source(function, n_args, checked)

    constants = {k: v for k, v in function.__globals__.items() if isinstance(v, int)}
    tuning = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return engine.load(repr((function.__qualname__, n_args, checked, constants, tuning, _sources(function))), source)


@functools.cache
def function(python: Callable[..., Any], n_args: int) -> Callable[..., int]:
    """The compiled function, callable from Python. It runs without the GIL."""
    compiled = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * n_args)(address(python, n_args))
    if not settings.checked():
        return compiled

    def checked(*arguments: int) -> int:
        result = compiled(*arguments)
        if result == OUT_OF_BOUNDS:
            raise GraphcError(f"{python.__name__} went out of bounds, which is a fault in graphc")
        return result

    return checked
