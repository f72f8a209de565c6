"""Products with a csr matrix that a vector has shifted, such as `(x - mean) @ w`, at the cost of the stored values.

`x @ w - mean @ w` would lose every digit of a column whose values lie near a large mean. So the stored values are
shifted as written. The terms of the unstored zeros are those of a row of zeros, less those at the stored positions;
each term is split in two, so that this difference is exact in its leading digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphc.passes.ir import algebra, core
from graphc.passes.ir.nodes import Node, ordered, working_for
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr, select


class _Shifted(NamedTuple):
    """`function` of the sparse matrix `x` and of `vectors`, which are all rows or all columns."""

    x: Node
    vectors: tuple[Node, ...]
    function: Expr
    source: Node  # the first value on the way that would be dense

    def transposed(self) -> _Shifted:
        return self._replace(x=core.transpose(self.x), vectors=tuple(map(core.transpose, self.vectors)))


def _shifted(node: Node, known: dict[Node, _Shifted], storages: Storages) -> _Shifted | None:
    if node.op == "transpose" and node.inputs[0] in known:
        return known[node.inputs[0]].transposed()
    if node.op != "map" or node.ndim != 2 or node.attrs["pattern_of"] is not None:
        return None
    wide, function = [k for k, x in enumerate(node.inputs) if 1 not in x.shape], node.attrs["function"]
    if len(wide) != 1:
        return None
    x, others = node.inputs[wide[0]], {k: y for k, y in enumerate(node.inputs) if k != wide[0]}
    starts = (
        others and function.op in ("add", "sub") and storages[node].densifies and storages[x].layout in ("csr", "csc")
    )
    if not (starts or x in known) or any(storages[y].layout != "dense" for y in others.values()):
        return None
    inner = known.get(x) or _Shifted(x, (), expr.arg(0, x.dtype), node)
    vectors = (*inner.vectors, *others.values())
    if not any(all(y.shape[axis] == 1 for y in vectors) for axis in (0, 1)):
        return None
    values = {k: expr.arg(j, y.dtype) for j, (k, y) in enumerate(others.items(), 1 + len(inner.vectors))}
    new = {a: values.get(k, inner.function) for k, a in algebra.arguments(function).items()}
    return inner._replace(vectors=vectors, function=expr.substitute(function, new))


def _finite(t: Expr) -> Expr:
    return select(abs(t) < math.inf, t, 0)


def _high(t: Expr, bound: Expr) -> Expr:
    """`t` rounded to a grid so coarse that any sum of such terms, up to `bound`, is exact."""
    return (_finite(t) + bound) - bound


# What is summed of each term. Infinities cannot be taken out of a sum again, so they are counted, and NaN as both.
_PARTS: tuple[Callable[[Expr, Expr], Expr], ...] = (
    _high,
    lambda t, bound: _finite(t) - _high(t, bound),
    lambda t, _: ~(t < math.inf),
    lambda t, _: ~(t > -math.inf),
)
_SIGNS: tuple[Callable[[Expr, Expr], Expr], ...] = (
    lambda t, _: ~(t < 0),
    lambda t, _: ~(t > 0),
)  # for an infinite factor


def _sum_of(high: Expr, low: Expr, above: Expr, below: Expr) -> Expr:
    infinity = expr.const(math.inf, "float64")
    return high + low + select(above > 0, infinity, 0) - select(below > 0, infinity, 0)


def _scaled_sum_of(factor: Expr, *parts: Expr) -> Expr:
    *sums, upward, downward = parts
    return select(
        abs(factor) < math.inf, factor * _sum_of(*sums), select(upward > 0, factor, 0) - select(downward > 0, factor, 0)
    )


def _product(a: _Shifted, b: Node, storages: Storages) -> Node:
    x, shape = a.x, (a.x.shape[0], b.shape[1])
    renamed = {
        e: expr.arg(k - 1, e.dtype) if k else expr.const(0, e.dtype) for k, e in algebra.arguments(a.function).items()
    }
    along = tuple(next((y.shape[k] for y in a.vectors if y.shape[k] != 1), 1) for k in (0, 1))
    zero = core.cast(core.apply(expr.substitute(a.function, renamed), a.vectors, along), "float64")
    # What an unstored zero becomes is part of each term if it varies along the sum, and else a factor of the sum.
    varies = zero.shape[0] == 1
    weights, factors = (core.transpose(zero), []) if varies else (core.full((1, 1), 1, "float64"), [zero])
    parts, finish = (_PARTS, _sum_of) if varies else (_PARTS + _SIGNS, _scaled_sum_of)

    def terms(part: Callable[..., Expr], *others: Node) -> Node:
        """A new node for each reader, so that none has to be stored whole."""
        return core.elementwise(lambda z, v, *rest: part(z * v, *rest), weights, b, *others)

    size = core.combine("add", terms(lambda t: abs(_finite(t))), [0])
    bound = core.elementwise(lambda s: _finite(4 * s), size)
    totals = [core.combine("add", terms(part, bound), [0]) for part in parts]
    ones = core.cast(core.stored(x), "float64")
    taken = [core.matmul(ones, terms(part, bound)) for part in parts]
    own = core.matmul(core.apply(a.function, [x, *a.vectors], x.shape, pattern_of=0), b)

    def element(own: Expr, *rest: Expr) -> Expr:
        count = len(parts)
        left = (total - part for total, part in zip(rest[:count], rest[count : 2 * count], strict=True))
        return expr.cast(own + finish(*rest[2 * count :], *left), b.dtype)

    result = core.elementwise(element, own, *totals, *taken, *factors, pattern_of=0)
    if storages[result].layout == "dense":
        return result
    unused = core.broadcast(core.cast(core.elementwise(finish, *factors, *totals), b.dtype), shape)
    return core.elementwise(select, core.stored(result), result, unused)


def _is_multiple(e: Expr, k: int) -> bool:
    """Whether a function only multiplies or divides its argument `k`."""
    holding = [j for j, a in enumerate(e.args) if k in algebra.arguments(a)]
    if e.op in ("mul", "div", "cast") and e.dtype in FLOATS and holding in ([[0], [1]] if e.op == "mul" else [[0]]):
        return _is_multiple(e.args[holding[0]], k)
    return e.op == "arg" and e.value == k


def _summed_first(x: Node, axis: int, storages: Storages) -> Node | None:
    """The sum along `axis` of a multiple of a dense product, as a product with the sum of one factor."""
    if any(storages[y].layout != "dense" for y in (x, *x.inputs)):
        return None
    if x.op == "matmul":
        a, b = (core.combine("add", y, [axis]) if k == axis else y for k, y in enumerate(x.inputs))
        return core.matmul(a, b)
    long = [k for k, y in enumerate(x.inputs) if x.op == "map" and y.shape[axis] != 1]
    if len(long) != 1 or not _is_multiple(x.attrs["function"], long[0]) or x.inputs[long[0]].shape != x.shape:
        return None
    if (total := _summed_first(x.inputs[long[0]], axis, storages)) is None:
        return None
    return core.apply(x.attrs["function"], [total if k in long else y for k, y in enumerate(x.inputs)], total.shape)


def shift_after_products(roots: Sequence[Node], storages: Storages) -> dict[Node, Node]:
    """Each node's replacement. A shifted matrix that anything else reads is made dense anyway, and is used so."""
    order, known = ordered(roots), dict[Node, _Shifted]()

    def side(node: Node) -> int | None:
        """Which factor of a product is shifted."""
        if node.op != "matmul" or node.dtype not in FLOATS or sum(x in known for x in node.inputs) != 1:
            return None
        return int(node.inputs[1] in known) if all(storages[x].layout == "dense" for x in node.inputs) else None

    for node in order:
        if node.op in ("map", "transpose"):
            with working_for(node.origin):
                if (found := _shifted(node, known, storages)) is not None:
                    known[node] = found
    if not known:
        return {node: node for node in order}
    read = [*roots, *(x for node in order if node not in known and side(node) is None for x in node.inputs)]
    dense = {known[x].source for x in read if x in known}
    shifts = {shifted.source.origin.name for shifted in known.values() if shifted.source not in dense}
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = node.with_inputs([new[x] for x in node.inputs])
        with working_for(node.origin):
            if node in known and new[node] is not node:  # it follows another such product
                found = _shifted(new[node], known, storages)
                assert found is not None
                known[new[node]] = found
            elif (k := side(node)) is not None and known[node.inputs[k]].source not in dense:
                a, b = known[new[node].inputs[k]], new[node].inputs[1 - k]
                a, b = (a.transposed(), core.transpose(b)) if k else (a, b)
                new[node] = core.transpose(_product(a, b, storages), (k, 1 - k))
            elif node.op == "reduce" and node.origin.phase == "backward" and node.origin.name in shifts:
                # The vector's own gradient, which is a sum over the dense gradient of the shifted matrix.
                axes = node.attrs["axes"]
                if (total := _summed_first(new[node].inputs[0], axes[0], storages)) is not None:
                    new[node] = core.combine("add", total, axes)
    return new
