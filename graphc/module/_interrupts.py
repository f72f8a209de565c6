"""Holding Ctrl-C back while a step is under way."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from typing import Any, Self


class Interrupts:
    """Inside the `with` block, Ctrl-C acts at once, except during `call`, where it waits for the call's end."""

    def __init__(self) -> None:
        self._previous: Any = None
        self._busy = False
        self._held: tuple[Any, ...] | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(signal.SIGINT)):
            self._previous = signal.signal(signal.SIGINT, self._handle)
        return self

    def __exit__(self, *details: object) -> None:
        if self._previous is not None and signal.getsignal(signal.SIGINT) == self._handle:
            signal.signal(signal.SIGINT, self._previous)

    def _handle(self, *details: Any) -> None:
        if self._busy:
            self._held = details
        else:
            self._previous(*details)

    def call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        self._busy = True
        try:
            return function(argument)
        finally:
            self._busy = False
            if (held := self._held) is not None:
                self._held = None
                self._previous(*held)
