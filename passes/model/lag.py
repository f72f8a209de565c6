"""An optimizer that changes every row in every step, at the cost of the touched rows.

Each row is stamped with its last step. The up-to-date table is written as an expression of the stored one, row by row,
and pushing gathers down then computes it only for the rows that are read. There are three such expressions:

- A rule that is linear at a zero gradient, as SGD's is, makes the missed steps one 2 x 2 matrix.
- Adam's moments only decay, and the weight's moves add up to a short series. `runtime/routines/history.py` has both.
- Any other rule, such as Adam with L2 decay, has no closed form. Its missed steps are repeated one by one, so every
  `REPEATED` steps all rows are brought up to date. That is the same arithmetic, on a fraction of the memory traffic.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphc.passes.ir import choices, core, costs
from graphc.passes.ir.nodes import Node, Origin, ordered, working_for
from graphc.passes.model import update
from graphc.passes.model.update import USUAL_SETTINGS, Rule, state_name
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Expr
from graphc.runtime.routines import history

PRESENT = "<present>"  # a vector that stores the rows which a row_sparse weight or its state stores
REPEATED = 4


def most_steps(rule: Rule) -> int:
    """After so many, every row is brought up to date and the history starts again."""
    return REPEATED if rule.missed is None else history.STEPS - 2 if rule.missed == "linear" else history.ADAM_STEPS - 2


def pays(rule: Rule, weight: Node, grad: Node) -> bool:
    if rule.missed is not None:
        return True
    terms = ordered([grad], lambda node: () if node.op == "segment_sum" else node.inputs)
    ids = sum(expr.hint(expr.product(node.inputs[1].shape)) for node in terms if node.op == "segment_sum")
    saved = expr.hint(weight.shape[0]) * costs.spill(weight.shape) * (1 - 1 / REPEATED)
    price = ids * 2 * (REPEATED - 1) * (costs.UPDATE + costs.GATHER)  # for the forward pass, and for the update
    return weight.attrs["layout"] == "dense" and 0 < price < saved and choices.take("repeat_missed_steps")


def history_arrays(name: str, rule: Rule, rows: Any, dtype: str) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shapes and dtypes of: each row's last step, the number of steps, and the record of those steps."""
    arrays: dict[str, Any] = {"stamps": ((rows,), "int32"), "clock": ((1,), "int32")}
    if rule.missed is None:
        arrays["settings"] = (REPEATED * (USUAL_SETTINGS + len(rule.more_settings)),), "float64"
    else:
        steps = most_steps(rule) + 2
        arrays |= {"tails": ((steps, 4), "float64"), "heads": ((steps // history.BLOCK, 4), "float64")}
        arrays |= {} if rule.missed == "linear" else {"series": ((steps, history.SERIES_WIDTH), dtype)}
    return {state_name(name, f"<{role}>"): spec for role, spec in arrays.items()}


def _inputs(name: str, rule: Rule, weight: Node) -> list[Node]:
    specs = history_arrays(name, rule, weight.shape[0], weight.dtype)
    return [core.variable(key, *spec) for key, spec in specs.items()]


def _by_row(table: Node, at: Node, count: int, like: Node) -> list[Node]:
    """The first columns of the rows `at` of a table, each shaped to broadcast over a row of `like`."""
    rows = Node("take", (table, at), (*at.shape, table.shape[1]), table.dtype)  # stamps are our own, and need no check
    return [core.reshape(core.slice_axis(rows, 1, k, 1), _column(like)) for k in range(count)]


def _column(weight: Node) -> expr.Shape:
    return (weight.shape[0], *[1] * (weight.ndim - 1))


def _products(stamps: Node, tails: Node, heads: Node, count: int, like: Node) -> tuple[list[Node], list[Node]]:
    blocks = core.elementwise(lambda s: expr.cast(expr.as_index(s) // history.BLOCK, "int32"), stamps)
    return _by_row(heads, blocks, count, like), _by_row(tails, stamps, count, like)


def _after_matrix(arrays: Sequence[Node], stamps: Node, tails: Node, heads: Node) -> list[Node]:
    weight = arrays[0]
    head, tail = _products(stamps, tails, heads, 4, weight)

    def factor(i: int, j: int) -> Node:
        both = core.elementwise(lambda a, b, c, d: a * b + c * d, head[2 * i], tail[j], head[2 * i + 1], tail[2 + j])
        return core.cast(both, weight.dtype)

    if len(arrays) == 1:
        return [core.multiply(weight, factor(0, 0))]
    return [
        core.elementwise(lambda w, a, m, b: a * w + b * m, weight, factor(i, 0), arrays[1], factor(i, 1))
        for i in (0, 1)
    ]


def _after_series(arrays: Sequence[Node], stamps: Node, tails: Node, heads: Node, series: Node) -> list[Node]:
    def moved(weight: Expr, mean: Expr, square: Expr, epsilon: Expr, *terms: Expr) -> Expr:
        share = 1 / (expr.call("sqrt", square) + epsilon)
        q = 1 - 2 * epsilon * share
        while len(terms) > 1:  # in pairs, so that few operations wait for each other
            pairs = (terms[k : k + 2] for k in range(0, len(terms), 2))
            terms, q = tuple(pair[0] + q * pair[1] if pair[1:] else pair[0] for pair in pairs), q * q
        return weight - mean * share * terms[0]

    weight = arrays[0]
    kept = [
        core.cast(core.multiply(*both), weight.dtype)
        for both in zip(*_products(stamps, tails, heads, 3, weight), strict=True)
    ]
    new = core.elementwise(moved, *arrays, *_by_row(series, stamps, 1 + history.TERMS, weight))
    return list(map(core.multiply, (new, *arrays[1:]), kept))


def _after_repeating(
    rule: Rule, origin: Origin, arrays: Sequence[Node], stamps: Node, clock: Node, past: Node, steps: int
) -> list[Node]:
    past = replace(past, weak=True)
    width, zeros = USUAL_SETTINGS + len(rule.more_settings), core.full(arrays[0].shape, 0, arrays[0].dtype)
    for k in range(steps):
        settings = [core.slice_axis(past, 0, k * width + j, 1, lookup=False) for j in range(width)]
        new = update.applied(rule, origin, arrays, zeros, settings)
        due = core.predicate(lambda stamp, now: (stamp <= k) & (now > k), core.reshape(stamps, _column(zeros)), clock)  # noqa: B023
        arrays = [_where(due, x, old) for x, old in zip(new, arrays, strict=True)]
    return list(arrays)


def _where(condition: Node, then: Node, otherwise: Node) -> Node:
    function = expr.select(
        expr.arg(0, "bool"), expr.cast(expr.arg(1, then.dtype), otherwise.dtype), expr.arg(2, otherwise.dtype)
    )
    return core.apply(function, [core.reshape(condition, _column(otherwise)), then, otherwise], otherwise.shape)


def current(name: str, rule: Rule, arrays: Sequence[Node], origin: Origin, all_rows: bool = False) -> list[Node]:
    """The weight and its states, as the dense optimizer would hold them now.

    A history has `most_steps` only just before `all_rows` are brought up to date.
    """
    stamps, clock, *past = _inputs(name, rule, arrays[0])
    with working_for(origin):
        if rule.missed is None:
            return _after_repeating(rule, origin, arrays, stamps, clock, past[0], REPEATED - (not all_rows))
        return _after_matrix(arrays, stamps, *past) if rule.missed == "linear" else _after_series(arrays, stamps, *past)


def step(name: str, rule: Rule, arrays: Sequence[Node], now: Sequence[Node], grad: Node) -> list[Node]:
    """The assignments to the gradient's rows and their stamps."""
    origin = update.origin_of(name, rule, grad)
    with working_for(origin):
        effects = update.on_stored(rule, origin, arrays, now, grad, "rows")
        stamps, clock, *_ = _inputs(name, rule, arrays[0])
        count = effects[0].inputs[1].shape[0]
        return [*effects, core.assign(stamps, core.broadcast(core.elementwise(lambda c: c + 1, clock), (count,)), grad)]


def matrix(name: str, rule: Rule, grad: Node) -> Node:
    """Of this step of a linear rule, which the other rows miss."""
    with working_for(origin := update.origin_of(name, rule, grad)):
        second = core.reshape(core.cast(core.iota(2), "float64"), (2, 1))
        units = [core.elementwise(lambda x: 1 - x, second), second][: 1 + len(rule.states)]
        zero = core.full((2, 1), 0, "float64")
        return core.concat([*update.applied(rule, origin, units, zero), zero][:2], 0)


def settled(name: str, rule: Rule, arrays: Sequence[Node], origin: Origin) -> list[Node]:
    """The assignments that bring every row up to date. A row that is ahead of the history stays one step ahead."""
    with working_for(origin):
        stamps, clock, *_ = _inputs(name, rule, arrays[0])
        now = [*current(name, rule, arrays, origin, True), core.elementwise(lambda s, c: s > c, stamps, clock)]
        # Of a row_sparse table, only the rows in `PRESENT`: the others are zero and stay so.
        pattern = None
        if arrays[0].attrs["layout"] == "table":
            pattern, count = core.variable(PRESENT, stamps.shape, "int32", "rows"), expr.size("present", 1024)
            now = [core.at_stored(x, pattern, update.stored_shape(x, "rows", count)) for x in now]
        return [core.assign(x, new, pattern) for x, new in zip((*arrays, stamps), now, strict=True)]
