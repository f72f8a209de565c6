"""The compiled pass over LIBSVM text.

The text ends with a line's end, and no loop steps over one, so no loop over bytes has to watch the length. A row,
a label and a value each take at least two bytes of text, and a number in doubt four, which bounds what is written.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.jit import native

# What `scan` returns.
FINE, UNTERMINATED, BAD_LABEL, WIDE_LABEL, NOT_BINARY, MAYBE_NO_LABEL, MISSING_WEIGHT = range(7)
BAD_QUERY_ID, BAD_FEATURE, WIDE_COLUMN, NOT_ASCENDING = range(7, 11)
# The entries of its report. The last two are kept from one piece of a file to the next.
ROWS, COUNT, DOUBTS, LINES, UNSORTED, WIDTH, POSITION, SPELLING, WEIGHTING, REPORT_LENGTH = range(10)
# The sections of its table. DOUBTFUL holds, for each number that needs exact arithmetic,
# its position in the text and its place in the table.
VALUES, COLUMNS, INDPTR, LABELS, LABEL_INDPTR, WEIGHTS, QUERY_IDS, DOUBTFUL, SECTIONS = range(9)
# Options, as bits.
FLOAT32, BINARY_LABELS, MULTILABEL, WITH_WEIGHTS, WITH_QUERY_IDS = 1, 2, 4, 8, 16
# A file's first feature decides how all are spelled: column:value, column, or field:column:value.
UNDECIDED, PAIRS, NO_VALUES, FIELDS = range(4)
# What the rows so far started with, as bits: a label alone, or a label:weight that could also be a feature.
_UNWEIGHTED, _LIKE_A_FEATURE = 1, 2

MOST_DIGITS = 18  # what an int64 always holds

_SURE, _DOUBTFUL, _MALFORMED = range(3)
_TAB, _LF, _CR, _SPACE, _HASH, _PLUS, _MINUS, _POINT, _ZERO, _COLON, _COMMA, _E, _Q, _I, _D = b"\t\n\r #+-.0:,eqid"
_POWERS = np.array([float(10**k) for k in range(64)])
_EXACT_POWER = 22
_SLACK = 2.0**-50  # more than the relative error of the few roundings in `_number`
_WHOLE_POWERS = 10 ** np.arange(9)
_EACH_BYTE = 0x0101010101010101
_ONES, _ZEROS, _PAST_NINE, _TOP_BITS = (np.uint64(byte * _EACH_BYTE) for byte in (1, _ZERO, 0x80 - 10, 0x80))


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
def _four_bytes(text: Any, p: int) -> Any:
    return np.uint64(_at(text, p) | _at(text, p + 1) << 8 | _at(text, p + 2) << 16 | _at(text, p + 3) << 24)


@native.helper
def _many_digits(text: Any, p: int, value: int) -> tuple[int, int]:
    """As `_digits`, but the first eight are read together, as the bytes of one word, with no branch on their count."""
    if p + 8 > len(text):
        return _digits(text, p, value)
    u = np.uint64
    word = (_four_bytes(text, p) | _four_bytes(text, p + 4) << u(32)) ^ _ZEROS  # LLVM makes this one load
    others = (word + _PAST_NINE | word) & _TOP_BITS  # the lowest bit that is set marks the first byte that is no digit
    count: Any = np.int64((((others - u(1) & ~others) >> u(7) & _ONES) * _ONES) >> u(56))
    if count == 0:
        return value, p
    word <<= u(64 - 8 * count)
    # Neighbours are joined into numbers of two digits, then of four, then of eight.
    word = word * u(10 << 8 | 1) >> u(8) & u(0x00FF00FF00FF00FF)
    word = word * u(100 << 16 | 1) >> u(16) & u(0x0000FFFF0000FFFF)
    value = value * _WHOLE_POWERS[u(count)] + np.int64(word * u(10_000 << 32 | 1) >> u(32))
    return _digits(text, p + 8, value) if count == 8 else (value, p + count)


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
def _number(text: Any, p: int, options: int, stop: int) -> tuple[float, int, int]:
    """A decimal number, its end, and whether it is sure to be the nearest float once cast to the wanted type.

    It ends where its token does, or at the character `stop`.
    """
    sign = -1.0 if _at(text, p) == _MINUS else 1.0
    start = p + 1 if _at(text, p) == _MINUS or _at(text, p) == _PLUS else p
    mantissa, p = _digits(text, start, 0)
    count, exponent, dropped = p - start, 0, 0
    if _ends_token(_at(text, p)) and 0 < count <= 15:
        return sign * mantissa, p, _SURE
    if _at(text, p) == _POINT:
        point = p + 1
        mantissa, p = _many_digits(text, point, mantissa)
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
    if count == 0 or not (_ends_token(_at(text, p)) or _at(text, p) == stop):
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
def _fail(report: Any, problem: int, position: int) -> int:
    report[POSITION] = position
    return problem


@native.helper
def _doubt(table: Any, report: Any, position: int, place: int) -> None:
    entry = DOUBTFUL * (len(table) // SECTIONS) + report[DOUBTS]
    table[entry], table[entry + 1] = position, place
    report[DOUBTS] += 2


@native.helper
def _starts_query_id(text: Any, p: int) -> bool:
    return _at(text, p) == _Q and _at(text, p + 1) == _I and _at(text, p + 2) == _D and _at(text, p + 3) == _COLON


@native.helper
def _query_id(text: Any, p: int) -> tuple[int, int, int]:
    """The number in a `qid:N` at `p`, how many digits it has, and where the next token starts, or 0, 0 and `p`."""
    if _starts_query_id(text, p):
        negative = _at(text, p + 4) == _MINUS
        start = p + 5 if negative or _at(text, p + 4) == _PLUS else p + 4
        value, end = _digits(text, start, 0)
        if end > start and _ends_token(_at(text, end)):
            return -value if negative else value, end - start, _skip_blanks(text, end)
    return 0, 0, p


@native.helper
def _after_whole_number(text: Any, p: int) -> int:
    """The character after the digits at `p`."""
    return _at(text, _digits(text, p, 0)[1])


@native.helper
def _spelling(text: Any, p: int) -> int:
    """How the feature at `p` is written."""
    end = _digits(text, p, 0)[1]
    if _ends_token(_at(text, end)):
        return NO_VALUES
    return FIELDS if _at(text, end) == _COLON and _after_whole_number(text, end + 1) == _COLON else PAIRS


@native.helper
def _label_list(text: Any, p: int, table: Any, row: int, num_labels: int) -> tuple[int, int]:
    """Read a row's labels, of which there may be none. Returns a problem, and the position that was reached."""
    size = len(table) // SECTIONS
    count = table[LABEL_INDPTR * size + row]
    start, more = p, _after_whole_number(text, p) != _COLON and not _starts_query_id(text, p)
    while more:
        label, end = _digits(text, p, 0)
        more = _at(text, end) == _COMMA
        if not 0 < end - p <= MOST_DIGITS or not (more or _ends_token(_at(text, end))):
            return BAD_LABEL, start
        if label >= num_labels:
            return WIDE_LABEL, p
        table[LABELS * size + count] = label
        count += 1
        p = end + 1 if more else end
    table[LABEL_INDPTR * size + row + 1] = count
    return FINE, p


