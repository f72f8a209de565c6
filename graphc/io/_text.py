"""A text file, plain or compressed, as pieces that hold whole lines."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from graphc._disk.access import reading
from graphc.io._streams import OwnPosition, Streams
from graphc.runtime.errors import FormatError

PIECE_BYTES = 1 << 20
LONGEST_LINE = 64 << 20

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": lambda file: io.BufferedReader(Streams(bz2.BZ2Decompressor, file)),
    b"\xfd7zXZ\0": lambda file: io.BufferedReader(Streams(lzma.LZMADecompressor, file)),
}
_UNREADABLE = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd", b"PAR1": "a Parquet file"}


class LineTooLongError(Exception):
    """The line that follows the pieces so far. Whoever counts their lines words the error."""


def pieces(path: str) -> Iterator[bytes]:
    """The file's text in UTF-8. Each piece ends with a line's end: LF, CRLF or CR."""
    with reading(path) as file:
        try:
            yield from _whole_lines(_reader(io.BufferedReader(OwnPosition(file)) if file.seekable() else file, path))
        except (EOFError, OSError, UnicodeError, lzma.LZMAError, zlib.error) as error:
            if getattr(error, "errno", None):
                raise
            raise FormatError(f"{path} is damaged or cut short: {error}") from error


def _reader(file: Any, path: str) -> Callable[[int], bytes]:
    start = file.peek(8)
    for magic, kind in _UNREADABLE.items():
        if start.startswith(magic):
            raise FormatError(f"{path} is {kind}; graphc reads text that is plain or compressed with gzip, bz2 or xz")
    for magic, decompressed in _DECOMPRESSORS.items():
        if start.startswith(magic):
            file = decompressed(file)
    if file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = io.TextIOWrapper(file, "utf-16", newline="")
        return lambda size: text.read(size).encode()
    return file.read


def _whole_lines(read: Callable[[int], bytes]) -> Iterator[bytes]:
    rest = b""
    while fresh := read(max(PIECE_BYTES, min(len(rest), LONGEST_LINE + 2 - len(rest)))):
        end = fresh.rfind(b"\n") + 1
        end = max(end, fresh.rfind(b"\r", end, -1) + 1)  # a final CR may be half of a CRLF
        if end or rest.endswith(b"\r"):
            yield rest + memoryview(fresh)[:end]
            rest = b""
        rest += fresh[end:]
        if len(rest) > LONGEST_LINE + 1:
            raise LineTooLongError
    if rest:
        yield rest + b"\n"
