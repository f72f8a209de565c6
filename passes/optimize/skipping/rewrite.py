"""Computes values at a subset's positions alone, in the forward and the backward pass, and ends loops after those.

It runs after storage is settled and stops at lookups, so no gradient changes its type or its rows. A position that is
left out counts as an unstored zero does: a NaN there is not spread.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from graphc.passes.ir import algebra, core, costs, dims
from graphc.passes.ir.fallback import SkippedPositions
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.model.rewrites import Applied, simplify
from graphc.passes.optimize.skipping import places
from graphc.passes.optimize.skipping.needs import Needs
from graphc.passes.optimize.skipping.places import PARTLY, SHARED, Place
from graphc.passes.optimize.skipping.subsets import Subset, padded, subsets
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr, Shape

_MOST_SUBSETS = 4  # that are used. Each takes another look at the whole graph


def _spread_from(node: Node) -> Node | None:
    """The packing or the selection whose rows the node puts back in their positions."""
    is_spread = node.op == "reorder" and node.inputs[2].attrs.get("position") == 0
    return node.inputs[2].inputs[0] if is_spread else None


def _unneeded_steps(needs: Needs, order: Sequence[Node]) -> list[Node]:
    """The packings of the loops that run forwards, and whose results are read only inside the subset."""
    packs = {node.attrs["count"]: node for node in order if node.op == "pack" and "shortened" not in node.attrs}
    packs = {n: pack for n, pack in packs.items() if (*pack.inputs[0].shape, pack.attrs["steps"]) == needs.subset.grid}

    def loops_of(x: Node) -> set[Expr]:
        return {size for n in x.shape for size in dims.found_sizes(n)}

    for node in order if packs else ():
        if node.origin.phase == "forward":
            left = set().union(*map(loops_of, node.inputs)) - loops_of(node)
            if node.op == "earlier" and node.attrs["state"].backwards:
                left = loops_of(node)
            elif (pack := _spread_from(node)) and needs.read_at[node] == Place((0,)):
                left = left - {pack.attrs["count"]}
            packs = {n: pack for n, pack in packs.items() if n not in left}
    return list(packs.values())


class _Rewriter:
    def __init__(self, needs: Needs, short: set[Node], packs: Sequence[Node]) -> None:
        self.needs, self.subset, self.grid = needs, needs.subset, needs.subset.grid
        self.chosen, self.packs = short, packs
        self.short: dict[Node, Node] = {}
        self.whole: dict[Node, Node] = {}

    def _inside(self, shape: Shape, place: Place) -> Node:
        """The subset as a mask that broadcasts to that shape."""
        shape = tuple(n if k in place.axes else 1 for k, n in enumerate(shape))
        return self.grid.from_front(padded(self.subset.inside, len(shape) + 2 - len(place.axes)), shape, place)

    def _chosen_between(self, inside: Expr, outside: Expr, operands: Sequence[Node], node: Node, place: Place) -> Node:
        function = expr.select(expr.arg(len(operands), "bool"), inside, outside)
        return core.apply(function, [*operands, self._inside(node.shape, place)], node.shape)

    def _operand(self, x: Node, place: Place, reader: Node) -> Node:
        if place == SHARED:
            return self.whole[x]
        if x in self.short and self.needs.places[x] == place:
            return self.short[x]
        x, place = self.whole[x], self.needs.places[reader] if place == PARTLY else place
        if costs.is_broadcast(x) and sum(x.inputs[0].shape[k] == 1 for k in place.axes) == len(place.axes) - 1:
            small = self._operand_rows(x.inputs[0], place)
            return core.broadcast(small, places.shortened(x.shape, place, self.subset.count))
        return self._operand_rows(x, place)

    def _operand_rows(self, x: Node, place: Place) -> Node:
        return places.from_rows(self.subset.rows(self.grid.to_front(x, place)), x.shape, place)

    def _shorten(self, node: Node) -> Node:
        place, pairs = self.needs.places[node], zip(node.inputs, self.needs.operands[node], strict=True)
        operands = tuple(self._operand(x, at, node) for x, at in pairs)
        if place == SHARED:
            return (
                core.combine("add", operands[0], node.attrs["axes"])
                if node.op == "reduce"
                else node.with_inputs(operands)
            )
        short = self.short[node] = replace(
            node, inputs=operands, shape=places.shortened(node.shape, place, self.subset.count)
        )
        whole = self.grid.from_front(self.subset.spread(places.to_rows(short, place)), node.shape, place)
        outside = self.needs.constants.get((node, place))
        if outside is None or expr.is_const(outside, 0):
            return whole
        return self._chosen_between(expr.arg(0, node.dtype), outside, [whole], node, place)

    def add(self, node: Node) -> None:
        new = node.with_inputs([self.whole[x] for x in node.inputs])
        if node in self.chosen:
            new = self._shorten(node)
        elif node in self.packs:
            lengths = core.elementwise(expr.minimum, new.inputs[0], self.subset.lengths())
            new = replace(node, inputs=(lengths,), attrs={**node.attrs, "shortened": True})
        elif node in self.subset.readers and node.inputs[0] in self.short:
            new = core.reshape(self.short[node.inputs[0]], node.shape)
        elif node in self.needs.simpler:
            place, outside = self.needs.simpler[node]
            read = algebra.arguments(outside)
            if self.packs or any(x in self.short for k, x in enumerate(node.inputs) if k not in read):
                new = self._chosen_between(node.attrs["function"], outside, new.inputs, node, place)
        self.whole[node] = new


def _skipped(subset: Subset, order: Sequence[Node], roots: Sequence[Node], storages: Storages) -> _Rewriter | None:
    needs = Needs(subset, order, roots, storages)
    packs = _unneeded_steps(needs, order)
    outputs = [node for node in order if _spread_from(node) in packs and node.origin.phase == "forward"]
    short = needs.cheapest(order, outputs)
    if not short and not packs:
        return None
    rewriter = _Rewriter(needs, short, packs)
    for node in order:
        with working_for(node.origin):
            rewriter.add(node)
    return rewriter


def _stored_in_part(done: _Rewriter, order: Sequence[Node], roots: Sequence[Node]) -> SkippedPositions:
    """A node of the user's counts if all its work for each position is done inside the subset.

    What chooses the subset is computed everywhere, and a result is stored whole.
    """
    whole = {*ordered([done.subset.inside]), *roots}
    for node in reversed(order):
        if node in whole and node.op in ("reshape", "transpose"):
            whole.update(node.inputs)
    is_short: dict[Origin, bool] = {}
    for node in order:
        if costs.work(node) and not costs.is_broadcast(node) and done.grid.places(node.shape):
            is_short[node.origin] = is_short.get(node.origin, True) and node in done.chosen and node not in whole
    examples, steps = map(expr.hint, done.grid)
    return SkippedPositions(done.subset.origin, (examples, steps), tuple(filter(is_short.get, is_short)))


def skip_positions(
    roots: Iterable[Node],
    storages: Storages,
    applied: list[Applied],
    skipped: list[SkippedPositions],
    used: list[Subset],
) -> dict[Node, Node]:
    new = {root: root for root in roots}
    for _ in range(_MOST_SUBSETS):
        ends = list(new.values())
        order, readers = ordered(ends), defaultdict(list)
        for node in order:
            for x in dict.fromkeys(node.inputs):
                readers[x].append(node)
        tried = (_skipped(subset, order, ends, storages) for subset in subsets(order, readers))
        if (done := next(filter(None, tried), None)) is None:
            break
        used.append(done.subset)
        shortened = (node for node in order if node in done.packs or (node in done.chosen and node.op == "matmul"))
        applied += [Applied("skip_positions", node.origin) for node in shortened]
        skipped += [found] if (found := _stored_in_part(done, order, ends)).nodes else []
        merged = simplify(done.whole[end] for end in ends)
        new = {root: merged[done.whole[end]] for root, end in new.items()}
    return new
