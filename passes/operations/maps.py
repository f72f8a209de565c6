"""The operations that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from graphc.passes.buffers.patterns import TRUE, Listing, Pattern, RowMask
from graphc.passes.buffers.supports import Supports
from graphc.passes.buffers.values import Index, Value, broadcast_index, merged, only_where
from graphc.passes.ir import algebra, core
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.storage import (
    SPARSE_AXES,
    Storage,
    densifying,
    kept,
    like,
    sparse_operands,
    united,
)
from graphc.passes.operations.record import Gradients, by_element, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, as_index


def linear(function: Expr, g: Node, others: Sequence[Node], like: Node) -> Node:
    """A function of `others` and, last, `g`, in which it is linear: so it is stored wherever `g` is."""
    operands, known = [*others, g], algebra.arguments(function)
    used = sorted({*known, len(others)})
    renamed = expr.substitute(
        function, {known[k]: expr.arg(j, known[k].dtype) for j, k in enumerate(used) if k in known}
    )
    shape = core.broadcast_shape(like.shape, *(operands[k].shape for k in used))
    if renamed.op == "arg" and operands[used[renamed.value]].shape == shape:
        return operands[used[renamed.value]]
    return core.apply(renamed, [operands[k] for k in used], shape, pattern_of=len(used) - 1)


def _map_storage(node: Node, operands: Sequence[Storage]) -> Storage:
    function, pattern_of, sparse = node.attrs["function"], node.attrs["pattern_of"], sparse_operands(operands)
    # An operand that is broadcast along an axis on which it is sparse has no pattern to give.
    spread = [{a for a, n in enumerate(x.shape) if n == 1 != node.shape[a]} for x in node.inputs]
    able = [k for k in sparse if spread[k].isdisjoint(SPARSE_AXES[operands[k].layout])]
    if pattern_of in able:
        return like(operands, pattern_of, "it is computed only where its input is stored")
    zeroing = [k for k in able if algebra.vanishes(function, [k])]
    if zeroing:
        first = min(zeroing, key=lambda k: len(SPARSE_AXES[operands[k].layout]) == 1)
        members = (first, *(k for k in zeroing if k != first))
        return replace(like(operands, first, "it is zero wherever its input is"), causes=members, joins="intersection")
    needed = [k for k in able if not algebra.vanishes(function, [j for j in able if j != k])]
    for together in (needed, able):
        if together and algebra.vanishes(function, together):
            return united(operands, together, "it is zero wherever all its sparse inputs are")
    whole = tuple(k for k in range(len(operands)) if k not in sparse and not spread[k])
    if whole:
        return Storage("dense", "a sparse value is combined with a dense one of the same shape", whole)
    if not able:
        why = "broadcasting repeats a sparse value along the axis on which it is sparse"
        return densifying(operands, why, "convert")
    known = algebra.arguments(function)
    at_zero = algebra.with_zeros(function, (known[k] for k in able if k in known))
    if at_zero.op == "const":
        return densifying(operands, f"it turns every zero into {at_zero.value:g}", "stored_values")
    return densifying(operands, "it spreads a broadcast operand over every zero", "stored_values")


def _map_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    function = node.attrs["function"]
    known = algebra.arguments(function)
    value = expr.substitute(
        function, {a: operands[k].at(broadcast_index(index, operands[k])) for k, a in known.items()}
    )
    # An unstored zero gives zero even against a NaN. With one operand alone, the arithmetic sees to that.
    for k, x in enumerate(operands):
        leads = k == node.attrs["pattern_of"] and x.pattern is pattern
        zeroing = x.pattern is not None and algebra.vanishes(function, [k])
        exact = len(operands) == 1 and expr.is_const(
            expr.substitute(function, {a: expr.const(0, a.dtype) for a in known.values()}), 0
        )
        if x.pattern is not None and (leads or zeroing) and not exact:
            value = only_where(x.has(broadcast_index(index, x)), value)
    return value


def _map_pattern(supports: Supports, node: Node, storage: Storage, operands: Sequence[Value]) -> Pattern:
    members = [operands[k] for k in storage.causes]
    if storage.joins == "union":
        return supports.union(storage.layout, node.shape, members)
    axes = SPARSE_AXES[storage.layout]
    members = list({(x.pattern, x.layout): x for x in members if set(x.axes) <= set(axes)}.values())
    if len(members) == 1:
        return members[0].stored

    def in_all(coordinates: Sequence[Expr]) -> Expr:
        index = merged(axes, coordinates, [as_index(0)] * (node.ndim - len(axes)))
        return functools.reduce(lambda a, x: a & x.has(broadcast_index(index, x)), members, TRUE)

    listed = [x.stored for x in members if x.layout == storage.layout and not isinstance(x.pattern, RowMask)]
    if not listed:
        return RowMask(supports.builder, node.shape[axes[0]], lambda row: in_all([row]))
    listing = Listing(listed[0].count, listed[0].coordinates, lambda j: in_all(listed[0].coordinates(j)))
    return supports.build(storage.layout, node.shape, [listing], canonical=True)


def _map_gradient(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    function, pattern_of, custom = node.attrs["function"], node.attrs["pattern_of"], node.attrs["gradient"]
    if pattern_of is not None:  # the result is zero outside that operand's pattern, whatever the function
        g = core.elementwise(lambda mask, g: expr.select(mask, g, 0), core.stored(node.inputs[pattern_of]), g)
    n = len(node.inputs)
    result, seed = expr.arg(n, node.dtype), expr.cast(expr.arg(n + 1, g.dtype), node.dtype)
    if custom is None:
        parts = algebra.derivatives(function, seed)
        if function.op == "call":
            parts = {k: expr.substitute(part, {function: result}) for k, part in parts.items()}
    else:
        given = custom(seed, *(expr.cast(expr.arg(k, x.dtype), node.dtype) for k, x in enumerate(node.inputs)), result)
        parts = {k: p for k, p in enumerate(given if isinstance(given, tuple | list) else [given]) if p is not None}
    gradients: list[Node | None] = [None] * n
    for k, x in enumerate(node.inputs):
        if needed[k] and k in parts:
            wide = linear(expr.cast(parts[k], x.dtype), g, [*node.inputs, node], node)
            spread = [axis for axis, length in enumerate(x.shape) if length == 1]
            gradients[k] = core.reduce("add", wide, spread, keepdims=True)
    return gradients


def _hashed_in_32_bits(position: Expr, key: Expr) -> Expr:
    """Three rounds of multiplying and shifting, in lanes of the result's own width. The key enters twice."""
    z = expr.cast(position, "int32") + expr.cast(key, "int32")
    for factor, shift, other in (
        (0x21F0AAAD, 16, 0),
        (0x735A2D97, 15, expr.cast(key >> 32, "int32")),
        (0x2C1B3C6D, 15, 0),
    ):
        z = (z ^ (z >> shift & (1 << 32 - shift) - 1)) * factor
        z = z + other if isinstance(other, Expr) else z
    return expr.cast(z >> 8 & 0xFFFFFF, "float32") * 2.0**-24


