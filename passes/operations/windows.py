"""The operations of `ir/windows.py`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.patterns import Pattern
from graphc.passes.buffers.values import Index, Value
from graphc.passes.ir import windows
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.windows import Window
from graphc.passes.operations.record import Split, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Expr, Shape, as_index


def _windows(builder: Builder, node: Node, x: Value) -> Value:
    along, padding = node.attrs["along"], expr.const(node.attrs["padding"], node.dtype)

    def element(example: Expr, *rest: Expr) -> Expr:
        places = [
            i * w.stride + k * w.dilation - w.before for w, i, k in zip(along, rest, rest[len(along) :], strict=False)
        ]
        value = x.at((example, *places, rest[-1]))
        for w, place, length in zip(along, places, x.shape[1:], strict=False):
            value = value if w.after == 0 else expr.branch(place < length, value, padding)
            value = value if w.before == 0 else expr.branch(place >= 0, value, padding)
        return value

    return Value(
        "dense", node.shape, builder.compute(node.shape, node.dtype, element, stays_stored=bool(node.attrs["use"]))
    )


def _over_places(w: Window, count: Dim, length: Dim, i: Expr, term: Callable[[Expr, Expr], Expr]) -> Expr:
    """The sum of `term(window, place in it)` over the windows that hold element `i`."""
    at = i + w.before
    if w == Window(length):
        return term(as_index(0), i)
    if w == Window(1):
        return term(i, as_index(0))
    if w.dilation == 1:
        j = expr.var(count, "window")
        first = expr.maximum(at - w.size + w.stride, 0) // w.stride
        stop = expr.maximum(expr.minimum(at // w.stride + 1, count), first)
        return expr.reduce("add", j, first, stop, term(j, at - j * w.stride))
    k = expr.var(w.size, "place")
    start = at - k * w.dilation
    j = expr.maximum(start, 0) // w.stride
    value = term(j, k)
    return expr.reduce("add", k, 0, w.size, expr.branch(expr.equal(j * w.stride, start) & (j < count), value, 0))


def _overlapped_element(node: Node, operands: Sequence[Value], index: Index, pattern: Pattern | None) -> Expr:
    [g], along = operands, node.attrs["along"]

    def total(found: Index, places: Index) -> Expr:
        if (k := len(found)) == len(along):
            return g.at((index[0], *found, *places, index[-1]))
        lengths = g.shape[k + 1], node.shape[k + 1]
        return _over_places(along[k], *lengths, index[k + 1], lambda j, place: total((*found, j), (*places, place)))

    return total((), ())


def _examples_and_channels(node: Node, shapes: Sequence[Shape]) -> Iterator[Split]:
    yield from (Split(0, (0,)), Split(node.ndim - 1, (len(shapes[0]) - 1,)))


operation(
    "windows",
    lower=_windows,
    gradient=lambda node, g, _: [windows.overlapped(g, node.attrs["along"], node.inputs[0].shape)],
    splits=_examples_and_channels,
)
operation("overlapped", element=_overlapped_element, splits=_examples_and_channels, linear=True)
