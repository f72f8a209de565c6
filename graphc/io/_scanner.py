"""The compiled pass over LIBSVM text.

The text ends with a line's end, and no loop steps over one, so no loop has to watch the length. A value takes at
least four bytes of text and a row two, which bounds what is written.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime import native

# What `scan` returns, and the entries of its report.
FINE, BAD_LABEL, BAD_FEATURE, WIDE_COLUMN, NOT_BINARY, UNTERMINATED = range(6)
ROWS, VALUES, DOUBTFUL, LINES, UNSORTED, WIDTH, POSITION, REPORT_LENGTH = range(8)
# Options, as bits.
FLOAT32, BINARY_LABELS = 1, 2

MOST_DIGITS = 18  # what an int64 always holds

_SURE, _DOUBTFUL, _MALFORMED = range(3)
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _E, _Q, _I, _D = b"\t\n\r #+-.0:eqid"
_POWERS = np.array([float(10**k) for k in range(64)])
_EXACT_POWER = 22
_SLACK = 2.0**-50  # more than the relative error of the few roundings in `_number`


@native.helper
def _at(text: Any, p: int) -> Any:
    return np.int64(text[np.uint64(p)])  # an unsigned index spares the test for a negative one


@native.helper
def _ends_line(c: int) -> bool:
    return c == _LF or c == _CR  # noqa: SIM109


@native.helper
def _ends_token(c: int) -> bool:
    return c == _SPACE or _ends_line(c) or c == _TAB or c == _HASH  # noqa: SIM109


@native.helper
def _skip_blanks(text: Any, p: int) -> int:
    while _at(text, p) == _SPACE or _at(text, p) == _TAB:
        p += 1
    return p


@native.helper
def _digits(text: Any, p: int, value: int) -> tuple[int, int]:
    """Append the digits at `p` to `value`, which wraps around if they are too many. Also returns their end."""
    digit = _at(text, p) - _ZERO
    while 0 <= digit <= 9:
        value = value * 10 + digit
        p += 1
        digit = _at(text, p) - _ZERO
    return value, p


@native.helper
def _leading_digits(text: Any, start: int, stop: int) -> tuple[int, int]:
    """As many significant digits as an int64 holds, and the number of those left out."""
    value = dropped = 0
    for p in range(start, stop):
        if _at(text, p) == _POINT:
            continue
        if value < 10 ** (MOST_DIGITS - 1):
            value = value * 10 + _at(text, p) - _ZERO
        else:
            dropped += 1
    return value, dropped


@native.helper
def _number(text: Any, p: int, options: int) -> tuple[float, int, int]:
    """A decimal number, its end, and whether it is sure to be the nearest float once cast to the wanted type."""
    sign = -1.0 if _at(text, p) == _MINUS else 1.0
    start = p + 1 if _at(text, p) == _MINUS or _at(text, p) == _PLUS else p
    mantissa, p = _digits(text, start, 0)
    count, exponent, dropped = p - start, 0, 0
    if _ends_token(_at(text, p)) and 0 < count <= 15:
        return sign * mantissa, p, _SURE
    if _at(text, p) == _POINT:
        point = p + 1
        mantissa, p = _digits(text, point, mantissa)
        count, exponent = count + p - point, point - p
    if count > MOST_DIGITS:
        mantissa, dropped = _leading_digits(text, start, p)
    if _at(text, p) | 32 == _E:
        negative = _at(text, p + 1) == _MINUS
        start = p + 2 if negative or _at(text, p + 1) == _PLUS else p + 1
        power, p = _digits(text, start, 0)
        if p == start:
            return 0.0, p, _MALFORMED
        if p - start > MOST_DIGITS:
            power = 10**MOST_DIGITS
        exponent += -power if negative else power
    if count == 0 or not _ends_token(_at(text, p)):
        return 0.0, p, _MALFORMED
    exponent += dropped
    if abs(exponent) >= len(_POWERS):
        return np.nan, p, _DOUBTFUL
    value = mantissa / _POWERS[-exponent] if exponent < 0 else mantissa * _POWERS[exponent]
    if options & FLOAT32:
        sure = np.float32(value * (1 - _SLACK)) == np.float32(value * (1 + _SLACK)) and value < 3e38
    else:
        sure = mantissa <= 2**53 and abs(exponent) <= _EXACT_POWER  # two exact operands, so one rounding
    return sign * value, p, _SURE if sure else _DOUBTFUL


@native.helper
def _skip_query_id(text: Any, p: int) -> int:
    """The end of a `qid:N` at `p`, or `p` if there is none."""
    if _at(text, p) == _Q and _at(text, p + 1) == _I and _at(text, p + 2) == _D and _at(text, p + 3) == _COLON:
        end = _digits(text, p + 4, 0)[1]
        if end > p + 4 and _ends_token(_at(text, end)):
            return _skip_blanks(text, end)
    return p


@native.helper
def _fail(report: Any, problem: int, position: int) -> int:
    report[POSITION] = position
    return problem


def scan(
    text_at: int,
    length: int,
    numbers_at: int,
    columns_at: int,
    indptr_at: int,
    doubtful_at: int,
    report_at: int,
    num_columns: int,
    options: int,
) -> int:
    """Read `length` bytes into arrays of `length` 8-byte entries each.

    `numbers` gets the values from its start and the labels from its middle. `doubtful` gets, for each number that
    needs exact arithmetic, its position in the text and its place in `numbers`.
    """
    text, numbers = native.array(text_at, length, np.uint8), native.array(numbers_at, length, np.float64)
    columns, indptr = native.array(columns_at, length, np.int64), native.array(indptr_at, length, np.int64)
    doubtful, report = native.array(doubtful_at, length, np.int64), native.array(report_at, REPORT_LENGTH, np.int64)
    if length < 1 or not _ends_line(_at(text, length - 1)):
        return UNTERMINATED
    p = rows = count = doubts = lines = unsorted = width = indptr[0] = 0
    while p < length:
        if _at(text, p) == 0xEF and _at(text, p + 1) == 0xBB and _at(text, p + 2) == 0xBF:
            p += 3  # a byte-order mark, which files joined by `cat` have in the middle too
        p = _skip_blanks(text, p)
        if not _ends_token(_at(text, p)):
            label, end, state = _number(text, p, options)
            if state == _MALFORMED:
                return _fail(report, BAD_LABEL, p)
            if options & BINARY_LABELS:
                if label != 0 and abs(label) != 1:
                    return _fail(report, NOT_BINARY, p)
                label = 1.0 if label > 0 else 0.0
            elif state == _DOUBTFUL:
                doubtful[doubts], doubtful[doubts + 1] = p, length // 2 + rows
                doubts += 2
            numbers[length // 2 + rows] = label
            p = _skip_query_id(text, _skip_blanks(text, end))
            previous = -1
            while not _ends_token(_at(text, p)):
                column, colon = _digits(text, p, 0)
                if _at(text, colon) != _COLON or not 0 < colon - p <= MOST_DIGITS:
                    return _fail(report, BAD_FEATURE, p)
                value, end, state = _number(text, colon + 1, options)
                if state == _MALFORMED:
                    return _fail(report, BAD_FEATURE, p)
                if column >= num_columns:
                    return _fail(report, WIDE_COLUMN, p)
                if state == _DOUBTFUL:
                    doubtful[doubts], doubtful[doubts + 1] = colon + 1, count
                    doubts += 2
                columns[np.uint64(count)], numbers[np.uint64(count)] = column, value
                count += 1
                unsorted |= column <= previous
                previous, width = column, max(width, column + 1)
                p = _skip_blanks(text, end)
            rows += 1
            indptr[rows] = count
        while not _ends_line(_at(text, p)):
            p += 1
        p += 2 if _at(text, p) == _CR and p + 1 < length and _at(text, p + 1) == _LF else 1
        lines += 1
    report[ROWS], report[VALUES], report[DOUBTFUL] = rows, count, doubts
    report[LINES], report[UNSORTED], report[WIDTH] = lines, unsorted, width
    return FINE
