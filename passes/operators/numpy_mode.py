"""The operators of MXNet's NumPy mode that no other operator can stand for until the shapes are known."""

from collections.abc import Sequence

import numpy as np

from graphc.passes.ir import core, dims
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.axes import move_axis
from graphc.passes.operators.parameters import Ints
from graphc.passes.operators.products import dot
from graphc.passes.operators.record import operator
from graphc.passes.operators.reshaping import decoded
from graphc.passes.operators.samples import example, sample
from graphc.runtime.errors import ShapeError
from graphc.runtime.ir.expr import Dim, Shape

_DROP, _REST, _MERGE, _SPLIT = -3, -4, -5, -6
_CODES_OF_RESHAPE = {-2: 0, _REST: -2, _MERGE: -3, _SPLIT: -4}


def _decoded(source: Shape, newshape: Sequence[int], reverse: bool) -> list[Dim]:
    step = -1 if reverse else 1
    kept, todo, codes, axis = list(source[::step]), list(newshape[::step]), [], 0
    while todo:
        code = todo.pop(0)
        if code == 0 or (code == _DROP and not (axis < len(kept) and dims.same(kept[axis], 1))):
            raise ShapeError(f"cannot reshape {dims.concrete(source)} to {tuple(newshape)}")
        if code == _DROP:
            del kept[axis]
            continue
        codes.append(_CODES_OF_RESHAPE.get(code, code))
        if code == _SPLIT:
            codes, todo = codes + todo[:2], todo[2:]
        axis += {_REST: len(kept), _MERGE: 2}.get(code, 1)
    return decoded(tuple(kept), codes)[::step]


@operator(
    "_npx_reshape",
    moves=True,
    reference=lambda data, newshape, reverse: data.reshape(
        dims.concrete(tuple(_decoded(data.shape, newshape, reverse)))
    ),
    example=example([[[1, 2]], [[3, 4]]], newshape=(-2, -3, -4)),
    samples=[sample((6, 1, 4), newshape=(-2, -3, -6, 2, -1)), sample((4, 3, 2), newshape=(-4, -5), reverse=True)],
)
def reshape(data: Node, *, newshape: Ints, reverse: bool = False) -> Node:
    """`reshape` with other codes: -2 copies, -3 drops an axis of length 1, -4 copies the rest, -5 merges, -6 splits."""
    return core.reshape(data, _decoded(data.shape, newshape, reverse))


@operator(
    "_np_dot",
    reference=np.dot,
    example=example([[1, 2], [3, 4]], [1, 1]),
    samples=[sample((5, 6), (6, 4)), sample((2, 3), (4, 3, 2))],
)
def numpy_dot(a: Node, b: Node) -> Node:
    """The sum of products over the last axis of `a` and the last but one of `b`, as in NumPy."""
    return dot(a, move_axis(b, b.ndim - 2, 0) if b.ndim > 2 else b)
