"""Tables that a program holds: frames, streams, series, dicts of lists and lists of dicts."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphc.io._frames.records import arrow_of, in_numpy, is_list, is_missing, members, root_of
from graphc.io._frames.tables import BLOCK_ROWS, Blocks, Table, blaming, chosen, fields_of, places
from graphc.runtime.errors import FormatError, InvalidValueError


def _is_a(source: Any, package: str, name: str) -> bool:
    """None of the packages is imported here: whoever holds a frame has done that."""
    return package in sys.modules and isinstance(source, getattr(sys.modules[package], name))


def is_series(source: Any) -> bool:
    return _is_a(source, "pandas", "Series") or _is_a(source, "polars", "Series")


def is_records(source: Any) -> bool:
    return isinstance(source, list | tuple) and bool(source) and all(isinstance(row, Mapping) for row in source)


def is_frame(source: Any) -> bool:
    if _is_a(source, "pyarrow", "ChunkedArray"):
        return False
    named = isinstance(source, Mapping) or is_records(source) or is_series(source)
    return named or _is_a(source, "pandas", "DataFrame") or _is_query(source) or hasattr(source, "__arrow_c_stream__")


def _is_query(source: Any) -> bool:
    return _is_a(source, "polars", "LazyFrame") or _is_a(source, "pyarrow.dataset", "Dataset")


def frame_of(source: Any, wanted: Sequence[str]) -> Table:
    if is_series(source):
        source = {wanted[0] if source.name in (None, "") else source.name: source}
    if _is_a(source, "pandas", "DataFrame"):  # whose own stream converts every column at once, wanted or not
        return _Columns(list(source.columns), lambda place: source.iloc[:, place], wanted)
    if isinstance(source, Mapping):
        return _Columns(list(source), list(source.values()).__getitem__, wanted)
    if is_records(source):
        names = list(dict.fromkeys(itertools.chain.from_iterable(source)))
        return _Columns(names, lambda place: [row.get(names[place]) for row in source], wanted)
    return (_Query if _is_query(source) else _ArrowStream)(source, wanted)


class _Columns(Table):
    """Columns that are each a list, an array or a series."""

    in_memory = True

    def __init__(self, names: Sequence[Any], column: Callable[[int], Any], wanted: Sequence[str]) -> None:
        names, fields = list(map(str, names)), {}
        for name in wanted:
            if name not in names and (root := root_of(name, names)) is not None:
                dicts = _sliceable(column(names.index(root)), root)
                dicts = dicts.to_pylist() if hasattr(dicts, "to_pylist") else dicts
                if (values := members(dicts, name[len(root) + 1 :])) is not None:
                    fields[name] = values
        found = places(self.name, names, [name for name in wanted if name not in fields])
        self._columns = {name: _sliceable(column(place), name) for name, place in found.items()} | fields
        self._rows = len(self._columns[wanted[0]])
        for name, values in self._columns.items():
            if len(values) != self._rows:
                raise FormatError(f"column {name!r} has {len(values)} values, and {wanted[0]!r} has {self._rows}")
        with blaming(self.name):
            self.types = {name: type_of(values, name) for name, values in self._columns.items()}

    def blocks(self) -> Blocks:
        for start in range(0, self._rows, BLOCK_ROWS):
            parts = {
                name: getattr(values, "iloc", values)[start : start + BLOCK_ROWS]
                for name, values in self._columns.items()
            }
            with blaming(self.name, start):
                block = {name: arrow_of(part, name) for name, part in parts.items()}
            yield block


def _sliceable(values: Any, name: str) -> Any:
    if not is_list(values) or isinstance(values, set | frozenset):
        raise FormatError(f"column {name!r} is {values!r:.80}; expected a list with a value for each row")
    values = in_numpy(values)
    whole = isinstance(values, list) or hasattr(values, "dtype") or _is_a(values, "pyarrow", "Array")
    return values if whole and getattr(values, "ndim", 1) == 1 or hasattr(values, "chunks") else list(values)


def type_of(values: Any, column: str) -> Any:
    return arrow_of(_first(values), column).type


def _first(values: Any) -> Any:
    """As little of a column as has its type."""
    if hasattr(values, "iloc"):
        return values.dropna().iloc[:1]
    if isinstance(values, list) or getattr(getattr(values, "dtype", None), "kind", None) == "O":
        return list(itertools.islice(itertools.filterfalse(is_missing, values), 1))
    return values[:1]


class _ArrowStream(Table):
    """Some sources export one stream, and others any number, of which only the newest may work."""

    def __init__(self, source: Any, wanted: Sequence[str]) -> None:
        self._source, self._had_rows = source, False
        self.in_memory = hasattr(source, "num_rows") or _is_a(source, "polars", "DataFrame")
        with blaming(self.name):
            self._unread = self._exported()
        self._fields = chosen(self.name, fields_of(self._unread.schema), wanted)
        self.types = {name: field.type for name, field in self._fields.items()}

    def _exported(self) -> Any:
        from pyarrow import RecordBatchReader

        source = self._source
        return source if isinstance(source, RecordBatchReader) else RecordBatchReader.from_stream(source)

    def _batches(self) -> Iterator[Any]:
        unread, self._unread = self._unread, None
        try:
            reader = () if _is_a(self._source, "pyarrow", "RecordBatchReader") else self._exported()
        except Exception:  # each library has its own for a stream that it has handed out
            if unread is None and not self._had_rows:
                raise
            reader = ()
        batches = (batch for batch in reader if batch.num_rows)
        if (first := next(batches, None)) is not None:
            return itertools.chain([first], batches)
        if unread is None and self._had_rows:
            raise InvalidValueError("the stream can be read only once. For more epochs, pass a table or a file.")
        return iter(unread or ())

    def blocks(self) -> Blocks:
        with blaming(self.name):
            for batch in self._batches():
                for start in range(0, batch.num_rows, BLOCK_ROWS):
                    self._had_rows, part = True, batch.slice(start, BLOCK_ROWS)
                    yield {name: field.of(part) for name, field in self._fields.items()}


class _Query(Table):
    """A Polars `LazyFrame` or an Arrow dataset, which is run again in every epoch, for just the wanted columns."""

    def __init__(self, source: Any, wanted: Sequence[str]) -> None:
        self._source, self._is_polars = source, _is_a(source, "polars", "LazyFrame")
        schema = source.collect_schema().to_frame().to_arrow().schema if self._is_polars else source.schema
        self._fields = chosen(self.name, fields_of(schema), wanted)
        self.types = {name: field.type for name, field in self._fields.items()}

    def _batches(self, columns: list[str]) -> Iterator[Any]:
        if not self._is_polars:
            return self._source.to_batches(columns=columns, batch_size=BLOCK_ROWS)
        frames = self._source.select(columns).collect_batches(chunk_size=BLOCK_ROWS)
        return (batch for frame in frames for batch in frame.to_arrow().to_batches())

    def blocks(self) -> Blocks:
        with blaming(self.name):
            for batch in self._batches(list(dict.fromkeys(field.path[0] for field in self._fields.values()))):
                if batch.num_rows:
                    yield {name: field.of(batch) for name, field in self._fields.items()}
