"""Gives the gradient of a table with several lookups one sort of all their ids, in place of one for each."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node, transform
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim


def _is_sum(node: Node) -> bool:
    if node.op != "map" or [(x.shape, x.dtype) for x in node.inputs] != [(node.shape, node.dtype)] * 2:
        return False
    return (
        node.attrs["function"] is expr.arg(0, node.dtype) + expr.arg(1, node.dtype) and node.attrs["pattern_of"] is None
    )


def _as_one(sums: Sequence[Node], lists: dict[tuple[Node, ...], Node]) -> Node:
    """Segment sums over the same examples. Each example's ids are laid side by side, so its work stays together.

    `lists` remembers the joined ids, so that tables with the same lookups share their sort.
    """
    first, by_ids = sums[0], defaultdict(list)
    for rows, ids in (x.inputs for x in sums):
        by_ids[ids].append(rows)
    joined = {ids: functools.reduce(core.add, terms) for ids, terms in by_ids.items()}
    if len(joined) == 1:
        return first.with_inputs([*joined.values(), *joined])
    all_ids = core.concat([core.reshape(ids, (ids.shape[0], expr.product(ids.shape[1:]))) for ids in joined], 1)
    parts = (
        core.reshape(rows, (ids.shape[0], expr.product(ids.shape[1:]), *first.shape[1:]))
        for ids, rows in joined.items()
    )
    return first.with_inputs([core.concat(list(parts), 1), lists.setdefault(tuple(joined), all_ids)])


def merge_lookups(roots: Iterable[Node], storages: Storages) -> dict[Node, Node]:
    terms: dict[Node, list[Node]] = {}  # of each sum in which a segment sum takes part
    lists: dict[tuple[Node, ...], Node] = {}

    def is_mergeable(x: Node) -> bool:
        if x.op != "segment_sum" or not x.inputs[1].ndim or storages[x.inputs[0]].layout != "dense":
            return False
        return isinstance(expr.product(x.inputs[1].shape[1:]), int)

    def rule(node: Node) -> Node:
        if not _is_sum(node) or not any(x in terms or is_mergeable(x) for x in node.inputs):
            return node
        found = [term for x in node.inputs for term in terms.get(x, [x])]
        by_examples: dict[Dim, list[Node]] = defaultdict(list)
        for x in filter(is_mergeable, found):
            by_examples[x.inputs[1].shape[0]].append(x)
        if any(len(sums) > 1 for sums in by_examples.values()):
            merged = [_as_one(sums, lists) for sums in by_examples.values()]
            total = functools.reduce(core.add, [*merged, *(x for x in found if not is_mergeable(x))])
            node = total if storages[total].layout == storages[node].layout else node
        terms[node] = found
        return node

    return transform(roots, rule)
