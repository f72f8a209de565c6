"""Holds Python's signal handlers back for the length of one call, cheaply enough to do so in every step."""

from __future__ import annotations

import _signal  # the wrappers in `signal` take seven times as long
import threading
from collections.abc import Callable
from typing import Any

# Ctrl-C, and those on which a job is asked to save a checkpoint.
_SIGNALS = [getattr(_signal, f"SIG{name}") for name in ("INT", "TERM", "HUP", "USR1", "USR2", "ALRM")]


def uninterrupted(function: Callable[..., None], *arguments: Any) -> None:
    """Python runs a handler as soon as compiled code returns, which is before that code's work is recorded."""
    if threading.current_thread() is not threading.main_thread():
        function(*arguments)
        return
    handlers: dict[int, Any] = {}
    held: dict[int, Any] = {}
    try:
        for number in _SIGNALS:
            if callable(handler := _signal.getsignal(number)):
                handlers[number] = handler
                _signal.signal(number, held.__setitem__)
        function(*arguments)
    finally:
        for number, handler in handlers.items():
            _signal.signal(number, handler)
        for number, frame in held.items():
            handlers[number](number, frame)
