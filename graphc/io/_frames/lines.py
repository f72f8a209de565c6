"""What CSV and JSON Lines files share: they are read in pieces of whole lines, in order or shuffled."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
from collections.abc import Generator, Iterator

import numpy as np

from graphc._disk.access import reading
from graphc.io import _text
from graphc.io._ahead import read_ahead
from graphc.io._compressed import decompressed, is_compressed
from graphc.io._frames.tables import Blocks, File
from graphc.runtime.errors import FormatError
from graphc.runtime.rounding import ceil_div

BLOCK_BYTES = 2 << 20  # which also bounds a row of several lines
_LINES_IN_A_RUN = 512  # which a shuffle takes from one place, so that a window has rows from some hundreds of places


def head_of(path: str) -> bytes:
    with decompressed(path) as file:
        return file.read(BLOCK_BYTES)


class LineFile(File):
    """`head` is the start of the file's contents."""

    _skipped = 0  # the lines before the first row

    def __init__(self, path: str, head: bytes, encoding: str) -> None:
        self.name, self.types, self._encoding = path, {}, encoding
        with reading(path) as file:
            self._is_compressed = is_compressed(file)
        # In these encodings a line can be decoded without the lines before it.
        self.can_seek = not self._is_compressed and encoding.startswith(("utf-8", "ascii", "cp125", "iso8859"))
        self._run_bytes = _LINES_IN_A_RUN * len(head) // (1 + max(head.count(b"\n"), head.count(b"\r"))) + 1
        self._runs: tuple[tuple[int, int], np.ndarray] | None = None  # with the file's size and time

    def _parsed(self, pieces: Iterator[bytes]) -> Blocks:
        raise NotImplementedError

    def _ends_with_a_row(self, text: bytes) -> bool:
        """Whether whole lines that start with a row also end with one."""
        return True

    def _wrong_encoding(self, where: str) -> FormatError:
        advice = "Give the file's encoding, as in encoding='cp1252' or encoding='utf-16-le'."
        return FormatError(f"{where} is not {self._encoding} text. {advice}")

    @contextlib.contextmanager
    def _reworded(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise self._wrong_encoding(self.name) from error
        except _text.LineTooLongError:
            raise FormatError(f"{self.name} has a line of more than {_text.LONGEST_LINE >> 20} MiB") from None

    def _pieces(self) -> Generator[bytes, None, None]:
        with decompressed(self.name) as file, self._reworded():
            pieces = _text.whole_lines(_text.in_utf8(file, self._encoding), BLOCK_BYTES)
            yield from (piece for _, piece in _after(pieces, self._skipped))

    def blocks(self) -> Blocks:
        return self._parsed(read_ahead(self._pieces(), 2) if self._is_compressed else self._pieces())

    def shuffled_blocks(self, random: np.random.Generator) -> Blocks:
        return self._parsed(self._shuffled_pieces(random)) if self.can_seek else self.blocks()

    def _in_utf8(self, text: bytes) -> bytes:
        return text if self._encoding == "utf-8" else text.decode(self._encoding).encode()

    def _bounds(self) -> Iterator[int]:
        """Places in the file at which a row starts, and its end. Only a pass from the start can tell them."""
        with decompressed(self.name) as file:
            waiting, first = b"", True
            for end, piece in _after(_text.whole_lines(file.read, self._run_bytes), self._skipped):
                if first:
                    yield end - len(piece)
                waiting, first = waiting + piece, False
                if len(waiting) > 2 * BLOCK_BYTES or self._ends_with_a_row(self._in_utf8(waiting)):
                    waiting = b""
                    yield end
            if waiting:
                yield end

    def _shuffled_pieces(self, random: np.random.Generator) -> Iterator[bytes]:
        with reading(self.name) as file, self._reworded():
            status, read = os.fstat(file.fileno()), functools.partial(os.pread, file.fileno())
            if self._runs is None or self._runs[0] != (status.st_size, status.st_mtime_ns):
                self._runs = (status.st_size, status.st_mtime_ns), np.fromiter(self._bounds(), np.int64)
            bounds = self._runs[1]
            order, together = random.permutation(max(len(bounds) - 1, 0)), ceil_div(BLOCK_BYTES, self._run_bytes)
            for first in range(0, len(order), together):
                runs = [read(bounds[k + 1] - bounds[k], bounds[k]) for k in order[first : first + together]]
                yield self._in_utf8(b"".join(run if run.endswith((b"\n", b"\r")) else run + b"\n" for run in runs))


def _after(pieces: Iterator[bytes], lines: int) -> Iterator[tuple[int, bytes]]:
    """The pieces without a byte-order mark and the first lines, each with the place of its end."""
    end = 0
    for whole in pieces:
        piece, end = whole if end else whole.removeprefix(codecs.BOM_UTF8), end + len(whole)
        if lines:
            skipped = piece.splitlines(keepends=True)[:lines]
            piece, lines = piece[sum(map(len, skipped)) :], lines - len(skipped)
        if piece:
            yield end, piece
