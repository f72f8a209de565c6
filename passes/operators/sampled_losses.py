"""The operators behind `sym.sampled_softmax`."""

import math
from typing import Any

import numpy as np
import scipy

from graphc.passes.ir import core, dims, mode, sequential
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.binary import choose
from graphc.passes.operators.record import operator
from graphc.passes.operators.reductions import total
from graphc.passes.operators.samples import Ids, Values, example, sample
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.ir.expr import FLOATS, Dim, call, maximum, not_equal, product


def _reference(queries: Any, items: Any, ids: Any, log_counts: Any, *, temperature: float, drawn: int) -> Any:
    logits, ids = queries @ items.T / temperature - log_counts, ids.reshape(len(ids), -1)
    rows, first = len(queries), len(queries) if drawn else 0
    hits = (ids[:rows, None] == ids[None, first:]).all(axis=2)
    right = np.diagonal(logits)
    return scipy.special.logsumexp(np.c_[right, np.where(hits, -np.inf, logits[:, first:])], axis=1) - right


def _require_fit(queries: Node, items: Node, ids: Node, log_counts: Node, drawn: int) -> None:
    if queries.ndim != 2:
        raise ShapeError(f"queries has shape {dims.concrete(queries.shape)}; expected a vector for each example")
    rows, width = queries.shape[0] + drawn, queries.shape[1]
    if not dims.same_shape(items.shape, (rows, width)):
        raise ShapeError(
            f"the items' vectors have shape {dims.concrete(items.shape)}; expected {dims.concrete((rows, width))}. "
            "A table of all items needs negatives="
        )
    if not dims.same(ids.shape[0], rows):
        raise ShapeError(f"ids has shape {dims.concrete(ids.shape)}; expected an id or a row of ids for each example")
    if not (dims.same(log_counts.shape[0], rows) and product(log_counts.shape[1:]) == 1):
        raise ShapeError(f"counts has shape {dims.concrete(log_counts.shape)}; expected one number for each example")


@operator(
    "_sampled_softmax",
    ids=("ids",),
    reference=_reference,
    example=example([[1, 0], [0, 1]], [[1, 0], [0, 1]], [7, 9], [0, 0]),
    samples=[
        sample((5, 4), (5, 4), Ids((5,), 3), (5,), temperature=2),
        sample((5, 4), (5, 4), Ids((5, 2), 2), (5,)),
        sample((3, 4), (5, 4), Ids((5,), 3), (5,), drawn=2),
    ],
)
def sampled_softmax(
    queries: Node, items: Node, ids: Node, log_counts: Node, *, temperature: float = 1.0, drawn: int = 0
) -> Node:
    """The loss of `sym.sampled_softmax`, where row i of `items` is the right one for row i of `queries`.

    The negatives are the last `drawn` items, which follow those, or with none drawn the right items of the batch.
    """
    if not 0 < temperature < math.inf or drawn < 0:
        raise InvalidValueError(f"temperature is {temperature} and drawn {drawn}; expected positive numbers")
    _require_fit(queries, items, ids, log_counts, drawn)
    batch, fields = queries.shape[0], product(ids.shape[1:])
    first, count = (batch, drawn) if drawn else (0, batch)
    dtype = core.common_dtype([queries, items])
    dtype = dtype if dtype in FLOATS else "float32"
    advice = "That is the logarithm of an item's count, and counts have to be positive and finite."
    log_counts = core.cast(core.refusing(log_counts, lambda x: ~(abs(x) < math.inf), advice), dtype)

    def right_and_negative(x: Node, *shapes: tuple[Dim, ...]) -> list[Node]:
        parts = [x, x]
        if drawn:
            parts = [core.slice_axis(x, 0, start, n, lookup=False) for start, n in ((0, batch), (first, count))]
        return [core.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]

    scaled = core.elementwise(lambda x: x / temperature, core.cast(queries, dtype))
    own, others = right_and_negative(core.cast(items, dtype), queries.shape, (count, queries.shape[1]))
    own_log, other_logs = right_and_negative(log_counts, (batch, 1), (1, count))
    own_id, other_ids = right_and_negative(ids, (batch, 1, fields), (1, count, fields))
    differs = core.combine("max", core.cast(core.predicate(not_equal, own_id, other_ids), "int32"), [2])

    right = core.elementwise(lambda s, q: s - q, total(core.multiply(scaled, own), [1], keepdims=True), own_log)
    wrong = core.elementwise(lambda s, q: s - q, core.matmul(scaled, core.transpose(others)), other_logs)
    wrong = choose(core.reshape(differs, (batch, count)), wrong, core.full((), -math.inf, dtype))
    top = core.stop_gradient(core.elementwise(maximum, right, core.combine("max", wrong, [1])))
    rest = total(core.elementwise(lambda x, t: call("exp", x - t), wrong, top), [1], keepdims=True)
    loss = core.elementwise(lambda x, t, s: call("log", call("exp", x - t) + s) + (t - x), right, top, rest)
    return core.reshape(loss, (batch,))


@operator("_sample_cumulative", is_random=True, samples=[sample(Values((5,), 0, 1), count=2)])
def sample_cumulative(data: Node, *, count: int) -> Node:
    """`count` positions, drawn from the cumulative distribution `data`, which rises to 1, by a search for each."""
    if data.ndim != 1 or count < 0 or not dims.holds(data.shape[0] > 0):
        raise ShapeError(f"cannot draw {count} positions from shape {dims.concrete(data.shape)}; expected a vector")
    return sequential.first_above(core.stop_gradient(core.cast(data, "float64")), mode.uniform((count,), "float64"))
