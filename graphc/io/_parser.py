"""A LIBSVM file as blocks of rows: reads its header, runs the scanner, and settles what that left in doubt."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from graphc.io import _diagnosis, _scanner, _text
from graphc.io._ahead import worked_ahead
from graphc.io._rows import csr_store
from graphc.runtime.errors import FormatError, InvalidValueError
from graphc.runtime.jit import native
from graphc.runtime.memory.buffers import address
from graphc.runtime.memory.store import Store
from graphc.runtime.process import settings

_MOST_THREADS = 8  # one thread reads the text, and cannot keep more than these busy
_NUMBER = re.compile(rb"[-+.0-9eE]*")
_BEFORE_THE_FIRST_ROW = re.compile(rb"(?:\xef\xbb\xbf|[ \t\r\n]|#[^\r\n]*)*+")
_HEADER = re.compile(rb"(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})(?=[ \t]*[#\r\n])")


class Header(NamedTuple):
    """The first line of the Extreme Classification Repository's files."""

    rows: int
    features: int
    labels: int


@dataclass(frozen=True)
class Options:
    """What to read. Where a width is None, it is the header's, or else as large as each block needs."""

    num_columns: int | None
    num_labels: int | None
    dtype: str
    binary_labels: bool
    multilabel: bool
    weights: bool
    query_ids: bool

    def __post_init__(self) -> None:
        if self.multilabel and self.binary_labels:
            raise InvalidValueError("multilabel=True already gives labels of 0 and 1; leave binary_labels out")
        if self.multilabel and self.weights:
            raise InvalidValueError("rows have no weights with multilabel=True, where a first 1:0.5 is a feature")

    @property
    def bits(self) -> int:
        chosen = {
            _scanner.FLOAT32: self.dtype == "float32",
            _scanner.BINARY_LABELS: self.binary_labels,
            _scanner.MULTILABEL: self.multilabel,
            _scanner.WITH_WEIGHTS: self.weights,
            _scanner.WITH_QUERY_IDS: self.query_ids,
        }
        return sum(bit for bit, wanted in chosen.items() if wanted)

    def no_rows(self) -> list[Store]:
        dtype = self.dtype
        layout, shape = ("csr", (0, self.num_labels or 0)) if self.multilabel else ("dense", (0,))
        vectors = [Store.zeros("dense", (0,), kind) for kind in [dtype] * self.weights + ["int64"] * self.query_ids]
        return [Store.zeros("csr", (0, self.num_columns or 0), dtype), Store.zeros(layout, shape, dtype), *vectors]


class _Style(NamedTuple):
    """What the rows so far have decided about the rest of the file: the scanner's `SPELLING` and `WEIGHTING`."""

    spelling: int = _scanner.UNDECIDED
    weighting: int = 0


class _Piece(NamedTuple):
    block: list[Store]
    lines: int
    before: _Style
    after: _Style


