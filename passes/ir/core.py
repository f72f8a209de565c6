"""The core operations, each with its shape rule. Operators are written in terms of these.

Axes are non-negative here. Shapes may be empty, and their dimensions may be expressions (see `dims.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphc.passes.ir import dims, keyed
from graphc.passes.ir.nodes import Node
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, Shape


def _node(op: str, inputs: Sequence[Node], shape: Sequence[Dim], dtype: str, /, **attrs: Any) -> Node:
    weak = op in ("reshape", "transpose", "slice", "reduce", "take") and inputs[0].weak
    return Node(op, tuple(inputs), tuple(expr.as_dim(n) for n in shape), dtype, attrs, weak)


def variable(
    name: str, shape: Shape, dtype: str, layout: str = "dense", weak: bool = False, by_key: bool = False
) -> Node:
    """An array that the caller supplies, in one of the layouts of `runtime.store.Store`."""
    attrs = {"name": name, "layout": layout, **({"keyed": True} if by_key else {})}
    return Node("variable", (), tuple(expr.as_dim(n) for n in shape), dtype, attrs, weak)


def result(node: Node, position: int, shape: Sequence[Dim], dtype: str) -> Node:
    """One of the results of a node that has several, and is no value itself."""
    return _node("result", (node,), shape, dtype, position=position)


def full(shape: Sequence[Dim], value: Dim | float, dtype: str) -> Node:
    """A dense array of one number, which may be a dimension."""
    element = expr.cast(value, dtype) if isinstance(value, Expr) else expr.const(value, dtype)
    return _node("map", (), shape, dtype, function=element, pattern_of=None, gradient=None)


def empty(shape: Sequence[Dim], dtype: str, stype: str) -> Node:
    """Zeros that store nothing."""
    return full(shape, 0, dtype) if stype == "default" else _node("empty", (), shape, dtype, stype=stype)


def zeros_like(x: Node) -> Node:
    """Zeros with the storage type of `x`, which store nothing if it is sparse."""
    return _node("empty", (x,), x.shape, x.dtype, stype=None)


def iota(length: Dim) -> Node:
    """0, 1, ..., length - 1, as int64."""
    return _node("iota", (), (length,), "int64")


def _may_be_equal(m: Dim, n: Dim) -> bool:
    return expr.hint(m) == expr.hint(n) or (expr.hint(m) != 1 and bool(dims.found_sizes(m) or dims.found_sizes(n)))


def broadcast_shape(*shapes: Shape) -> Shape:
    out: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for k, n in enumerate(shape, len(out) - len(shape)):
            if n == 1 or n == out[k]:
                continue
            if out[k] == 1 or (expr.hint(out[k]) == 1 != expr.hint(n) and dims.same(out[k], 1)):
                out[k] = n
            elif not dims.same(n, out[k] if _may_be_equal(n, out[k]) else 1):
                raise ShapeError(f"shapes {' and '.join(str(dims.concrete(s)) for s in shapes)} do not broadcast")
    return tuple(out)


def common_dtype(nodes: Sequence[Node]) -> str:
    strong = [n.dtype for n in nodes if not n.weak and n.dtype in FLOATS]
    return expr.widest(strong or [n.dtype for n in nodes])


def _lined_up(shape: Shape, target: Shape) -> Shape:
    """`shape` at the target's rank, with a plain 1 on each axis that is broadcast, though a guard made it 1."""
    padded = (1,) * (len(target) - len(shape)) + shape
    return tuple(1 if m != n and expr.hint(m) == 1 != expr.hint(n) else m for m, n in zip(padded, target, strict=True))


def apply(
    function: Expr, operands: Sequence[Node], shape: Shape, pattern_of: int | None = None, gradient: Any = None
) -> Node:
    """`function`, an expression in `expr.arg`s, of operands that broadcast to `shape`."""
    inputs = tuple(reshape(x, _lined_up(x.shape, shape)) for x in operands)
    weak = function.dtype in FLOATS and all(x.weak or x.dtype not in FLOATS for x in operands)
    return Node(
        "map",
        inputs,
        shape,
        function.dtype,
        {"function": function, "pattern_of": pattern_of, "gradient": gradient},
        weak,
    )


