"""A text file, plain or compressed, as pieces that hold whole lines."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Generator
from typing import Any

from graphc.io._compressed import decompressed
from graphc.runtime.errors import FormatError

PIECE_BYTES = 1 << 20
LONGEST_LINE = 64 << 20

_UNREADABLE = {b"PK\x03\x04": "a zip archive", b"PAR1": "a Parquet file"}


class LineTooLongError(Exception):
    """The line that follows the pieces so far. Whoever counts their lines words the error."""


def pieces(path: str) -> Generator[bytes, None, None]:
    """The text, in UTF-8, of a file that is in UTF-8 or has the byte-order mark of UTF-16."""
    with decompressed(path) as file:
        start = file.peek(8)
        for magic, kind in _UNREADABLE.items():
            if start.startswith(magic):
                raise FormatError(f"{path} is {kind}; expected text that is plain or compressed, as with gzip")
        encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
        try:
            yield from whole_lines(in_utf8(file, encoding), PIECE_BYTES)
        except UnicodeError as error:
            raise FormatError(f"{path} is damaged or cut short: {error}") from error


def in_utf8(file: Any, encoding: str) -> Callable[[int], bytes]:
    """The function that reads on in the file. What claims to be UTF-8 already is left for its reader to check."""
    if encoding == "utf-8":
        return file.read
    text = io.TextIOWrapper(file, encoding, newline="")
    return lambda size: text.read(size).encode()


def whole_lines(read: Callable[[int], bytes], size: int) -> Generator[bytes, None, None]:
    """Pieces of about that size. Each ends with a line's end: LF, CRLF or CR."""
    rest = b""
    while fresh := read(max(size, min(len(rest), LONGEST_LINE + 2 - len(rest)))):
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
