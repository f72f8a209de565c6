"""A softmax loss over a whole catalogue, whose scores are never stored.

The scores are made for one block of items at a time, against the whole batch, and leave only their maximum and their
sum of powers. The backward pass makes them again, and turns them at once into the block's gradient. That is four
products in place of three, each on values that are in the cache.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphc.passes.ir import choices, core, costs
from graphc.passes.ir.nodes import Node, ordered, working_for
from graphc.passes.model.rewrites import Applied
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, call

FEWEST_ITEMS = 4096  # of a catalogue, as against the units of a layer
_STORED = 4  # arrays of the scores' size, as written: the scores, their powers, their gradient and its transpose
_BLOCK = 1 << 15  # scores


class _Scores(NamedTuple):
    """`queries @ items.T`, and then some maps, each with the position of the scores among its operands."""

    queries: Node
    items: Node
    maps: Sequence[tuple[Node, int]]

    def mapped(self, x: Node, by_item: Callable[[Node], Node], by_query: Callable[[Node], Node]) -> Node:
        """The maps of `x`. Each other operand is a vector, with a number for each item or for each query."""
        for node, position in self.maps:
            operands = []
            for k, other in enumerate(node.inputs):
                if k == position:
                    operands.append(x)
                elif other.shape[-1] != 1:
                    operands.append(by_item(core.reshape(other, other.shape[-1:])))
                elif expr.product(other.shape) != 1:
                    wide = core.broadcast(other, (*node.shape[:-1], 1))
                    operands.append(by_query(core.reshape(wide, self.queries.shape[:1])))
                else:
                    operands.append(core.reshape(other, ()))
            x = core.apply(node.attrs["function"], operands, x.shape, gradient=node.attrs["gradient"])
        return x

    def at(self, ids: Node) -> Node:
        products = core.multiply(self.queries, core.take(self.items, ids))
        return self.mapped(core.reduce("add", products, [1]), lambda x: core.take(x, ids), lambda x: x)

    def in_blocks(self, start: int, count: int, length: int, use: str) -> Node:
        """As (blocks, items, queries). Those for another `use` are computed apart."""

        def part(x: Node) -> Node:
            rows = core.slice_axis(x, 0, start, count * length, lookup=False)
            return core.reshape(rows, (count, length, expr.product(x.shape[1:])))

        columns = core.transpose(self.queries)
        product = core.matmul(part(self.items), core.broadcast(columns, (count, *columns.shape)))
        return self.mapped(replace(product, attrs={**product.attrs, "use": use}), part, lambda x: x)


def _scores(x: Node, readers: Counter[Node], storages: Storages) -> _Scores | None:
    """What `x` is made of, if that is a product which nothing else reads."""
    maps, count = list[tuple[Node, int]](), x.shape[-1]
    while x.op != "matmul":
        whole = [k for k, y in enumerate(x.inputs) if y.shape[-1:] == (count,) and expr.product(y.shape) != count]
        is_map = x.op == "map" and x.attrs["pattern_of"] is None
        if len(whole) != 1 or not (is_map or x.op == "reshape") or readers[x.inputs[whole[0]]] > 1:
            return None
        if any(storages[y].layout != "dense" for y in x.inputs) or (is_map and x.inputs[whole[0]].shape != x.shape):
            return None
        maps[:0], x = [(x, whole[0])] * is_map, x.inputs[whole[0]]
    if x.ndim != 2 or x.dtype not in FLOATS or any(storages[y].layout != "dense" for y in x.inputs):
        return None
    pays = _STORED * costs.spill(x.shape) >= max(1, expr.hint(x.inputs[0].shape[1]))  # for the further product
    return _Scores(x.inputs[0], core.transpose(x.inputs[1]), maps) if pays else None


def _power(x: Expr, top: Expr) -> Expr:
    """A whole block may be masked by minus infinity."""
    return call("exp", x - expr.select(top > -math.inf, top, 0))


def _surprise(scores: _Scores, ids: Node) -> Node:
    items, queries = expr.hint(scores.items.shape[0]), scores.queries.shape[0]
    length = min(items, 256, max(32, _BLOCK // max(1, expr.hint(queries)) // 32 * 32))
    parts = [(0, items // length, length), *([(items - items % length, 1, items % length)] if items % length else [])]
    blocks = [scores.in_blocks(*part, "forward") for part in parts]
    tops = [core.combine("max", block, [1]) for block in blocks]
    sums = [core.combine("add", core.elementwise(_power, *pair), [1]) for pair in zip(blocks, tops, strict=True)]
    top = core.combine("max", core.concat([core.combine("max", part, [0]) for part in tops], 0), [0])
    shares = (
        core.elementwise(lambda s, own, t: s * _power(own, t), *pair, top) for pair in zip(sums, tops, strict=True)
    )
    whole = core.combine("add", core.concat([core.combine("add", part, [0]) for part in shares], 0), [0])
    picked = core.reshape(scores.at(ids), top.shape)
    loss = core.elementwise(lambda s, t, a: call("log", s) + (t - a), whole, top, picked)
    again = [scores.in_blocks(*part, "backward") for part in parts]

    def gradient(g: Node) -> list[Node]:
        share = core.elementwise(lambda head, s: head / s, g, whole)
        of_blocks = (core.elementwise(lambda a, t, s: _power(a, t) * s, block, top, share) for block in again)
        return [core.elementwise(lambda head: -head, g), *of_blocks]

    return core.with_gradient(loss, [picked, *again], gradient)


def _loss_of(node: Node) -> tuple[Node, Node, int] | None:
    """The logits, the ids and the sign, if the node is plus or minus a softmax's logarithm at some ids."""
    if node.attrs.get("means") == "surprise":
        return node.inputs[1], node.inputs[2], 1
    if node.op == "pick" and node.inputs[0].attrs.get("means") == "log_softmax":
        return node.inputs[0].inputs[1], node.inputs[1], -1
    return None


def _meant_inputs(node: Node) -> Sequence[Node]:
    """How a named function is spelt does not count as a reader."""
    return node.inputs[1:] if node.attrs.get("means") else node.inputs


def softmax_by_blocks(
    roots: Sequence[Node], others: Sequence[Node], storages: Storages, applied: list[Applied]
) -> dict[Node, Node] | None:
    """Each node's replacement, if there are any. Only the `roots` are computed."""
    used = ordered(roots, _meant_inputs)
    losses = {node for node in used if (found := _loss_of(node)) and _is_catalogue(found[0].shape[-1])}
    if not losses or not choices.is_on("softmax_by_blocks"):
        return None
    readers, new = Counter([*roots, *(x for node in used for x in _meant_inputs(node))]), dict[Node, Node]()
    counts: Counter[Node] = Counter()
    for node in ordered([*roots, *others]):
        new[node] = made = node.with_inputs([new[x] for x in node.inputs])
        counts[made] = readers[node]
        if node in losses and (found := _loss_of(made)):
            logits, ids, sign = found
            with working_for(node.origin):
                is_alone = counts[logits] == 1 and (sign == 1 or counts[made.inputs[0]] == 1)
                if is_alone and (scores := _scores(logits, counts, storages)):
                    choices.take("softmax_by_blocks")
                    loss = _surprise(
                        scores, core.checked_ids(core.reshape(ids, scores.queries.shape[:1]), logits.shape[-1])
                    )
                    new[node] = core.reshape(core.elementwise(lambda x: x * sign, loss), node.shape)  # noqa: B023
                    applied.append(Applied("softmax_by_blocks", node.origin))
    return new


def _is_catalogue(length: expr.Dim) -> bool:
    return isinstance(length, int) and length >= FEWEST_ITEMS
