"""The process's worker threads. They are plain POSIX threads that never touch Python, started on first use."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from graphc.runtime import buffers, driver, native, settings

_libc = ctypes.CDLL(None)
_words = buffers.allocate([driver.POOL_WORDS], np.int64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_words))  # the threads outlive the interpreter
_ADDRESS = buffers.address(_words)


def _pointer(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def address() -> int:
    """The pool's words, with its threads running."""
    threads = settings.threads()
    entry = native.address(driver.work, 1) if threads > 1 else 0
    if _words.data[driver.THREADS] == 0:
        _words.data[driver.THREADS] = threads
        names = ("pthread_mutex_lock", "pthread_mutex_unlock", "pthread_cond_wait", "pthread_cond_broadcast")
        _words[driver.LOCK : driver.YIELD + 1] = [_pointer(_libc[name]) for name in (*names, "sched_yield")]
        _libc.pthread_mutex_init(ctypes.c_void_p(_ADDRESS + 8 * driver.MUTEX), None)
        _libc.pthread_cond_init(ctypes.c_void_p(_ADDRESS + 8 * driver.CONDITION), None)
        for _ in range(threads - 1):  # if one cannot start, the others take its share
            handle = ctypes.c_void_p()
            _libc.pthread_create(ctypes.byref(handle), None, ctypes.c_void_p(entry), ctypes.c_void_p(_ADDRESS))
    return _ADDRESS


def threads() -> int:
    address()
    return int(_words[driver.THREADS])


def take_over_blas(get_threads: Any, set_threads: Any) -> None:
    """Hold BLAS to one thread while a program runs, so that the pool splits its products."""
    _words[driver.GET_BLAS_THREADS], _words[driver.SET_BLAS_THREADS] = _pointer(get_threads), _pointer(set_threads)


def _forget_threads() -> None:
    _words[: driver.THREADS + 1] = 0
    address.cache_clear()


os.register_at_fork(after_in_child=_forget_threads)
