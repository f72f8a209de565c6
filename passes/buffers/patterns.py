"""Patterns: which rows or elements a sparse value stores. Values that share one share all the work of finding it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from graphc.passes.buffers.builder import Builder, Groups
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, Shape, as_index
from graphc.runtime.process.forking import cached_property

TRUE = expr.const(True, "bool")
_CACHED_ROWS = 8192
Coordinates: TypeAlias = tuple[Expr, ...]


class Slot(NamedTuple):
    """Whether a row or an element is stored, and if so where among the values."""

    found: Expr
    position: Expr
    in_range: bool = False  # even if it is not found, as long as anything is stored


def _listed_at(key: Expr) -> tuple[Buffer, Expr] | tuple[None, None]:
    """The list and position that a key was read from, if it was."""
    load = key.args[0] if key.op == "cast" else key
    return (load.value, load.args[0]) if load.op == "load" and len(load.args) == 1 else (None, None)


def _search(keys: Buffer, start: Dim, stop: Dim, key: Expr) -> Slot:
    position = expr.search(keys, start, stop, key)
    return Slot(expr.branch(position < stop, expr.equal(as_index(keys[position]), key), False), position)


class RowList:
    """Sorted, distinct rows. `groups` says which positions each came from, if they were grouped."""

    def __init__(self, keys: Buffer, groups: Groups | None = None) -> None:
        self.keys, self.count, self.groups = keys, keys.shape[0], groups
        self.shortcuts: dict[Buffer, Callable[[Expr], Slot]] = {keys: lambda u: Slot(TRUE, u)}
        self.positions: Buffer | None = None

    def listed(self) -> RowList:
        return self

    def coordinates(self, u: Expr) -> Coordinates:
        return (as_index(self.keys[u]),)

    def index(self, builder: Builder, height: Dim) -> None:
        """Make a table of the rows' positions, for callers that look for more rows than there are."""

        def position(row: Expr) -> Expr:
            slot = _search(self.keys, 0, self.count, row)
            return expr.select(slot.found, slot.position, -1)

        if self.positions is None:
            self.positions = builder.compute((height,), "int64", position, "positions", stays_stored=True)

    def indexed(self, builder: Builder, height: Dim) -> RowList:
        """The same rows with such a table, which their other users then do not wait for."""
        indexed = copy.copy(self)
        indexed.index(builder, height)
        return indexed

    def locate(self, row: Expr) -> Slot:
        source, position = _listed_at(row)
        if source is not None and position is not None and source in self.shortcuts:
            return self.shortcuts[source](position)
        if self.positions is not None:
            return Slot(self.positions[row] >= 0, as_index(self.positions[row]))
        return _search(self.keys, 0, self.count, row)


class RowMask:
    """Rows held at full height, zero where `present` is false."""

    def __init__(self, builder: Builder, height: Dim, present: Callable[[Expr], Expr]) -> None:
        self.builder, self.count, self.present = builder, height, present

    @cached_property
    def _listed(self) -> RowList:
        return RowList(self.builder.select(self.count, self.present, share=16))

    def listed(self) -> RowList:
        return self._listed

    def coordinates(self, row: Expr) -> Coordinates:
        return (row,)

    def locate(self, row: Expr) -> Slot:
        return Slot(self.present(row), row)


class Entries:
    """A csr structure."""

    def __init__(self, builder: Builder, width: Dim, indptr: Buffer, columns: Buffer, rows: Buffer | None) -> None:
        self.builder, self.width, self.indptr, self.columns, self._rows = builder, width, indptr, columns, rows
        self.count = columns.shape[0]
        self.shortcuts: dict[Entries, Callable[[Expr], Slot]] = {self: lambda e: Slot(TRUE, e)}  # from their entries
        self._turned: tuple[Entries, Buffer] | None = None  # `transposed`, once made, and its entries' positions here

    @property
    def rows(self) -> Buffer:
        if self._rows is None:
            self._rows = self.builder.expand(self.indptr, self.count)
        return self._rows

    @cached_property
    def used_columns(self) -> RowList:
        groups = self.builder.group(self.columns, self.width)
        return RowList(groups.unique, groups)

    @cached_property
    def _rows_by_column(self) -> Buffer:
        assert self.used_columns.groups is not None
        order, rows = self.used_columns.groups.order, self.rows
        return self.builder.compute(order.shape, "int64", lambda p: rows[order[p]], "transposed", stays_stored=True)

    def row_in_column_order(self, p: Expr, e: Expr) -> Expr:
        """The row of entry e, which is number p by columns. A tall matrix lists them, for prefetching."""
        return self._rows_by_column[p] if expr.hint(self.indptr.shape[0]) > _CACHED_ROWS else self.rows[e]

    @cached_property
    def transposed(self) -> Entries:
        """The same entries by columns. The sort is stable, so each column's rows are in order."""
        groups, builder = self.used_columns.groups, self.builder
        assert groups is not None
        unique, starts, order = groups

        def start(column: Expr) -> Expr:
            return starts[expr.search(unique, 0, unique.shape[0], column)]

        indptr = builder.compute((self.width + 1,), "int64", start, "indptr")
        self._turned = Entries(builder, self.indptr.shape[0] - 1, indptr, self._rows_by_column, None), order
        return self._turned[0]

    @cached_property
    def used_rows(self) -> RowList:
        return RowList(self.builder.select(self.indptr.shape[0] - 1, lambda i: self.indptr[i] < self.indptr[i + 1]))

    def listed(self) -> Entries:
        return self

    def coordinates(self, e: Expr) -> Coordinates:
        return as_index(self.rows[e]), as_index(self.columns[e])

    def _entry_at(self, row: Expr, column: Expr) -> Expr | None:
        """The entry whose `coordinates` these are, if they were read from this pattern."""
        source, e = _listed_at(column)
        if e is None or source is not self.columns or self._rows is None:
            return None
        return e if row is as_index(self._rows[e]) else None

    def locate(self, row: Expr, column: Expr) -> Slot:
        for other, slot in self.shortcuts.items():
            if (e := other._entry_at(row, column)) is not None:
                return slot(e)
        if self._turned is not None and (e := self._turned[0]._entry_at(column, row)) is not None:
            return Slot(TRUE, as_index(self._turned[1][e]))
        return _search(self.columns, as_index(self.indptr[row]), as_index(self.indptr[row + 1]), column)


