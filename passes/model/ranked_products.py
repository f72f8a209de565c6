"""Rewrites the best k of each row of a product, so that the product is never stored.

It runs after differentiation. The gradient of the chosen scores is csr, and so needs no such array either.
Scaling or shifting a row keeps or reverses its order, so such a step is applied to the row's best k alone.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from graphc.passes.ir import algebra, core, sequential
from graphc.passes.ir.nodes import Node, ordered, working_for
from graphc.passes.storage.inference import Storages
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import FLOATS, Expr


class _Step(NamedTuple):
    """A map that scales or shifts the rows of one operand. `sign` is that of its factor, from the other operands."""

    node: Node
    operand: int
    sign: Expr
    shifts: bool

    @property
    def others(self) -> list[Node]:
        return [x for k, x in enumerate(self.node.inputs) if k != self.operand]


class _Scores(NamedTuple):
    """A product, scaled by the steps `before`, plus a bias, then taken through the steps `after`."""

    product: Node
    before: tuple[_Step, ...] = ()
    adding: _Step | None = None  # its other operand is the bias
    after: tuple[_Step, ...] = ()

    def nodes(self) -> list[Node]:
        return [self.product, *(step.node for step in (*self.before, self.adding, *self.after) if step)]


def _sign(x: Expr) -> Expr:
    return expr.select(x > 0, 1, expr.select(x < 0, -1, x))


def _as_step(node: Node, operand: int) -> _Step | None:
    """The map as a step, if it only multiplies, divides and adds to that operand."""
    e, sign, shifts = node.attrs["function"], expr.const(1, node.dtype), False
    while e.op in ("mul", "div", "add", "sub"):
        holding = [k for k, a in enumerate(e.args) if operand in algebra.arguments(a)]
        if len(holding) != 1 or (e.op == "div" and holding != [0]):
            return None
        if e.op in ("mul", "div"):
            other = e.args[1 - holding[0]]
            sign = sign * _sign(other if e.op == "mul" else 1 / other)
        else:
            sign, shifts = -sign if (e.op, holding) == ("sub", [1]) else sign, True
        e = e.args[holding[0]]
    return _Step(node, operand, sign, shifts) if e is expr.arg(operand, node.dtype) else None


def _bias_sign(step: _Step) -> int | None:
    """1 or -1, if the step adds or subtracts one row and does nothing else."""
    dtype, width = step.node.dtype, step.node.shape[1]
    if [(x.shape, x.dtype) for x in step.others] != [((1, width), dtype)]:
        return None
    scores, bias = expr.arg(step.operand, dtype), expr.arg(1 - step.operand, dtype)
    function = step.node.attrs["function"]
    return 1 if function is scores + bias or function is bias + scores else -1 if function is scores - bias else None


def _is_held_elsewhere(factor: Node) -> bool:
    """A table that the compiler has named stands for rows on other ranks, which a routine cannot read."""
    source = factor.inputs[0] if factor.op == "transpose" else factor
    return source.attrs.get("layout") == "table" and source.attrs["name"].startswith("<")


def _scores(x: Node, storages: Storages) -> _Scores | None:
    if x.op == "matmul":
        left, right = (storages[factor].layout for factor in x.inputs)
        has_whole_vectors = left in ("dense", "rows") and right in ("dense", "cols")
        return _Scores(x) if has_whole_vectors and not any(map(_is_held_elsewhere, x.inputs)) else None
    if x.op != "map" or x.attrs["pattern_of"] is not None:
        return None
    for step in filter(None, (_as_step(x, k) for k, operand in enumerate(x.inputs) if operand.shape == x.shape)):
        is_by_row = all(other.shape[1] == 1 and storages[other].layout == "dense" for other in step.others)
        if (is_by_row or _bias_sign(step)) and (below := _scores(x.inputs[step.operand], storages)) is not None:
            return _with_row_step(below, step) if is_by_row else _with_bias(below, step)
    return None


def _with_row_step(scores: _Scores, step: _Step) -> _Scores | None:
    """All rows share the bias, so it cannot be negated for only some of them."""
    differs_by_row = any(step.node.inputs[k].shape[0] != 1 for k in algebra.arguments(step.sign))
    return None if scores.adding and differs_by_row else scores._replace(after=(*scores.after, step))


def _with_bias(scores: _Scores, step: _Step) -> _Scores | None:
    """Factors that come before the bias go into the users' vectors."""
    if scores.adding or any(earlier.shifts for earlier in scores.after):
        return None
    return _Scores(scores.product, scores.after, step)


def _applied(steps: Sequence[_Step], x: Node, new: dict[Node, Node]) -> Node:
    """The steps, on a matrix with as many rows as the scores."""
    for step in steps:
        operands = [x if k == step.operand else new[other] for k, other in enumerate(step.node.inputs)]
        x = core.apply(step.node.attrs["function"], operands, x.shape)
    return x


def _sign_of(step: _Step, new: dict[Node, Node]) -> Node:
    """A column with the sign of each row's factor, or one number if all rows have the same."""
    read = algebra.arguments(step.sign)
    function = algebra.composed(step.sign, {a: expr.arg(j, a.dtype) for j, a in enumerate(read.values())})
    operands = [new[step.node.inputs[k]] for k in read]
    return core.apply(function, operands, core.broadcast_shape((1, 1), *(x.shape for x in operands)))


def _ranked(top: Node, scores: _Scores, new: dict[Node, Node]) -> tuple[Node, Node]:
    """The best values and their positions. The smallest are the largest of the negated scores."""
    (users, right), ascending = (new[x] for x in scores.product.inputs), top.attrs["ascending"]
    signs = [_sign_of(step, new) for step in scores.after if not expr.is_const(step.sign, 1)]
    signs += [core.full((), -1, users.dtype)] if ascending else []

    def signed(x: Node) -> Node:
        """Negated wherever the steps after the bias, or the order that is asked for, make the lowest the best."""
        return functools.reduce(core.multiply, signs, x)

    items = right.inputs[0] if right.op == "transpose" else core.transpose(right)
    bias = core.full((1, right.shape[1]), 0, users.dtype)
    if scores.adding:
        bias = new[scores.adding.others[0]]
        bias = signed(bias if _bias_sign(scores.adding) == 1 else core.elementwise(lambda a: -a, bias))
    excluded = new[top.inputs[1].inputs[0]] if len(top.inputs) > 1 else None  # as it was before it was made dense
    users = signed(_applied(scores.before, users, new))
    values, positions = sequential.top_of_product(users, items, bias, excluded, top.shape[1], ascending)
    return _applied(scores.after, signed(values), new), positions


def _are_readable(positions: Node, top: Node) -> bool:
    """Whether they are `sequential.readable(top)`."""
    readable = sequential.readable(top)
    return positions.inputs == readable.inputs and positions.attrs == readable.attrs and positions.shape == top.shape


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
        if node.op != "top_positions" or node.ndim != 2 or node.inputs[0].dtype not in FLOATS:
            continue
        if (scores := _scores(node.inputs[0], storages)) is None:
            continue
        chosen = [x for x in readers[node.inputs[0]] if x.op == "take_along" and _are_readable(x.inputs[1], node)]
        inside = {node, *chosen, *scores.nodes()}
        if all(step not in roots and inside.issuperset(readers[step]) for step in scores.nodes()):
            with working_for(node.origin):
                values, new[node] = _ranked(node, scores, new)
            new |= dict.fromkeys(chosen, values)
    return new
