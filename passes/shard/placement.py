"""Decides where each value of the joined batch's graph lives, and inserts the sums across ranks that this needs.

A value whose shape holds the batch size is split: each rank has the part for its own examples. One that combines
examples is partial: the true value is the sum (or the extreme) of all ranks'. Any other is the same on every rank.
A partial value stays so through linear operations, and is summed when something else reads it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node, transform, working_for
from graphc.passes.storage.fallbacks import converted, record
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr

RANK = expr.size("rank", 0)  # known only at run time, so that all ranks compile the same exchanges
_MOVES = ("reshape", "transpose", "slice", "pad", "take", "segment_sum", "pick", "place")  # linear in their first input


class Joined(NamedTuple):
    """Of one batch size: its sum over all ranks, and over the ranks before this one."""

    total: Expr
    before: Expr


class Sum(NamedTuple):
    """The variable `name` is `part`, combined over all ranks by "add", "min" or "max"."""

    name: str
    part: Node
    combine: str


def _degree(e: Expr, varying: Collection[int]) -> int | None:
    """0 if `e` does not depend on those arguments, 1 if it is linear in them together, and else None."""
    if e.op == "arg":
        return int(e.value in varying)
    degrees = [_degree(a, varying) for a in e.args]
    if None in degrees or not any(degrees):
        return None if None in degrees else 0
    linear = [d == 1 or expr.is_const(a, 0) for a, d in zip(e.args, degrees, strict=True)]
    holds = {
        "add": all(linear),
        "sub": all(linear),
        "mul": degrees.count(1) == 1,
        "div": degrees == [1, 0] and e.dtype in FLOATS,
        "cast": e.dtype in FLOATS,
        "select": degrees[0] == 0 and all(linear[1:]),
    }
    return 1 if holds.get(e.op) else None


class Placement:
    """`sums` collects what the rewritten graph needs from the other ranks."""

    def __init__(self, batch: Iterable[Expr], storages: Storages) -> None:
        self.joined = {
            size: Joined(expr.size("joined", size.value.hint), expr.size("before", size.value.hint)) for size in batch
        }
        self.storages = storages
        self.sums: list[Sum] = []
        self._partial: dict[Node, str] = {}
        self._totals: dict[Node, Node] = {}
        self._piles: set[Node] = set()  # gathered in no fixed order, which only a max or a min may read

    def rewrite(self, roots: Iterable[Node]) -> dict[Node, Node]:
        """Each node's replacement, which has to go through `whole` or `part`."""
        return transform(roots, self._rule)

    def whole(self, x: Node) -> Node:
        """The true value of `x`, or this rank's examples of it."""
        if x in self._piles:
            raise _refused(x, "it joins arrays along the batch")
        if x in self._partial and x not in self._totals:
            with working_for(x.origin):
                self._totals[x] = self._total(x, self._partial[x])
        return self._totals.get(x, x)

    def part(self, x: Node) -> Node:
        """A value whose sum over the ranks is `x`. What all ranks know, such as a regulariser, counts once."""
        if self._partial.get(x) == "add":
            return x
        x = self.whole(x)
        with working_for(x.origin):
            own = core.elementwise(lambda v: expr.select(expr.equal(RANK, 0), v, 0), x, pattern_of=0)
        return self.summand(own)

    def summand(self, x: Node) -> Node:
        """Declare that the true value of `x` is the sum of all ranks'."""
        self._partial[x] = "add"
        return x

    def _total(self, x: Node, combine: str) -> Node:
        storage = self.storages[x]
        if storage.layout == "dense":
            self.sums.append(Sum(f"<sum {len(self.sums)}>", x, combine))
            return core.variable(self.sums[-1].name, x.shape, x.dtype, weak=x.weak)
        # A lazy update depends on which rows are stored, so the ranks sum the pattern as well as the values.
        why = "it is summed over the ranks, which keep a copy each"
        reported = record(x.origin, x, f"a {storage.stype} gradient", ([storage.stype], "default"), why, "replicated")
        values = self._total(converted(x, "default", reported), combine)
        counts = self._total(converted(core.stored(x), "default", None), "add")
        flipped = storage.layout in ("cols", "csc")
        stype = "row_sparse" if storage.layout in ("rows", "cols") else "csr"
        pattern = core.cast_storage(core.transpose(counts) if flipped else counts, stype)
        return core.elementwise(lambda _, v: v, core.transpose(pattern) if flipped else pattern, values, pattern_of=0)

    def _varies(self, n: object) -> bool:
        return isinstance(n, Expr) and not self.joined.keys().isdisjoint(expr.walk(n))

    def _axis(self, x: Node) -> int | None:
        """The axis along which `x` is split."""
        axes = [k for k, n in enumerate(x.shape) if self._varies(n)]
        if len(axes) > 1:
            raise _refused(x, "it pairs each example with the others")
        return axes[0] if axes else None

    def _of_all(self, n: Dim, field: str) -> Expr:
        return expr.substitute(expr.as_index(n), {size: getattr(j, field) for size, j in self.joined.items()})

    def _rule(self, node: Node) -> Node:
        axis = self._axis(node)
        if node.op == "concat" and node.attrs["axis"] == axis:
            node = node.with_inputs([x if x in self._piles else self.whole(x) for x in node.inputs])
            self._piles.add(node)
            return node
        if axis is not None:
            terms = expr.terms(expr.as_index(node.shape[axis]))
            if any(len(term) != 1 or term[0] not in self.joined for term in terms) or len(terms) > 1:
                raise _refused(node, "it regroups or slices the examples of the batch")
        self._refuse_moves(node, axis)
        if node.op in ("uniform", "iota") and axis is not None:  # both are functions of the joined position
            length = node.shape[axis]
            shape = (*node.shape[:axis], self._of_all(length, "total"), *node.shape[axis + 1 :])
            return core.slice_axis(replace(node, shape=shape), axis, self._of_all(length, "before"), length, 1, False)
        if node.op == "map" and self._varies(function := node.attrs["function"]):
            function = expr.substitute(function, {size: j.total for size, j in self.joined.items()})
            node = replace(node, attrs={**node.attrs, "function": function})
        if axis is None and any(self._axis(x) is not None for x in node.inputs):
            return self._across_batch(node)
        if axis is None and any(x in self._partial for x in node.inputs) and (kept := self._linear(node)):
            return self.summand(kept)
        return node.with_inputs([self.whole(x) for x in node.inputs])

    def _refuse_moves(self, node: Node, axis: int | None) -> None:
        if node.op == "ids" and self._varies(node.attrs["length"]):
            raise _refused(node, "it looks up examples by their place in the batch")
        in_order = node.op in ("prefix_sums", "top_positions", "take_along", "first_above")
        along = in_order and self._axis(node.inputs[0]) == node.inputs[0].ndim - 1
        ranks_examples = node.op == "top_of_product" and self._axis(node.inputs[1]) is not None
        if along or ranks_examples or (node.attrs.get("stored") and self._axis(node.inputs[0]) in node.attrs["axes"]):
            raise _refused(node, "it runs along the batch")
        if node.op in ("slice", "pad"):
            lengths = (x.shape[node.attrs["axis"]] for x in (node, node.inputs[0]))
            if any(map(self._varies, (node.attrs["start"], *lengths))):
                raise _refused(node, "it slices the batch")
        if node.op == "reshape" and axis is not None:
            [x] = node.inputs
            if expr.product(x.shape[: self._axis(x)]) != expr.product(node.shape[:axis]):
                raise _refused(node, "it regroups the examples of the batch")

    def _across_batch(self, node: Node) -> Node:
        """A reduction over the batch, a product that sums over it, or a scatter of its rows."""
        combine = node.attrs.get("combine", "add")
        if node.op not in ("reduce", "matmul", "segment_sum"):
            raise _refused(node, "it mixes the examples of the batch")
        node = node.with_inputs([x if x in self._piles and combine != "add" else self.whole(x) for x in node.inputs])
        self._partial[node] = combine
        return node

    def _linear(self, node: Node) -> Node | None:
        """`node` as a summand, if it is linear in the summands among its inputs."""
        summands = [k for k, x in enumerate(node.inputs) if self._partial.get(x) == "add"]
        if node.op == "map":
            function, pattern_of = node.attrs["function"], node.attrs["pattern_of"]
            adds = function.op == "add" and all(a.op == "arg" for a in function.args) and pattern_of is None
            if adds and summands and all(x.shape == node.shape for x in node.inputs):
                return node.with_inputs([self.part(x) for x in node.inputs])
            # A dense value that is broadcast is smaller to sum before than after.
            late = (x.shape == node.shape or self.storages[x].layout != "dense" for x in node.inputs)
            summands = [k for k, is_late in enumerate(late) if is_late and k in summands]
            linear = _degree(function, summands) == 1
        elif node.op == "concat":
            return node.with_inputs([self.part(x) for x in node.inputs]) if summands else None
        elif node.op == "matmul":
            summands, linear = summands[:1], bool(summands)
        else:
            dense = node.op == "convert" and (node.attrs["stype"] == "default" or "whole" in node.attrs)
            linear = summands[:1] == [0] and (node.op in _MOVES or dense or node.attrs.get("combine") == "add")
            summands = [0]
        if not linear:
            return None
        return node.with_inputs([x if k in summands else self.whole(x) for k, x in enumerate(node.inputs)])


def _refused(node: Node, why: str) -> UnsupportedError:
    origin = node.origin
    return UnsupportedError(
        f"{origin.name} ({origin.op} at {origin.location}) cannot run with comm=: {why}, and each rank holds only its "
        f"own examples. Sums, means and extremes over the batch do work."
    )
