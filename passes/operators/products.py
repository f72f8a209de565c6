"""Matrix products."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import expect_shape
from graphc.passes.operators.parameters import Count, SType
from graphc.passes.operators.record import Attrs, Shapes, operator
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir.expr import Shape, product


def _mismatch(lhs: Node, rhs: Node, transpose_a: bool = False, transpose_b: bool = False) -> ShapeError:
    a, b = (
        f"{dims.concrete(x.shape)}{' transposed' if transposed else ''}"
        for x, transposed in ((lhs, transpose_a), (rhs, transpose_b))
    )
    return ShapeError(f"cannot multiply shapes {a} and {b}")


def _as_matrix(x: Node, inner_first: bool) -> tuple[Node, Shape]:
    """`x` as a matrix whose one axis is its first or last, and the shape that the other axis stands for."""
    if inner_first:
        return core.reshape(x, (x.shape[0], product(x.shape[1:]))), x.shape[1:]
    return core.reshape(x, (product(x.shape[:-1]), x.shape[-1])), x.shape[:-1]


@operator(
    "dot",
    multiplies=True,
    method=True,
    reference=lambda a, b, transpose_a, transpose_b, forward_stype: np.tensordot(
        a, b, (0 if transpose_a else -1, -1 if transpose_b else 0)
    ),
    example=example([[1, 0], [0, 2]], [[1, 2], [3, 4]]),
    samples=[
        sample((5, 6), (6, 4)),
        sample((6, 5), (6, 4), transpose_a=True),
        sample((5, 6), (4, 6), transpose_b=True),
        sample((6, 5), (4, 6), transpose_a=True, transpose_b=True, forward_stype="row_sparse"),
        sample((5, 6), (6,)),
        sample((6,), (6,)),
        sample((2, 3, 4), (4, 2, 3)),
    ],
)
def dot(
    lhs: Node, rhs: Node, *, transpose_a: bool = False, transpose_b: bool = False, forward_stype: SType | None = None
) -> Node:
    """The sum of products over the last axis of `lhs` and the first of `rhs`.

    `transpose_a` takes the first axis of `lhs` instead, and `transpose_b` the last of `rhs`. `forward_stype` asks
    for the result in that storage type.
    """
    (a, rows), (b, columns) = _as_matrix(lhs, transpose_a), _as_matrix(rhs, not transpose_b)
    a, b = core.transpose(a) if transpose_a else a, core.transpose(b) if transpose_b else b
    if not dims.same(a.shape[1], b.shape[0]):
        raise _mismatch(lhs, rhs, transpose_a, transpose_b)
    result = core.reshape(core.matmul(a, b), rows + columns or (1,))
    return core.cast_storage(result, forward_stype) if forward_stype else result


def _turned(x: Node) -> Node:
    return core.transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@operator(
    "batch_dot",
    reference=lambda a, b, transpose_a, transpose_b, forward_stype: (
        (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
    ),
    example=example([[[1, 2]], [[3, 4]]], [[[1], [1]], [[2], [0]]]),
    samples=[sample((3, 2, 4), (3, 4, 5)), sample((3, 4, 2), (3, 5, 4), transpose_a=True, transpose_b=True)],
)
def batch_dot(
    lhs: Node, rhs: Node, *, transpose_a: bool = False, transpose_b: bool = False, forward_stype: SType | None = None
) -> Node:
    """The product of each pair of matrices, which lie along the last two axes."""
    if not lhs.ndim == rhs.ndim >= 3:
        raise ShapeError(f"shapes {dims.concrete(lhs.shape)} and {dims.concrete(rhs.shape)} are not stacks of matrices")
    result = core.matmul(_turned(lhs) if transpose_a else lhs, _turned(rhs) if transpose_b else rhs)
    return core.cast_storage(result, forward_stype) if forward_stype else result


@operator(
    "_matmul",
    multiplies=True,
    reference=np.matmul,
    example=example([[1, 2], [3, 4]], [1, 1]),
    samples=[sample((5, 6), (6, 4)), sample((2, 3, 4), (4,)), sample((3, 4), (2, 4, 5)), sample((4,), (2, 4, 5))],
)
def matmul(lhs: Node, rhs: Node) -> Node:
    """`lhs @ rhs`, as in NumPy."""
    if rhs.ndim <= 2:
        return dot(lhs, rhs)
    if not dims.same(lhs.shape[-1], rhs.shape[-2]):
        raise _mismatch(lhs, rhs)
    a = lhs if lhs.ndim > 1 else core.reshape(lhs, (1, *lhs.shape))
    stack = core.broadcast_shape(a.shape[:-2], rhs.shape[:-2])
    result = core.matmul(core.broadcast(a, stack + a.shape[-2:]), core.broadcast(rhs, stack + rhs.shape[-2:]))
    return core.reshape(result, stack + lhs.shape[-2:-1] + rhs.shape[-1:])


def _infer_layer(known: Shapes, names: Sequence[str], attrs: Attrs) -> Shapes:
    shapes: dict[str, Shape] = {"bias": (attrs["num_hidden"],)}
    if "data" in known:
        shapes["weight"] = (attrs["num_hidden"], product(known["data"][1:]) if attrs["flatten"] else known["data"][-1])
    return {name: shape for name, shape in shapes.items() if name in names and name not in known}


def _layer_reference(data: np.ndarray, weight: np.ndarray, bias: Any = 0, *, flatten: bool, **sizes: Any) -> np.ndarray:
    return (data.reshape(len(data), -1) if flatten else data) @ weight.T + bias


@operator(
    "FullyConnected",
    multiplies=True,
    needs={"bias": lambda attrs: not attrs["no_bias"]},
    infer=_infer_layer,
    reference=_layer_reference,
    example=example([[1, 2]], [[1, 0], [1, 1]], [10, 20], num_hidden=2),
    samples=[
        sample((5, 6), (4, 6), (4,), num_hidden=4),
        sample((5, 2, 3), (4, 6), num_hidden=4, no_bias=True),
        sample((5, 2, 3), (4, 3), num_hidden=4, no_bias=True, flatten=False),
    ],
)
def fully_connected(
    data: Node,
    weight: Node,
    bias: Node | None = None,
    *,
    num_hidden: Count,
    no_bias: bool = False,
    flatten: bool = True,
) -> Node:
    """`data @ weight.T + bias`, over all axes of `data` but the first, or without `flatten` over its last."""
    x, _ = _as_matrix(data, inner_first=flatten)
    expect_shape("weight", weight, (num_hidden, x.shape[1]))
    result = core.matmul(x, core.transpose(weight))
    if bias is not None:
        expect_shape("bias", bias, (num_hidden, 1) if bias.ndim == 2 else (num_hidden,))
        result = core.add(result, core.reshape(bias, (num_hidden,)))
    return result if flatten else core.reshape(result, (*data.shape[:-1], num_hidden))
