"""Opening a file that may be compressed. Its first bytes say how, whatever its name is."""

from __future__ import annotations

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from graphc._disk.access import reading
from graphc.runtime.errors import FormatError

_CHUNK = 1 << 16
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY|\x17rE)": lambda file: _Streams(bz2.BZ2Decompressor, file),
    rb"\xfd7zXZ\0": lambda file: _Streams(lzma.LZMADecompressor, file),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": lambda file: _by_arrow(file, "zstd"),  # pzstd starts with the second
    rb"\x04\x22\x4d\x18": lambda file: _by_arrow(file, "lz4"),
}


@contextlib.contextmanager
def decompressed(path: str) -> Iterator[io.BufferedReader]:
    """The file's contents. Damage that the block meets in reading them is a `FormatError`."""
    with reading(path) as file:
        stream: Any = io.BufferedReader(_OwnPosition(file)) if file.seekable() else file
        try:
            decompress = _decompressor(stream)
            yield io.BufferedReader(decompress(stream)) if decompress else stream
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None):
                raise
            raise FormatError(f"{path} is damaged or cut short: {error}") from error


def is_compressed(file: io.BufferedReader) -> bool:
    return _decompressor(file) is not None


def _decompressor(file: io.BufferedReader) -> Callable[[Any], Any] | None:
    return next((decompressor for magic, decompressor in _DECOMPRESSORS.items() if re.match(magic, file.peek(8))), None)


def _by_arrow(file: Any, codec: str) -> Any:
    import pyarrow as pa  # noqa: PLC0415 - slow to import

    return pa.CompressedInputStream(file, codec)


class _OwnPosition(io.RawIOBase):
    """Reads a file without moving its offset, which a forked child shares with its parent."""

    def __init__(self, file: Any) -> None:
        self._descriptor, self._position = file.fileno(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._descriptor, [buffer], self._position)
        self._position += count
        return count


class _Streams(io.RawIOBase):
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
