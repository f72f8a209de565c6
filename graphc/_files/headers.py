"""What a file of arrays says of itself, known without reading its values."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from graphc._disk.access import PathLike, blaming, file_name, naming, reading
from graphc._files import container, mxnet
from graphc._files.container import Listed
from graphc._files.source import Source
from graphc.runtime.errors import FormatError, GraphcError

IDENTITY = "identity"  # the note that tells one saving of a checkpoint from every other


class Header(NamedTuple):
    path: Path
    signature: tuple[int, ...]
    arrays: dict[str, Listed]
    named: bool
    notes: dict[str, Any]
    source: Source | None = None  # the file, if it is kept open so that it stays the same when another takes its name

    @property
    def identity(self) -> str | None:
        found = self.notes.get(IDENTITY)
        return found if isinstance(found, str) and re.fullmatch("[0-9a-f]{1,64}", found) else None

    @contextlib.contextmanager
    def opened(self) -> Iterator[Source]:
        if self.source is not None:
            with naming("read", self.path), blaming(self.path):
                yield self.source
            return
        with reading(self.path) as file, blaming(self.path):
            if signature(file.fileno()) != self.signature:
                raise FormatError("it has changed since the checkpoint was opened")
            yield Source(file)


def signature(file: PathLike | int) -> tuple[int, ...]:
    """It changes when the file is written or replaced. It is empty if there is no such file."""
    try:
        status = os.stat(file)
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns


def of(path: PathLike, source: Source) -> Header:
    """Of a file that graphc or MXNet wrote, for as long as that stays open."""
    listing = (*mxnet.listing(source), {}) if mxnet.recognises(source.start) else container.listing(source)
    return Header(Path(file_name(path)), signature(source.file.fileno()), *listing, source)


def read(path: PathLike) -> Header:
    with reading(path) as file, blaming(path):
        return of(path, Source(file))._replace(source=None)


def peek(path: PathLike) -> Header | None:
    """None unless that is a file with a sound header of graphc's."""
    if os.path.isfile(path):
        with contextlib.suppress(GraphcError), reading(path) as file:
            if container.recognises((source := Source(file)).start):
                return of(path, source)._replace(source=None)
    return None
