"""CSV and TSV files. Every cell is read as text, so no row is judged by the types of the rows before it."""

from __future__ import annotations

import codecs
import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from graphc.io._frames import lines as line_files
from graphc.io._frames.dialect import QUOTES_ADVICE, Dialect, RowError
from graphc.io._frames.lines import LineFile
from graphc.io._frames.tables import Blocks, places
from graphc.io._protocol import texts, whole_number
from graphc.runtime.errors import FormatError, InvalidValueError

_DELIMITERS = (",", "\t", ";", "|", " ", "\x01", "::")
_LINES_SEARCHED = 30  # for the header, when it is not where it should be
_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


@dataclasses.dataclass(frozen=True)
class TextOptions:
    delimiter: str | None
    column_names: list[str] | None
    skip_rows: int
    encoding: str
    missing_values: list[str] | None
    quote: str | None = "auto"
    escape: str | None = None


def text_options(
    delimiter: Any,
    column_names: Any,
    skip_rows: Any,
    encoding: Any,
    missing_values: Any,
    quote: Any = "auto",
    escape: Any = None,
) -> TextOptions:
    for name, mark, example in (("quote", quote, '"'), ("escape", escape, "\\")):
        if mark is not None and (name, mark) != ("quote", "auto") and not _matches(r"[!-/:-@\[-`{-~]", mark):
            raise InvalidValueError(f"{name} is {mark!r}; expected None or one ASCII mark, such as {example!r}")
    if delimiter is not None and (delimiter == "\\t" or not _matches(r"[^\r\n\0\ud800-\udfff]+", delimiter)):
        raise InvalidValueError(f"delimiter is {delimiter!r}; expected the text between cells, as ';', '\\t' or '::'")
    marks = [mark for mark in ('"' if quote == "auto" else quote, escape) if mark]
    if len(set(marks)) < len(marks) or any(mark in (delimiter or ",") for mark in marks):
        raise InvalidValueError(f"delimiter, quote and escape have to differ; got {delimiter!r}, {quote!r}, {escape!r}")
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InvalidValueError(f"encoding is {encoding!r}; expected a name such as 'utf-8' or 'cp1252'") from None
    return TextOptions(
        delimiter,
        None if column_names is None else texts("column_names", column_names),
        whole_number("skip_rows", skip_rows, 0),
        codecs.lookup(encoding).name.removesuffix("-sig"),
        None if missing_values is None else texts("missing_values", missing_values),
        quote,
        escape,
    )


def _matches(pattern: str, value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(pattern, value))


