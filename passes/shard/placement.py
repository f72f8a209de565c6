"""Decides where each value of the joined batch's graph lives, and inserts the sums across ranks that this needs.

A value whose shape holds the batch size is split: each rank has the part for its own examples. One that combines
examples is partial: the true value is the sum (or the extreme) of all ranks'. Any other is the same on every rank.
A partial value stays so through linear operations, and is summed when something else reads it.

An operation that pairs or moves examples runs along one of its batch axes, if it can, and gathers the operands that
it needs whole. Any other batch axis of its result has the joined length.

A selection from the batch, or its sequences' steps, are each rank's own rows. No rank knows how many the others have,
so those rows can be summed over, and not gathered.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import core, dims
from graphc.passes.ir.keyed import KEYS
from graphc.passes.ir.nodes import Node, transform, working_for
from graphc.passes.operations import OPERATIONS
from graphc.passes.operations.record import Split, splits
from graphc.passes.storage.fallbacks import converted, record
from graphc.passes.storage.inference import Storages
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, Shape

RANK = expr.size("rank", 0)  # known only at run time, so that all ranks compile the same exchanges

_OF_SELECTIONS = ("nonzero", "pack", "result", "reorder", "earlier", "tie", "after")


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
        self._lengths = {j.total: size for size, j in self.joined.items()}
        self._gathered: dict[Node, Node] = {}
        # Arrays joined along the batch as each rank has them, which is enough for a max or a min. Any other reader
        # needs the joined order, which is made when it is first asked for.
        self._piles: dict[Node, Node | None] = {}

    def rewrite(self, roots: Iterable[Node]) -> dict[Node, Node]:
        """Each node's replacement, which has to go through `whole` or `part`."""
        return transform(roots, self._rule)

    def whole(self, x: Node) -> Node:
        """The true value of `x`, or this rank's examples of it."""
        if x in self._piles:
            with working_for(x.origin):
                ordered = self._piles[x] = self._piles[x] or self._on_joined(x)
            return ordered
        if x in self._partial and x not in self._totals:
            with working_for(x.origin):
                self._totals[x] = self._total(x, self._partial[x])
        return self._totals.get(x, x)

    def output(self, x: Node) -> Node:
        """As `whole`, but split along its first batch axis if it has several."""
        x = self.whole(x)
        with working_for(x.origin):
            return self._split(x, self._first_axis(x.shape)) if self._spans(x) else x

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
        stypes, spanned = ([storage.stype], "default"), [self._varies(self._local(n)) for n in x.shape if n != 1]
        if not any(spanned):
            why = "it is summed over the ranks, which keep a copy each"
            reported = record(x.origin, x, f"a {storage.stype} gradient", stypes, why, "replicated")
        elif all(spanned) or storage.born_sparse:  # it is no larger than dense values of the batch
            reported = None
        else:
            why = "it pairs or moves the examples of a sparse value, which the ranks gather as a dense one"
            reported = record(x.origin, x, f"a {storage.stype} batch", stypes, why, "convert")
        values = self._total(converted(x, "default", reported), combine)
        counts = self._total(converted(core.stored(x), "default", None), "add")
        flipped = storage.layout in ("cols", "csc")
        stype = "row_sparse" if storage.layout in ("rows", "cols") else "csr"
        pattern = core.cast_storage(core.transpose(counts) if flipped else counts, stype)
        return core.elementwise(lambda _, v: v, core.transpose(pattern) if flipped else pattern, values, pattern_of=0)

    def _varies(self, n: object) -> bool:
        return isinstance(n, Expr) and (not self.joined.keys().isdisjoint(expr.walk(n)) or bool(self._selected(n)))

    def _selected(self, n: Dim) -> set[Expr]:
        """The sizes in `n` that each rank finds for its own examples."""
        return {size for size in dims.found_sizes(n) if self._varies(size.value.bound)}

    def _axis(self, x: Node) -> int | None:
        """The axis along which `x` is split."""
        return next((k for k, n in enumerate(x.shape) if self._varies(n)), None)

    def _spans(self, x: Node) -> bool:
        """Whether `x` has an axis of the joined length."""
        return any(self._local(n) != n for n in x.shape)

    def _of_all(self, n: Dim, field: str = "total") -> Dim:
        new = {size: getattr(j, field) for size, j in self.joined.items()}
        return expr.substitute(n, new) if isinstance(n, Expr) else n

    def _local(self, n: Dim) -> Dim:
        return expr.substitute(n, self._lengths) if isinstance(n, Expr) else n

    def _joined_shape(self, x: Node) -> Shape:
        return tuple(map(self._of_all, x.shape))

    def _divides(self, n: Dim) -> bool:
        """Whether a length is the same multiple of each example, so that every rank has a part of it."""
        terms = list(expr.terms(expr.as_index(self._local(n))))
        return len(terms) == 1 and len(terms[0]) == 1 and self._varies(terms[0][0]) and terms[0][0].op == "size"

    def _first_axis(self, shape: Shape) -> int | None:
        return next((k for k, n in enumerate(shape) if self._divides(n)), None)

    def _rule(self, node: Node) -> Node:
        if (own := self._of_own_rows(node)) is not None:
            return own
        axis = self._axis(node)
        alone = sum(map(self._varies, node.shape)) < 2 and not any(map(self._spans, node.inputs))
        if alone and node.op == "concat" and node.attrs["axis"] == axis:
            node = node.with_inputs([x if x in self._piles else self.whole(x) for x in node.inputs])
            self._piles[node] = None
            return node
        if node.inputs[:1] and node.inputs[0] in self._piles and axis is None and _is_extreme(node):
            self._partial[node] = node.attrs["combine"]
            return node
        node = node.with_inputs([self.whole(x) if x in self._piles else x for x in node.inputs])
        if not alone or any(map(self._spans, node.inputs)) or self._moves_examples(node, axis):
            return self._on_joined(node)
        if node.op == "map" and self._varies(function := node.attrs["function"]):
            node = replace(node, attrs={**node.attrs, "function": self._of_all(function)})
        if axis is None and any(self._axis(x) is not None for x in node.inputs):
            node = node.with_inputs([self.whole(x) for x in node.inputs])
            self._partial[node] = node.attrs.get("combine", "add")
            return node
        if axis is None and any(x in self._partial for x in node.inputs) and (kept := self._linear(node)):
            return self.summand(kept)
        return node.with_inputs([self.whole(x) for x in node.inputs])

    def _of_own_rows(self, node: Node) -> Node | None:
        """A node that each rank computes from its own selected rows, though it would seem to move examples."""
        if node.op == "map" and (sizes := sorted(self._selected(node.attrs["function"]), key=lambda e: e.serial)):
            totals = [self.whole(self.summand(core.full((), size, "int64"))) for size in sizes]
            names = {size: expr.as_index(expr.arg(k, "int64")) for k, size in enumerate(sizes, len(node.inputs))}
            counts = (core.reshape(total, [1] * node.ndim) for total in totals)
            function = expr.substitute(node.attrs["function"], names)
            return self._rule(replace(node, inputs=(*node.inputs, *counts), attrs={**node.attrs, "function": function}))
        if node.op == "uniform" and any(map(self._selected, node.shape)):
            return replace(node, attrs={"stream": expr.cast(RANK, "uint64") * 2**32 + node.attrs["stream"]})
        if node.op not in _OF_SELECTIONS or not any(self._varies(n) for x in (node, *node.inputs) for n in x.shape):
            return None
        inputs = [self.whole(x) for x in node.inputs]
        if any(self._spans(x) or self._axis(x) not in (None, 0) for x in inputs) or any(
            map(self._varies, node.shape[1:])
        ):
            raise UnsupportedError(_pairing_rows(node))
        return node.with_inputs(inputs)

    def _moves_examples(self, node: Node, axis: int | None) -> bool:
        """Whether a node with one batch axis at most needs more than each rank's own examples, in any order."""
        if any(self._varies(node.attrs.get(name)) for name in ("length", "start")):
            return True
        if axis is not None and not self._divides(node.shape[axis]):
            return True
        own = Split(axis, tuple(map(self._axis, node.inputs)))
        if axis is None and all(k is None for k in own.operands):
            return False
        return node.op not in ("variable", "assign") and own not in splits(node)

    def _on_joined(self, node: Node) -> Node:
        """A node that pairs or moves examples."""
        if any(self._selected(n) for x in (node, *node.inputs) for n in x.shape):
            raise UnsupportedError(_pairing_rows(node))
        inputs = [self.whole(x) for x in node.inputs]
        attrs = {name: self._of_all(value) for name, value in node.attrs.items()}
        node = replace(node, inputs=tuple(inputs), shape=self._joined_shape(node), attrs=attrs)
        loop = self._best_loop(node)
        axes = [None] * len(inputs) if loop is None else loop.operands
        shape = (self._local(n) if loop and k == loop.result else n for k, n in enumerate(node.shape))
        node = replace(node, inputs=tuple(map(self._split, inputs, axes)), shape=tuple(shape))
        if loop is not None and loop.result is None:
            self._partial[node] = node.attrs.get("combine", "add")
        if self._axis(node) is not None or not self._spans(node):
            return node
        return self._split(self.whole(node), self._first_axis(node.shape))

    def _best_loop(self, node: Node) -> Split | None:
        """One that leaves in place the operand that would cost most to gather. Slots of keys cannot be gathered."""
        found = OPERATIONS[node.op].splits(node, [self._joined_shape(x) for x in node.inputs])
        usable = [loop for loop in found if loop.result is None or self._divides(node.shape[loop.result])]

        def cost(x: Node) -> tuple[bool, int, bool]:
            batch_axes = sum(self._varies(self._local(n)) for n in x.shape)
            return x.attrs.get("mode") == KEYS, batch_axes, self.storages[x].layout != "dense"

        if node.op == "map" and all(cost(x) <= (False, 1, False) for x in node.inputs):
            return next(iter(usable), None)
        for k, x in sorted(enumerate(node.inputs), key=lambda item: cost(item[1]), reverse=True):
            for loop in usable if (axis := self._axis(x)) is not None else ():
                if loop.operands[k] == axis:
                    return loop
        return None

    def _split(self, x: Node, axis: int | None) -> Node:
        """This rank's part of `x` along a batch axis, or with None all of it."""
        if self._axis(x) == axis:
            return x
        joined = self._gather(x)
        if axis is None:
            return joined
        length = self._local(x.shape[axis])
        own = core.slice_axis(joined, axis, self._of_all(length, "before"), length, 1, False)
        self._gathered[own] = joined
        return own

    def _gather(self, x: Node) -> Node:
        """The sum of all ranks' parts, each in its place among zeros."""
        if (axis := self._axis(x)) is not None and x not in self._gathered:
            if x.attrs.get("mode") == KEYS:
                raise UnsupportedError(
                    f"{x.origin.name} ({x.origin.op} at {x.origin.location}) cannot run with comm=: it pairs the keys "
                    f"of different examples. Look the keys up first, and pair the rows."
                )
            if x.op == "transpose":  # a product and its gradient then share what they gather
                return core.transpose(self._gather(x.inputs[0]), x.attrs["axes"])
            length = x.shape[axis]
            placed = core.pad(x, axis, self._of_all(length, "before"), self._of_all(length), 1, False)
            self._gathered[x] = self._total(placed, "add")
        return self._gathered.get(x, x)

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
            linear = summands[:1] == [0] and (OPERATIONS[node.op].linear or dense or node.attrs.get("combine") == "add")
            summands = [0]
        if not linear:
            return None
        return node.with_inputs([x if k in summands else self.whole(x) for k, x in enumerate(node.inputs)])


def _is_extreme(node: Node) -> bool:
    return node.op == "reduce" and node.attrs["combine"] != "add" and not node.attrs.get("stored")


def _pairing_rows(node: Node) -> str:
    return (
        f"{node.origin.name} ({node.origin.op} at {node.origin.location}) cannot run with comm=: it pairs or moves the "
        f"rows of a selection or of a loop over time, which each rank has only for its own examples."
    )
