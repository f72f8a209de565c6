"""Finds the subsets of the positions that a graph singles out: those under a mask, or one step of each example."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from graphc.passes.ir import algebra, core, costs, dims, masks
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.optimize.skipping.places import Grid, Place, long_axes
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Expr, call
from graphc.runtime.process.forking import cached_property

Located: TypeAlias = tuple[Node, Place]

_FEWEST_STEPS = 4
_GAP = 2.0**24  # a term that lies so far below another leaves float32 nothing of the score that it is added to


@dataclass(eq=False)
class Subset:
    """`inside` has the shape of the grid. The rest is what the graph says of the other positions."""

    inside: Node
    origin: Origin
    constants: dict[Located, Expr] = field(default_factory=dict)  # the values that are one number there
    functions: dict[Located, Expr] = field(default_factory=dict)  # the maps that may be simpler there
    readers: dict[Node, Place] = field(default_factory=dict)  # the nodes that read their first operand inside only

    @property
    def grid(self) -> Grid:
        return Grid(*self.inside.shape)

    @property
    def share(self) -> float:
        return costs.FILL

    @cached_property
    def _selection(self) -> masks.Selection:
        with working_for(self.origin):
            return masks.where_true(self.inside)

    @property
    def count(self) -> Dim:
        return self._selection.positions.shape[0]

    def rows(self, x: Node) -> Node:
        """Of a value that is (examples, steps, ...), a row for each position inside. One of those axes may be 1."""
        if x.shape[:2] == self.grid:
            return self._selection.of(x)
        steps, by_example = expr.cast(expr.as_index(self.grid.steps), "int64"), x.shape[1] == 1
        ids = core.elementwise(lambda at: at // steps if by_example else at % steps, self._selection.positions)
        rows = core.reshape(x, (x.shape[not by_example], *x.shape[2:]))
        return Node("take", (rows, ids), (self.count, *x.shape[2:]), x.dtype)

    def spread(self, rows: Node) -> Node:
        """The rows back in their positions, among zeros."""
        return self._selection.spread(rows)

    def lengths(self) -> Node:
        """For each example, the steps up to its last that is inside."""
        steps = core.reshape(core.iota(self.grid.steps), (1, self.grid.steps))
        ends = core.elementwise(lambda inside, t: inside * (t + 1), self.inside, steps)
        longest = core.elementwise(lambda n: expr.maximum(n, 0), core.combine("max", ends, [1]))
        return core.reshape(longest, self.grid[:1])


@dataclass(eq=False)
class OneStep(Subset):
    """Each example keeps its row, so the batch is still taken in tiles."""

    steps: Node = field(kw_only=True)

    @property
    def share(self) -> float:
        return 1 / expr.hint(self.grid.steps)

    @property
    def count(self) -> Dim:
        return self.grid.examples

    def rows(self, x: Node) -> Node:
        if x.shape[1] == 1:
            return core.reshape(x, (self.count, *x.shape[2:]))
        runs = core.transpose(core.broadcast(x, (*self.grid, *x.shape[2:])), [0, *range(2, x.ndim), 1])
        return Node(
            "pick", (runs, core.broadcast(padded(self.steps, x.ndim - 1), runs.shape[:-1])), runs.shape[:-1], x.dtype
        )

    def spread(self, rows: Node) -> Node:
        rows, shape = core.reshape(rows, (self.count, 1, *rows.shape[1:])), (*self.grid, *rows.shape[1:])
        kept = expr.select(expr.arg(0, "bool"), expr.arg(1, rows.dtype), expr.const(0, rows.dtype))
        return core.apply(kept, [padded(self.inside, len(shape)), rows], shape)


def padded(x: Node, ndim: int) -> Node:
    return core.reshape(x, (*x.shape, *[1] * (ndim - x.ndim)))


class _Search:
    def __init__(self, order: Sequence[Node], readers: Mapping[Node, Sequence[Node]]) -> None:
        self.order, self.readers = order, readers
        self.costly, self.random = set[Node](), set[Node]()
        for node in order:
            if node.op in ("matmul", "pack") or not self.costly.isdisjoint(node.inputs):
                self.costly.add(node)
            if node.op == "uniform" or not self.random.isdisjoint(node.inputs):
                self.random.add(node)

    def _is_grid(self, x: Node) -> bool:
        """Whether it is data, with a number for each position."""
        lengths = [x.shape[k] for k in long_axes(x.shape)]
        if len(lengths) != 2 or x in self.costly or x in self.random or any(map(dims.found_sizes, lengths)):
            return False
        return min(map(expr.hint, lengths)) >= _FEWEST_STEPS

    def _first_form(self, x: Node) -> Node | None:
        """The mask that `x` is another spelling of: the earliest bool, or else an input."""
        forms = [x]
        while x.op in ("map", "reshape", "transpose") and len(x.inputs) == 1:
            forms.append(x := x.inputs[0])
        grids = [form for form in reversed(forms) if self._is_grid(form)]
        return next((form for form in grids if form.dtype == "bool"), x if x.op == "variable" and x in grids else None)

    def masks(self) -> Iterator[Subset]:
        found: dict[Node, Origin] = {}
        for node in self.order:
            if node.op == "map" and node.origin.phase == "forward" and node in self.costly:
                for mask in filter(None, (self._first_form(x) for x in node.inputs if x not in self.costly)):
                    found.setdefault(mask, node.origin)
        for mask, origin in found.items():
            place = Place(long_axes(mask.shape))
            for outside in (0, 1) if mask.dtype == "bool" else (0,):
                with working_for(origin):
                    inside = core.predicate(lambda x: expr.not_equal(x, outside), _squeezed(mask))  # noqa: B023
                yield Subset(inside, origin, {(mask, place): expr.const(outside, mask.dtype)})

    def _powers(self, scores: Node) -> tuple[Node, int] | None:
        """If only a softmax reads the scores, its powers and its axis."""
        top, shifted = (*self.readers[scores], scores, scores)[:2]
        if len(self.readers[scores]) != 2 or top.attrs.get("combine") != "max" or len(top.attrs["axes"]) != 1:
            return None
        a, b, [powers, *others] = *(expr.arg(k, scores.dtype) for k in range(2)), self.readers[shifted] or [top]
        if shifted.inputs != (scores, top) or shifted.attrs.get("function") is not a - b or others:
            return None
        return (powers, top.attrs["axes"][0]) if powers.attrs.get("function") is call("exp", a) else None

    def added_masks(self) -> Iterator[Subset]:
        """A softmax gives no weight to a score to which a huge negative number was added, unless it was to all."""
        for node in self.order:
            terms = [k for k, x in enumerate(node.inputs) if self._is_grid(x) and x.shape == node.shape]
            if node.op != "map" or len(terms) != 1 or node not in self.costly or not (found := self._powers(node)):
                continue
            a, b, term = expr.arg(0, node.dtype), expr.arg(1, node.dtype), node.inputs[terms[0]]
            if node.attrs["function"] is a + b and (gap := _written_gap(term)):
                (powers, axis), place = found, Place(long_axes(node.shape))
                with working_for(node.origin):
                    is_near = core.predicate(lambda x, top: ~(top - x >= gap), term, core.combine("max", term, [axis]))  # noqa: B023
                    inside = _squeezed(is_near)
                constants = {(powers, place): expr.const(0, node.dtype)}
                yield Subset(inside, node.origin, constants, {(node, place): (a, b)[terms[0]]})

    def _one_step(self, node: Node) -> tuple[Node, Place] | None:
        """Each example's step, and the place in the operand, if the node reads one step of each."""
        shape = node.inputs[0].shape
        if node.op == "slice":
            axis, others = node.attrs["axis"], [k for k in long_axes(node.shape) if isinstance(node.shape[k], Expr)]
            if node.shape[axis] != 1 or not others or node.attrs["lookup"]:
                return None
            return core.full(node.shape[others[0] :][:1], node.attrs["start"], "int64"), Place((others[0], axis))
        ids = node.inputs[1]
        if ids in self.costly or (axis := _only_axis(ids)) is None:
            return None
        for k in (k for k in long_axes(ids.shape) if k != axis):
            ids = core.slice_axis(ids, k, 0, 1, lookup=False)
        return _squeezed(ids), Place((axis, len(shape) - 1))

    def steps(self) -> Iterator[Subset]:
        alike = defaultdict(list)
        for node in self.order:
            if node.op in ("pad", "place"):
                alike[node.inputs[1] if node.op == "place" else (node.attrs["axis"], node.attrs["start"])].append(node)
        for node in self.order:
            if node.op not in ("slice", "pick") or (x := node.inputs[0]) not in self.costly:
                continue
            if [r for r in self.readers[x] if r.origin.phase == "forward"] != [node] or 0 in map(expr.hint, x.shape):
                continue
            with working_for(node.origin):
                if (found := self._one_step(node)) is None:
                    continue
                (steps, place), length = found, x.shape[found[1].axes[1]]
                if expr.hint(length) < _FEWEST_STEPS or dims.found_sizes(length) or dims.found_sizes(steps.shape[0]):
                    continue
                inside = core.predicate(expr.equal, padded(steps, 2), core.iota(length))
            returning = alike[node.inputs[1] if node.op == "pick" else (node.attrs["axis"], node.attrs["start"])]
            gradients = (g for g in returning if (g.shape, g.inputs[0].shape) == (x.shape, node.shape))
            constants = {(g, place): expr.const(0, g.dtype) for g in gradients}
            yield OneStep(inside, node.origin, constants, {}, {node: place}, steps=steps)


