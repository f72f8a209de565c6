"""Which values can be computed at a subset's positions alone, and for which of them that pays.

A value can if it is one known number at the other positions, as a masked value's gradient is, or if nothing reads it
there. A sum over the positions can if its terms are zero there.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import networkx as nx

from graphc.passes.ir import algebra, costs
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.optimize.skipping.places import PARTLY, SHARED, Place
from graphc.passes.optimize.skipping.subsets import OneStep, Subset
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr

_SHORT, _WHOLE = "short", "whole"
_TASKS = 4  # that a selection adds


class Needs:
    def __init__(self, subset: Subset, order: Sequence[Node], roots: Collection[Node], storages: Storages) -> None:
        self.subset, self._storages = subset, storages
        self.constants, self.functions = dict(subset.constants), dict(subset.functions)
        self.read_at: dict[Node, Place | None] = dict.fromkeys(roots)  # None for a value that is read whole
        self.places: dict[Node, Place] = {}  # of those that can be short. A sum over the positions has `SHARED`
        self.operands: dict[Node, Sequence[Place]] = {}
        self.simpler: dict[Node, tuple[Place, Expr]] = {}  # the other maps that leave an operand unread outside
        known = {node for node, _ in self.constants}
        for node in order:
            if not known.isdisjoint(node.inputs) and [p for p in subset.grid.places(node.shape) if self._fold(node, p)]:
                known.add(node)
        for node in reversed(order):
            for x, place in zip(node.inputs, self._reads(node), strict=True):
                is_alike = place not in (SHARED, PARTLY) and self.read_at.get(x, place) == place
                self.read_at[x] = place if is_alike else None

    def _fold(self, node: Node, place: Place) -> bool:
        """Note what the node is outside the subset, and say whether that is one number."""
        places = [place] if node.op == "convert" else self.subset.grid.of_operands(node, place)
        if places is None or (node, place) in self.constants:
            return places is not None
        values = [self.constants.get(pair) for pair in zip(node.inputs, places, strict=True)]
        result = values[0] if len(set(values)) == 1 else None
        if node.op == "map":
            given = {expr.arg(k, value.dtype): value for k, value in enumerate(values) if value is not None}
            if not given or any(self._storages[x].layout != "dense" for x in node.inputs):
                return False
            result = self.functions[node, place] = algebra.composed(node.attrs["function"], given)
        elif node.op in ("matmul", "reduce", "pad"):
            is_zero = any(value is not None and expr.is_const(value, 0) for value in values)
            result = expr.const(0, node.dtype) if is_zero and node.attrs.get("combine", "add") == "add" else None
        if result is not None and result.op == "const":
            self.constants[node, place] = result
        return (node, place) in self.constants

    def _is_zero(self, x: Node, place: Place) -> bool:
        return (x, place) in self.constants and expr.is_const(self.constants[x, place], 0)

    def _summed(self, node: Node) -> list[Place] | None:
        """The operands' places, if the node sums over all positions and its terms are zero outside."""
        x = node.inputs[0]
        for place in self.subset.grid.places(x.shape):
            if node.op == "reduce" and node.attrs["combine"] == "add" and set(place.axes) <= set(node.attrs["axes"]):
                if self._is_zero(x, place):
                    return [place]
            elif node.op == "matmul" and place.axes == (x.ndim - 1,):
                other = Place((x.ndim - 2,), place.flipped)
                if self._is_zero(x, place) or self._is_zero(node.inputs[1], other):
                    return [place, other]
        return None

    def _reads(self, node: Node) -> Sequence[Place]:
        """Where the node reads each operand. `SHARED` stands for the whole."""
        grid, whole = self.subset.grid, [SHARED] * len(node.inputs)
        if not node.inputs or any(self._storages[x].layout != "dense" for x in (node, *node.inputs)):
            return whole
        if node in self.subset.readers:
            return [self.subset.readers[node], *whole[1:]]
        allowed = grid.places(node.shape)
        place = self.read_at.get(node) or next((p for p in allowed if (node, p) in self.constants), None)
        if place is not None and (found := grid.of_operands(node, place)) is not None:
            self.places[node], self.operands[node] = place, found
            return found
        if node.op in ("reduce", "matmul") and (found := self._summed(node)):
            self.places[node], self.operands[node] = SHARED, found
            return found
        for place in (p for p in allowed if (node, p) in self.functions):
            read, found = algebra.arguments(self.functions[node, place]), grid.of_operands(node, place) or whole
            self.simpler[node] = place, self.functions[node, place]
            return [SHARED if k in read else at for k, at in enumerate(found)]
        return whole

    def is_unknown_outside(self, node: Node) -> bool:
        return (node, self.places[node]) not in self.constants and self.places[node] != SHARED

    def cheapest(self, order: Sequence[Node], spoilt: Collection[Node]) -> set[Node]:
        """The nodes to make short: a minimum cut between the work that is saved and the values that have to move.

        What reads a value that is unknown outside, or is `spoilt` there, has to be short, or it might make a NaN of it.
        """
        if not spoilt and not any(node.op == "matmul" for node in self.places):
            return set()
        prices: Any = nx.DiGraph()
        prices.add_nodes_from((_SHORT, _WHOLE))
        in_tiles, share = isinstance(self.subset, OneStep), self.subset.share

        def charge(short: Node | str, whole: Node | str, price: float) -> None:
            """For making the first short while the second stays whole."""
            before = prices.get_edge_data(short, whole, {"capacity": 0})["capacity"]
            prices.add_edge(short, whole, capacity=before + (price if price == math.inf else int(price)))

        savings = {node: int(costs.work(node) * (1 - share)) for node in self.places}
        for node, saving in savings.items():
            charge(_SHORT, node, saving)
        for node in order:
            for x, place in zip(node.inputs, self.operands.get(node, [SHARED] * len(node.inputs)), strict=True):
                is_direct = place != SHARED and self.places.get(x) == place
                if place != SHARED and x in spoilt:
                    charge(_SHORT, node, math.inf)
                elif place != SHARED:  # it would be selected from
                    each = costs.OPERATION * share if in_tiles else costs.reading(x)
                    charge(node, x if is_direct else _WHOLE, each * costs.elements(x))
                if self.places.get(x, SHARED) != SHARED and node not in self.subset.readers:  # it would be spread
                    each = costs.OPERATION if in_tiles else costs.MOVE * share
                    is_forced = is_direct and self.is_unknown_outside(x)
                    charge(x, node if is_direct else _WHOLE, math.inf if is_forced else each * costs.elements(x))
        price, (short, _) = nx.minimum_cut(prices, _SHORT, _WHOLE)
        short = short - {_SHORT}
        price += 0 if in_tiles else _TASKS * costs.TASK + _kept_for_backward(short, order)
        return short if spoilt or sum(savings.values()) > price else set()


def _kept_for_backward(short: set[Node], order: Sequence[Node]) -> int:
    """The price of storing what comes before the short nodes, which one tile would take through both passes."""
    before = set(ordered(x for x in short if x.origin.phase == "forward")) - short
    later = (node for node in order if node.origin.phase == "backward" and node not in short)
    kept = {x for node in later for x in node.inputs if x in before and Expr in map(type, x.shape)}
    return sum(costs.MOVE * costs.elements(x) for x in kept if costs.reading(x) == costs.MOVE)
