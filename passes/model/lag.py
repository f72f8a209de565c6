"""Weight decay and momentum at the cost of the touched rows.

With a zero gradient such a rule is linear in the weight and its state, so the steps that a row has missed are one
2 x 2 matrix (see `runtime/routines/history.py`). The up-to-date table is written as an expression of the stored one,
row by row, and pushing gathers down then computes it only for the rows that are read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node, Origin, working_for
from graphc.passes.model import update
from graphc.passes.model.update import Rule, state_name
from graphc.runtime.ir import expr
from graphc.runtime.routines import history

PRESENT = "<present>"  # a vector that stores the rows which a row_sparse weight or its state stores


def history_arrays(name: str, rows: Any) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shapes and dtypes of: each row's last step, the two tables of matrix products, and the number of steps."""
    return {
        state_name(name, "<stamps>"): ((rows,), "int32"),
        state_name(name, "<tails>"): ((history.STEPS, 4), "float64"),
        state_name(name, "<heads>"): ((history.STEPS // history.BLOCK, 4), "float64"),
        state_name(name, "<clock>"): ((1,), "int32"),
    }


def _inputs(name: str, rows: expr.Dim) -> list[Node]:
    return [core.variable(key, *spec) for key, spec in history_arrays(name, rows).items()]


def current(name: str, arrays: Sequence[Node]) -> list[Node]:
    """The weight, and its state if it has one, as the dense optimizer would hold them now."""
    weight = arrays[0]
    stamps, tails, heads, _ = _inputs(name, weight.shape[0])
    column = (weight.shape[0], *[1] * (weight.ndim - 1))

    def elements(products: Node, at: Node) -> list[Node]:
        rows = Node("take", (products, at), (*at.shape, 4), "float64")  # stamps are our own, and need no check
        return [core.reshape(core.slice_axis(rows, 1, k, 1), column) for k in range(4)]

    blocks = core.elementwise(lambda s: expr.cast(expr.as_index(s) // history.BLOCK, "int32"), stamps)
    head, tail = elements(heads, blocks), elements(tails, stamps)

    def factor(i: int, j: int) -> Node:
        both = core.elementwise(lambda a, b, c, d: a * b + c * d, head[2 * i], tail[j], head[2 * i + 1], tail[2 + j])
        return core.cast(both, weight.dtype)

    if len(arrays) == 1:
        return [core.multiply(weight, factor(0, 0))]
    return [
        core.elementwise(lambda w, a, m, b: a * w + b * m, weight, factor(i, 0), arrays[1], factor(i, 1))
        for i in (0, 1)
    ]


def step(name: str, rule: Rule, arrays: Sequence[Node], now: Sequence[Node], grad: Node) -> tuple[list[Node], Node]:
    """The assignments to the gradient's rows and their stamps, and the matrix of the step that the other rows miss."""
    origin = update.origin_of(name, rule, grad)
    with working_for(origin):
        effects = update.on_stored(rule, origin, arrays, now, grad, "rows")
        stamps, _, _, clock = _inputs(name, arrays[0].shape[0])
        count = effects[0].inputs[1].shape[0]
        effects.append(core.assign(stamps, core.broadcast(core.elementwise(lambda c: c + 1, clock), (count,)), grad))
        second = core.reshape(core.cast(core.iota(2), "float64"), (2, 1))
        units = [core.elementwise(lambda x: 1 - x, second), second][: len(arrays)]
        zero = core.full((2, 1), 0, "float64")
        return effects, core.concat([*update.applied(rule, origin, units, zero), zero][:2], 0)


def settled(name: str, arrays: Sequence[Node], origin: Origin) -> list[Node]:
    """The assignments that bring every row up to date."""
    with working_for(origin):
        stamps = _inputs(name, arrays[0].shape[0])[0]
        now = current(name, arrays)
        # Of a row_sparse table, only the rows in `PRESENT`: the others are zero and stay so.
        pattern, count = None, stamps.shape[0]
        if arrays[0].attrs["layout"] == "table":
            pattern, count = core.variable(PRESENT, stamps.shape, "int32", "rows"), expr.size("present", 1024)
            now = [core.at_stored(x, pattern, update.stored_shape(x, "rows", count)) for x in now]
        effects = [core.assign(x, new, pattern) for x, new in zip(arrays, now, strict=True)]
        return [*effects, core.assign(stamps, core.full((count,), 0, "int32"), pattern)]
