"""A loop over time as ONNX's `Loop`. Its body stays that of one step, on the whole batch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from graphc.onnx import _arrays as arrays
from graphc.onnx._graph import Body, Graph, Operation, Tensor
from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operations.record import operation
from graphc.passes.operators.all_steps import placeholder
from graphc.passes.operators.axes import along
from graphc.passes.operators.binary import choose
from graphc.passes.operators.looping import Step

operation("scan")  # which only an exported graph holds


def _reversed(x: Node) -> Node:
    return core.slice_axis(x, 0, x.shape[0] - 1, x.shape[0], -1, lookup=False)


def _or_zero(running: Node, x: Node) -> Node:
    wide = core.reshape(running, (*running.shape, *[1] * (x.ndim - running.ndim)))
    return choose(wide, x, core.full((), 0, x.dtype))


def as_scan(
    step: Step, sequences: Sequence[Node], states: Sequence[Node], lengths: Node | None, backwards: bool
) -> tuple[list[Node], list[Node]]:
    """The `looping.layout` of an export. Every example takes every step, and past its length keeps its states."""
    steps, running = sequences[0].shape[0], None
    following = [core.cast(new, state.dtype) for new, state in zip(step.following, states, strict=True)]
    if lengths is not None:
        checked = core.checked_ids(lengths, steps + 1)
        running = core.predicate(lambda t, n: t < n, along(core.iota(steps), 0, 2), checked)
        sequences, now = [*(_or_zero(running, x) for x in sequences), running], placeholder(lengths.shape, "bool")
        following = [choose(along(now, 0, x.ndim), x, old) for x, old in zip(following, step.states, strict=True)]
        step = step._replace(inputs=[*step.inputs, now])
    sequences = list(map(_reversed, sequences)) if backwards else sequences
    groups = sequences, states, step.inputs, step.states, step.outputs, following
    node = Node("scan", tuple(itertools.chain(*groups)), (), "int64", {"groups": tuple(map(len, groups))})
    last = [core.result(node, k, x.shape, x.dtype) for k, x in enumerate(states)]
    outputs = [core.result(node, k, (steps, *x.shape), x.dtype) for k, x in enumerate(step.outputs, len(states))]
    outputs = list(map(_reversed, outputs)) if backwards else outputs
    return [x if running is None else _or_zero(running, x) for x in outputs], last


def scan(g: Graph, node: Node, operands: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The last states and the outputs. The operations that depend on the step move into the loop's own graph."""
    given = iter(operands)
    sequences, states, inputs, current, outputs, following = (
        list(itertools.islice(given, n)) for n in node.attrs["groups"]
    )
    number, going = g.placeholder("int64"), g.placeholder("bool")
    reads = [Operation("Gather", (whole, number), (one,), {}) for whole, one in zip(sequences, inputs, strict=True)]
    returned = [Operation("Identity", (x,), (g.placeholder(x.dtype),), {}) for x in (going, *following, *outputs)]
    operations = [*reads, *g.take_operations_after([*inputs, *current]), *returned]
    body = Body((number, going, *current), operations, tuple(operation.outputs[0] for operation in returned))
    starts = arrays.scalar(g, node.inputs[0].shape[0]), g.constant(True, "bool"), *states
    return g.append("Loop", starts, [x.dtype for x in (*following, *outputs)], {"body": body})
