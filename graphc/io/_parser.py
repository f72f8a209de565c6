"""A LIBSVM file as blocks of rows: runs the scanner, settles what it left in doubt, and words its errors."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
from scipy.sparse import csr_array

from graphc.io import _scanner, _text
from graphc.io._rows import csr_store
from graphc.runtime import native
from graphc.runtime.buffers import address
from graphc.runtime.errors import FormatError
from graphc.runtime.store import Store

_TOKEN = re.compile(rb"[^ \t\r\n#]*")


class Parser:
    """Reads one file. With `num_columns=None`, each block is as wide as its own columns need."""

    def __init__(self, path: str, num_columns: int | None, dtype: str, binary_labels: bool) -> None:
        self.path, self.num_columns, self.dtype = path, num_columns, dtype
        self.options = _scanner.FLOAT32 * (dtype == "float32") + _scanner.BINARY_LABELS * bool(binary_labels)
        self.lines = 0
        self.scratch = np.empty((4, 0), np.int64)

    def blocks(self) -> Iterator[tuple[Store, Store]]:
        """Pairs of csr features and dense labels."""
        try:
            yield from map(self._parse, _text.pieces(self.path))
        except _text.LineTooLongError:
            limit = _text.LONGEST_LINE >> 20
            raise FormatError(f"{self.path}, line {self.lines + 1}: the line is longer than {limit} MiB") from None

    def _parse(self, text: bytes) -> tuple[Store, Store]:
        if self.scratch.shape[1] < len(text):
            self.scratch = np.empty((4, len(text) * 9 // 8), np.int64)  # only the pages that are written take memory
        numbers, columns, indptr, doubtful = self.scratch
        numbers, report = numbers.view(np.float64), np.zeros(_scanner.REPORT_LENGTH, np.int64)
        outputs = map(address, (numbers, columns, indptr, doubtful, report))
        limit = 10**_scanner.MOST_DIGITS if self.num_columns is None else min(self.num_columns, 2**62)
        scan = native.function(_scanner.scan, 9)
        problem = scan(address(np.frombuffer(text, np.uint8)), len(text), *outputs, limit, self.options)
        rows, count, doubts, lines, unsorted, width, position = report.tolist()
        if problem != _scanner.FINE:
            raise self._error(text, position, self._reason(problem, _token(text, position)))
        for position, place in doubtful[:doubts].reshape(-1, 2).tolist():
            numbers[place] = value = _nearest(_token(text, position), self.dtype)
            if math.isinf(value):
                raise self._error(text, position, f"is too large for {self.dtype}")
        values, columns, indptr = numbers[:count], columns[:count], indptr[: rows + 1]
        width = width if self.num_columns is None else self.num_columns
        if unsorted:
            values, columns, indptr = self._canonical(values, columns, indptr, width)
        self.lines += lines
        features = csr_store(values.astype(self.dtype), columns.astype(np.int64), indptr.astype(np.int64), width)
        return features, Store("dense", (rows,), [numbers[len(text) // 2 :][:rows].astype(self.dtype)])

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

    def _reason(self, problem: int, token: str) -> str:
        if problem == _scanner.NOT_BINARY:
            return "is not a binary label; binary_labels=True takes -1, 0 and 1"
        column, colon, value = token.partition(":")
        if problem == _scanner.WIDE_COLUMN:
            return (
                f"is outside the {self.num_columns} columns asked for. Column numbers are kept as written, "
                f"so this one needs at least {int(column) + 1}"
            )
        if problem == _scanner.BAD_LABEL and colon and column.isdecimal():
            return "is a feature, and a line has to start with its label"
        if "," in token or ";" in token:
            return "cannot be read: LIBSVM has one label a line, spaces between its fields, and a point in its decimals"
        if (value if colon else column).lower().lstrip("+-") in ("nan", "inf", "infinity"):
            return "is not a finite number"
        if problem == _scanner.BAD_LABEL:
            return "is not a number, and a line has to start with its label, or with # if it is a comment"
        return f"is not column:value, a whole number of up to {_scanner.MOST_DIGITS} digits and a decimal number"

    def _error(self, text: bytes, position: int, reason: str) -> FormatError:
        line = self.lines + len((text[:position] + b".").splitlines())
        token = _token(text, position)
        return FormatError(f"{self.path}, line {line}: {token[:60] + '...' * (len(token) > 60)!r} {reason}")


def _token(text: bytes, position: int) -> str:
    match = _TOKEN.match(text, position)
    assert match is not None
    return match.group().decode(errors="replace")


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