class OnePerRow(Entries):
    """Entry r is the only one of row r, so nothing has to be searched for."""

    def locate(self, row: Expr, column: Expr) -> Slot:
        if _listed_at(column)[0] is self.columns and (slot := super().locate(row, column)).found is TRUE:
            return slot
        return Slot(expr.equal(as_index(self.columns[row]), column), row, in_range=True)


Pattern: TypeAlias = RowList | RowMask | Entries


class Listing(NamedTuple):
    """Candidates for a pattern: `length` coordinates, of which those that `valid` refuses are left out."""

    length: Dim
    coordinates: Callable[[Expr], Sequence[Dim]]
    valid: Callable[[Expr], Expr] | None = None


def _keys(builder: Builder, extents: Shape, listings: Sequence[Listing]) -> Buffer:
    """Each valid candidate's position in an array of those extents."""
    parts = []
    for count, coordinates, valid in listings:
        kept = None if valid is None else builder.select(count, valid)

        def key(j: Expr) -> Expr:
            return expr.offset(extents, coordinates(j if kept is None else as_index(kept[j])))  # noqa: B023

        parts.append(builder.compute((count if kept is None else kept.shape[0],), "int64", key, "keys"))
    if len(parts) == 1:
        return parts[0]
    lengths = [part.shape[0] for part in parts]
    return builder.compute((sum(lengths),), "int64", lambda j: piecewise(j, lengths, lambda k, at: parts[k][at]))


def piecewise(i: Expr, lengths: Sequence[Dim], piece: Callable[[int, Expr], Expr]) -> Expr:
    """`piece(k, position within it)` for the one of several consecutive ranges that holds `i`."""
    starts: list[Dim] = [0]
    for length in lengths:
        starts.append(starts[-1] + length)
    occupied = [k for k, length in enumerate(lengths) if length != 0] or [0]

    def among(ranges: list[int]) -> Expr:
        if len(ranges) == 1:
            return piece(ranges[0], i - starts[ranges[0]])
        middle = len(ranges) // 2
        return expr.branch(i < starts[ranges[middle]], among(ranges[:middle]), among(ranges[middle:]))

    return among(occupied)


def from_listings(builder: Builder, extents: Shape, listings: Sequence[Listing], canonical: bool) -> RowList | Entries:
    """The pattern over one axis or two that holds the candidates. `canonical` ones are sorted and distinct."""
    keys = _keys(builder, extents, listings)
    groups = None if canonical else builder.group(keys, expr.product(extents))
    keys = keys if groups is None else groups.unique
    if len(extents) == 1:
        return RowList(keys, groups)
    (height, width), (count,) = extents, keys.shape
    indptr = builder.compute((height + 1,), "int64", lambda i: expr.search(keys, 0, count, i * width), "indptr")
    rows = builder.compute((count,), "int64", lambda e: as_index(keys[e]) // width, "rows")
    columns = builder.compute((count,), "int64", lambda e: as_index(keys[e]) % width, "columns")
    return Entries(builder, width, indptr, columns, rows)


def union_of_rows(builder: Builder, height: Dim, members: Sequence[RowList | RowMask]) -> RowList | RowMask:
    if any(isinstance(m, RowMask) for m in members):
        return RowMask(builder, height, lambda row: _any([m.locate(row).found for m in members]))
    lists = [m.listed() for m in members]
    union = from_listings(builder, (height,), [Listing(m.count, m.coordinates) for m in lists], canonical=False)
    assert isinstance(union, RowList) and union.groups is not None
    # Grouping is stable, so a row's first source is in the first list, if anywhere, and its last in the last.
    _, starts, order = union.groups
    before_last = sum(m.count for m in lists[:-1])

    def in_first(u: Expr) -> Slot:
        position = as_index(order[starts[u]])
        return Slot(position < lists[0].count, position)

    def in_last(u: Expr) -> Slot:
        position = as_index(order[as_index(starts[u + 1]) - 1])
        return Slot(position >= before_last, position - before_last)

    lists[0].shortcuts[union.keys], lists[-1].shortcuts[union.keys] = in_first, in_last
    return union


def _any(conditions: Sequence[Expr]) -> Expr:
    middle = len(conditions) // 2
    return _any(conditions[:middle]) | _any(conditions[middle:]) if middle else conditions[0]
