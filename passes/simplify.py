"""Rewrites of the core graph that always pay. They run before storage is inferred, and may change it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from graphc.passes import core
from graphc.passes.ir import Node, Origin, transform


class Applied(NamedTuple):
    """One use of a named rewrite."""

    rewrite: str
    origin: Origin


def cancel_transposes(node: Node) -> Node | None:
    if node.op == "transpose" and node.inputs[0].op == "transpose":
        inner = node.inputs[0]
        return core.transpose(inner.inputs[0], [inner.attrs["axes"][k] for k in node.attrs["axes"]])
    return None


def merge_reshapes(node: Node) -> Node | None:
    if node.op == "reshape" and node.inputs[0].op == "reshape":
        return core.reshape(node.inputs[0].inputs[0], node.shape)
    return None


def one_hot_to_lookup(node: Node) -> Node | None:
    """A product with one-hot rows, or with sums of them, is a lookup of rows."""
    if node.op != "matmul" or node.ndim != 2:
        return None
    x, table = node.inputs
    steps = []
    while x.op != "one_hot":
        summed = x.op == "reduce" and x.attrs["combine"] == "add"
        copied = x.op == "map" and x.attrs["function"].op == "cast" and x.attrs["function"].args[0].op == "arg"
        if not (summed or copied or x.op == "reshape") or x.inputs[0].shape[-1:] != x.shape[-1:]:
            return None
        steps.append(x)
        x = x.inputs[0]
    rows = core.take(table, x.inputs[0])
    for step in reversed(steps):
        if step.op == "reduce":
            rows = core.reduce("add", rows, step.attrs["axes"], keepdims=True)
        rows = core.reshape(rows, (*step.shape[:-1], table.shape[1]))
    return rows


REWRITES: tuple[Callable[[Node], Node | None], ...] = (cancel_transposes, merge_reshapes, one_hot_to_lookup)


def _rewritten(node: Node, applied: list[Applied]) -> Node:
    for rule in REWRITES:
        if (better := rule(node)) is not None:
            applied.append(Applied(rule.__name__, node.origin))
            return _rewritten(better, applied)
    return node


def before_gradient(roots: Iterable[Node], keep: Iterable[Node], applied: list[Applied]) -> dict[Node, Node]:
    """Each node's replacement, from which the cheapest gradient follows. Those in `keep` stay as they are."""
    kept = set(keep)
    return transform(roots, lambda node: node if node in kept else _rewritten(node, applied))


def simplify(roots: Iterable[Node]) -> dict[Node, Node]:
    """Each node's replacement once gradients are known: equal nodes become one, and gradient rules are dropped."""
    seen: dict[tuple, Node] = {}

    def rule(node: Node) -> Node:
        node = _rewritten(node, [])
        function = node.attrs.get("function")
        is_copy = function is not None and function.op == "arg" and [x.shape for x in node.inputs] == [node.shape]
        if node.op == "custom" or is_copy:
            return node.inputs[0]
        attrs = tuple(item for item in node.attrs.items() if item[0] != "gradient")
        return seen.setdefault((node.op, node.inputs, node.shape, node.dtype, attrs), node)

    return transform(roots, rule)
