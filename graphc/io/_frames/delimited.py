"""CSV and TSV files. Every cell is read as text, so no row is judged by the types of the rows before it."""

from __future__ import annotations

import codecs
import contextlib
import csv
import dataclasses
import io
import lzma
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from graphc._disk.access import naming
from graphc.io._frames.columns import texts
from graphc.io._frames.tables import Blocks, places
from graphc.io._protocol import whole_number
from graphc.runtime.errors import FormatError, GraphcError, InvalidValueError

BLOCK_BYTES = 2 << 20  # which also bounds a row

# What pandas takes for a missing value, so that a file and the frame that it reads from the file agree.
MISSING_VALUES = (
    *("NA", "N/A", "n/a", "#N/A", "#N/A N/A", "#NA", "<NA>", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)

_DELIMITERS = ",\t;| \x01"
_LINES_SEARCHED = 30  # for the header, when it is not where it should be
_CODECS = {rb"\x1f\x8b": "gzip", rb"BZh\d(1AY|\x17rE)": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"\x04\x22M\x18": "lz4"}
_MARKS = {"utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}


@dataclasses.dataclass(frozen=True)
class TextOptions:
    delimiter: str | None
    column_names: list[str] | None
    skip_rows: int
    encoding: str
    missing_values: list[str]


def text_options(delimiter: Any, column_names: Any, skip_rows: Any, encoding: Any, missing_values: Any) -> TextOptions:
    if delimiter is not None and not (
        isinstance(delimiter, str) and re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', delimiter)
    ):
        raise InvalidValueError(f"delimiter is {delimiter!r}; expected one ASCII character, such as ';' or '\\t'")
    try:
        "".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise InvalidValueError(f"encoding is {encoding!r}; expected a name such as 'utf-8' or 'cp1252'") from None
    return TextOptions(
        delimiter,
        None if column_names is None else texts("column_names", column_names),
        whole_number("skip_rows", skip_rows, 0),
        codecs.lookup(encoding).name.removesuffix("-sig"),
        texts("missing_values", MISSING_VALUES if missing_values is None else missing_values),
    )


class DelimitedFile:
    """`start` is the file's first bytes, which tell how it is compressed."""

    def __init__(self, path: str, start: bytes, wanted: Sequence[str], options: TextOptions) -> None:
        self.name, self._start, self._options = path, start, options
        self.types: dict[str, Any] = {}
        tabs = re.search(r"\.(tsv|tab)(\.\w+)?$", path, re.IGNORECASE)
        self._delimiter = options.delimiter or ("\t" if tabs else ",")
        with self._opened() as stream:
            lines = self._lines(stream.read(BLOCK_BYTES))
        first, end = _first_row(lines, options.skip_rows, self._delimiter)
        names = first if options.column_names is None else options.column_names
        self._skipped = end if options.column_names is None else options.skip_rows
        self._width, self._places = len(names), {}
        self._has_rows = any(line.strip() for line in lines[self._skipped :]) or sum(map(len, lines)) > BLOCK_BYTES // 8
        if first and options.column_names is None:
            self._places = self._find_in_header(lines, first, wanted)
        elif first:
            self._check_first_row(lines[end - 1], first, names)
            self._places = places(f"column_names, for {path},", names, wanted)
        elif self._has_rows:
            raise FormatError(f"{path} has no row in its first {BLOCK_BYTES >> 20} MiB after skip_rows")

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow as pa

        codec = next((name for magic, name in _CODECS.items() if re.match(magic, self._start)), None)
        try:
            with naming("read", self.name):
                if self._start.startswith(b"\xfd7zXZ\0"):  # which Arrow does not decompress
                    yield pa.PythonFile(lzma.open(self.name), "r")  # noqa: SIM115
                else:  # Arrow closes it, once the thread that reads ahead has let go
                    yield pa.input_stream(pa.OSFile(os.fsencode(self.name)), compression=codec)
        except UnicodeError as error:
            raise self._wrong_encoding(self.name) from error
        except (EOFError, OSError, lzma.LZMAError) as error:
            if getattr(error, "errno", None):
                raise
            raise FormatError(f"{self.name} is damaged or cut short: {error.__cause__ or error}") from error

    def _wrong_encoding(self, where: str) -> FormatError:
        advice = "Give the file's encoding, as in encoding='cp1252' or encoding='utf-16-le'."
        return FormatError(f"{where} is not {self._options.encoding} text. {advice}")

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

    def _find_in_header(self, lines: Sequence[str], header: Sequence[str], wanted: Sequence[str]) -> dict[str, int]:
        """The wanted columns' places, or an error with the options under which the file does have them."""

        def found(row: Sequence[str]) -> int:
            return len({name.strip() for name in wanted} & set(row))

        if found(header) < len(wanted):
            skip_rows, delimiter = max(
                (
                    (k, d)
                    for k in (self._options.skip_rows, *range(_LINES_SEARCHED))
                    for d in self._delimiter + _DELIMITERS
                ),
                key=lambda guess: found(_first_row(lines, *guess)[0]),
            )
            causes = {}
            if delimiter != self._delimiter:
                causes[f"delimiter={delimiter!r}"] = f"its delimiter is {delimiter!r}, and not {self._delimiter!r}"
            if skip_rows != self._options.skip_rows:
                causes[f"skip_rows={skip_rows}"] = f"its header is line {_first_row(lines, skip_rows, delimiter)[1]}"
            if causes:
                raise FormatError(f"cannot read {self.name}: {'; '.join(causes.values())}. Pass {', '.join(causes)}.")
            if any("\N{REPLACEMENT CHARACTER}" in name for name in header):
                raise self._wrong_encoding(f"the header of {self.name}")
        return places(self.name, header, wanted, "" if found(header) else " If it has no header, pass column_names=.")

    def _check_first_row(self, line: str, row: Sequence[str], names: Sequence[str]) -> None:
        if len(row) != len(names):
            problem = f"row 1 has {len(row)} cells, and column_names has {len(names)}"
            for other in _DELIMITERS:
                if len(_first_row([line], 0, other)[0]) == len(names):
                    problem = f"its delimiter is {other!r}, and not {self._delimiter!r}. Pass delimiter={other!r}."
                    break
            raise FormatError(f"cannot read {self.name}: {problem}")
        if sorted(row) == sorted(names) and not all(name.isdigit() for name in names):
            raise FormatError(f"{self.name} has a header. Leave out column_names, or skip the header with skip_rows.")

    def blocks(self) -> Blocks:
        import pyarrow as pa
        from pyarrow import csv as arrow_csv

        if not self._has_rows:
            return
        last, blank_lines, last_cell = str(self._width - 1), [], None

        def skip_if_blank(row: Any) -> str:
            if row.text.strip(" \t\x1a"):  # the last is the end-of-file mark of DOS
                return "error"
            blank_lines.append(row.number)
            return "skip"

        # Columns go by their numbers, since those that are not wanted may have no name, or the same one.
        types = {last: pa.binary()} | {str(place): pa.string() for place in self._places.values()}
        reading = arrow_csv.ReadOptions(
            use_threads=False,  # with them, errors have no row numbers
            block_size=BLOCK_BYTES,
            skip_rows=self._skipped,
            column_names=list(map(str, range(self._width))),
            encoding=self._options.encoding,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=skip_if_blank
        )
        converting = arrow_csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=["", *self._options.missing_values],
            strings_can_be_null=True,
        )
        rows = 0
        with self._opened() as stream:
            try:
                for batch in arrow_csv.open_csv(stream, reading, parsing, converting):
                    if batch.num_rows:
                        rows, last_cell = rows + batch.num_rows, batch[last][-1]
                        yield {name: batch[str(place)] for name, place in self._places.items()}
            except pa.ArrowInvalid as error:
                raise self._reworded(str(error), rows, blank_lines) from None
        # Arrow lets a quote that opens in the last column run to the end of the file, over all the rows that follow.
        if last_cell is not None and re.search(rb"[\r\n]\Z", last_cell.cast(pa.binary()).as_py() or b""):
            raise FormatError(f"{self.name}, row {rows}: a quote opens in the last column, and never closes")

    def _reworded(self, message: str, rows_read: int, blank_lines: Sequence[int]) -> GraphcError:
        where = self.name
        if number := re.search(r"Row #(\d+)", message):
            line = int(number[1])
            where += f", row {line - self._skipped - sum(blank < line for blank in blank_lines)}"
        if counts := re.search(r"Expected (\d+) columns, got (\d+): (.*)", message):
            advice = "A cell that holds the delimiter needs quotes, and a quote has to close."
            return FormatError(f"{where} has {counts[2]} cells, and not {counts[1]}: {counts[3]!r:.80}. {advice}")
        if column := re.search(r"column #(\d+).*invalid UTF8", message):
            name = next(name for name, place in self._places.items() if place == int(column[1]))
            return self._wrong_encoding(f"{where}, column {name!r}")
        if "straddl" in message:
            problem = f"is longer than {BLOCK_BYTES >> 20} MiB, or has a quote that never closes"
            return FormatError(f"{self.name}, row {rows_read + 1} {problem}")
        return FormatError(f"cannot read {where}: {message}")


def _first_row(lines: Sequence[str], skip_rows: int, delimiter: str) -> tuple[list[str], int]:
    """The cells of the first row that is not blank, and the number of lines up to its end."""
    reader = csv.reader(lines[skip_rows:], delimiter=delimiter)
    with contextlib.suppress(csv.Error):
        for row in reader:
            if len(row) > 1 or "".join(row).strip():
                return [cell.strip() for cell in row], skip_rows + reader.line_num
    return [], skip_rows
