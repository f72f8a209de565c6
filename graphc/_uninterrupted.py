"""Holds Ctrl-C back for the length of one call, cheaply enough to do so in every step."""

from __future__ import annotations

import _signal  # the wrappers in `signal` take seven times as long
import threading
from collections.abc import Callable
from typing import Any


def uninterrupted(function: Callable[..., None], *arguments: Any) -> None:
    """Python raises KeyboardInterrupt as soon as compiled code returns, which is before its work is recorded."""
    handler = _signal.getsignal(_signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        function(*arguments)
        return
    held: dict[int, Any] = {}
    try:
        _signal.signal(_signal.SIGINT, held.__setitem__)
        function(*arguments)
    finally:
        _signal.signal(_signal.SIGINT, handler)
        if held:
            handler(*held.popitem())
