"""Products of matrices, dense or sparse, and attention."""

from __future__ import annotations

import math
import operator
import string
from collections.abc import Sequence
from typing import Any

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import contractions
from graphc.passes.operators.axes import axes_of
from graphc.passes.operators.reductions import total
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Dim
from graphc.torch._aten.operands import (
    Operand,
    as_node,
    dense,
    flat,
    mapped,
    positions,
    scaled,
    shifted,
    sizes,
    where,
)
from graphc.torch._aten.rules.activations import safe_softmax
from graphc.torch._aten.rules.draws import dropout
from graphc.torch._aten.rules.indexing import offsets
from graphc.torch._aten.rules.shapes import repeat_each, transpose
from graphc.torch._aten.table import rule


def _to_matrix_alone(g: Node) -> list[Node | None]:
    return [g, None, None, None]


@rule("sparse_coo_tensor.indices_size")
def from_entries(indices: Node, values: Node, shape: Sequence[Dim], *, dtype: str, is_coalesced: bool | None) -> Node:
    """A sparse matrix that the step makes, as graph models do to drop edges. `matmul` reads its entries directly."""
    if len(shape) != 2 or values.ndim != 1:
        raise UnsupportedError("a sparse tensor has to be a matrix of numbers")
    (n, m), values = sizes(shape), as_node(values, dtype)
    rows, columns = (
        core.checked_ids(flat(core.slice_axis(indices, 0, k, 1, lookup=False)), length)
        for k, length in enumerate((n, m))
    )
    matrix = core.reshape(dense(core.segment_sum(values, offsets((n, m), [rows, columns]), n * m)), (n, m))
    return core.with_gradient(matrix, [matrix, rows, columns, values], _to_matrix_alone)


@rule("matmul", "linalg_matmul", "mm.default", "bmm.default", "mv", "dot", "vdot", "_sparse_mm.default")
def matmul(a: Node, b: Node) -> Node:
    if a.attrs.get("gradient") is _to_matrix_alone and b.ndim == 2:
        *_, at, sources, values = a.inputs
        terms = scaled(core.take(b, sources), core.reshape(values, (*values.shape, 1)))
        return dense(core.segment_sum(terms, at, a.shape[0]))
    if b.ndim <= 2:
        rows = core.reshape(a, (expr.product(a.shape[:-1]), a.shape[-1]))
        columns = core.reshape(b, (b.shape[0], expr.product(b.shape[1:])))
        return core.reshape(core.matmul(rows, columns), a.shape[:-1] + b.shape[1:])
    if a.ndim <= 2:  # one matrix for the whole batch, which stays the first axis
        product = matmul(transpose(b, -2, -1), core.transpose(a))
        return product if a.ndim == 1 else transpose(product, -2, -1)
    stack = core.broadcast_shape(a.shape[:-2], b.shape[:-2])
    return core.matmul(core.broadcast(a, stack + a.shape[-2:]), core.broadcast(b, stack + b.shape[-2:]))


@rule("linear")
def linear(x: Node, weight: Node, bias: Node | None) -> Node:
    return shifted(matmul(x, core.transpose(weight)), bias)


@rule("addmm.default", "baddbmm.default", "addmv", "_sparse_addmm")
def add_product(x: Node, a: Node, b: Node, *, beta: Operand, alpha: Operand) -> Node:
    return shifted(scaled(matmul(a, b), alpha), None if beta == 0 else scaled(x, beta))


rule("outer", "ger")(lambda a, b: scaled(core.reshape(a, (*a.shape, 1)), b))


@rule("kron")
def kron(a: Node, b: Node) -> Node:
    first, second = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    a, b = core.reshape(a, [k for n in first for k in (n, 1)]), core.reshape(b, [k for n in second for k in (1, n)])
    return core.reshape(scaled(a, b), list(map(operator.mul, first, second)))


@rule("einsum")
def einsum(equation: str, tensors: Sequence[Node], *, path: Any = None) -> Node:
    """Unlike NumPy, PyTorch sums over the axes of an ellipsis that the result leaves out."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if arrow and "..." in left and "..." not in right:
        whole = einsum(f"{left}->...{right}", tensors)
        return total(whole, range(whole.ndim - len(right)))
    return contractions.einsum(*tensors, subscripts=left + arrow + right)


@rule("tensordot")
def tensordot(a: Node, b: Node, first: Sequence[int], second: Sequence[int]) -> Node:
    summed_a, summed_b = axes_of(a.shape, first), axes_of(b.shape, second)
    left = string.ascii_lowercase[: a.ndim]
    right = [left[summed_a[summed_b.index(k)]] if k in summed_b else string.ascii_uppercase[k] for k in range(b.ndim)]
    kept = [*(label for label in left if label not in right), *(label for label in right if label not in left)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", [a, b])


@rule("bilinear")
def bilinear(a: Node, b: Node, weight: Node, bias: Node | None) -> Node:
    return shifted(einsum("...i,oij,...j->...o", [a, weight, b]), bias)


@rule("scaled_dot_product_attention")
def attention(
    queries: Node,
    keys: Node,
    values: Node,
    mask: Node | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: Operand | None,
    enable_gqa: bool,
) -> Node:
    """A query that may see no key gives zeros."""
    if enable_gqa:
        heads = expr.as_index(queries.shape[-3])
        keys, values = (repeat_each(x, heads // x.shape[-3], -3, output_size=None) for x in (keys, values))
    if scale is None:
        width = queries.shape[-1]
        scale = width**-0.5 if isinstance(width, int) else mapped(lambda n: n**-0.5, width, dtype="float64")
    scores = scaled(matmul(queries, transpose(keys, -2, -1)), scale)
    if is_causal:
        earlier = mapped(operator.ge, positions(scores.shape[-2:], 0), positions(scores.shape[-2:], 1))
        scores = where(earlier, scores, -math.inf)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype == "bool" else shifted(scores, mask)
    return matmul(dropout(safe_softmax(scores, -1, queries.dtype), dropout_p, True), values)
