"""Indexing on several axes at once: Python's `x[key]`, as one operator, and `gather_nd`."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from graphc.passes.ir import core, dims, mode
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import move_axis
from graphc.passes.operators.parameters import Kind, literal
from graphc.passes.operators.record import operator
from graphc.passes.operators.samples import Ids, example, sample
from graphc.passes.operators.slicing import sliced
from graphc.runtime.errors import IdError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Shape

IDS, REST = "ids", "..."


def _read_key(value: Any) -> tuple[Any, ...]:
    def is_bound(item: Any) -> bool:
        return item is None or (type(item) is int and abs(item) < 2**63)

    key = tuple(tuple(item) if isinstance(item, list) else item for item in literal(value))
    for item in key:
        is_slice = isinstance(item, tuple) and len(item) == 3 and all(map(is_bound, item))
        if not (is_slice or is_bound(item) or (isinstance(item, str) and item in (IDS, REST))):
            raise ValueError(item)
    return key


Key = Annotated[
    tuple[Any, ...], Kind(_read_key, "integers, (start, stop, step), None, '...' and 'ids'", "Sequence[Any]")
]


def _reference(data: np.ndarray, *ids: np.ndarray, key: tuple[Any, ...]) -> np.ndarray:
    arrays = iter(ids)
    items = [next(arrays).astype(int) if k == IDS else slice(*k) if isinstance(k, tuple) else k for k in key]
    return data[tuple(... if k is REST else k for k in items)]


@operator(
    "_getitem",
    ids=("ids", "second_ids"),
    indexes=("ids", "second_ids"),
    takes_masks=True,
    moves=True,
    selects=True,
    reference=_reference,
    example=example([[1, 2], [3, 4]], key=(-1, (None, None, -1))),
    samples=[
        sample((6, 4), Ids((3, 2), 6, -6), key=(IDS,)),
        sample((6, 4), Ids((3,), 4), key=((None, None, None), IDS)),
        sample((6, 4), key=(2, -1)),
        sample((6, 4), key=((1, 5, 2), None, REST)),
        sample((6, 4), Ids((3,), 6), Ids((3,), 4), key=(IDS, IDS)),
        sample((4, 3, 5), Ids((2,), 5), key=(1, (None, None, None), IDS)),
    ],
)
def getitem(data: Node, ids: Node | None = None, second_ids: Node | None = None, *, key: Key) -> Node:
    """`data[key]`, as in NumPy. In `key`, a slice is a triple, and "ids" stands for the next array of ids or mask."""
    arrays = [x for x in (ids, second_ids) if x is not None]
    if key.count(IDS) != len(arrays):
        raise IdError(f"the index {key} does not name {len(arrays)} arrays of ids")
    if key[:1] == (IDS,) and len(arrays) == 1 and arrays[0].dtype == "bool":
        check_mask(arrays[0].shape, 0, data.shape)
        return getitem(mode.selection(arrays[0]).of(data), key=((None, None, None), *key[1:]))
    data, arrays = _masks_as_ids(data, key, arrays)
    items = _one_for_each_axis(data, key)
    on_axes = [item for item in items if item is not None]
    looked_up = [k for k, item in enumerate(on_axes) if item == IDS]

    # Ids on the first axis go first, so that the other steps work on the rows in hand and not on the table.
    x, rows_first = data, looked_up == [0]
    if rows_first:
        x = core.take(x, arrays[0], 0, "python")
    extra = x.ndim - data.ndim
    for k, item in enumerate(on_axes):
        if isinstance(item, tuple):
            x = sliced(x, k + extra, *item)
        elif item != IDS:
            x = _element(x, k + extra, item, k)
    if looked_up and not rows_first:
        x = _looked_up(x, looked_up, arrays)

    # The axes of the ids now pattern_of; the others follow, with length 1 where an integer was.
    ids_ndim = x.ndim - (data.ndim - len(looked_up))
    lengths = iter(x.shape[ids_ndim:])
    others = [(item, 1 if item is None else next(lengths)) for item in items if item != IDS]
    x = core.reshape(x, [*x.shape[:ids_ndim], *(n for item, n in others if not isinstance(item, int))])
    advanced = [k for k, item in enumerate(key) if item == IDS or isinstance(item, int)]
    if not arrays or advanced[-1] - advanced[0] >= len(advanced):
        return x
    before = next(k for k, item in enumerate(items) if item == IDS or isinstance(item, int))
    order = [*range(ids_ndim, ids_ndim + before), *range(ids_ndim), *range(ids_ndim + before, x.ndim)]
    return core.transpose(x, order)


def check_mask(mask: Shape, axis: int, shape: Shape) -> None:
    if not dims.same_shape(shape[axis : axis + len(mask)], mask):
        raise IdError(f"a mask of shape {dims.concrete(mask)} does not fit axis {axis} of shape {dims.concrete(shape)}")


def axes_of_arrays(ndim: int, key: tuple[Any, ...], arrays: Sequence[Any]) -> list[int]:
    """The first axis that each of a key's arrays indexes. A mask covers as many as it has."""
    covered = iter(x.ndim if x.dtype == "bool" else 1 for x in arrays)
    counts = [next(covered) if item == IDS else int(item not in (None, REST)) for item in key]
    counts = [max(ndim - sum(counts), 0) if item == REST else n for item, n in zip(key, counts, strict=True)]
    return [sum(counts[:k]) for k, item in enumerate(key) if item == IDS]