class DelimitedFile(LineFile):
    """`head` is the start of the file's contents."""

    is_text = True

    def __init__(self, path: str, head: bytes, options: TextOptions) -> None:
        super().__init__(path, head, options.encoding)
        self._options = options
        tabs = re.search(r"\.(tsv|tab)(\.\w+)?$", path, re.IGNORECASE)
        self._dialect = Dialect(options.delimiter or ("\t" if tabs else ","), options.quote, options.escape)
        lines = self._lines(head)
        first, end = self._dialect.first_row(lines, options.skip_rows)
        names = first if options.column_names is None else options.column_names
        self._skipped = end if options.column_names is None else options.skip_rows
        self._width, self.names = len(names), names if first else None
        self._places: dict[str, int] = {}
        if first and options.column_names is not None:
            self._check_first_row(lines[end - 1], first, names)
        elif not first and (any(map(str.strip, lines[self._skipped :])) or len(head) >= line_files.BLOCK_BYTES):
            problem = f"has no whole row in its first {line_files.BLOCK_BYTES >> 20} MiB after skip_rows"
            raise FormatError(f"{path} {problem}. {QUOTES_ADVICE}")

    def choose(self, wanted: Sequence[str]) -> None:
        if self.names is None:
            return
        if self._options.column_names is not None:
            self._places = places(f"column_names, for {self.name},", self.names, wanted)
            return
        if lacking := {name.strip() for name in wanted} - set(self.names):
            self._refuse_wrong_options(self._lines(line_files.head_of(self.name)), self.names, wanted)
        advice = " If it has no header, pass column_names=." if len(lacking) == len(wanted) else ""
        self._places = places(self.name, self.names, wanted, advice)

    def _lines(self, head: bytes) -> list[str]:
        encoding = self._options.encoding
        marked = next((name for name, marks in _MARKS.items() if head.startswith(marks)), None)
        if marked and not encoding.startswith(marked):
            raise FormatError(f"{self.name} is {marked} text, and not {encoding}. Pass encoding={marked!r}.")
        if head.startswith(codecs.BOM_UTF8) and encoding != "utf-8":
            raise FormatError(f"{self.name} is utf-8 text, and not {encoding}. Pass encoding='utf-8'.")
        text = head.decode(encoding, "replace").removeprefix("\ufeff")
        if "\0" in text[:64]:
            raise self._wrong_encoding(self.name)
        return io.StringIO(text, newline="").readlines()

    def _with(self, delimiter: str) -> Dialect:
        return dataclasses.replace(self._dialect, delimiter=delimiter)

    def _refuse_wrong_options(self, lines: Sequence[str], header: Sequence[str], wanted: Sequence[str]) -> None:
        """Name the options under which the file has more of the wanted columns, if there are such."""
        own, names = self._dialect.delimiter, {name.strip() for name in wanted}
        lines = lines[: self._options.skip_rows + 2 * _LINES_SEARCHED]
        skip_rows, delimiter = max(
            ((k, d) for k in (self._options.skip_rows, *range(_LINES_SEARCHED)) for d in (own, *_DELIMITERS)),
            key=lambda guess: len(names.intersection(self._with(guess[1]).first_row(lines, guess[0])[0])),
        )
        causes = {}
        if delimiter != own:
            causes[f"delimiter={delimiter!r}"] = f"its delimiter is {delimiter!r}, and not {own!r}"
        if skip_rows != self._options.skip_rows:
            line = self._with(delimiter).first_row(lines, skip_rows)[1]
            causes[f"skip_rows={skip_rows}"] = f"its header is line {line}"
        if causes:
            raise FormatError(f"cannot read {self.name}: {'; '.join(causes.values())}. Pass {', '.join(causes)}.")
        if any("\N{REPLACEMENT CHARACTER}" in name for name in header):
            raise self._wrong_encoding(f"the header of {self.name}")

    def _check_first_row(self, line: str, row: Sequence[str], names: Sequence[str]) -> None:
        if len(row) != len(names):
            problem = f"row 1 has {len(row)} cells, and column_names has {len(names)}"
            problem += f". {QUOTES_ADVICE}" if self._dialect.has_marks(line.encode()) else ""
            for other in _DELIMITERS:
                if len(self._with(other).first_row([line], 0)[0]) == len(names):
                    own = self._dialect.delimiter
                    problem = f"its delimiter is {other!r}, and not {own!r}. Pass delimiter={other!r}."
                    break
            raise FormatError(f"cannot read {self.name}: {problem}")
        if sorted(row) == sorted(names) and not all(name.isdigit() for name in names):
            raise FormatError(f"{self.name} has a header. Leave out column_names, or skip the header with skip_rows.")

    def _ends_with_a_row(self, text: bytes) -> bool:
        try:
            return not self._dialect.has_marks(text) or not self._dialect.rows(text, self._width, [])[1]
        except RowError:  # which comes again when the rows are read
            return True

    def _parsed(self, pieces: Iterator[bytes]) -> Blocks:
        rows, open_row = 0, b""
        for piece in pieces if self.names else ():
            try:
                table, open_row = self._dialect.rows(open_row + piece, self._width, list(self._places.values()))
            except RowError as error:
                where = self.name if error.row is None else f"{self.name}, row {rows + error.row}"
                if error.problem is not None:
                    raise FormatError(f"{where} {error.problem}") from None
                names = [f", column {name!r}" for name, place in self._places.items() if place == error.place]
                raise self._wrong_encoding(where + "".join(names[:1])) from None
            rows += table.num_rows
            for batch in table.to_batches():
                if batch.num_rows:
                    yield {name: batch[str(place)] for name, place in self._places.items()}
            if len(open_row) > line_files.BLOCK_BYTES:
                break
        if open_row:
            problem = f"a quote opens, and does not close within {line_files.BLOCK_BYTES >> 20} MiB"
            raise FormatError(f"{self.name}, row {rows + 1}: {problem}. {QUOTES_ADVICE}")
