"""Products whose left factor repeats itself, as the first layer over a concatenation often does.

A part of that factor which is broadcast, or is looked up by ids that repeat, is multiplied once for each distinct row.
A part that is a sum of other parts only adds its weights to theirs. Layers with the same input are one product.
"""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphc.passes.ir import choices, core, costs, dims, keyed, selections
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.model.large_softmax import FEWEST_ITEMS
from graphc.passes.model.probes import Layer
from graphc.passes.model.rewrites import Applied
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim, Shape

Gradients: TypeAlias = Callable[[], Mapping[Node, Node]]  # of the graph as it is written, made when first needed


def _unshaped(x: Node) -> Node:
    while x.op == "reshape":
        x = x.inputs[0]
    return x


def _leading(x: Node, rows: Dim) -> int | None:
    """How many of the first axes make up the rows."""
    return next((k for k in range(x.ndim + 1) if expr.product(x.shape[:k]) == rows), None)


def _rows_of(weights: Node, start: int, length: Dim) -> Node:
    """Here and in `_joined`, transposed weights stay so, since copying them down their columns is slow."""
    if weights.op == "transpose":
        return core.transpose(core.slice_axis(weights.inputs[0], 1, start, length))
    return core.slice_axis(weights, 0, start, length, lookup=False)


def _joined(weights: Sequence[Node], axis: int) -> Node:
    if len(weights) > 1 and all(w.op == "transpose" for w in weights):
        return core.transpose(core.concat([w.inputs[0] for w in weights], 1 - axis))
    return core.concat(weights, axis)


class _Part(NamedTuple):
    """Some columns of the factor: `source`, broadcast to `shape`, as rows."""

    source: Node
    shape: Shape

    @staticmethod
    def of(x: Node) -> _Part:
        x = _unshaped(x)
        return _Part(x.inputs[0] if costs.is_broadcast(x) else x, x.shape)

    @property
    def key(self) -> tuple[Node, Shape]:
        return _unshaped(self.source), () if self.source.shape == self.shape else self.source.shape + self.shape

    def terms(self) -> list[tuple[_Part, int]]:
        """The parts of which this is the sum or the difference, with their signs."""
        x = self.source
        a, b = expr.arg(0, x.dtype), expr.arg(1, x.dtype)
        if x.op != "map" or x.shape != self.shape or not (sign := {a + b: 1, a - b: -1}.get(x.attrs["function"])):
            return []
        first, second = (_Part.of(y) if y.shape == x.shape else _Part(y, x.shape) for y in x.inputs)
        return [(first, 1), (second, sign)]


def _columns(x: Node, rows: Dim) -> Iterator[_Part]:
    x = _unshaped(x)
    if x.op == "concat" and expr.product(x.shape[: x.attrs["axis"]]) == rows:
        for part in x.inputs:
            yield from _columns(part, rows)
    else:
        yield _Part.of(x)


class _Product:
    """With `repeats`, the batch is known to repeat the ids of every layer that `may_pay`, whatever a table's height."""

    def __init__(self, left: Node, right: Node, origin: Origin, storages: Storages, repeats: bool) -> None:
        self.origin, self.repeats = origin, repeats
        self.undecided: list[Layer] = []  # the parts that are left as they are, for want of that knowledge
        self.rows, self.left, self.right, self.storages = left.shape[0], left, right, storages
        self.each = expr.hint(self.rows) * expr.hint(right.shape[1])  # the multiply-adds for one column of the factor
        self.used = ["split_products"]  # the choices that the split is made of

    def _width(self, part: _Part) -> Dim:
        k = _leading(core.broadcast(part.source, part.shape), self.rows)
        return expr.as_index(expr.product(part.shape)) // self.rows if k is None else expr.product(part.shape[k:])

    def _collected(self, parts: Sequence[_Part]) -> list[tuple[_Part, list[tuple[int, int]]]]:
        """Each part that is no sum of others, with the first row and the sign of each of its blocks of weights."""
        found: dict[tuple[Node, Shape], tuple[_Part, list[tuple[int, int]]]] = {}
        start, plain = 0, {part.key for part in parts if not part.terms()}
        for part in parts:
            terms = part.terms()
            for term, sign in terms if terms and all(term.key in plain for term, _ in terms) else [(part, 1)]:
                found.setdefault(term.key, (term, []))[1].append((start, sign))
            start += expr.hint(self._width(part))
        return list(found.values())

    def _weights(self, part: _Part, blocks: Sequence[tuple[int, int]]) -> Node:
        slices, signs = [_rows_of(self.right, start, self._width(part)) for start, _ in blocks], [s for _, s in blocks]
        if signs == [1]:
            return slices[0]
        as_given = core.transpose if self.right.op == "transpose" else lambda x: x
        given = (x.inputs[0] if self.right.op == "transpose" else x for x in slices)
        return as_given(
            core.elementwise(lambda *ws: functools.reduce(operator.add, map(operator.mul, ws, signs)), *given)
        )

    def _once_for_each_row(self, part: _Part, weights: Node) -> Node | None:
        x, k = part.source, _leading(core.broadcast(part.source, part.shape), self.rows)
        if k is None or x.shape == part.shape or x.shape[k:] != part.shape[k:]:
            return None
        rows = core.matmul(core.reshape(x, (expr.product(x.shape[:k]), weights.shape[0])), weights)
        return core.broadcast(core.reshape(rows, (*x.shape[:k], weights.shape[1])), (*part.shape[:k], weights.shape[1]))

    def _once_for_each_id(self, part: _Part, weights: Node) -> Node | None:
        """The table's rows keep the pattern of the ids, so the work never grows past the batch's."""
        x = _unshaped(part.source)
        if x.op != "take" or part.source.shape != part.shape or not choices.is_on("multiply_distinct_ids"):
            return None
        (table, ids), width = x.inputs, weights.shape[0]
        if table.shape[1:] != (width,) or self.storages[table].layout != "dense" or keyed.tables_of(table):
            return None
        repeats = 1 - expr.hint(table.shape[0]) / max(1, expr.hint(self.rows))
        if expr.hint(width) * repeats < costs.GATHER:
            layer = Layer(ids, table.shape[0], expr.hint(width), expr.hint(weights.shape[1]), self.origin)
            if not layer.may_pay():
                return None
            if not self.repeats:
                self.undecided.append(layer)
                return None
        self.used.append("multiply_distinct_ids")
        return core.take(core.matmul(selections.named_rows(table, ids), weights), ids)

    def split(self) -> Node | None:
        parts = list(_columns(self.left, self.rows))
        if not all(isinstance(expr.as_dim(self._width(part)), int) for part in parts):
            return None
        terms, rest = [], []
        for part, blocks in self._collected(parts):
            weights = self._weights(part, blocks)
            if term := self._once_for_each_row(part, weights) or self._once_for_each_id(part, weights):
                terms.append(term)
            else:
                rest.append((core.reshape(core.broadcast(*part), (self.rows, weights.shape[0])), weights))
        saved = expr.hint(self.left.shape[1]) - sum(expr.hint(x.shape[1]) for x, _ in rest)
        if (saved - costs.OPERATION * len(terms)) * self.each <= costs.TASK + costs.GATHER * costs.elements(self.right):
            return None
        if rest:
            terms.insert(0, core.matmul(core.concat([x for x, _ in rest], 1), _joined([w for _, w in rest], 0)))
        shape = max((term.shape for term in terms), key=len)
        total = functools.reduce(core.add, (core.reshape(term, shape) for term in terms))
        return core.reshape(total, (self.rows, self.right.shape[1]))


