"""Reverse-mode differentiation. Gradients are ordinary core nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from graphc.passes.ir import core, recurrence
from graphc.passes.ir.nodes import Node, blaming, ordered, working_for
from graphc.passes.operations import OPERATIONS
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS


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


def _active(order: Sequence[Node], wanted: Collection[Node]) -> set[Node]:
    """The nodes with a gradient that reaches the wanted ones. A loop's state is one if its next value is."""
    active, ties = set(wanted), [node for node in order if node.op == "tie"]
    while True:
        for node in order:
            sources = node.inputs[1:] if node.op == "custom" else node.inputs
            if OPERATIONS[node.op].gradient and node.dtype in FLOATS and not active.isdisjoint(sources):
                active.add(node)
        if not (states := {state for state, value in (tie.inputs for tie in ties) if value in active} - active):
            return active
        active |= states


def gradients(
    heads: Iterable[tuple[Node, Node | None]], wanted: Collection[Node], parameters: Collection[Node]
) -> tuple[dict[Node, Node], list[Node]]:
    """The gradient of every node between the wanted ones and the outputs, and the ties of the loops among those.

    `heads` pairs each output with its gradient, or with None for ones.
    """
    heads = list(heads)
    order = ordered((output for output, _ in heads), lambda n: () if n in wanted else n.inputs)
    active, batched = _active(order, wanted), set[Node]()
    for node in order:
        if node not in parameters and (node.op == "variable" or not batched.isdisjoint(node.inputs)):
            batched.add(node)

    parts: dict[Node, list[Node]] = defaultdict(list)
    for output, head in heads:
        with working_for(replace(output.origin, phase="backward")):
            parts[output].append(core.full(output.shape, 1, output.dtype) if head is None else head)
    found: dict[Node, Node] = {}
    returning: dict[Node, Node] = {}  # for each tie, the gradient that comes back through it from the next step
    for node in reversed(order):
        if node not in active or not parts[node]:
            continue
        for tie in node.inputs[1:] if node.op == "after" else ():
            if tie not in returning and tie.inputs[1] in active:
                with working_for(replace(tie.origin, phase="backward")):
                    returning[tie] = recurrence.reversed_state(tie.inputs[0])
                parts[tie.inputs[1]].append(returning[tie])
        with working_for(replace(parts[node][-1].origin, phase="backward")):
            g = found[node] = core.cast(_total(parts.pop(node)), node.dtype)
        if node in wanted or node.op == "earlier":
            continue
        of_parameters = bool(node.inputs) and node.inputs[0] not in batched
        with working_for(replace(node.origin, phase="backward", of_parameters=of_parameters)), blaming(node.origin):
            needed, rule = [x in active for x in node.inputs], OPERATIONS[node.op].gradient
            assert rule is not None
            for x, part in zip(node.inputs, rule(node, g, needed), strict=True):
                if part is not None and x in active:
                    parts[x].append(part)
    ties = list(returning)
    for tie, state in returning.items():
        with working_for(state.origin):
            ties.append(recurrence.tie(state, found.get(tie.inputs[0]) or core.full(tie.shape, 0, tie.dtype)))
    return found, ties
