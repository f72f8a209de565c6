"""The process's worker threads. They are plain POSIX threads that never touch Python, started on first use."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any

import numpy as np

from graphc.runtime.driver import dispatch
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers
from graphc.runtime.process import settings

_libc = ctypes.CDLL(None)
_words = buffers.allocate([dispatch.POOL_WORDS], np.int64)
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_words))  # the threads outlive the interpreter
_ADDRESS = buffers.address(_words)
_limit = sys.maxsize


def _pointer(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@functools.cache
def threads() -> int:
    """The most threads that work on one program. Scratch is sized by it, so a forked child keeps its parent's."""
    return settings.threads()


@functools.cache
def address() -> int:
    """The pool's words, with its threads running."""
    count = min(threads(), settings.threads(), _limit)
    entry = native.address(dispatch.work, 1) if count > 1 else 0
    if _words.data[dispatch.THREADS] == 0:
        _words.data[dispatch.THREADS] = count
        names = ("pthread_mutex_lock", "pthread_mutex_unlock", "pthread_cond_wait", "pthread_cond_broadcast")
        _words[dispatch.LOCK : dispatch.YIELD + 1] = [_pointer(_libc[name]) for name in (*names, "sched_yield")]
        _libc.pthread_mutex_init(ctypes.c_void_p(_ADDRESS + 8 * dispatch.MUTEX), None)
        _libc.pthread_cond_init(ctypes.c_void_p(_ADDRESS + 8 * dispatch.CONDITION), None)
        for _ in range(count - 1):  # if one cannot start, the others take its share
            handle = ctypes.c_void_p()
            _libc.pthread_create(ctypes.byref(handle), None, ctypes.c_void_p(entry), ctypes.c_void_p(_ADDRESS))
    return _ADDRESS


def limit(count: int) -> None:
    """From now on use at most that many threads, since other processes share the cores."""
    global _limit
    _limit = min(_limit, count)
    _words[dispatch.THREADS] = min(_words[dispatch.THREADS], count)


def _forget_threads() -> None:
    _words[: dispatch.THREADS + 1] = 0
    address.cache_clear()


os.register_at_fork(after_in_child=_forget_threads)