def elementwise(
    function: Callable[..., Any],
    *operands: Node,
    gradient: Callable[..., Any] | None = None,
    pattern_of: int | None = None,
) -> Node:
    """`function` of each element, with NumPy's broadcasting.

    It is called once, on expressions of the operands' common dtype, which a boolean result takes too. What it does
    to zero decides the storage; `pattern_of` instead gives the result the pattern of that operand, if it is sparse.
    `gradient(g, *operands, result)` returns one expression, or one (or None) for each operand. Without it the
    function is differentiated symbolically.
    """
    dtype = common_dtype(operands)
    result = function(*(expr.cast(expr.arg(k, x.dtype), dtype) for k, x in enumerate(operands)))
    if not isinstance(result, Expr):
        result = expr.const(result, dtype)
    if result.dtype in ("bool", "index"):
        result = expr.cast(result, dtype)
    return apply(result, operands, broadcast_shape(*(x.shape for x in operands)), pattern_of, gradient)


def predicate(function: Callable[..., Expr], *operands: Node) -> Node:
    """As `elementwise`, for a comparison or a logical function, whose result stays bool."""
    dtype = common_dtype(operands)
    result = function(*(expr.cast(expr.arg(k, x.dtype), dtype) for k, x in enumerate(operands)))
    return apply(expr.cast(result, "bool"), operands, broadcast_shape(*(x.shape for x in operands)))


def add(a: Node, b: Node) -> Node:
    return elementwise(lambda x, y: x + y, a, b)


def multiply(a: Node, b: Node) -> Node:
    return elementwise(lambda x, y: x * y, a, b)


def cast(x: Node, dtype: str) -> Node:
    if x.dtype == dtype and not x.weak:
        return x
    function = expr.cast(expr.arg(0, x.dtype), dtype)
    return _node("map", (x,), x.shape, dtype, function=function, pattern_of=None, gradient=None)


def broadcast(x: Node, shape: Sequence[Dim]) -> Node:
    target = tuple(expr.as_dim(n) for n in shape)
    if not dims.same_shape(broadcast_shape(x.shape, target), target):
        raise ShapeError(f"shape {dims.concrete(x.shape)} does not broadcast to {dims.concrete(target)}")
    if x.shape == target:
        return x
    wide = apply(expr.arg(0, x.dtype), [x], target)
    return Node("map", wide.inputs, target, x.dtype, wide.attrs, x.weak)


def combine(op: str, x: Node, axes: Sequence[int]) -> Node:
    """Combine along `axes`, which stay with length 1, by "add", "min" or "max". Every tied extreme gets the gradient.

    An empty axis gives the operation's identity, such as minus infinity.
    """
    x = cast(x, "int64") if op == "add" and x.dtype == "bool" else x
    kept = [1 if k in axes else n for k, n in enumerate(x.shape)]
    long = tuple(k for k in sorted(set(axes)) if x.shape[k] != 1)
    return _node("reduce", (x,), kept, x.dtype, combine=op, axes=long) if long else x


