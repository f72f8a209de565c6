"""The files of a checkpoint, under MXNet's names: PREFIX-symbol.json, PREFIX-0003.params and PREFIX-0003.states."""

from __future__ import annotations

import numbers
import os
import re
from typing import NamedTuple

from graphc._disk.access import PathLike, naming
from graphc.runtime.errors import InvalidValueError

_NAME = re.compile(r"(.*)-([0-9]{4,})\.(params|states)", re.DOTALL)


class Name(NamedTuple):
    prefix: str
    epoch: int
    suffix: str


def symbol_path(prefix: PathLike) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def path(prefix: PathLike, epoch: int, suffix: str) -> str:
    if not isinstance(epoch, numbers.Integral) or epoch < 0:
        raise InvalidValueError(f"epoch is {epoch!r}; expected a whole number, at least 0")
    return f"{os.fspath(prefix)}-{epoch:04d}.{suffix}"


def parsed(file: PathLike) -> Name | None:
    """The inverse of `path`, or None for any other name."""
    match = _NAME.fullmatch(os.fsdecode(file))
    return match and Name(match[1], int(match[2]), match[3])


def epochs(prefix: PathLike, suffix: str) -> dict[int, str]:
    """The files with that prefix and suffix, in the order of their epochs."""
    folder, stem = os.path.split(os.fspath(prefix))
    with naming("read", folder or os.curdir):
        listed = {os.path.join(folder, file): parsed(file) for file in os.listdir(folder or os.curdir)}
    return dict(sorted((n.epoch, file) for file, n in listed.items() if n and (n.prefix, n.suffix) == (stem, suffix)))