def _written_gap(term: Node) -> float | None:
    """How far a term lies below the largest where it masks. Data may differ as much, and the scores make up for that.

    So only a huge number that is written in the graph makes a mask.
    """
    functions = (x.attrs["function"] for x in ordered([term]) if x.op == "map")
    halves = (abs(e.value) / 2 for e in expr.walk(*functions) if e.op == "const" and e.dtype in FLOATS)
    return min((half for half in halves if half >= _GAP), default=None)


def _squeezed(x: Node) -> Node:
    return core.reshape(x, [n for n in x.shape if n != 1])


def _only_axis(ids: Node) -> int | None:
    """The axis along which the ids differ, if they are only repeated along the others."""
    x = ids
    while x.op in ("reshape", "ids"):
        x = x.inputs[0]
    is_broadcast = x.op == "map" and len(x.inputs) == 1 and len(algebra.arguments(x.attrs["function"])) == 1
    if len(axes := long_axes((x.inputs[0] if is_broadcast else x).shape)) != 1:
        return None
    where = x.shape[axes[0]], expr.product(x.shape[axes[0] + 1 :])
    return next((k for k, n in enumerate(ids.shape) if (n, expr.product(ids.shape[k + 1 :])) == where), None)


def subsets(order: Sequence[Node], readers: Mapping[Node, Sequence[Node]]) -> Iterator[Subset]:
    search = _Search(order, readers)
    if search.costly:
        yield from (*search.steps(), *search.added_masks(), *search.masks())
