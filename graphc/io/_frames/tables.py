"""What every reader of a table gives, and how a column is found by its name."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphc.io._frames.cells import CellError, holds_lists
from graphc.runtime.errors import FormatError, GraphcError, suggestion

BLOCK_ROWS = 1 << 14

Cells = dict[str, Any]  # Arrow arrays of one length, by the column's name
Blocks = Generator[Cells, None, None]


class Table:
    """A file or a frame. Making one checks that it has the wanted columns."""

    name = "the frame"
    types: dict[str, Any]  # the Arrow types of the wanted columns, where the table states them
    is_text = False  # every cell is text, as in a CSV file
    in_memory = False
    can_seek = False

    def blocks(self) -> Blocks:
        raise NotImplementedError

    def shuffled_blocks(self, random: np.random.Generator) -> Blocks:
        """The same rows, with the table's pieces in a random order if it can seek."""
        return self.blocks()


class File(Table):
    """One of a source's files. `choose` comes apart from opening, since other files may have columns that it lacks."""

    names: list[str] | None  # of its columns, or None if the file is empty

    def choose(self, wanted: Sequence[str]) -> None:
        """Read those columns, or raise the error that says why the file lacks one."""
        raise NotImplementedError


def places(table: str, names: Sequence[str], wanted: Sequence[str], advice: str = "") -> dict[str, int]:
    """Where each wanted column is among a table's. Spaces around a name do not count."""
    stripped = [name.strip() for name in names]
    for name in wanted:
        if (count := stripped.count(name.strip())) > 1:
            raise FormatError(f"{table} has {count} columns named {name!r}")
        if not count:
            listed = ", ".join(f"{other!r:.40}" for other in stripped[:12]) + (", ..." if len(names) > 12 else "")
            nearest = suggestion(name, [other for other in stripped if other not in wanted])
            raise FormatError(f"{table} has no column {name!r}.{nearest} Its columns are {listed}.{advice}")
    return {name: stripped.index(name.strip()) for name in wanted}


class Field(NamedTuple):
    """A column of an Arrow table, or a field of the structs in one."""

    name: str
    path: tuple[str, ...]  # the column's name, and then those of the fields
    type: Any  # in a list of structs, the field's values are a list too

    def of(self, batch: Any) -> Any:
        cells = _column(batch, self.path[0])
        for name in self.path[1:]:
            cells = _member(cells, name)
        return cells


def fields_of(schema: Any, parent: Field | None = None) -> list[Field]:
    """Every column, and under names such as "device.os" every field of a struct."""
    import pyarrow as pa

    found = []
    for column in schema:
        path = (*(parent.path if parent else ()), column.name)
        kind = pa.large_list(column.type) if parent and holds_lists(parent.type) else column.type
        found.append(field := Field(".".join(path), path, kind))
        if pa.types.is_struct(item := column.type.value_type if holds_lists(column.type) else column.type):
            found += fields_of(item, field)
    return found


def chosen(table: str, fields: Sequence[Field], wanted: Sequence[str]) -> dict[str, Field]:
    return {name: fields[place] for name, place in places(table, [field.name for field in fields], wanted).items()}


def _member(cells: Any, name: str) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not holds_lists(cells.type):
        return pc.struct_field(cells, [cells.type.get_field_index(name)])
    offsets = np.cumsum(np.append(0, pc.list_value_length(cells).fill_null(0)))
    return pa.LargeListArray.from_arrays(offsets, _member(cells.flatten(), name))


def _column(batch: Any, name: str) -> Any:
    """Until pandas has told Arrow of its periods, they would pass for integers."""
    import pyarrow as pa

    cells, notes = batch.column(name), batch.schema.field(name).metadata or {}
    if notes.get(b"ARROW:extension:name") != b"pandas.period" or isinstance(cells, pa.ExtensionArray):
        return cells
    kind = pa.opaque(cells.type, notes[b"ARROW:extension:metadata"].decode(), "pandas.period")
    return pa.ExtensionArray.from_storage(kind, cells)


@contextlib.contextmanager
def blaming(table: str, rows_before: int = 0) -> Iterator[None]:
    """Put the table's name to what Arrow, or a column's description, finds wrong in the block."""
    import pyarrow as pa

    try:
        yield
    except (GraphcError, MemoryError):
        raise
    except CellError as error:
        row = "" if error.row is None else f", row {rows_before + error.row + 1}"
        raise FormatError(f"{table}{row}, column {error.column!r}: {error.problem}") from None
    except (pa.ArrowException, OSError) as error:
        raise FormatError(f"cannot read {table}: {error}") from error
