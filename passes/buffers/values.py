"""A lowered value of any layout: how to read one element, and how to run over those that it stores."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import TRUE, Entries, Listing, Pattern, RowMask
from graphc.passes.ir.storage import FLIPPED, SPARSE_AXES
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr, Shape, as_index

Index = tuple[Expr, ...]


def placed(index: Sequence[Dim], axis: int, i: Dim) -> Index:
    return tuple(as_index(i if k == axis else j) for k, j in enumerate(index))


@dataclass(frozen=True, eq=False)
class Value:
    """`values` has the value's shape if it is dense. Else the pattern's slots take the place of the sparse axes."""

    layout: str
    shape: Shape
    values: Buffer
    pattern: Pattern | None = None

    @property
    def axes(self) -> tuple[int, ...]:
        return SPARSE_AXES[self.layout]

    @property
    def stored(self) -> Pattern:
        assert self.pattern is not None
        return self.pattern

    def flipped(self) -> Value:
        """The transpose of a sparse matrix, which has the same buffers."""
        return replace(self, layout=FLIPPED[self.layout], shape=self.shape[::-1])

    def _inner(self, index: Sequence[Expr]) -> Index:
        return tuple(i for k, i in enumerate(index) if k not in self.axes)

    def has(self, index: Sequence[Expr]) -> Expr:
        return TRUE if self.pattern is None else self.pattern.locate(*(index[k] for k in self.axes)).found

    def at(self, index: Sequence[Expr]) -> Expr:
        if self.pattern is None:
            return self.values[index]
        found, position, in_range = self.pattern.locate(*(index[k] for k in self.axes))
        element = self.values[(position, *self._inner(index))]
        if in_range:  # a branch on each element could not be predicted
            return expr.branch(as_index(self.pattern.count) > 0, expr.select(found, element, 0), 0)
        return element if isinstance(self.pattern, RowMask) else expr.branch(found, element, 0)

    def listing(self, axes: Sequence[int]) -> Listing:
        """The stored coordinates along `axes`. Those on which it is not sparse are run through whole."""
        pattern = self.stored.listed()
        spread = [k for k in axes if k not in self.axes]
        extents = (pattern.count, *(self.shape[k] for k in spread))

        def coordinates(j: Expr) -> Index:
            slot, *rest = expr.unravel(extents, j) if spread else (j,)
            known = dict(zip((*self.axes, *spread), (*pattern.coordinates(slot), *rest), strict=True))
            return tuple(known[k] for k in axes)

        return Listing(expr.product(extents), coordinates)

    def combine(self, op: str, axes: Sequence[int], index: Index, term: Callable[[Index, Expr], Expr]) -> Expr:
        """Reduce `term(index, element)` over the stored elements along `axes`, the rest of `index` staying fixed."""
        plain = {k: expr.var(self.shape[k], "k") for k in axes if k not in self.axes}
        index = tuple(plain.get(k, i) for k, i in enumerate(index))

        def inner(at: Index, element: Expr) -> Expr:
            total = term(at, element)
            for k, variable in reversed(plain.items()):
                total = expr.reduce(op, variable, 0, self.shape[k], total)
            return total

        along = [k for k in self.axes if k in axes]
        if not along:
            return inner(index, self.at(index))
        pattern = self.stored.listed()
        if len(along) == len(self.axes):
            slot = expr.var(pattern.count, "s")
            at = merged(self.axes, pattern.coordinates(slot), self._inner(index))
            return expr.reduce(op, slot, 0, pattern.count, inner(at, self.at(at)))
        assert isinstance(pattern, Entries)
        major, minor = self.axes
        if along == [minor]:
            e, row = expr.var(pattern.count, "e"), index[major]
            body = inner(placed(index, minor, pattern.columns[e]), self.values[e])
            return expr.reduce(op, e, pattern.indptr[row], pattern.indptr[row + 1], body)
        columns = pattern.used_columns
        assert columns.groups is not None
        found, u, _ = columns.locate(index[minor])
        total = columns.groups.combine(
            op, u, lambda p, e: inner(placed(index, major, pattern.row_in_column_order(p, e)), self.values[e])
        )
        return expr.branch(found, total, expr.identity(op, total.dtype))


def merged(axes: Sequence[int], coordinates: Sequence[Expr], inner: Sequence[Expr]) -> Index:
    """A whole index, from its parts along the sparse `axes` and along the others."""
    known, rest = dict(zip(axes, coordinates, strict=True)), iter(inner)
    return tuple(known[k] if k in known else next(rest) for k in range(len(axes) + len(inner)))


def tabulate(
    builder: Builder, layout: str, shape: Shape, dtype: str, pattern: Pattern, element: Callable[[Index], Expr]
) -> Value:
    """The sparse value that stores `element(index)` at each index of the pattern."""
    axes = SPARSE_AXES[layout]
    inner = [n for k, n in enumerate(shape) if k not in axes]

    def stored(slot: Expr, *rest: Expr) -> Expr:
        return element(merged(axes, pattern.coordinates(slot), rest))

    values = builder.compute((pattern.count, *inner), dtype, stored, on_demand=isinstance(pattern, RowMask))
    return Value(layout, shape, values, pattern)


def broadcast_index(index: Index, operand: Value) -> Index:
    return tuple(as_index(0) if n == 1 else i for i, n in zip(index, operand.shape, strict=True))


def only_where(condition: Expr, value: Expr) -> Expr:
    return expr.select(condition, value, expr.const(0, value.dtype))
