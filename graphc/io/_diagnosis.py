"""Why the scanner stopped, in words: what is wrong with a token, or which other format its line looks like."""

from __future__ import annotations

import re
from typing import NamedTuple

from graphc.io import _scanner

_MOST_BYTES = 4096  # of a line, on either side of the token
_FEATURE = re.compile(r"(^|\s)(\d+:){1,2}[-+.\d]")
_TIME_IN_A_CELL = re.compile(r"\d[-/]\d+ \d\d?:\d\d")
_LABEL_LIST = re.compile(r"\d+(,\d+)+")
_DELIMITERS = {";": "semicolons", "\t": "tabs", ",": "commas", "|": "bars"}
_SPELLINGS = {
    _scanner.PAIRS: "column:value",
    _scanner.NO_VALUES: "a column with no value",
    _scanner.FIELDS: "field:column:value",
}
_WEIGHT_OR_FEATURE = (
    "If some rows have no labels, pass multilabel=True. If it is label:weight, ask for the weights, with weights=True "
    "or LibSVMIter's weight_name"
)


class File(NamedTuple):
    """What is known of the file, beside the line."""

    spelling: int
    multilabel: bool
    starts_like_a_header: bool
    num_columns: int
    num_labels: int


def token_at(text: bytes, position: int) -> str:
    return re.split(rb"[ \t\r\n#]", text[position : position + _MOST_BYTES], maxsplit=1)[0].decode(errors="replace")


def reason(problem: int, text: bytes, position: int, file: File) -> str:
    """The rest of a sentence that starts with the token at `position`."""
    token = token_at(text, position)
    before = re.split(rb"[\r\n]", text[max(position - _MOST_BYTES, 0) : position])[-1]
    line = (before + re.split(rb"[\r\n#]", text[position : position + _MOST_BYTES])[0]).decode(errors="replace")
    found = _fault(problem, token, line, file)
    if file.starts_like_a_header and not file.multilabel:
        return f"{found}. If the file's first line is the header 'rows features labels', pass multilabel=True"
    return found


def _fault(problem: int, token: str, line: str, file: File) -> str:
    match problem:
        case _scanner.NOT_BINARY:
            return "is not a binary label; binary_labels=True takes -1, 0 and 1"
        case _scanner.WIDE_COLUMN:
            return _outside("column", int(token.split(":")[file.spelling == _scanner.FIELDS]), file.num_columns)
        case _scanner.WIDE_LABEL:
            return _outside("label", int(token.split(",")[0]), file.num_labels)
        case _scanner.MAYBE_NO_LABEL:
            return f"looks like a feature, and a line has to start with its label. {_WEIGHT_OR_FEATURE}"
        case _scanner.MISSING_WEIGHT:
            return f"is a label alone, and an earlier line starts with what may be a feature. {_WEIGHT_OR_FEATURE}"
        case _scanner.BAD_QUERY_ID:
            return f"stands where the query id should: qid:N, with up to {_scanner.MOST_DIGITS} digits"
        case _scanner.NOT_ASCENDING:
            return (
                "is not above the column before it, as columns without values have to be. "
                "The file may be a table of numbers, not LIBSVM"
            )
    if problem == _scanner.BAD_LABEL and _LABEL_LIST.fullmatch(token) and not file.multilabel:
        if _FEATURE.search(line) or line.strip() != token:
            return "is a list of labels, which needs multilabel=True; otherwise there is one label a line"
        return "looks like a row of a CSV file, not LIBSVM. If it is a list of labels, pass multilabel=True"
    if (other := _other_format(line)) and not (file.spelling != _scanner.NO_VALUES and token.isdecimal()):
        return f"cannot be read: the file looks like {other}, not LIBSVM, whose lines are 'label column:value ...'"
    if problem == _scanner.BAD_LABEL and file.multilabel:
        return "is not a list of labels: whole numbers from 0 on, with commas and no spaces between them"
    if "," in token or ";" in token:
        return "cannot be read: LIBSVM has spaces between its fields, and a point in its decimals"
    if token.rpartition(":")[2].lower().lstrip("+-") in ("nan", "inf", "infinity"):
        return "is not a finite number"
    if problem == _scanner.BAD_LABEL:
        return "is not a number, and a line has to start with its label, or with # if it is a comment"
    return (
        f"is not {_SPELLINGS[file.spelling]}. A file spells all features like its first, a column is a whole number "
        f"of up to {_scanner.MOST_DIGITS} digits, and a value is a decimal number"
    )


def _outside(what: str, number: int, limit: int) -> str:
    return (
        f"is outside the {limit} {what}s asked for. {what.title()} numbers are kept as written, "
        f"so this one needs at least {number + 1}"
    )


def _other_format(line: str) -> str | None:
    if re.search(r"^\||\s\S*\|", line) and "," not in line.partition("|")[0]:
        return "Vowpal Wabbit's format"
    if line.lstrip().startswith(("{", "[")):
        return "JSON"
    if _FEATURE.search(line) and not _TIME_IN_A_CELL.search(line):
        return None
    for delimiter, name in _DELIMITERS.items():
        if delimiter in line.strip():
            return f"a CSV table with {name} between its cells"
    return "a table with spaces between its numbers" if re.fullmatch(r"[-+.\deE ]+", line) and " " in line else None
