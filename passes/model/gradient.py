"""Reverse-mode differentiation. Gradients are ordinary core nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from graphc.passes.ir import algebra, core
from graphc.passes.ir.nodes import Node, blaming, ordered, working_for
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr

Gradients = Sequence[Node | None]


def _linear(function: Expr, g: Node, others: Sequence[Node], like: Node) -> Node:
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


def _map(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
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
            wide = _linear(expr.cast(parts[k], x.dtype), g, [*node.inputs, node], node)
            spread = [axis for axis, length in enumerate(x.shape) if length == 1]
            gradients[k] = core.reduce("add", wide, spread, keepdims=True)
    return gradients


def _reduce(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    [x] = node.inputs
    if node.attrs["combine"] == "add":
        return [_linear(expr.arg(0, g.dtype), g, [], x)]
    chosen = expr.equal(expr.arg(0, x.dtype), expr.arg(1, x.dtype))
    return [_linear(expr.select(chosen, expr.arg(2, g.dtype), 0), g, [x, node], x)]


def _swapped(x: Node) -> Node:
    return core.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _matmul(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    """The gradient of a transposed factor is computed as a transpose, so that the two cancel."""
    a, b = node.inputs
    turned_a, turned_b = (x.op == "transpose" and x.attrs["axes"][-1] != x.ndim - 1 for x in node.inputs)
    return [
        _swapped(core.matmul(b, _swapped(g), 1)) if turned_a else core.matmul(g, _swapped(b), 0),
        _swapped(core.matmul(_swapped(g), a, 0)) if turned_b else core.matmul(_swapped(a), g, 1),
    ]


def _concat(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis, start, gradients = node.attrs["axis"], expr.as_dim(0), []
    for part in node.inputs:
        gradients.append(core.slice_axis(g, axis, start, part.shape[axis], lookup=False))
        start = start + part.shape[axis]
    return gradients


def _slice(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis, start, step, lookup = (node.attrs[key] for key in ("axis", "start", "step", "lookup"))
    return [core.pad(g, axis, start, node.inputs[0].shape[axis], step, lookup)]


def _pad(node: Node, g: Node, needed: Sequence[bool]) -> Gradients:
    axis = node.attrs["axis"]
    return [core.slice_axis(g, axis, node.attrs["start"], node.inputs[0].shape[axis], node.attrs["step"], False)]


_RULES: dict[str, Callable[[Node, Node, Sequence[bool]], Gradients]] = {
    "map": _map,
    "reduce": _reduce,
    "concat": _concat,
    "slice": _slice,
    "pad": _pad,
    "reshape": lambda n, g, _: [core.reshape(g, n.inputs[0].shape)],
    "transpose": lambda n, g, _: [core.transpose(g, [n.attrs["axes"].index(k) for k in range(n.ndim)])],
    "take": lambda n, g, _: [core.segment_sum(g, n.inputs[1], n.inputs[0].shape[0]), None],
    "segment_sum": lambda n, g, _: [core.take(g, n.inputs[1]), None],
    "pick": lambda n, g, _: [core.place(g, n.inputs[1], n.inputs[0].shape[-1]), None],
    "place": lambda n, g, _: [core.pick(g, n.inputs[1]), None],
    "matmul": _matmul,
    "convert": lambda n, g, _: [g],
    "refuse": lambda n, g, _: [g],
    "custom": lambda n, g, _: [None, *n.attrs["gradient"](g)],
}


def _joined(parts: list[Node]) -> list[Node]:
    """The parts, with gradients of neighbouring slices concatenated, so that a split costs its input once."""
    pads = [p for p in parts if p.op == "pad" and p.attrs["step"] == 1 and not p.attrs["lookup"]]
    runs: list[list[Node]] = []
    ends: dict[tuple, list[Node]] = {}
    for pad in sorted(pads, key=lambda p: expr.hint(p.attrs["start"])):
        axis, start = pad.attrs["axis"], pad.attrs["start"]
        run = ends.pop((axis, start), None)
        if run is None:
            runs.append(run := [])
        run.append(pad)
        ends[axis, expr.as_dim(start + pad.inputs[0].shape[axis])] = run
    joined = []
    for run in runs:
        first, axis = run[0], run[0].attrs["axis"]
        whole = core.concat([pad.inputs[0] for pad in run], axis)
        covers = whole.shape == first.shape
        joined.append(whole if covers else core.pad(whole, axis, first.attrs["start"], first.shape[axis], 1, False))
    moved = set(pads)
    return [*(p for p in parts if p not in moved), *joined]


def _total(parts: list[Node]) -> Node:
    parts = _joined(parts) if len(parts) > 1 else parts
    while len(parts) > 1:
        parts = [core.add(*parts[k : k + 2]) if k + 1 < len(parts) else parts[k] for k in range(0, len(parts), 2)]
    return parts[0]


def gradients(
    heads: Iterable[tuple[Node, Node | None]], wanted: Collection[Node], parameters: Collection[Node]
) -> dict[Node, Node]:
    """The gradient of every node between the wanted ones and the outputs.

    `heads` pairs each output with its gradient, or with None for ones.
    """
    heads = list(heads)
    order = ordered((output for output, _ in heads), lambda n: () if n in wanted else n.inputs)
    active, batched = set(wanted), set[Node]()
    for node in order:
        sources = node.inputs[1:] if node.op == "custom" else node.inputs
        if node.op in _RULES and node.dtype in FLOATS and not active.isdisjoint(sources):
            active.add(node)
        if node not in parameters and (node.op == "variable" or not batched.isdisjoint(node.inputs)):
            batched.add(node)

    parts: dict[Node, list[Node]] = defaultdict(list)
    for output, head in heads:
        with working_for(replace(output.origin, phase="backward")):
            parts[output].append(core.full(output.shape, 1, output.dtype) if head is None else head)
    found = {}
    for node in reversed(order):
        if node not in active or not parts[node]:
            continue
        with working_for(replace(parts[node][-1].origin, phase="backward")):
            g = found[node] = core.cast(_total(parts.pop(node)), node.dtype)
        if node in wanted:
            continue
        of_parameters = bool(node.inputs) and node.inputs[0] not in batched
        with working_for(replace(node.origin, phase="backward", of_parameters=of_parameters)), blaming(node.origin):
            needed = [x in active for x in node.inputs]
            for x, part in zip(node.inputs, _RULES[node.op](node, g, needed), strict=True):
                if part is not None and x in active:
                    parts[x].append(part)
    return found
