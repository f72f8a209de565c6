"""Python's complaints about a call's arguments, as graphc errors that suggest the nearest keyword."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphc.runtime.errors import GraphcError, InvalidTypeError, suggestion

P = ParamSpec("P")
R = TypeVar("R")


def checked_keywords(function: Callable[P, R]) -> Callable[P, R]:
    """Make an unknown, missing or surplus argument of `function` an `InvalidTypeError`."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            if isinstance(error, GraphcError):
                raise
            signature = inspect.signature(function)
            name = type(args[0]).__name__ if function.__name__ == "__init__" else function.__qualname__
            try:
                signature.bind(*args, **kwargs)
            except TypeError as cause:
                known = [key for key in signature.parameters if key != "self"]
                unknown = [key for key in kwargs if key not in known]
                problem = f"unknown argument {unknown[0]!r}.{suggestion(unknown[0], known)}" if unknown else cause
                raise InvalidTypeError(f"{name}: {problem}") from None
            raise

    return call
