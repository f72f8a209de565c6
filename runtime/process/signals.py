"""Holds Python's signal handlers back for the length of one call, cheaply enough to do so in every step.

Python runs a handler as soon as compiled code returns, which is before that code's work is recorded.
"""

from __future__ import annotations

import _signal  # the wrappers in `signal` take seven times as long
import contextlib
import ctypes
import threading
from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T")

# Ctrl-C, and those on which a job is asked to save a checkpoint.
_SIGNALS = [getattr(_signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")]
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_int64 * 32  # room for any system's `struct sigaction`

_waiting: dict[_StandIn, tuple[int, Any]] | None = None  # the signals that came during the call; None outside one


class _StandIn:
    """Takes a handler's place, and passes a signal on unless a call is under way."""

    def __init__(self, handler: Callable[[int, Any], Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: Any) -> None:
        if _waiting is None:
            self.handler(number, frame)
        else:
            _waiting[self] = number, frame


def _set_handler(number: int, handler: Callable[[int, Any], Any]) -> None:
    """Change Python's handler alone. `signal.signal` also replaces the system's, which may be `faulthandler`'s."""
    action = _Action()
    _sigaction(number, None, action)
    try:
        _signal.signal(number, handler)
    finally:
        _sigaction(number, action, None)


class Interrupts:
    """Inside the `with` block a signal acts at once, except during `call`, where it waits for the call's end.

    Entering costs system calls and `call` does not, so a loop of steps enters once.
    """

    def __enter__(self) -> Self:
        self._on_main_thread = threading.current_thread() is threading.main_thread()  # no other runs handlers
        self._stand_ins: dict[int, _StandIn] = {}
        for number in _SIGNALS if self._on_main_thread else ():
            if callable(handler := _signal.getsignal(number)) and type(handler) is not _StandIn:
                self._stand_ins[number] = _StandIn(handler)
                _set_handler(number, self._stand_ins[number])
        return self

    def __exit__(self, *details: object) -> None:
        for number, stand_in in self._stand_ins.items():
            if _signal.getsignal(number) is stand_in:
                _set_handler(number, stand_in.handler)

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        global _waiting
        if not self._on_main_thread or _waiting is not None:
            return function(*arguments)
        came = _waiting = {}
        try:
            return function(*arguments)
        finally:
            _waiting = None
            if came:
                with contextlib.ExitStack() as handlers:  # each runs, even if one before it raises
                    for stand_in, details in reversed(came.items()):
                        handlers.callback(stand_in.handler, *details)


def uninterrupted(function: Callable[..., T], *arguments: Any) -> T:
    with Interrupts() as interrupts:
        return interrupts.call(function, *arguments)
