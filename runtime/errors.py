"""The errors of every layer, and the user's line that each one names."""

from __future__ import annotations

import difflib
import linecache
import sys
from collections.abc import Iterable
from types import FrameType
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def source(self) -> str:
        """The text of that line, or an empty string if the file cannot be read."""
        return linecache.getline(self.file, self.line).strip()


UNKNOWN = Location("<unknown>", 0)


def user_location() -> Location:
    """The innermost line on the stack that is not graphc's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("graphc", "contextlib", "functools", "importlib", "numpy", "runpy"):
            return Location(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return UNKNOWN


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, with a leading space, or nothing."""
    spelt = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), list(spelt), n=1, cutoff=0.5)
    return f" Did you mean {spelt[nearest[0]]!r}?" if nearest else ""


class GraphcError(Exception):
    """The base of every error that graphc raises. `message` is the cause, and `location` the user's line."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
        self.location = user_location()

    def __str__(self) -> str:
        return f"{self.location}: {self.message}" if self.location.line else self.message


class InvalidValueError(GraphcError, ValueError):
    """An argument has the right type and a value that cannot be used."""


class InvalidTypeError(GraphcError, TypeError):
    """An argument is unknown, missing, or of the wrong type."""


class ShapeError(InvalidValueError):
    """Shapes do not fit, or cannot be inferred."""


class NotFiniteError(InvalidValueError):
    """A step would have put a NaN or an infinity into the weights."""


class IdError(GraphcError, IndexError, ValueError):
    """An id or index is out of range, or is not a whole number."""


class FormatError(InvalidValueError):
    """A file, or the parts of a sparse array, are malformed."""


class UnsupportedError(GraphcError, NotImplementedError):
    """The request is outside graphc's scope."""


class OutOfMemoryError(GraphcError, MemoryError):
    """A buffer cannot fit in this machine's memory."""
