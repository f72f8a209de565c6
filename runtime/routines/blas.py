"""Finds the matrix product in SciPy's BLAS, and the switch for its threads."""

from __future__ import annotations

import ctypes
import functools
import itertools
from typing import Any

from graphc.runtime.driver import pool
from graphc.runtime.process.forking import new_lock

LONGEST = 2**31 - 1  # the largest size or stride that every BLAS takes

_importing = new_lock()  # a child forked in the middle of an import would wait for ever for its end


def _library() -> Any:
    with _importing:
        from scipy.linalg import cython_blas  # noqa: PLC0415 - slow to import

    return cython_blas


@functools.cache
def gemm(dtype: str) -> int:
    capsule = _library().__pyx_capi__["sgemm" if dtype == "float32" else "dgemm"]
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name(capsule)))


@functools.cache
def runs_on_pool() -> bool:
    """Whether the pool may split a product. A BLAS whose threads cannot be held back gets it whole.

    The driver flips the switch itself, without the GIL, so it needs the addresses of the C functions.
    """
    library = ctypes.CDLL(_library().__file__)
    for prefix, suffix in itertools.product(("scipy_openblas", "openblas"), ("", "64_", "_64")):
        getter, setter = (f"{prefix}_{verb}_num_threads{suffix}" for verb in ("get", "set"))
        if hasattr(library, setter):
            pool.take_over_blas(library[getter], library[setter])
            return True
    return False