def _uniform_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    """SplitMix64's output function, on a counter that starts from the seed and the stream."""

    def mixed(z: Expr) -> Expr:
        z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
        z = (z ^ (z >> 27)) * 0x94D049BB133111EB
        return z ^ (z >> 31)

    start = mixed(expr.cast(operands[0].at((as_index(0),)), "uint64") + node.attrs["stream"])
    if node.attrs["quick"]:
        return _hashed_in_32_bits(expr.offset(node.shape, index), start)
    bits = mixed(start + expr.cast(expr.offset(node.shape, index), "uint64") * 0x9E3779B97F4A7C15)
    kept, carrier = (24, "int32") if node.dtype == "float32" else (53, "int64")
    return expr.cast(expr.cast(bits >> (64 - kept), carrier), node.dtype) * 2.0**-kept


operation(
    "map", element=_map_element, storage=_map_storage, pattern=_map_pattern, gradient=_map_gradient, splits=by_element
)
operation("uniform", element=_uniform_element)
operation("iota", element=lambda node, operands, index, _: index[0])
operation(
    "stored",
    element=lambda node, operands, index, _: operands[0].has(index),
    storage=kept("it marks the stored values"),
    splits=by_element,
)
operation(  # a value with a gradient rule of its own, which is gone by the time of lowering
    "custom",
    storage=lambda node, operands: replace(operands[0], causes=(0,), densifies=()),
    gradient=lambda node, g, _: [None, *node.attrs["gradient"](g)],
    moves=True,
)
