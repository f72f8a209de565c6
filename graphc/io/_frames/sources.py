"""The tables that a source stands for: files, folders of them, and frames."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphc._disk.access import file_name, naming, reading
from graphc.io._frames.cells import spelt
from graphc.io._frames.delimited import DelimitedFile, TextOptions
from graphc.io._frames.tables import BLOCK_ROWS, Blocks, Table, places
from graphc.runtime.errors import FormatError, GraphcError, InvalidTypeError, InvalidValueError

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow file",
}


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_pandas(source: Any) -> bool:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def is_files(source: Any) -> bool:
    return bool(source) and all(map(_is_path, source)) if isinstance(source, list | tuple) else _is_path(source)


def is_source(source: Any) -> bool:
    return is_files(source) or _is_pandas(source) or hasattr(source, "__arrow_c_stream__")


def tables_of(source: Any, wanted: Sequence[str], options: TextOptions) -> list[Table]:
    if not is_source(source):
        expected = "a file, a folder, a list of files, or a frame with Arrow's C stream interface"
        raise InvalidTypeError(f"the source is {source!r:.60}; expected {expected}")
    if isinstance(source, list | tuple):
        return [table for path in source for table in tables_of(path, wanted, options)]
    if not _is_path(source):
        return [_PandasFrame(source, wanted) if _is_pandas(source) else _ArrowStream(source, wanted)]
    if not (paths := _files(file_name(source))):
        raise InvalidValueError(f"the folder {file_name(source)} has no files")
    return [_file(path, wanted, options) for path in paths]


def _files(path: str) -> list[str]:
    """The file, or all those under a folder in order of name, without hidden ones and markers such as _SUCCESS."""
    with naming("read", path):
        if stat.S_ISREG(mode := os.stat(path).st_mode):
            return [path]
        if not stat.S_ISDIR(mode):
            raise InvalidValueError(f"{path} is a pipe or a device, and FrameIter reads a file more than once")
        entries = [entry for entry in sorted(os.listdir(path)) if not entry.startswith((".", "_"))]
    return [file for entry in entries for file in _files(os.path.join(path, entry))]


def _file(path: str, wanted: Sequence[str], options: TextOptions) -> Table:
    with reading(path) as file:
        start = file.read(16)
    for magic, kind in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise FormatError(f"{path} is {kind}. graphc reads CSV, TSV and Parquet files, and frames.")
    return _ParquetFile(path, wanted) if start.startswith(b"PAR1") else DelimitedFile(path, start, wanted, options)


@contextlib.contextmanager
def _blaming(table: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (GraphcError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise FormatError(f"cannot read {table}: {error}") from error


class _ParquetFile:
    def __init__(self, path: str, wanted: Sequence[str]) -> None:
        self.name = path
        with self._opened() as file:
            schema = file.schema_arrow
        found = places(path, schema.names, wanted)
        self._stored_names = {name: schema.names[place] for name, place in found.items()}
        self.types = {name: schema.types[place] for name, place in found.items()}

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import parquet

        # Without these two options, Arrow holds whole row groups.
        with _blaming(self.name), parquet.ParquetFile(self.name, buffer_size=1 << 18, pre_buffer=False) as file:
            yield file

    def blocks(self) -> Blocks:
        with self._opened() as file:
            for batch in file.iter_batches(BLOCK_ROWS, columns=list(self._stored_names.values())):
                yield {name: batch[stored] for name, stored in self._stored_names.items()}


class _ArrowStream:
    name = "the frame"

    def __init__(self, source: Any, wanted: Sequence[str]) -> None:
        self._source, self._started, self._had_rows = source, False, False
        with _blaming(self.name):
            schema = self._reader().schema
        self._places = places(self.name, schema.names, wanted)
        self.types = {name: schema.types[place] for name, place in self._places.items()}

    def _reader(self) -> Any:
        from pyarrow import RecordBatchReader

        source = self._source
        return source if isinstance(source, RecordBatchReader) else RecordBatchReader.from_stream(source)

    def blocks(self) -> Blocks:
        used_up = InvalidValueError("the stream can be read only once. For more epochs, pass a table or a file.")
        with _blaming(self.name):
            reader, rows = self._reader(), 0
            if self._started and reader is self._source:
                raise used_up
            self._started = True
            for batch in reader:
                for start in range(0, batch.num_rows, BLOCK_ROWS):
                    self._had_rows, rows = True, rows + batch.num_rows
                    yield {name: batch.column(place).slice(start, BLOCK_ROWS) for name, place in self._places.items()}
        if self._had_rows and not rows:
            raise used_up


class _PandasFrame:
    """pandas's own stream converts the whole frame at once, and fails on a mixed column even if it is not wanted."""

    name = "the frame"

    def __init__(self, frame: Any, wanted: Sequence[str]) -> None:
        found = places(self.name, list(map(str, frame.columns)), wanted)
        self._columns, self._rows = {name: frame.iloc[:, place] for name, place in found.items()}, len(frame)
        self.types = {name: self._arrow(column.dropna().iloc[:1]).type for name, column in self._columns.items()}

    def _arrow(self, column: Any) -> Any:
        import pyarrow as pa

        try:
            cells = pa.array(column.sparse.to_dense() if hasattr(column, "sparse") else column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers among text, or integers past 64 bits
            values = [None if absent else _as_text(value) for value, absent in zip(column, column.isna(), strict=True)]
            with _blaming(f"column {column.name!r} of {self.name}"):
                cells = pa.array(values)
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    def blocks(self) -> Blocks:
        for start in range(0, self._rows, BLOCK_ROWS):
            yield {name: self._arrow(column.iloc[start : start + BLOCK_ROWS]) for name, column in self._columns.items()}


def _as_text(value: Any) -> Any:
    return list(map(spelt, value)) if isinstance(value, list | tuple | np.ndarray) else spelt(value)
