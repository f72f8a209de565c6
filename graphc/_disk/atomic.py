"""Replacing files so that a kill or a full disk leaves the old ones whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from graphc._disk.access import PathLike, file_name, naming


class Draft(NamedTuple):
    """A new file that is to become `path`. `target` is where that really lies, or None for a device or a pipe."""

    file: BinaryIO
    path: Path
    target: Path | None

    def sync(self) -> None:
        with naming("write", self.path):
            self.file.flush()
            if self.target is not None:
                os.fsync(self.file.fileno())

    def publish(self) -> None:
        if self.target is not None:
            rename(self.file.name, self.target)


@contextlib.contextmanager
def drafting(path: PathLike) -> Iterator[Draft]:
    """A hidden file beside `path`. It is removed at the end of the block, unless it has been renamed."""
    given = Path(file_name(path))
    with contextlib.ExitStack() as cleanup:
        with naming("write", given):
            if given.exists() and not given.is_file():  # a device or a pipe can only be written to
                draft = Draft(given.open("wb"), given, None)
            else:
                target = Path(os.path.realpath(given))
                hidden = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
                cleanup.callback(remove, [hidden])
                draft = Draft(hidden.open("xb"), given, target)
                with contextlib.suppress(OSError):
                    shutil.copymode(target, hidden)
        try:
            yield draft
        finally:
            with contextlib.suppress(OSError):  # only bytes that are not wanted can still be waiting
                draft.file.close()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new binary file, which takes the place of `path` once the block has ended without an error."""
    with replacing_all([path]) as (file,):
        yield file


@contextlib.contextmanager
def replacing_all(paths: Sequence[PathLike]) -> Iterator[list[BinaryIO]]:
    """As `replacing`, for files that belong together: none is replaced until all are on the disk."""
    with naming("write", paths[0]), contextlib.ExitStack() as cleanup:
        drafts = [cleanup.enter_context(drafting(path)) for path in paths]
        yield [draft.file for draft in drafts]
        for draft in drafts:
            draft.sync()
        for draft in drafts:
            draft.publish()


def rename(source: PathLike, target: Path) -> None:
    """On the file systems that can, it then survives a power cut, and so comes before any later rename."""
    with naming("write", target):
        os.replace(source, target)
    with contextlib.suppress(OSError):
        descriptor = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(paths: Iterable[Path]) -> None:
    """Tidy up. A file that stays is of no harm."""
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