@native.helper
def _other_features(
    text: Any, p: int, table: Any, numbers: Any, report: Any, count: int, num_columns: int, options: int
) -> tuple[int, int, int]:
    """Read a row that is not spelled in pairs. Returns a problem, the position reached, and the new count."""
    size, previous = len(table) // SECTIONS, -1
    while not _ends_token(_at(text, p)):
        column, end = _many_digits(text, p, 0)
        start, value, state = p, 1.0, _SURE
        if report[SPELLING] == FIELDS:
            if end == p or _at(text, end) != _COLON:
                return BAD_FEATURE, p, count
            start = end + 1
            column, end = _many_digits(text, start, 0)
        if not 0 < end - start <= MOST_DIGITS:
            return BAD_FEATURE, p, count
        if report[SPELLING] == FIELDS:
            if _at(text, end) != _COLON:
                return BAD_FEATURE, p, count
            start = end + 1
            value, end, state = _number(text, start, options, _SPACE)
        if state == _MALFORMED or not _ends_token(_at(text, end)):
            return BAD_FEATURE, p, count
        if report[SPELLING] == NO_VALUES and column <= previous:  # which tells columns from a table of whole numbers
            return NOT_ASCENDING, p, count
        if column >= num_columns:
            return WIDE_COLUMN, p, count
        if state == _DOUBTFUL:
            _doubt(table, report, start, count)
        table[COLUMNS * size + count], numbers[count] = column, value
        count += 1
        report[UNSORTED] |= column <= previous
        previous, report[WIDTH] = column, max(report[WIDTH], column + 1)
        p = _skip_blanks(text, end)
    return FINE, p, count


