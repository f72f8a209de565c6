"""The links between checkpoints. A file of changes names the file that it builds on, and that file's identity."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphc._disk.access import blaming
from graphc._files import headers, names
from graphc._files.container import field
from graphc._files.headers import Header
from graphc.runtime.errors import FormatError, GraphcError, InvalidValueError

KEY = "changes"
VERSION = 1


class Link(NamedTuple):
    file: str
    identity: str


def link_to(earlier: Header) -> dict[str, Any]:
    """The note of a file that builds on that one."""
    return {"version": VERSION, "file": earlier.path.name, "identity": earlier.identity}


def link_of(path: Path, notes: Mapping[str, Any]) -> Link | None:
    """None if the file with these notes is whole."""
    if KEY not in notes:
        return None
    with blaming(path):
        note = field(notes, KEY, dict)
        if note.get("version") != VERSION:
            raise FormatError(f"its changes have version {note.get('version')!r}, and this graphc reads {VERSION}")
        link = Link(field(note, "file", str), field(note, "identity", str))
        if os.path.basename(link.file) != link.file or link.file in ("", ".", ".."):
            raise FormatError("it has to name an earlier file that lies beside it")
    return link


def followed(later: Path, link: Link) -> Header:
    """The file that `later` builds on."""
    with blaming(later):
        if not os.path.exists(path := later.with_name(link.file)):
            raise FormatError(f"it holds only the changes since {link.file}, which is missing")
        if (header := headers.read(path)).identity != link.identity:
            raise FormatError(f"it holds only the changes since {link.file}, and that file is now another checkpoint")
    return header


def backwards(header: Header) -> Iterator[Header]:
    """That file, and then each that it builds on, up to a whole one."""
    seen = set[str]()
    yield header
    while (link := link_of(header.path, header.notes)) is not None:
        if link.file in seen:
            with blaming(header.path):
                raise FormatError("it has to name an earlier file that lies beside it")
        seen.add(link.file)
        yield (header := followed(header.path, link))


def require_whole(header: Header) -> None:
    """Raise what loading would if the chain is broken. Of the files that were checked before, none is opened."""
    folder, link, seen = os.path.join(header.path.parent, ""), link_of(header.path, header.notes), set[Link]()
    while link is not None and link not in seen:
        seen.add(link)
        path = folder + link.file
        identity, earlier = _identity_and_link(path, headers.signature(path))
        if identity != link.identity:
            break
        link = earlier
    for _ in backwards(header) if link is not None else ():  # which finds the words for it
        pass


@functools.lru_cache(maxsize=1 << 15)
def _identity_and_link(path: str, signature: tuple[int, ...]) -> tuple[str | None, Link | None]:
    header = headers.peek(path)
    return (None, None) if header is None else (header.identity, link_of(header.path, header.notes))


def require_no_dependent(path: Path) -> None:
    """Refuse to replace a file that a later epoch builds on."""
    name = names.parsed(path)
    if name is None or (header := headers.peek(path)) is None or header.identity is None:
        return
    for epoch, later in names.epochs(name.prefix, name.suffix).items():
        try:
            link = _identity_and_link(later, headers.signature(later))[1] if epoch > name.epoch else None
        except GraphcError:  # it cannot be loaded as it is
            continue
        if link == (path.name, header.identity):
            raise InvalidValueError(
                f"{path} cannot be replaced: {os.path.basename(later)} holds only the changes since it, and would be "
                "lost. Save under another epoch or prefix, or delete the later checkpoints first."
            )
