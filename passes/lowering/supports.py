"""The pattern of each core operation's result, where storage inference made it sparse."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphc.passes.ir.nodes import Node
from graphc.passes.lowering import merges, moves
from graphc.passes.lowering.builder import Builder
from graphc.passes.lowering.elements import broadcast_index
from graphc.passes.lowering.patterns import (
    TRUE,
    Entries,
    Listing,
    OnePerRow,
    Pattern,
    RowList,
    RowMask,
    from_listings,
    piecewise,
    union_of_rows,
)
from graphc.passes.lowering.values import Index, Value, merged, placed, tabulate
from graphc.passes.storage.heights import Height
from graphc.passes.storage.inference import SPARSE_AXES, Storage
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape, as_index


@dataclass
class Supports:
    """Finds patterns, and remembers them, so that two gradients over the same ids share one sort."""

    builder: Builder
    # The value in each slot, where finding the pattern has shown what it is made of, which saves searching for that.
    values: dict[Pattern, Callable[[Expr], Expr]] = field(default_factory=dict)
    _known: dict[tuple, Pattern] = field(default_factory=dict)

    def _once(self, key: tuple, make: Callable[[], Pattern]) -> Pattern:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _build(self, layout: str, shape: Shape, listings: Sequence[Listing], canonical: bool = False) -> Pattern:
        return from_listings(self.builder, tuple(shape[k] for k in SPARSE_AXES[layout]), listings, canonical)

    def of(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        rule = getattr(self, f"_{node.op}", None)
        return operands[storage.causes[0]].stored if rule is None else rule(node, storage, operands)

    def as_layout(self, x: Value, layout: str) -> Pattern:
        """The smallest pattern of another layout that covers `x`."""
        if x.layout == layout:
            return x.stored
        if layout == "rows" and isinstance(x.pattern, Entries):
            return x.pattern.used_rows if x.layout == "csr" else x.pattern.used_columns
        if layout == "rows":
            return self._build(layout, x.shape, [Listing(x.shape[0], lambda i: (i,))], canonical=True)
        if x.layout == "cols":  # already in order, row by row
            columns = x.stored.listed()
            count = columns.count
            listing = Listing(x.shape[0] * count, lambda j: (j // count, *columns.coordinates(j % count)))
            return self._build(layout, x.shape, [listing], canonical=True)
        if isinstance(x.pattern, Entries) and layout in ("csr", "csc"):
            return x.pattern.transposed
        key = ("as", x.pattern, x.layout, layout, x.shape)
        return self._once(key, lambda: self._build(layout, x.shape, [x.listing((0, 1))], canonical=x.layout == "rows"))

    def _union(self, layout: str, shape: Shape, members: Sequence[Value]) -> Pattern:
        distinct = list({(x.pattern, x.layout): x for x in members}.values())
        if len(distinct) == 1 and distinct[0].layout == layout:
            return distinct[0].stored

        def make() -> Pattern:
            if layout in ("rows", "cols"):
                patterns = [x.pattern for x in distinct if isinstance(x.pattern, RowList | RowMask)]
                return union_of_rows(self.builder, shape[SPARSE_AXES[layout][0]], patterns)
            alike = [x.pattern for x in distinct if x.layout == layout and isinstance(x.pattern, Entries)]
            if len(alike) == len(distinct) == 2:
                return merges.union(self.builder, *alike)
            wide = [Value(x.layout, shape, x.values, x.pattern) for x in distinct]
            return self._build(layout, shape, [x.listing(SPARSE_AXES[layout]) for x in wide])

        return self._once(("union", layout, shape[:2], *((x.pattern, x.layout) for x in distinct)), make)

    def _map(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        members = [operands[k] for k in storage.causes]
        if storage.joins == "union":
            return self._union(storage.layout, node.shape, members)
        axes = SPARSE_AXES[storage.layout]
        members = list({(x.pattern, x.layout): x for x in members if set(x.axes) <= set(axes)}.values())
        if len(members) == 1:
            return members[0].stored

        def in_all(coordinates: Sequence[Expr]) -> Expr:
            index = merged(axes, coordinates, [as_index(0)] * (node.ndim - len(axes)))
            return functools.reduce(lambda a, x: a & x.has(broadcast_index(index, x)), members, TRUE)

        listed = [x.stored for x in members if x.layout == storage.layout and not isinstance(x.pattern, RowMask)]
        if not listed:
            return RowMask(self.builder, node.shape[axes[0]], lambda row: in_all([row]))
        listing = Listing(listed[0].count, listed[0].coordinates, lambda j: in_all(listed[0].coordinates(j)))
        return self._build(storage.layout, node.shape, [listing], canonical=True)

    def _reshape(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        [x], axes = operands, SPARSE_AXES[storage.layout]
        if x.layout == storage.layout == "rows":
            if x.shape[0] == node.shape[0]:
                return x.stored
            old, new = expr.product(x.shape[1:]), expr.product(node.shape[1:])
            if isinstance(mask := x.pattern, RowMask):
                return RowMask(self.builder, node.shape[0], lambda row: _any_of_rows(mask, row * new, new, old))
            rows = x.stored.listed()
            even = isinstance(old, int) and isinstance(new, int) and old * new > 0 and old % new == 0
            most = old // new if even else as_index(old) // new + 2  # new rows that one old row can reach

            def reached(j: Expr) -> Expr:
                return rows.coordinates(j // most)[0] * old // new + j % most

            def overlaps(j: Expr) -> Expr:
                return reached(j) * new < (rows.coordinates(j // most)[0] + 1) * old

            listing = Listing(rows.count * most, lambda j: (reached(j),), None if even else overlaps)
            return self._build("rows", node.shape, [listing], canonical=even)
        count, coordinates, _ = x.listing(range(len(x.shape)))

        def moved(j: Expr) -> Index:
            index = expr.unravel(node.shape, expr.offset(x.shape, coordinates(j)))
            return tuple(index[k] for k in axes)

        return self._build(storage.layout, node.shape, [Listing(count, moved)], canonical=x.layout in ("rows", "csr"))

    def _moved(self, x: Value, layout: str, axis: int, move: Callable[[Expr], Dim]) -> Listing:
        axes = SPARSE_AXES[layout]
        count, coordinates, _ = x.listing(axes)
        k = axes.index(axis)
        return Listing(count, lambda j: placed(coordinates(j), k, move(as_index(coordinates(j)[k]))))

    def _slice(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
        if axis not in x.axes:
            return x.stored
        if isinstance(mask := x.pattern, RowMask):
            return RowMask(self.builder, node.shape[axis], lambda row: mask.present(start + row * step))

        length = node.shape[axis]
        if isinstance(entries := x.pattern, Entries) and axis == x.axes[0]:
            rows = moves.chosen_rows(self.builder, entries, length, lambda j: start + j * step, entries.count)
            return self._with_sources(x, *rows)

        def distance(i: Dim) -> Expr:
            return expr.cast(as_index(i - start if step > 0 else start - i), "int64")

        def moved(i: Dim) -> Expr:
            return distance(i) // abs(step)

        def inside(i: Dim) -> Expr:
            return (distance(i) >= 0) & expr.equal(distance(i) % abs(step), 0) & (as_index(moved(i)) < length)

        if isinstance(entries, Entries) and step > 0:
            return self._with_sources(x, *moves.chosen_columns(self.builder, entries, length, inside, moved))
        listing = self._moved(x, x.layout, axis, moved)._replace(
            valid=lambda j: inside(x.listing([axis]).coordinates(j)[0])
        )
        return self._build(x.layout, node.shape, [listing], canonical=step > 0)

    def _pad(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        [x], axis, start, step = operands, node.attrs["axis"], node.attrs["start"], node.attrs["step"]
        if x.pattern is None:
            listing = Listing(x.shape[0], lambda j: (start + j * step,))
        elif axis in x.axes:
            listing = self._moved(x, x.layout, axis, lambda i: start + i * step)
        else:
            return x.pattern
        return self._build(storage.layout, node.shape, [listing], canonical=step > 0)

    def _concat(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        axis, axes = node.attrs["axis"], SPARSE_AXES[storage.layout]
        if axis not in axes:
            return self._union(storage.layout, node.shape, operands)
        if axis != axes[0] and all(x.layout == storage.layout for x in operands):
            return self._with_values(*merges.side_by_side(self.builder, operands, [x.shape[axis] for x in operands]))
        parts = [x.pattern for x in operands if x.layout == storage.layout and isinstance(x.pattern, Entries)]
        if len(parts) == len(operands):
            return self._with_values(*moves.stacked(self.builder, parts, [x.values for x in operands]))
        if len(axes) == 1 and any(isinstance(x.pattern, RowMask) for x in operands):
            lengths = [x.shape[axis] for x in operands]

            def present(row: Expr) -> Expr:
                return piecewise(row, lengths, lambda k, at: operands[k].has([at] * node.ndim))

            return RowMask(self.builder, node.shape[axis], present)
        listings, start = [], as_index(0)
        for x in operands:
            listings.append(self._moved(x, storage.layout, axis, start.__add__))
            start = start + x.shape[axis]
        in_order = axis == axes[0] and all(x.layout == storage.layout for x in operands)
        return self._build(storage.layout, node.shape, listings, canonical=in_order)

    def _with_values(self, pattern: Entries, value: Callable[[Expr], Expr]) -> Pattern:
        self.values[pattern] = value
        return pattern

    def _with_sources(self, x: Value, pattern: Entries, source: Callable[[Expr], Expr]) -> Pattern:
        return self._with_values(pattern, lambda e: x.values[source(e)])

    def _take(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        x, ids = operands
        if x.layout == "cols":
            return x.stored
        entries = self.as_layout(x, "csr")
        assert isinstance(entries, Entries)
        taken, source = moves.chosen_rows(self.builder, entries, node.shape[0], lambda j: as_index(ids.at((j,))), None)
        return self._with_sources(x, taken, source) if x.layout == "csr" else taken

    def _segment_sum(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        def make() -> Pattern:
            groups = self.builder.group(operands[1].values, node.shape[0])
            return RowList(groups.unique, groups)

        return self._once(("ids", operands[1].values), make)

    def _place(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        def make() -> Pattern:
            height, width = node.shape
            indptr, rows = (self.builder.compute((n,), "int64", lambda i: i) for n in (height + 1, height))
            return OnePerRow(self.builder, width, indptr, operands[1].values, rows)

        return self._once(("place", operands[1].values), make)

    def _matmul(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        a, b = operands
        if storage.layout == "rows":
            return self.as_layout(operands[storage.causes[0]], "rows")
        if storage.layout == "cols":
            return self.as_layout(b.flipped(), "rows")
        return self._with_values(*merges.product(self.builder, self._by_rows(a), self._by_rows(b)))

    def _by_rows(self, x: Value) -> Value:
        if x.layout == "csr":
            return x
        return tabulate(self.builder, "csr", x.shape, x.values.dtype, self.as_layout(x, "csr"), x.at)

    def _empty(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        nothing = Listing(0, lambda j: [0] * len(SPARSE_AXES[storage.layout]))
        return self._build(storage.layout, node.shape, [nothing], canonical=True)

    def _convert(self, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
        [x], layout = operands, storage.layout
        whole = node.attrs.get("whole", False)
        if x.pattern is not None and (whole or x.layout == layout or layout == "rows" or x.layout == "csc"):
            return self.as_layout(x, layout)
        extents = tuple(node.shape[k] for k in SPARSE_AXES[layout])
        if x.pattern is None:
            listing = Listing(expr.product(extents), lambda j: expr.unravel(extents, j))
        else:
            pattern = self.as_layout(x, layout)
            listing = Listing(pattern.count, pattern.coordinates)

        def nonzero(j: Expr) -> Expr:
            index = (*map(as_index, listing.coordinates(j)), *[as_index(0)] * (node.ndim - len(extents)))
            inner = range(len(extents), node.ndim)
            return x.combine("max", inner, index, lambda at, v: expr.cast(expr.not_equal(v, 0), "int32")) > 0

        if (
            layout == "rows" and not whole and isinstance(node.shape[0], Height)
        ):  # a table, of which only some rows may be wanted
            return RowMask(self.builder, node.shape[0], nonzero)
        return self._build(layout, node.shape, [listing if whole else listing._replace(valid=nonzero)], canonical=True)


def _any_of_rows(mask: RowMask, first: Expr, count: Dim, width: Dim) -> Expr:
    """Whether any of `count` consecutive elements, from position `first`, lies in a stored row of that width."""
    if isinstance(count, int) and isinstance(width, int) and count and width % count == 0:
        return mask.present(first // width)
    row = expr.var(as_index(count) // width + 2, "row")
    start = first // width
    stop = (first + count + width - 1) // width - start
    return expr.reduce("max", row, 0, stop, expr.cast(mask.present(start + row), "int32")) > 0