def reduce(op: str, x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    """As `combine`, but the extreme of an empty axis is an error, unless the result is empty too."""
    out = combine(op, x, axes)
    terms, results = expr.as_index(expr.product(x.shape[k] for k in set(axes))), expr.product(out.shape)
    if op != "add" and not dims.holds((terms > 0) | expr.equal(expr.as_index(results), 0)):
        raise ShapeError(f"an empty axis of shape {dims.concrete(x.shape)} has no {op}")
    return out if keepdims else reshape(out, [n for k, n in enumerate(out.shape) if k not in axes])


def reshape(x: Node, shape: Sequence[Dim]) -> Node:
    if shape == x.shape:
        return x
    out = _node("reshape", (x,), shape, x.dtype)
    if not dims.same(expr.product(x.shape), expr.product(out.shape)):
        raise ShapeError(f"cannot reshape {dims.concrete(x.shape)} to {dims.concrete(out.shape)}")
    return x if out.shape == x.shape else out


def transpose(x: Node, axes: Sequence[int] | None = None) -> Node:
    order = tuple(reversed(range(x.ndim)) if axes is None else axes)
    if sorted(order) != list(range(x.ndim)):
        raise ShapeError(f"axes {order} are not an order of the {x.ndim} axes of shape {dims.concrete(x.shape)}")
    if order == tuple(range(x.ndim)):
        return x
    return _node("transpose", (x,), [x.shape[k] for k in order], x.dtype, axes=order)


def _resized(shape: Shape, axis: int, length: Dim) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def slice_axis(x: Node, axis: int, start: Dim, length: Dim, step: int = 1, lookup: bool = True) -> Node:
    """Elements start, start + step, ... along `axis`. The caller keeps them within the axis.

    Along axis 0 it is a lookup of rows, and has a row-sparse gradient, unless `lookup` is false.
    """
    start, length = expr.as_dim(start), expr.as_dim(length)
    if start == 0 and step == 1 and length == x.shape[axis]:
        return x
    shape = _resized(x.shape, axis, length)
    return _node("slice", (x,), shape, x.dtype, axis=axis, start=start, step=step, lookup=lookup and axis == 0)


def pad(x: Node, axis: int, start: Dim, length: Dim, step: int, lookup: bool) -> Node:
    """The transpose of `slice_axis`: `x` placed in zeros of that `length`."""
    shape = _resized(x.shape, axis, length)
    return _node("pad", (x,), shape, x.dtype, axis=axis, start=start, step=step, lookup=lookup)


def concat(parts: Sequence[Node], axis: int) -> Node:
    for part in parts:
        if part.ndim != parts[0].ndim or not dims.same_shape(*(_resized(p.shape, axis, 1) for p in (parts[0], part))):
            first, other = dims.concrete(parts[0].shape), dims.concrete(part.shape)
            raise ShapeError(f"shapes {first} and {other} differ on an axis other than {axis}")
    if len(parts) == 1:
        return parts[0]
    dtype = common_dtype(parts)
    shape = _resized(parts[0].shape, axis, sum(p.shape[axis] for p in parts))
    return _node("concat", [cast(p, dtype) for p in parts], shape, dtype, axis=axis)


def checked_ids(ids: Node, length: Dim, mode: str = "raise") -> Node:
    """`ids` as int64 within [0, length).

    One out of range is an error ("raise"), counts from the end if it is negative and is else an error ("python"),
    is moved to the nearest end ("clip"), or wraps around ("wrap"). A fraction or a NaN is always an error.
    """
    if mode not in ("raise", "python", "clip", "wrap"):
        raise InvalidValueError(f"mode is {mode!r}; expected 'raise', 'clip' or 'wrap'")
    if ids.op == "ids" and ids.attrs["length"] == length:
        return ids
    return _node("ids", (ids,), ids.shape, "int64", length=length, mode=mode)


def refusing(x: Node, value: float | Callable[[Expr], Expr], advice: str) -> Node:
    """`x`, after a check that no element is `value`, or passes that test. The error comes before any write."""
    element = expr.arg(0, x.dtype)
    refused = value(element) if callable(value) else expr.equal(element, value)
    return Node("refuse", (x,), x.shape, x.dtype, {"refused": refused, "advice": advice}, x.weak)


def take(x: Node, ids: Node, axis: int = 0, mode: str = "raise") -> Node:
    """The slices of `x` along `axis` at `ids`, whose axes replace that one. A keyed table's ids are keys."""
    if axis:
        rows = take(transpose(x, [axis, *(k for k in range(x.ndim) if k != axis)]), ids, 0, mode)
        n = ids.ndim
        return transpose(rows, [*range(n, n + axis), *range(n), *range(n + axis, rows.ndim)])
    if tables := keyed.tables_of(x):
        ids = keyed.slots(tables[0], ids)
    return _node("take", (x, checked_ids(ids, x.shape[0], mode)), ids.shape + x.shape[1:], x.dtype)


def segment_sum(rows: Node, ids: Node, length: Dim, mode: str = "raise") -> Node:
    """The transpose of `take`: `length` rows, each the sum of the `rows` that have its id. It is row-sparse."""
    return _node("segment_sum", (rows, checked_ids(ids, length, mode)), (length, *rows.shape[ids.ndim :]), rows.dtype)


def segment_extreme(op: str, rows: Node, ids: Node, length: Dim) -> Node:
    """As `segment_sum`, with the "min" or "max" in place of the sum. It has no gradient."""
    shape = (length, *rows.shape[ids.ndim :])
    return _node("segment_extreme", (rows, checked_ids(ids, length)), shape, rows.dtype, combine=op)


def pick(x: Node, ids: Node, mode: str = "raise") -> Node:
    """One element from each run along the last axis. `ids` has the shape of the other axes."""
    if not dims.same_shape(x.shape[:-1], ids.shape):
        raise ShapeError(f"ids of shape {dims.concrete(ids.shape)} do not match {dims.concrete(x.shape[:-1])}")
    return _node("pick", (x, checked_ids(ids, x.shape[-1], mode)), ids.shape, x.dtype)


def place(values: Node, ids: Node, length: Dim) -> Node:
    """The transpose of `pick`: each value at its id along a new last axis. A matrix of this kind is csr."""
    return _node("place", (values, checked_ids(ids, length)), (*ids.shape, length), values.dtype)


def one_hot(ids: Node, length: Dim, dtype: str, mode: str = "raise") -> Node:
    """A dense array with a new last axis that is 1 at each id. A product with it becomes a lookup."""
    return _node("one_hot", (checked_ids(ids, length, mode),), (*ids.shape, length), dtype)


def matmul(a: Node, b: Node, pattern_of: int | None = None) -> Node:
    """The product of two matrices, or of two stacks of matrices. `pattern_of` marks the operand that is a gradient."""
    fits = a.ndim == b.ndim >= 2 and dims.same_shape(a.shape[:-2], b.shape[:-2])
    if not fits or not dims.same(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"cannot multiply matrices of shapes {dims.concrete(a.shape)} and {dims.concrete(b.shape)}")
    dtype = common_dtype([a, b]).replace("bool", "int64")
    return _node("matmul", (cast(a, dtype), cast(b, dtype)), (*a.shape[:-1], b.shape[-1]), dtype, pattern_of=pattern_of)


def stored(x: Node) -> Node:
    """1 wherever `x` stores a value, with the pattern of `x`. It has no gradient."""
    return _node("stored", (x,), x.shape, x.dtype)


def cast_storage(x: Node, stype: str) -> Node:
    """The user's own conversion, which is no fallback. From dense, it stores the nonzero rows or values."""
    if stype not in ("default", "row_sparse", "csr"):
        raise InvalidValueError(f"stype is {stype!r}; expected 'default', 'row_sparse' or 'csr'")
    if (stype == "csr" and x.ndim != 2) or (stype == "row_sparse" and not x.ndim):
        raise ShapeError(f"an array of shape {dims.concrete(x.shape)} cannot be {stype}")
    return _node("convert", (x,), x.shape, x.dtype, stype=stype, fallback=None)


def stop_gradient(x: Node) -> Node:
    return with_gradient(x, (), lambda g: ())


def with_gradient(
    value: Node, inputs: Sequence[Node], gradient: Callable[[Node], Sequence[Node | None]], loss: bool = False
) -> Node:
    """`value`, with `gradient(g)` giving the gradient of each of `inputs` in place of the derived one.

    A `loss` ignores `g`, and so needs no head gradient.
    """
    attrs = {"gradient": gradient, "loss": loss}
    return Node("custom", (value, *inputs), value.shape, value.dtype, attrs, value.weak)


def uniform(seed: Node, stream: int, shape: Sequence[Dim], dtype: str, quick: bool = False) -> Node:
    """Random numbers in [0, 1) that are a function of the seed, the stream and the position.

    `quick` ones, which serve dropout, take a third of the time and repeat after 2**32 positions.
    """
    if dtype not in FLOATS:
        raise InvalidTypeError(f"random values are float32 or float64, not {dtype}")
    return _node("uniform", (seed,), shape, dtype, stream=stream, quick=quick)


def at_stored(x: Node, pattern: Node, shape: Shape) -> Node:
    """The rows, columns or elements of `x` that the sparse `pattern` stores, as a dense array of that shape."""
    return _node("at_stored", (x, pattern), shape, x.dtype)


def assign(target: Node, value: Node, pattern: Node | None = None) -> Node:
    """Overwrite the variable `target`, after every read of it. With a `pattern`, the inverse of `at_stored`."""
    inputs = (target, cast(value, target.dtype), *([] if pattern is None else [pattern]))
    return _node("assign", inputs, target.shape, target.dtype)
