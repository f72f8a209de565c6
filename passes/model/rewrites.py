"""Rewrites of the core graph that always pay. They run before storage is inferred, and may change it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from graphc.passes.ir import algebra, core
from graphc.passes.ir.nodes import Node, Origin, structure, transform
from graphc.passes.model.logarithms import log_to_log_softmax, log_to_softplus
from graphc.passes.model.ranked_products import rank_products
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS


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


def cancel_reorders(node: Node) -> Node | None:
    """Rows that are spread out and selected again, as between two recurrent layers, stay where they are."""
    inner = node.inputs[0] if node.op == "reorder" and node.attrs["whole"][0] else None
    if inner is not None and inner.op == "reorder" and inner.inputs[:0:-1] == node.inputs[1:]:
        return inner.inputs[0]
    return None


def _scaled_operand(node: Node) -> int | None:
    """The operand of a map that it only multiplies or divides, by the same number all along the last axis."""
    long = [k for k, x in enumerate(node.inputs) if x.shape[-1] != 1]
    e = node.attrs["function"]
    while len(long) == 1 and e.op in ("cast", "mul", "div"):
        holding = [k for k, a in enumerate(e.args) if long[0] in algebra.arguments(a)]
        if len(holding) != 1 or (e.op == "div" and holding != [0]) or e.dtype not in FLOATS:
            return None
        e = e.args[holding[0]]
    return long[0] if len(long) == 1 and e.op == "arg" and e.value == long[0] else None


def one_hot_to_lookup(node: Node) -> Node | None:
    """A product with one-hot rows, or with weighted sums of them, is a lookup of rows."""
    if node.op != "matmul" or node.ndim != 2:
        return None
    left, right = node.inputs
    if (rows := _looked_up(left, right)) is not None:
        return rows
    if right.op == "map" and _widens(right):
        right = right.inputs[0]
    if right.op != "transpose":
        return None
    transposed = left.inputs[0] if left.op == "transpose" else core.transpose(left)
    return None if (rows := _looked_up(right.inputs[0], transposed)) is None else core.transpose(rows)


def one_hot_to_segment_sum(node: Node) -> Node | None:
    """A product that sums over one-hot rows, or their plain sum, adds up the rows that have each id."""
    if node.op == "reduce" and node.inputs[0].op == "one_hot" and node.attrs["combine"] == "add":
        [counted] = node.inputs[0].inputs
        if node.shape == (*[1] * counted.ndim, node.inputs[0].shape[-1]):
            counts = core.segment_sum(core.full(counted.shape, 1, node.dtype), counted, node.shape[-1])
            return core.reshape(core.cast_storage(counts, "default"), node.shape)
    if node.op != "matmul" or node.ndim != 2:
        return None
    left, right = (x.inputs[0] if x.op == "map" and _widens(x) else x for x in node.inputs)
    if left.op == "transpose" and (ids := _hot_ids(left.inputs[0])) is not None:
        return core.segment_sum(node.inputs[1], ids, node.shape[0])
    if (ids := _hot_ids(right)) is not None:
        sums = core.segment_sum(core.transpose(node.inputs[0]), ids, node.shape[1])
        return core.transpose(core.cast_storage(sums, "default"))
    return None


def _hot_ids(x: Node) -> Node | None:
    """The id of each row of the matrix `x`, if it is one-hot."""
    hot = x.inputs[0] if x.op == "reshape" else x
    if hot.op != "one_hot" or hot.shape[-1] != x.shape[-1]:
        return None
    return core.reshape(hot.inputs[0], x.shape[:1])


def _widens(node: Node) -> bool:
    """Whether a map is only the cast with which a product's operand takes the other's dtype."""
    if [x.shape for x in node.inputs] != [node.shape] or node.dtype != expr.widest([node.dtype, node.inputs[0].dtype]):
        return False
    return node.attrs["function"] is expr.cast(expr.arg(0, node.inputs[0].dtype), node.dtype)


def _looked_up(x: Node, table: Node) -> Node | None:
    steps = []
    while x.op != "one_hot":
        moves_rows = x.op == "reshape" or (x.op == "reduce" and x.attrs["combine"] == "add")
        k = 0 if moves_rows else _scaled_operand(x) if x.op == "map" else None
        if k is None or x.inputs[k].shape[-1:] != x.shape[-1:]:
            return None
        steps.append((x, k))
        x = x.inputs[k]
    rows = core.take(table, x.inputs[0])
    for step, k in reversed(steps):
        shape = (*step.shape[:-1], table.shape[1])
        if step.op == "map":  # the map's value at 1 is its factor
            operands = [core.full((1,), 1, y.dtype) if j == k else y for j, y in enumerate(step.inputs)]
            factor = core.apply(step.attrs["function"], operands, (*step.shape[:-1], 1))
            rows = core.multiply(rows, core.cast(factor, rows.dtype))
        elif step.op == "reduce":
            rows = core.reduce("add", rows, step.attrs["axes"], keepdims=True)
        rows = core.reshape(rows, shape)
    return rows


def pick_from_product(node: Node) -> Node | None:
    """Elements of a product, chosen by row and by column, need those rows of the left operand and no others."""
    if node.op != "pick" or node.inputs[0].op != "take":
        return None
    (product, rows), columns = node.inputs[0].inputs, node.inputs[1]
    if product.op != "matmul" or product.ndim != 2:
        return None
    flat, (left, right) = [expr.product(rows.shape)], product.inputs
    chosen = core.matmul(core.take(left, core.reshape(rows, flat)), right, product.attrs["pattern_of"])
    return core.reshape(core.pick(chosen, core.reshape(columns, flat)), node.shape)


REWRITES = (
    cancel_transposes,
    merge_reshapes,
    cancel_reorders,
    one_hot_to_lookup,
    one_hot_to_segment_sum,
    pick_from_product,
)
_OF_THE_MODEL = (log_to_softplus, log_to_log_softmax)  # these bring gradient rules, so they come before differentiation


def _rewritten(node: Node, applied: list[Applied], rules: Sequence[Callable[[Node], Node | None]] = REWRITES) -> Node:
    for rule in rules:
        if (better := rule(node)) is not None:
            applied.append(Applied(rule.__name__, node.origin))
            return _rewritten(better, applied, rules)
    return node


def before_gradient(roots: Iterable[Node], keep: Iterable[Node], applied: list[Applied]) -> dict[Node, Node]:
    """Each node's replacement, from which the cheapest gradient follows. Those in `keep` stay as they are."""
    kept, rules = set(keep), (*REWRITES, *_OF_THE_MODEL)
    return transform(roots, lambda node: node if node in kept else _rewritten(node, applied, rules))


def simplify(roots: Iterable[Node]) -> dict[Node, Node]:
    """Each node's replacement once gradients are known: equal nodes become one, and gradient rules are dropped."""
    seen: dict[Hashable, Node] = {}

    def rule(node: Node) -> Node:
        node = _rewritten(node, [])
        function = node.attrs.get("function")
        is_copy = function is not None and function.op == "arg" and [x.shape for x in node.inputs] == [node.shape]
        if node.op == "custom" or is_copy:
            return node.inputs[0]
        return seen.setdefault(structure(node, node.inputs), node)

    roots = list(roots)
    merged = transform(roots, rule)
    ranked = rank_products([merged[x] for x in roots])
    return {old: ranked.get(new, new) for old, new in merged.items()}