def _layers(order: Sequence[Node], storages: Storages, gradients: Gradients) -> dict[Node, list[Node]]:
    """Each product of dense matrices with weights, and all those that have the same left factor.

    One whose gradient is sparse or absent stays apart. Its weights would get zeros, which a lazy update acts on.
    """
    late, alike = set[Node](), defaultdict(list)
    for node in order:
        if node.op in ("matmul", "earlier") or not late.isdisjoint(node.inputs):
            late.add(node)
        if node.op == "matmul" and node.ndim == 2 and node.dtype in FLOATS and node.attrs["pattern_of"] is None:
            left, right = node.inputs
            is_layer = right not in late and all(isinstance(n, int) for n in right.shape)
            is_layer = is_layer and expr.hint(right.shape[1]) < FEWEST_ITEMS  # of a catalogue, few scores may be read
            if (
                is_layer
                and all(storages[x].layout == "dense" for x in node.inputs)
                and not dims.found_sizes(left.shape[0])
            ):
                merges = choices.is_on("merge_sibling_layers")
                alike[(_unshaped(left), left.shape) if merges else node].append(node)
    groups = defaultdict(list)
    for key, siblings in alike.items():
        for node in siblings:
            layout = _gradient_layout(node, storages, gradients) if len(siblings) > 1 else None
            groups[key, layout if layout in (None, "dense") else node].append(node)
    return {node: siblings for siblings in groups.values() for node in siblings}


def _gradient_layout(product: Node, storages: Storages, gradients: Gradients) -> str | None:
    return storages[gradients()[product]].layout if product in gradients() else None


def split_products(
    roots: Sequence[Node],
    others: Sequence[Node],
    storages: Storages,
    applied: list[Applied],
    gradients: Gradients,
    undecided: list[Layer] | None,
) -> dict[Node, Node] | None:
    """Each node's replacement, if there are any. Only the `roots` are computed.

    `undecided` gains the layers that would be split for a batch whose ids repeat. If it is None, they are split.
    """
    layers, new, before = _layers(ordered(roots), storages, gradients), dict[Node, Node](), len(applied)

    def needed(node: Node) -> Sequence[Node]:
        return [x for sibling in layers.get(node, [node]) for x in sibling.inputs]

    for node in ordered([*roots, *others], needed):
        if node in new:
            continue
        new[node] = node.with_inputs([new[x] for x in node.inputs])
        if siblings := layers.get(node):
            with working_for(node.origin):
                left, right = new[node.inputs[0]], _joined([new[x.inputs[1]] for x in siblings], 1)
                whole = _Product(left, right, node.origin, storages, undecided is None)
                product = whole.split() if choices.is_on("split_products") else None
                is_wanted = product or whole.undecided
                may_split = is_wanted and _gradient_layout(node, storages, gradients) in (None, "dense")
                if may_split and undecided is not None:
                    undecided += whole.undecided
                if may_split and product:
                    applied.append(Applied("split_product", node.origin))
                    for name in whole.used:
                        choices.take(name)
                elif len(siblings) > 1:
                    product = core.matmul(left, right)
                else:
                    continue
            start = 0
            for sibling in siblings:
                with working_for(sibling.origin):
                    new[sibling] = core.slice_axis(product, 1, start, sibling.shape[1])
                if len(siblings) > 1 and choices.take("merge_sibling_layers"):
                    applied.append(Applied("merge_sibling_layers", sibling.origin))
                start += expr.hint(sibling.shape[1])
    return new if len(applied) > before else None
