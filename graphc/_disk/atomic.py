"""Replacing files so that a kill or a full disk leaves the old ones whole."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from graphc._disk.access import PathLike, file_name, naming


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A new binary file, which takes the place of `path` once the block has ended without an error."""
    with replacing_all([path]) as (file,):
        yield file


@contextlib.contextmanager
def replacing_all(paths: Sequence[PathLike]) -> Iterator[list[BinaryIO]]:
    """As `replacing`, for files that belong together: none is replaced until all are on the disk."""
    drafts: dict[BinaryIO, Path] = {}
    with naming("write", paths[0]), contextlib.ExitStack() as cleanup:
        files: list[BinaryIO] = []
        for path in map(Path, map(file_name, paths)):
            with naming("write", path):
                if path.exists() and not path.is_file():  # a device or a pipe can only be written to
                    files.append(cleanup.enter_context(path.open("wb")))
                    continue
                target = Path(os.path.realpath(path))
                draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
                cleanup.callback(draft.unlink, missing_ok=True)
                files.append(cleanup.enter_context(draft.open("xb")))
                drafts[files[-1]] = target
                with contextlib.suppress(OSError):
                    shutil.copymode(target, draft)
        yield files
        for file in drafts:
            file.flush()
            os.fsync(file.fileno())
        for file, target in drafts.items():
            os.replace(file.name, target)
        for folder in {target.parent for target in drafts.values()}:
            _sync_folder(folder)


def _sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, on the file systems that can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