class Parser:
    """Reads one file.

    Pieces of its text are parsed ahead, on the guess that those before them leave the style as it is. A piece is
    parsed again in its turn if the guess was wrong, or if it has an error, whose line is known only then.
    """

    def __init__(self, path: str, options: Options) -> None:
        self.path, self.options, self.dtype = path, options, options.dtype
        self.num_columns, self.num_labels = options.num_columns, options.num_labels
        self.header: Header | None = None  # the first line, if it looks like one. Only multilabel files have one
        self.started = False
        self.lines = self.rows = 0
        self._style = _Style()
        self._scratch = threading.local()

    def blocks(self) -> Iterator[list[Store]]:
        """Lists of the features, the labels, and the weights and query ids if they are asked for."""
        try:
            texts = _text.pieces(self.path)
            for text in texts:
                yield self._accept(self._parse(self._without_header(text)))
                if self.started:
                    break
            threads = min(settings.threads(), _MOST_THREADS)
            for text, piece in worked_ahead(self._parse, texts, threads, len, 2 * threads * _text.PIECE_BYTES):
                yield self._accept(piece if piece and piece.before == self._style else self._parse(text))
        except _text.LineTooLongError:
            limit = _text.LONGEST_LINE >> 20
            raise FormatError(f"{self.path}, line {self.lines + 1}: the line is longer than {limit} MiB") from None
        if self.options.multilabel and self.header and self.header.rows != self.rows:
            raise FormatError(
                f"{self.path} has {self.rows:,} rows, and its header, 'rows features labels', says {self.header.rows:,}"
            )

    def _without_header(self, text: bytes) -> bytes:
        start = _end(_BEFORE_THE_FIRST_ROW, text, 0)
        self.started = start < len(text)
        if match := _HEADER.match(text, start):
            self.header = Header(*map(int, match.groups()))
            if self.options.multilabel:
                self.num_columns = self.header.features if self.num_columns is None else self.num_columns
                self.num_labels = self.header.labels if self.num_labels is None else self.num_labels
                return text[:start] + b" " + text[match.end() :]
        return text

    def _accept(self, piece: _Piece) -> list[Store]:
        self.lines, self.rows, self._style = self.lines + piece.lines, self.rows + piece.block[0].shape[0], piece.after
        return piece.block

    def _table(self, length: int) -> np.ndarray:
        """This thread's table for a text of that length. Only the pages that are written take memory."""
        table = getattr(self._scratch, "table", None)
        if table is None or table.shape[1] <= length // 2 + 1:
            table = self._scratch.table = np.empty((_scanner.SECTIONS, length * 9 // 16 + 2), np.int64)
        return table

    def _parse(self, text: bytes) -> _Piece:
        table, report, style = self._table(len(text)), np.zeros(_scanner.REPORT_LENGTH, np.int64), self._style
        numbers = table.view(np.float64)
        report[_scanner.SPELLING], report[_scanner.WEIGHTING] = style
        limits = [10**_scanner.MOST_DIGITS if n is None else min(n, 2**62) for n in (self.num_columns, self.num_labels)]
        buffers = address(np.frombuffer(text, np.uint8)), len(text), address(table), table.shape[1]
        problem = native.function(_scanner.scan, 8)(*buffers, address(report), *limits, self.options.bits)
        rows, count, doubts, lines, unsorted, width, position, spelling, weighting = report.tolist()
        if problem != _scanner.FINE:
            file = _diagnosis.File(spelling, self.options.multilabel, bool(self.header), *limits)
            raise self._error(text, position, _diagnosis.reason(problem, text, position, file))
        for position, place in table[_scanner.DOUBTFUL, :doubts].reshape(-1, 2).tolist():
            numbers.flat[place] = value = _nearest(text[position : _end(_NUMBER, text, position)].decode(), self.dtype)
            if math.isinf(value):
                raise self._error(text, position, f"is too large for {self.dtype}")
        values, columns = numbers[_scanner.VALUES, :count], table[_scanner.COLUMNS, :count]
        indptr = table[_scanner.INDPTR, : rows + 1]
        width = width if self.num_columns is None else self.num_columns
        if unsorted:
            values, columns, indptr = self._canonical(values, columns, indptr, width)
        block = [csr_store(values.astype(self.dtype), columns.astype(np.int64), indptr.astype(np.int64), width)]
        block.append(
            self._label_sets(table, rows) if self.options.multilabel else self._vector(numbers[_scanner.LABELS, :rows])
        )
        if self.options.weights:
            block.append(self._vector(numbers[_scanner.WEIGHTS, :rows]))
        if self.options.query_ids:
            block.append(Store("dense", (rows,), [table[_scanner.QUERY_IDS, :rows].copy()]))
        return _Piece(block, lines, style, _Style(spelling, weighting))

    def _vector(self, numbers: np.ndarray) -> Store:
        return Store("dense", numbers.shape, [numbers.astype(self.dtype)])

    def _label_sets(self, table: np.ndarray, rows: int) -> Store:
        """A 1 for each label of each row, however often the row names it."""
        indptr = table[_scanner.LABEL_INDPTR, : rows + 1]
        labels = table[_scanner.LABELS, : indptr[-1]]
        width = int(labels.max(initial=-1)) + 1 if self.num_labels is None else self.num_labels
        _, labels, indptr = self._canonical(np.ones(len(labels)), labels, indptr, width)
        return csr_store(np.ones(len(labels), self.dtype), labels.astype(np.int64), indptr.astype(np.int64), width)

    def _canonical(
        self, values: np.ndarray, columns: np.ndarray, indptr: np.ndarray, width: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        matrix = csr_array((values, columns, indptr), shape=(len(indptr) - 1, width))
        matrix.sum_duplicates()
        with np.errstate(over="ignore"):
            values = matrix.data.astype(self.dtype)
        if len(overflows := np.flatnonzero(np.isinf(values))):
            raise FormatError(
                f"{self.path}, from line {self.lines + 1} on: a row repeats column {matrix.indices[overflows[0]]}, "
                f"and the sum of its values is too large for {self.dtype}"
            )
        return values, matrix.indices, matrix.indptr

    def _error(self, text: bytes, position: int, reason: str) -> FormatError:
        line = self.lines + len((text[:position] + b".").splitlines())
        token = _diagnosis.token_at(text, position)
        shown = repr(token[:60] + "..." * (len(token) > 60)) if token else "the line's end"
        return FormatError(f"{self.path}, line {line}: {shown} {reason}")


def _end(pattern: re.Pattern[bytes], text: bytes, position: int) -> int:
    match = pattern.match(text, position)
    assert match is not None  # the patterns match empty text too
    return match.end()


def _nearest(token: str, dtype: str) -> float:
    """The value of `dtype` that is nearest to a decimal number."""
    wide = float(token)
    if dtype == "float64":
        return wide
    # Rounding twice goes wrong if the first rounding lands on a tie, so an inexact one moves to the odd neighbour.
    if 1e-50 < abs(wide) < 1e50 and not np.float64(wide).view(np.int64) & 1:
        exact, rounded = Decimal(token), Decimal(wide)
        wide = wide if exact == rounded else math.nextafter(wide, math.inf if exact > rounded else -math.inf)
    with np.errstate(over="ignore"):
        return float(np.float32(wide))