def scan(
    text_at: int, length: int, table_at: int, size: int, report_at: int, num_columns: int, num_labels: int, options: int
) -> int:
    """Read `length` bytes into a table of 8-byte entries: `SECTIONS` sections of `size > length / 2` each."""
    text, report = native.array(text_at, length, np.uint8), native.array(report_at, REPORT_LENGTH, np.int64)
    table = native.array(table_at, SECTIONS * size, np.int64)
    numbers = native.array(table_at, SECTIONS * size, np.float64)
    columns = native.array(table_at + 8 * COLUMNS * size, size, np.int64)
    if length < 1 or not _ends_line(_at(text, length - 1)):
        return UNTERMINATED
    p = rows = count = lines = unsorted = width = table[INDPTR * size] = table[LABEL_INDPTR * size] = 0
    report[DOUBTS] = report[UNSORTED] = report[WIDTH] = 0
    while p < length:
        if _at(text, p) == 0xEF and _at(text, p + 1) == 0xBB and _at(text, p + 2) == 0xBF:
            p += 3  # a byte-order mark, which files joined by `cat` have in the middle too
        line, p = p, _skip_blanks(text, p)
        if not _ends_token(_at(text, p)):
            if options & MULTILABEL:
                problem, end = _label_list(text, p, table, rows, num_labels)
                if problem != FINE:
                    return _fail(report, problem, end)
            else:
                label, end, state = _number(text, p, options, _COLON)
                if state == _MALFORMED:
                    return _fail(report, BAD_LABEL, p)
                weight, weighted = 1.0, _at(text, end) == _COLON
                if not options & WITH_WEIGHTS:
                    # A row without labels starts with a feature, and usually with the space that would follow them.
                    like_a_feature = weighted and _after_whole_number(text, p) == _COLON
                    report[WEIGHTING] |= _LIKE_A_FEATURE * like_a_feature + _UNWEIGHTED * (not weighted)
                    if report[WEIGHTING] == _UNWEIGHTED + _LIKE_A_FEATURE or (like_a_feature and p > line):
                        return _fail(report, MAYBE_NO_LABEL if weighted else MISSING_WEIGHT, p)
                if options & BINARY_LABELS:
                    if label != 0 and abs(label) != 1:
                        return _fail(report, NOT_BINARY, p)
                    label = 1.0 if label > 0 else 0.0
                elif state == _DOUBTFUL:
                    _doubt(table, report, p, LABELS * size + rows)
                numbers[LABELS * size + rows] = label
                if weighted:
                    start = end + 1
                    weight, end, state = _number(text, start, options, _SPACE)
                    if state == _MALFORMED:
                        return _fail(report, BAD_LABEL, p)
                    if state == _DOUBTFUL:
                        _doubt(table, report, start, WEIGHTS * size + rows)
                if options & WITH_WEIGHTS:
                    numbers[WEIGHTS * size + rows] = weight
            start = _skip_blanks(text, end)
            query_id, digits, p = _query_id(text, start)
            if options & WITH_QUERY_IDS:
                if not 0 < digits <= MOST_DIGITS:
                    return _fail(report, BAD_QUERY_ID, start)
                table[QUERY_IDS * size + rows] = query_id
            if report[SPELLING] == UNDECIDED and not _ends_token(_at(text, p)):
                report[SPELLING] = _spelling(text, p)
            if report[SPELLING] != PAIRS:
                problem, p, count = _other_features(text, p, table, numbers, report, count, num_columns, options)
                if problem != FINE:
                    return _fail(report, problem, p)
            previous = -1
            while not _ends_token(_at(text, p)):
                column, colon = _many_digits(text, p, 0)
                if _at(text, colon) != _COLON or not 0 < colon - p <= MOST_DIGITS:
                    return _fail(report, BAD_FEATURE, p)
                digit = _at(text, colon + 1) - _ZERO
                if 0 <= digit <= 9 and _at(text, colon + 2) == _SPACE:  # as nearly every value of one-hot features
                    value, end, state = float(digit), colon + 3, _SURE
                else:
                    value, end, state = _number(text, colon + 1, options, _SPACE)
                    if state == _MALFORMED:
                        return _fail(report, BAD_FEATURE, p)
                if column >= num_columns:
                    return _fail(report, WIDE_COLUMN, p)
                if state == _DOUBTFUL:
                    _doubt(table, report, colon + 1, count)
                columns[np.uint64(count)], numbers[np.uint64(count)] = column, value
                count += 1
                unsorted |= column <= previous
                previous, width = column, max(width, column + 1)
                p = _skip_blanks(text, end)
            rows += 1
            table[INDPTR * size + rows] = count
        while not _ends_line(_at(text, p)):
            p += 1
        p += 2 if _at(text, p) == _CR and p + 1 < length and _at(text, p + 1) == _LF else 1
        lines += 1
    report[ROWS], report[COUNT], report[LINES] = rows, count, lines
    report[UNSORTED], report[WIDTH] = report[UNSORTED] | unsorted, max(report[WIDTH], width)
    return FINE
