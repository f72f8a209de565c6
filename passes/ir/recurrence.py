"""The core operations from which a loop over time is made, once its steps are laid out as the rows of one array.

The body is then ordinary nodes over all those rows, so it is differentiated, and its storage inferred, like any other.
Only a state needs more: `earlier` reads a value that is made from it, and a `tie` says which. The schedule runs the
nodes on such a cycle step by step. Everything else, such as the inputs' products, runs for all steps at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphc.passes.ir import core, dims, masks
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim, Shape


@dataclass(frozen=True, eq=False)
class State:
    """What an `earlier` node and its tie know each other by."""

    backwards: bool  # the loop takes the steps from the last to the first


class Packing(NamedTuple):
    """The steps of `examples` padded sequences, without the padding."""

    node: Node
    lengths: Node
    steps: masks.Selection

    @property
    def rows(self) -> Dim:
        return self.steps.positions.shape[0]

    def neighbours(self, backwards: bool) -> Node:
        """For each row, the one that the loop takes before it, or -1."""
        return _neighbours(self.node, backwards)

    def ends(self, first: bool) -> tuple[Node, Node]:
        """The row of each example's first or last step, and for each row the example that it so ends. Else -1."""
        examples, steps = self.steps.shape
        if not dims.holds(expr.as_index(steps) > 0):
            return core.full((examples,), -1, "int64"), core.full((self.rows,), -1, "int64")
        at = core.elementwise(lambda n: 0 if first else expr.maximum(n - 1, 0), self.lengths)
        rows = Node("pick", (core.reshape(self.steps.places, self.steps.shape), at), (examples,), "int64")
        length = expr.cast(expr.as_index(steps), "int64")
        owners = core.elementwise(
            lambda other, position: expr.select(other < 0, position // length, -1),
            self.neighbours(not first),
            self.steps.positions,
        )
        return rows, owners


def _neighbours(pack: Node, backwards: bool) -> Node:
    return core.result(pack, 2 + backwards, (pack.attrs["count"],), "int64")


def packing(examples: Dim, steps: Dim, lengths: Node | None) -> Packing:
    """A length that is not between 0 and `steps` is an error. Without any, every sequence is full."""
    n = expr.product((examples, steps))
    count = dims.found("steps", expr.hint(n) // (1 if lengths is None else 2), n)
    checked = core.full((examples,), steps, "int64") if lengths is None else core.checked_ids(lengths, steps + 1)
    node = Node("pack", (checked,), (), "int64", {"count": count, "steps": steps})
    positions, places = (core.result(node, k, (length,), "int64") for k, length in enumerate((count, n)))
    return Packing(node, checked, masks.Selection((examples, steps), positions, places))


def earlier(pack: Node, backwards: bool, shape: Shape, dtype: str) -> Node:
    """Each row of the value that this is tied to, one step earlier in the loop. It is zero at the first step."""
    return Node("earlier", (pack, _neighbours(pack, backwards)), shape, dtype, {"state": State(backwards)})


def tie(state: Node, value: Node) -> Node:
    """Say which value the `earlier` node `state` reads."""
    return Node("tie", (state, value), value.shape, value.dtype)


def after(value: Node, ties: Sequence[Node]) -> Node:
    """A value of the body, for use outside the loop. It keeps the loop's ties in the graph."""
    return Node("after", (value, *ties), value.shape, value.dtype) if ties else value


def reversed_state(state: Node) -> Node:
    """The gradient that the value tied to `state` gets from the next step. It is tied to the gradient of `state`."""
    return earlier(state.inputs[0], not state.attrs["state"].backwards, state.shape, state.dtype)
