"""Sparse values in ONNX, which has none: lists of coordinates beside dense arrays of what is stored there."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from graphc.onnx import _arrays as arrays
from graphc.onnx._arrays import Length
from graphc.onnx._graph import Tensor
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape

Coordinates: TypeAlias = "Mapping[int, Tensor]"  # for each sparse axis in order, a vector with a place for each entry


@dataclass(frozen=True, eq=False)
class Value:
    """With no `coordinates` it is dense, and `values` has its shape. Else an axis of entries replaces the sparse ones.

    Only a matrix is sparse along another axis than the first. Entries are distinct and in C order.
    """

    shape: Shape
    values: Tensor
    coordinates: Coordinates
    whole: Tensor | None = None  # all its elements, if it is a table, which is held at full height
    present: Tensor | None = None  # for a table, whether it stores each row
    complete: bool = False  # it is a table that stores every row
    rows: Callable[[Tensor], Tensor] | None = None  # computes those at some ids, without the others

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(self.coordinates)

    @property
    def inner(self) -> list[int]:
        """The axes that are not sparse."""
        return [k for k in range(len(self.shape)) if k not in self.coordinates]

    @property
    def count(self) -> Tensor:
        return arrays.length(self.coordinates[self.axes[0]])

    def stored_shape(self, count: Length | None = None) -> list[Length]:
        return [self.count if count is None else count, *(self.shape[k] for k in self.inner)]


def dense(shape: Shape, values: Tensor) -> Value:
    return Value(shape, values, {})


def keys_of(shape: Shape, at: Coordinates) -> Tensor:
    """One number for each entry, which orders them."""
    first, *second = at.values()
    return first * arrays.scalar(first.graph, shape[1]) + second[0] if second else first


def coordinates_of(shape: Shape, axes: Sequence[int], keys: Tensor) -> Coordinates:
    if len(axes) == 1:
        return {axes[0]: keys}
    width = arrays.scalar(keys.graph, shape[1]).maximum(1)
    return {0: keys // width, 1: keys % width}


def whole(x: Value) -> Tensor:
    """Every element. Entries may repeat here, and are then added."""
    if not x.axes or x.whole is not None:
        return x.whole or x.values
    height = expr.product(x.shape[k] for k in x.axes)
    rows = arrays.scatter("add", x.values, keys_of(x.shape, x.coordinates), x.stored_shape(height))
    return arrays.transpose(rows) if x.axes == (1,) else rows if x.axes == (0,) else arrays.reshape(rows, x.shape)


def merged(x: Value) -> Value:
    """From entries in any order, of which those at one place are added."""
    keys, _, places, _ = arrays.distinct(keys_of(x.shape, x.coordinates))
    values = arrays.scatter("add", x.values, places, x.stored_shape(arrays.length(keys)))
    return Value(x.shape, values, coordinates_of(x.shape, x.axes, keys))


def chosen(x: Value, kept: Tensor) -> Value:
    """The entries for which `kept` is true."""
    places = arrays.positions_of(kept)
    return Value(x.shape, x.values[places], {k: at[places] for k, at in x.coordinates.items()})


def flipped(x: Value) -> Value:
    """The transpose of a matrix. If both axes are sparse, its entries are out of order."""
    if not x.axes:
        return dense(x.shape[::-1], arrays.transpose(x.values))
    coordinates = {1 - k: x.coordinates[k] for k in reversed(x.axes)}
    transposed = x.whole and arrays.transpose(x.whole)
    return replace(x, shape=x.shape[::-1], coordinates=coordinates, whole=transposed, rows=None)


def _grid(shape: Shape, at: Coordinates) -> Coordinates:
    """The elements of some rows of a matrix, or of some columns, one after the other."""
    [(axis, lines)] = at.items()
    across, size = arrays.arange(lines.graph, shape[1 - axis]), [arrays.length(lines), shape[1 - axis]]
    both = {axis: arrays.column(lines, 2), 1 - axis: across}
    return {k: arrays.flat(arrays.expand(both[k], size)) for k in (0, 1)}


def spread(x: Value, axes: tuple[int, ...]) -> Value:
    """The same elements, listed along all of `axes`. Those of columns come out of order."""
    if not x.axes:
        x = Value(x.shape, x.values, {0: arrays.arange(x.values.graph, x.shape[0])})
    return x if x.axes == axes else Value(x.shape, arrays.flat(x.values), _grid(x.shape, x.coordinates))


def from_elements(shape: Shape, axes: tuple[int, ...], positions: Tensor, values: Tensor) -> Value:
    """The value that is sparse along `axes`, and stores what it must to hold elements at those positions in C order."""
    if len(axes) == len(shape):
        return merged(Value(shape, values, coordinates_of(shape, axes, positions)))
    rest = shape[:1] if axes == (1,) else shape[1:]
    halves = coordinates_of((shape[0], expr.product(shape[1:])), (0, 1), positions)
    lines, _, places, _ = arrays.distinct(halves[axes[0]])
    count, width = arrays.length(lines), arrays.scalar(values.graph, expr.product(rest))
    stored = arrays.scatter("add", values, places * width + halves[1 - axes[0]], [count * width])
    return Value(shape, arrays.reshape(stored, [count, *rest]), {axes[0]: lines})


def find(keys: Tensor, most: int, wanted: Tensor) -> Tensor:
    """Where each wanted key is among at most `most` sorted and distinct ones, counting from 1, or 0 if it is not."""
    count = arrays.length(keys)
    if keys.fixed:  # they may be far more than are wanted
        padded = arrays.concat([keys.graph.constant([-1]), keys])
        found = arrays.bisect(padded, count, most, wanted)
        return padded[found].equals(wanted).where(found, 0)
    _, first, places, _ = arrays.distinct(arrays.concat([keys, wanted]))
    found = first[arrays.part(places, count, arrays.END)]
    return (found < count).where(found + 1, 0)


def capacity(shape: Shape, axes: Sequence[int]) -> int:
    """The most entries that a value of that shape can have."""
    size = expr.product(shape[k] for k in axes)
    return size if isinstance(size, int) else 2**62


def after_zeros(rows: Tensor, inner: Sequence[Length] = ()) -> Tensor:
    """With a row of zeros in front, which is what `find` points to for an absent key."""
    return arrays.concat([arrays.full(rows.graph, [1, *inner], 0, rows.dtype), rows])


def _gathered(values: Tensor, shape: Shape, at: Coordinates) -> Tensor:
    if tuple(at) == (1,):
        return arrays.transpose(values.graph.op("Gather", values, at[1], axis=1))
    return (arrays.flat(values) if len(at) == 2 else values)[keys_of(shape, at)]


def _places(x: Value, at: Coordinates) -> Tensor:
    wanted = keys_of(x.shape, {k: at[k] for k in x.axes})
    return find(keys_of(x.shape, x.coordinates), capacity(x.shape, x.axes), wanted)


def _on_grid(x: Value, at: Coordinates, elements: Tensor) -> Tensor:
    [(axis, lines)] = at.items()
    return arrays.reshape(elements, [arrays.length(lines), x.shape[1 - axis]])


def read(x: Value, at: Coordinates) -> Tensor:
    """The rows, columns or elements at those coordinates, with zeros where none is stored."""
    if x.coordinates == at:
        return x.values
    if x.rows is not None and tuple(at) == (0,):
        return x.rows(at[0])
    if not x.axes or x.whole is not None:
        return _gathered(whole(x), x.shape, at)
    if not set(x.axes) <= set(at):
        return _on_grid(x, at, read(x, _grid(x.shape, at)))
    padded, places = after_zeros(x.values, x.stored_shape()[1:]), _places(x, at)
    if len(x.axes) == len(at):
        return padded[places]
    [across] = x.inner
    return _gathered(padded, (0, x.shape[across]), {0: places, 1: at[across]})


def has(x: Value, at: Coordinates) -> Tensor | None:
    """Whether `x` stores what `read` gives, in a shape that broadcasts to it, or None if it surely does."""
    if not x.axes or x.complete or x.coordinates == at:
        return None
    if not set(x.axes) <= set(at):
        found = has(x, _grid(x.shape, at))
        return found and _on_grid(x, at, found)
    found = _places(x, at) > 0 if x.present is None else x.present[at[x.axes[0]]]
    return arrays.column(found, len(x.shape) - len(at) + 1)


def runs(x: Value, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The entries in those rows of a matrix that is sparse along both axes: which of the rows, and which entry."""
    used, first, _, counts = arrays.distinct(x.coordinates[0])
    places = find(used, capacity(x.shape, [0]), rows)
    starts, lengths = after_zeros(first)[places], after_zeros(counts)[places]
    ends, total = arrays.prefix_sums(lengths), rows.graph.op("ReduceSum", lengths, keepdims=0)
    owners = arrays.owners(ends, total)
    return owners, (starts + lengths - ends)[owners] + arrays.arange(rows.graph, total)


def some_rows(x: Value, ids: Tensor, shape: Shape) -> Value:
    """The rows at those ids of a matrix whose columns are sparse."""
    if x.axes == (1,):
        return Value(shape, ids.graph.op("Gather", x.values, ids, axis=1), x.coordinates)
    owners, entries = runs(x, ids)
    return Value(shape, x.values[entries], {0: owners, 1: x.coordinates[1][entries]})
