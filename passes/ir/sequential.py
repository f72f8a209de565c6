"""The core operations whose elements depend on each other, or need a loop of unknown length. They lower to routines.

They work along the last axis, and all but `top_of_product` read dense operands.
Only `prefix_sums` has a gradient.
"""

from __future__ import annotations

from typing import Literal

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Dim


def _widened(x: Node) -> Node:
    return core.cast(x, x.dtype if x.dtype in FLOATS else "int64")


def top_positions(x: Node, k: Dim, ascending: bool, excluded: Node | None = None) -> Node:
    """Where the k largest or smallest elements are, best first. NaN is the largest, and ties keep their order.

    An element is left out where `excluded` is not zero. If fewer than k are left, the other positions are -1.
    """
    inputs = [_widened(x)]
    if excluded is not None:
        flags = core.apply(expr.cast(expr.not_equal(expr.arg(0, excluded.dtype), 0), "uint8"), [excluded], x.shape)
        inputs.append(core.cast_storage(flags, "default"))
    return Node("top_positions", tuple(inputs), (*x.shape[:-1], expr.as_dim(k)), "int64", {"ascending": ascending})


def readable(positions: Node) -> Node:
    """The result of `top_positions` with 0 in place of -1, so that elements can be taken at it."""
    return core.elementwise(lambda p: expr.maximum(p, 0), positions) if len(positions.inputs) > 1 else positions


def top_of_product(
    users: Node, items: Node, bias: Node, excluded: Node | None, k: Dim, nan_last: bool
) -> tuple[Node, Node]:
    """The k largest values in each row of `users @ items.T + bias`, best first, and their positions.

    `excluded` is as in `top_positions`, and the value at a position of -1 means nothing. NaN is the largest, or with
    `nan_last` the smallest.
    """
    shape, all_scores = (users.shape[0], k), (users.shape[0], items.shape[0])
    pattern = core.empty(all_scores, "uint8", "csr") if excluded is None else core.cast_storage(excluded, "csr")
    inputs = users, items, bias, pattern
    both = Node("top_of_product", inputs, (2, *shape), "float64", {"nan_last": nan_last})
    values, positions = (core.reshape(core.slice_axis(both, 0, half, 1, lookup=False), shape) for half in (0, 1))
    return core.cast(values, users.dtype), core.cast(positions, "int64")


def _reversed(x: Node) -> Node:
    return core.slice_axis(x, x.ndim - 1, x.shape[-1] - 1, x.shape[-1], -1, lookup=False)


def prefix_sums(x: Node) -> Node:
    """Each element plus all before it. Integers give int64."""
    wide = _widened(x)
    sums = Node("prefix_sums", (wide,), x.shape, wide.dtype)
    return core.with_gradient(sums, [x], lambda g: [_reversed(prefix_sums(_reversed(g)))])


def first_above(rising: Node, points: Node) -> Node:
    """For each point, the first position at which its run of `rising` is larger, or else the last. Both are float64."""
    return Node("first_above", (rising, points), points.shape, "int64")


def rejection_draws(distribution: Literal["gamma", "poisson"], parameters: Node, uniforms: Node) -> Node:
    """A draw for each parameter, which is a function of it and of its uniform number. All are float64."""
    wide = core.broadcast(parameters, uniforms.shape)
    return Node("rejection_draws", (wide, uniforms), uniforms.shape, "float64", {"poisson": distribution == "poisson"})
