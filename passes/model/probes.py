"""Questions that only a batch can answer. A small program answers each, and the engine then chooses the step's program.

`REPEATS`: do its ids repeat so often that the layers over large tables are cheaper once for each distinct id?
`FULL`: do all its masks hold everywhere, so that selecting positions would only add work?
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from graphc.passes.ir import core, costs, dims
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.runtime.ir import expr

REPEATS, FULL = "repeats", "full"
ANSWER = "answer"  # a probe's one result, which is positive for yes

_FEWEST_DISTINCT = 0.1  # the share of a batch's ids, at best
_LEAST_WORK = 20  # times the price of counting, so that a batch with no repeats loses little
_SMALLEST = 4  # a batch that is so many times smaller than the planned one is not worth asking about
_CHEAP = ("ids", "refuse", "map", "reduce", "custom", "reshape", "transpose", "slice", "concat", "take")


class Layer(NamedTuple):
    """A product of the rows that `ids` name with a matrix of `width` by `units`."""

    ids: Node
    height: expr.Dim
    width: int
    units: int
    origin: Origin

    def saving(self, count: float | expr.Expr, distinct: float | expr.Expr) -> float | expr.Expr:
        """Each id then reads a row of the product, and each distinct one stores such a row and its gradient."""
        return self.units * (count * (self.width - costs.GATHER) - distinct * (self.width + 2 * costs.MOVE))

    def may_pay(self) -> bool:
        """The ids have to follow cheaply from the inputs."""
        if self.saving(1, _FEWEST_DISTINCT) <= 0 or self.width * self.units < _LEAST_WORK * costs.SORT:
            return False
        return not dims.found_sizes(self.height) and _follows_from_inputs(self.ids)


def _is_cheap(node: Node) -> bool:
    if node.op == "variable":
        is_weight = node.dtype in expr.FLOATS and expr.Expr not in map(type, node.shape)
        return node.attrs["layout"] == "dense" and "keyed" not in node.attrs and not is_weight
    return (node.op in _CHEAP or not node.inputs) and not any(map(dims.found_sizes, node.shape))


def _follows_from_inputs(x: Node) -> bool:
    return all(map(_is_cheap, ordered([x])))


def _guard_size(x: Node) -> None:
    count = expr.product(x.shape)
    dims.holds(count * _SMALLEST >= expr.hint(count))


def _saving(layer: Layer) -> Node:
    with working_for(layer.origin):
        named = core.segment_sum(core.full(layer.ids.shape, 1, "float64"), layer.ids, layer.height)
        count = core.full((), expr.product(layer.ids.shape), "float64")
        return core.elementwise(layer.saving, count, core.reduce("add", core.stored(named), [0]))


def repeats(layers: Sequence[Layer]) -> Node | None:
    """What the batch's repeats save in all the layers together, if that is worth asking."""
    if sum(costs.elements(x.ids) * x.width * x.units for x in layers) <= _LEAST_WORK * costs.TASK:
        return None
    _guard_size(layers[0].ids)
    with working_for(layers[0].origin):
        return functools.reduce(core.add, map(_saving, layers))


def full(masks: Sequence[Node]) -> Node | None:
    """One position that is left out is enough for a no, so what a NaN under a mask does never depends on the batch."""
    if not masks or not all(map(_follows_from_inputs, masks)):
        return None
    _guard_size(masks[0])
    with working_for(masks[0].origin):
        least = (core.reshape(core.combine("min", core.cast(mask, "int64"), [0, 1]), ()) for mask in masks)
        return functools.reduce(core.multiply, least)