def _masks_as_ids(data: Node, key: tuple[Any, ...], arrays: list[Node]) -> tuple[Node, list[Node]]:
    """Each mask as the positions that it selects, on one axis in place of those that it covers."""
    for axis, x in reversed(list(zip(axes_of_arrays(data.ndim, key, arrays), arrays, strict=True))):
        if x.dtype == "bool":
            check_mask(x.shape, axis, data.shape)
            data = core.reshape(data, (*data.shape[:axis], expr.product(x.shape), *data.shape[axis + x.ndim :]))
    return data, [mode.selection(x).positions if x.dtype == "bool" else x for x in arrays]


def _one_for_each_axis(data: Node, key: tuple[Any, ...]) -> list[Any]:
    missing = data.ndim - sum(item not in (None, REST) for item in key)
    if missing < 0:
        raise IdError(f"{data.ndim - missing} indices are too many for shape {dims.concrete(data.shape)}")
    if key.count(REST) > 1:
        raise IdError("an index can hold only one ellipsis")
    at = key.index(REST) if REST in key else len(key)
    return [*key[:at], *[(None, None, None)] * missing, *key[at + 1 :]]


def _element(x: Node, axis: int, index: int, named_axis: int) -> Node:
    """One index along `axis`, which stays, with length 1."""
    n = x.shape[axis]
    if not dims.holds(index < n if index >= 0 else -index <= n):
        raise IdError(f"index {index} is out of range for axis {named_axis}, of length {expr.hint(n)}")
    if axis == 0:
        return core.take(x, core.full((1,), index, "int64"), 0, "python")
    return core.slice_axis(x, axis, index if index >= 0 else n + index, 1)


def _looked_up(x: Node, axes: list[int], arrays: list[Node]) -> Node:
    """`x` at one or two arrays of ids, whose axes come first."""
    if len(arrays) == 1:
        return core.take(move_axis(x, axes[0], 0), arrays[0], 0, "python")
    shape = core.broadcast_shape(*(ids.shape for ids in arrays))
    first, second = (core.broadcast(ids, shape) for ids in arrays)
    rest = [k for k in range(x.ndim) if k not in axes]
    if axes[0] and not isinstance(x.shape[0], int):  # the same pairs of every example are one lookup
        pairs, lengths = core.transpose(x, [*axes, *rest]), [x.shape[k] for k in axes]
        i, j = (core.checked_ids(ids, n, "python") for ids, n in zip((first, second), lengths, strict=True))
        flat = core.elementwise(lambda i, j: i * expr.cast(expr.as_index(lengths[1]), "int64") + j, i, j)
        pairs = core.reshape(pairs, (expr.product(lengths), *pairs.shape[2:]))
        return core.take(core.with_gradient(pairs, [pairs], lambda g: [core.cast_storage(g, "default")]), flat)
    rows = core.take(core.transpose(x, [axes[0], *rest, axes[1]]), first, 0, "python")
    return core.pick(rows, core.broadcast(core.reshape(second, shape + (1,) * len(rest)), rows.shape[:-1]), "python")


@operator(
    "gather_nd",
    ids=("indices",),
    moves=True,
    selects=True,
    reference=lambda data, indices: data[tuple(indices.astype(int))],
    example=example([[1, 2], [3, 4]], [[1, 0], [0, 1]]),
    samples=[
        sample((6, 4), Ids((2, 5), 4, -4)),
        sample((6, 4), Ids((1, 3), 6)),
        sample((4, 3, 3, 2), Ids((3, 2, 2), 3, -3)),
    ],
)
def gather_nd(data: Node, indices: Node) -> Node:
    """`data[indices[0], indices[1], ...]`. A negative id counts from the end, and one out of range is an error."""
    count = expr.hint(indices.shape[0])
    if not dims.same(indices.shape[0], count) or not 1 <= count <= data.ndim:
        raise ShapeError(f"indices has {count} rows; expected one for each of the first 1 to {data.ndim} axes of data")
    arrays = [core.reshape(core.slice_axis(indices, 0, k, 1), indices.shape[1:]) for k in range(count)]
    if count == 1 or data.ndim == 2:
        return _looked_up(data, list(range(count)), arrays)
    flat = core.checked_ids(arrays[0], data.shape[0], "python")
    for ids, n in zip(arrays[1:], data.shape[1:], strict=False):
        flat = core.add(core.multiply(flat, core.full((), n, "int64")), core.checked_ids(ids, n, "python"))
    return core.take(core.reshape(data, (expr.product(data.shape[:count]), *data.shape[count:])), flat)
