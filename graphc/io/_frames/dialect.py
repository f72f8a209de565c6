"""Lines of delimited text as cells, by Arrow's parser.

Arrow is handed one piece of text at a time. Its own streaming reads ahead in a thread, and if that thread has to call
Python, to decompress or to decode, a process that exits in mid-epoch aborts.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

QUOTES_ADVICE = "Pass quote=None if quotes are part of the text, or escape='\\\\' if the file has \\\" for one."

_STAND_IN = "\x1f"  # for a delimiter of several bytes, since Arrow takes one


class RowError(Exception):
    """`row` counts from 1 in the piece. With no `problem`, the text is not UTF-8, in the column at `place` if known."""

    def __init__(self, row: int | None, problem: str | None, place: int | None = None) -> None:
        super().__init__(row, problem, place)
        self.row, self.problem, self.place = row, problem, place


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str | None  # "auto" is the double quote, but an error where it may as well be text
    escape: str | None

    @property
    def _quote(self) -> str:
        return '"' if self.quote == "auto" else self.quote or ""

    @property
    def _byte(self) -> str:
        return self.delimiter if len(self.delimiter.encode()) == 1 else _STAND_IN

    def has_marks(self, text: bytes) -> bool:
        """Whether the text has a quote or an escape, without which each line is a row."""
        return any(mark.encode() in text for mark in (self._quote, self.escape) if mark)

    def _read(self, text: bytes, on_misfit: Callable[[Any], str], names: Any = None, converting: Any = None) -> Any:
        import pyarrow as pa
        from pyarrow import csv

        # With threads, errors have no row numbers.
        reading = csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names)
        parsing = csv.ParseOptions(
            delimiter=self._byte,
            quote_char=self._quote or False,
            escape_char=self.escape or False,
            invalid_row_handler=on_misfit,
        )
        return csv.read_csv(pa.BufferReader(text), reading, parsing, converting)

    def first_row(self, lines: Sequence[str], skip_rows: int) -> tuple[list[str], int]:
        """The cells of the first row that is not blank, and the number of lines up to its end."""
        import pyarrow as pa

        filled = (
            k for k in range(skip_rows, len(lines)) if lines[k].strip(" \t\r\n\x1a") or self.delimiter in lines[k]
        )
        start = next(filled, len(lines))
        for stop in (start + 1, len(lines)):
            text = "".join(lines[start:stop]).replace(self.delimiter, self._byte) + "\n"
            with contextlib.suppress(pa.ArrowInvalid):  # a quote is still open
                cells = self._read(text.encode(), lambda row: "skip").column_names
                end = start + 1 + sum(len(re.findall(r"\r\n?|\n", cell)) for cell in cells)
                return [cell.replace(self._byte, self.delimiter).strip() for cell in cells], min(end, len(lines))
        return [], skip_rows

    def rows(self, text: bytes, width: int, places: Sequence[int]) -> tuple[Any, bytes]:
        """A table of the columns at those places, named by their numbers, and the text of a row that has not ended."""
        import pyarrow as pa
        import pyarrow.compute as pc

        if self._byte == self.delimiter:
            table, open_row = self._rows(text, width, places)
        else:
            if _STAND_IN.encode() in text:
                raise RowError(None, f"holds {_STAND_IN!r}, which a file with the delimiter {self.delimiter!r} may not")
            table, open_row = self._rows(text.replace(self.delimiter.encode(), _STAND_IN.encode()), width, places)
            open_row = open_row.replace(_STAND_IN.encode(), self.delimiter.encode())
            if self.has_marks(text):
                columns = [pc.replace_substring(column, _STAND_IN, self.delimiter) for column in table.columns]
                table = pa.table(columns, table.column_names)
        # Between commas, quotes are the standard. Other files are as often written with none.
        if self.quote == "auto" and self.delimiter != "," and self.has_marks(text):
            self._refuse_stray_quotes(text[: len(text) - len(open_row)], width, table.num_rows)
        return table, open_row

    def _rows(self, text: bytes, width: int, places: Sequence[int]) -> tuple[Any, bytes]:
        import pyarrow as pa
        from pyarrow import csv

        # This closes any open quote and has too many cells, so Arrow hands back the row that it ends.
        ending, open_row, blank_rows = "\0" + self._quote + self._byte * width, "", []

        def on_misfit(row: Any) -> str:
            nonlocal open_row
            if row.text.endswith(ending):
                open_row = row.text.removesuffix(ending)
            elif row.text.strip(" \t\x1a"):  # the last is the end-of-file mark of DOS
                return "error"
            else:
                blank_rows.append(row.number)
            return "skip"

        # Columns go by their numbers, since those that are not wanted may have no name, or the same one.
        types = {str(place): pa.string() for place in places} or {"0": pa.binary()}
        converting = csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=[""], strings_can_be_null=True
        )
        try:
            table = self._read(text + f"{ending}\n".encode(), on_misfit, list(map(str, range(width))), converting)
        except pa.ArrowInvalid as error:
            raise self._reworded(str(error), blank_rows) from None
        return table, open_row.encode()

    def _refuse_stray_quotes(self, text: bytes, width: int, rows: int) -> None:
        """A cell that starts with a quote takes in the rows up to the next one, and the result may look whole."""
        if max(text.count(b"\n"), text.count(b"\r")) <= rows:
            return
        try:
            unquoted = dataclasses.replace(self, quote=None).rows(text, width, [])[0].num_rows
        except RowError:
            return
        if unquoted > rows:
            lines = filter(bytes.strip, text.splitlines())
            starts = re.compile(b'(?:^|%s)"[^"]*$' % re.escape(self.delimiter.encode())).search
            raise RowError(
                next((k for k, line in enumerate(lines, 1) if starts(line.replace(b'""', b""))), None),
                "has a quote that closes on a later line, and each of the lines is also a whole row. Pass quote=None "
                "if quotes are part of the text, or quote='\"' if a cell has several lines.",
            )

    def _reworded(self, message: str, blank_rows: Sequence[int]) -> RowError:
        number = re.search(r"Row #(\d+)", message)
        row = int(number[1]) - sum(blank < int(number[1]) for blank in blank_rows) if number else None
        if counts := re.search(r"Expected (\d+) columns, got (\d+): (.*)", message, re.DOTALL):
            line = counts[3].replace(self._byte, self.delimiter)
            if "\N{REPLACEMENT CHARACTER}" in line:
                return RowError(row, None)
            advice = QUOTES_ADVICE if self.has_marks(line.encode()) else "A cell that holds the delimiter needs quotes."
            return RowError(row, f"has {counts[2]} cells, and not {counts[1]}: {line!r:.80}. {advice}")
        if column := re.search(r"column #(\d+).*invalid UTF8", message):
            return RowError(row, None, int(column[1]))
        return RowError(row, f"cannot be read: {message}")
