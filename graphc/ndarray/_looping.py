"""`foreach` on arrays, whose body may be any Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc._calling.loop_bodies import LoopValues
from graphc.ndarray import _operators as operators
from graphc.ndarray._array import NDArray
from graphc.runtime.errors import IdError, ShapeError


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]],
    data: Any,
    init_states: Any,
    name: str | None = None,
    lengths: NDArray | None = None,
) -> tuple[Any, Any]:
    """As `sym.contrib.foreach`, but it calls `body` for each step. So a record of it has a program for each length.

    >>> sums, last = nd.contrib.foreach(lambda x, total: (x + total, x + total), nd.array([[1], [2]]), nd.array([10]))
    >>> sums.tolist()
    [[11.0], [13.0]]
    """
    values = LoopValues(data, init_states, NDArray)
    if len(counts := {len(x) for x in values.sequences}) > 1 or 0 in counts:
        raise ShapeError(f"foreach: the sequences have {sorted(counts)} steps; expected one number, above 0")
    states, steps, count = values.states, [], counts.pop()
    if lengths is not None and not set(lengths.asnumpy().tolist()) <= set(range(count + 1)):
        raise IdError(f"foreach: each of the lengths has to be a whole number from 0 to {count}")
    for t in range(count):
        outputs, following = values.step(body, [x[t] for x in values.sequences], states)
        if lengths is not None:
            outputs = [_while_running(lengths > t, x, operators.zeros_like(x)) for x in outputs]
            following = [_while_running(lengths > t, new, old) for new, old in zip(following, states, strict=True)]
        states = following
        steps.append(outputs)
    return values.results([operators.stack(*of_steps) for of_steps in zip(*steps, strict=True)], states)


def _while_running(running: NDArray, new: NDArray, old: NDArray) -> NDArray:
    return operators.where(operators.broadcast_like(running.reshape(-1, *[1] * (new.ndim - 1)), new), new, old)
