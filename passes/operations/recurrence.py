"""The operations of `ir/recurrence.py`."""

from __future__ import annotations

from graphc.passes.buffers.builder import Builder
from graphc.passes.buffers.values import Value
from graphc.passes.ir.nodes import Node
from graphc.passes.ir.primitives import Carry
from graphc.passes.ir.storage import read_in_place
from graphc.passes.operations.record import Split, by_element, operation
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, as_index
from graphc.runtime.ir.loops import Routine, Walk
from graphc.runtime.routines import packing

_GROUPS = 16  # that the threads share, if the batch is large enough
_FEWEST_EXAMPLES, MOST_EXAMPLES = 6, 48  # in a group. Each of its steps reads all the weights.


def _pack(builder: Builder, node: Node, lengths: Value) -> tuple[Value | Walk, ...]:
    [examples], steps, rows = lengths.shape, node.attrs["steps"], node.attrs["count"]
    multiples = (as_index(examples) + _GROUPS * _FEWEST_EXAMPLES - 1) // (_GROUPS * _FEWEST_EXAMPLES)
    group = expr.as_dim(expr.minimum(expr.maximum(multiples, 1) * _FEWEST_EXAMPLES, MOST_EXAMPLES))
    most_groups = expr.maximum(as_index(examples) // MOST_EXAMPLES + 1, _GROUPS)
    sizes = {"positions": rows, "places": examples * steps, "before": rows, "after": rows}
    sizes |= {"tiles": most_groups * steps + 1, "groups": most_groups + 1, "order": examples, "counts": steps + 2}
    made = {role: builder.buffer(role, (n,), "int64") for role, n in sizes.items()}
    builder.call(Routine(packing.pack, (lengths.values,), tuple(made.values()), (examples, steps, group), rows))
    walk = Walk(made["groups"], made["tiles"], expr.as_dim((as_index(examples) + group - 1) // group), False)
    return *(Value("dense", b.shape, b) for b in list(made.values())[:4]), walk


def _state_buffer(builder: Builder, node: Node) -> Buffer:
    state = node.attrs["state"]
    return builder.states.setdefault(state, builder.buffer("state", node.shape, node.dtype))


def _earlier(builder: Builder, node: Node, packed: tuple[Walk, ...], neighbours: Value) -> Value:
    source, zero = _state_buffer(builder, node), expr.const(0, node.dtype)

    def element(row: expr.Expr, *rest: expr.Expr) -> expr.Expr:
        other = neighbours.at((row,))
        return expr.branch(other >= 0, source[(as_index(other), *rest)], zero)

    carry = Carry(source, packed[-1]._replace(backwards=node.attrs["state"].backwards))
    return Value("dense", node.shape, builder.compute(node.shape, node.dtype, element, stays_stored=True, carry=carry))


def _tie(builder: Builder, node: Node, state: Value, value: Value) -> Value:
    target = _state_buffer(builder, node.inputs[0])
    builder.fill(target, lambda *i: value.at(i), stays_stored=True)
    return Value("dense", node.shape, target)


def _after(builder: Builder, node: Node, value: Value, *ties: Value) -> Value:
    """A state is read from where the loop keeps it, so that it is stored once."""
    kept = (x for tie, x in zip(node.inputs[1:], ties, strict=True) if tie.inputs[1] is node.inputs[0])
    return next(kept, value)


operation("pack", lower=_pack)
operation("earlier", lower=_earlier, splits=lambda node, _: [Split(0, (None, 0))])
operation("tie", lower=_tie, storage=read_in_place, splits=by_element)
operation(
    "after",
    lower=_after,
    gradient=lambda node, g, _: [g, *[None] * (len(node.inputs) - 1)],
    splits=lambda node, shapes: (Split(k, (k, *[None if k else 0] * (len(shapes) - 1))) for k in range(node.ndim)),
    moves=True,
)
