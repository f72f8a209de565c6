"""Finds the patterns of sparse results, each once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from graphc.passes.buffers import merges
from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import (
    Entries,
    Listing,
    Pattern,
    RowList,
    RowMask,
    from_listings,
    union_of_rows,
)
from graphc.passes.buffers.values import Value, placed, tabulate
from graphc.passes.ir.storage import SPARSE_AXES
from graphc.runtime.ir.expr import Dim, Expr, Shape, as_index


@dataclass
class Supports:
    """Finds patterns, and remembers them, so that two gradients over the same ids share one sort."""

    builder: Builder
    # The value in each slot, where finding the pattern has shown what it is made of, which saves searching for that.
    values: dict[Pattern, Callable[[Expr], Expr]] = field(default_factory=dict)
    _known: dict[tuple, Pattern] = field(default_factory=dict)

    def once(self, key: tuple, make: Callable[[], Pattern]) -> Pattern:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def build(self, layout: str, shape: Shape, listings: Sequence[Listing], canonical: bool = False) -> Pattern:
        return from_listings(self.builder, tuple(shape[k] for k in SPARSE_AXES[layout]), listings, canonical)

    def as_layout(self, x: Value, layout: str) -> Pattern:
        """The smallest pattern of another layout that covers `x`."""
        if x.layout == layout:
            return x.stored
        if layout == "rows" and isinstance(x.pattern, Entries):
            return x.pattern.used_rows if x.layout == "csr" else x.pattern.used_columns
        if layout == "rows":
            return self.build(layout, x.shape, [Listing(x.shape[0], lambda i: (i,))], canonical=True)
        if x.layout == "cols":  # already in order, row by row
            columns = x.stored.listed()
            count = columns.count
            listing = Listing(x.shape[0] * count, lambda j: (j // count, *columns.coordinates(j % count)))
            return self.build(layout, x.shape, [listing], canonical=True)
        if isinstance(x.pattern, Entries) and layout in ("csr", "csc"):
            return x.pattern.transposed
        key = ("as", x.pattern, x.layout, layout, x.shape)
        return self.once(key, lambda: self.build(layout, x.shape, [x.listing((0, 1))], canonical=x.layout == "rows"))

    def union(self, layout: str, shape: Shape, members: Sequence[Value]) -> Pattern:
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
            return self.build(layout, shape, [x.listing(SPARSE_AXES[layout]) for x in wide])

        return self.once(("union", layout, shape[:2], *((x.pattern, x.layout) for x in distinct)), make)

    def moved(self, x: Value, layout: str, axis: int, move: Callable[[Expr], Dim]) -> Listing:
        axes = SPARSE_AXES[layout]
        count, coordinates, _ = x.listing(axes)
        k = axes.index(axis)
        return Listing(count, lambda j: placed(coordinates(j), k, move(as_index(coordinates(j)[k]))))

    def with_values(self, pattern: Entries, value: Callable[[Expr], Expr]) -> Pattern:
        self.values[pattern] = value
        return pattern

    def with_sources(self, x: Value, pattern: Entries, source: Callable[[Expr], Expr]) -> Pattern:
        return self.with_values(pattern, lambda e: x.values[source(e)])

    def by_rows(self, x: Value) -> Value:
        if x.layout == "csr":
            return x
        return tabulate(self.builder, "csr", x.shape, x.values.dtype, self.as_layout(x, "csr"), x.at)
