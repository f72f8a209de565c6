"""Opening a user's file, with the system's errors turned into ones that name it."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator

from graphc.runtime.errors import FormatError, GraphcError, InvalidTypeError, InvalidValueError, OutOfMemoryError

PathLike = str | os.PathLike[str]


class FileError(GraphcError, OSError):
    """The system refused to read or write a file."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or its folder does not exist."""


def file_name(path: PathLike) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidTypeError(f"expected the path of a file, got {type(path).__name__}")
    name = os.fsdecode(path)
    if not name or "\0" in name:
        raise InvalidValueError(f"{name!r} is not the path of a file")
    return name


@contextlib.contextmanager
def naming(verb: str, path: PathLike) -> Iterator[None]:
    """Raise the block's `OSError` as a `FileError`."""
    try:
        yield
    except GraphcError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        named = kind(f"cannot {verb} {file_name(path)}: {error.strerror or error}")
        named.errno = error.errno
        raise named from error


@contextlib.contextmanager
def reading(path: PathLike) -> Iterator[io.BufferedReader]:
    with naming("read", path), open(file_name(path), "rb") as file:
        yield file


@contextlib.contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Put the file's name to whatever the block finds wrong with it."""
    try:
        yield
    except FileError:
        raise
    except GraphcError as error:
        if error.message.startswith("cannot load "):
            raise
        kind = OutOfMemoryError if isinstance(error, OutOfMemoryError) else FormatError
        raise kind(f"cannot load {file_name(path)}: {error.message}") from None
