"""Rewrites the best k of each row of a product, so that the product is never stored.

It runs after differentiation. The gradient of the chosen scores is csr, and so needs no such array either.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphc.passes.ir import core, sequential
from graphc.passes.ir.nodes import Node, ordered, working_for
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS


class _Scores(NamedTuple):
    """`product + bias`, but the worst value where `excluded` is not zero. `steps` are the nodes that compute it."""

    product: Node
    bias: Node | None
    excluded: Node | None
    steps: list[Node]


def _is_masking(x: Node, worst: float) -> bool:
    if x.op != "map" or len(x.inputs) != 3 or not x.inputs[0].shape == x.inputs[2].shape == x.shape:
        return False
    condition, fill, rest = (expr.arg(k, operand.dtype) for k, operand in enumerate(x.inputs))
    constant = x.inputs[1].inputs[0] if x.inputs[1].op == "reshape" else x.inputs[1]
    chooses = x.attrs["function"] is expr.select(expr.not_equal(condition, 0), fill, rest)
    return chooses and constant.op == "map" and expr.is_const(constant.attrs["function"], worst)


def _is_adding_a_row(x: Node) -> bool:
    adds = x.op == "map" and x.attrs["function"] is expr.arg(0, x.dtype) + expr.arg(1, x.dtype)
    return adds and [operand.shape for operand in x.inputs] == [x.shape, (1, x.shape[1])]


def _is_held_elsewhere(factor: Node) -> bool:
    """A table that the compiler has named stands for rows on other ranks, which a routine cannot read."""
    source = factor.inputs[0] if factor.op == "transpose" else factor
    return source.attrs.get("layout") == "table" and source.attrs["name"].startswith("<")


def _scores(top: Node, storages: Storages) -> _Scores | None:
    x, bias, excluded, steps = top.inputs[0], None, None, []
    if x.ndim != 2 or x.dtype not in FLOATS:
        return None
    if _is_masking(x, math.inf if top.attrs["ascending"] else -math.inf):
        steps, excluded, x = [x], x.inputs[0], x.inputs[2]
    if _is_adding_a_row(x) and x.attrs["pattern_of"] is None:
        steps, bias, x = [*steps, x], x.inputs[1], x.inputs[0]
    if x.op != "matmul" or x.dtype != top.inputs[0].dtype:
        return None
    if any(map(_is_held_elsewhere, x.inputs)):
        return None
    left, right = (storages[factor].layout for factor in x.inputs)
    has_whole_vectors = left in ("dense", "rows") and right in ("dense", "cols")
    return _Scores(x, bias, excluded, [*steps, x]) if has_whole_vectors else None


def _ranked(top: Node, scores: _Scores, new: dict[Node, Node]) -> tuple[Node, Node]:
    """The best values and their positions. The smallest are the largest of the negated scores."""
    (users, right), ascending = (new[x] for x in scores.product.inputs), top.attrs["ascending"]

    def signed(x: Node) -> Node:
        return core.elementwise(lambda a: -a, x) if ascending else x

    items = right.inputs[0] if right.op == "transpose" else core.transpose(right)
    bias = core.full((1, right.shape[1]), 0, users.dtype) if scores.bias is None else signed(new[scores.bias])
    excluded = core.empty(scores.product.shape, "uint8", "csr") if scores.excluded is None else new[scores.excluded]
    values, positions = sequential.top_of_product(signed(users), items, bias, excluded, top.shape[1], ascending)
    return signed(values), positions


def rank_products(roots: Sequence[Node]) -> dict[Node, Node]:
    """The nodes' replacements. Scores that something else reads are stored anyway, and are ranked where they are."""
    order, storages = ordered(roots), Storages()
    if not any(node.op == "top_positions" for node in order):
        return {}
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        for x in node.inputs:
            readers[x].append(node)
    new: dict[Node, Node] = {}
    for node in (node for node in order if node not in new):
        new[node] = node.with_inputs([new[x] for x in node.inputs])
        if node.op != "top_positions" or (scores := _scores(node, storages)) is None:
            continue
        chosen = [x for x in readers[node] if x.op == "take_along" and x.inputs == (node.inputs[0], node)]
        inside = {node, *chosen, *scores.steps}
        if all(step not in roots and inside.issuperset(readers[step]) for step in scores.steps):
            with working_for(node.origin):
                values, new[node] = _ranked(node, scores, new)
            new |= dict.fromkeys(chosen, values)
    return new
