"""Readers of bytes that do what the standard library's do not."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

_CHUNK = 1 << 16


class OwnPosition(io.RawIOBase):
    """Reads a file without moving its offset, which a forked child shares with its parent."""

    def __init__(self, file: Any) -> None:
        self._descriptor, self._position = file.fileno(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count


class Streams(io.RawIOBase):
    """Every stream of a bz2 or xz file. `bz2.open` and `lzma.open` end in silence at padding or at a damaged one."""

    def __init__(self, decompressor: Callable[[], Any], file: Any) -> None:
        self._new, self._file, self._stream = decompressor, file, decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream.eof:
                if not (data := self._after_padding(self._stream.unused_data)):
                    return 0
                self._stream = self._new()
            elif self._stream.needs_input and not (data := self._file.read(_CHUNK)):
                raise EOFError("it ends within a compressed stream")
            if text := self._stream.decompress(data, len(buffer)):
                buffer[: len(text)] = text
                return len(text)

    def _after_padding(self, data: bytes) -> bytes:
        while not (data := data.lstrip(b"\0")):
            if not (data := self._file.read(_CHUNK)):
                break
        return data
