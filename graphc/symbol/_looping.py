"""`foreach`: a loop over the first axis, whose body is written once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphc._calling.loop_bodies import LoopValues
from graphc.passes.ir.graph import IN_BODY
from graphc.symbol import _internal
from graphc.symbol._scope import AttrScope
from graphc.symbol._symbol import Symbol


def foreach(
    body: Callable[[Any, Any], tuple[Any, Any]],
    data: Any,
    init_states: Any,
    name: str | None = None,
    lengths: Symbol | None = None,
) -> tuple[Any, Any]:
    """Run `outputs, states = body(data[t], states)` for each `t`. It returns the stacked outputs and the last states.

    `data`, the states and the outputs are each a symbol or a list of them. The body may use any other symbol too. With
    `lengths`, the batch is the second axis of `data`, each example stops at its own length, and its later outputs
    are zero. One program serves any number of steps.

    >>> sums, last = sym.contrib.foreach(lambda x, total: (x + total, x + total), sym.var("x"), sym.var("start"))
    >>> sums.eval(x=nd.array([[1], [2], [3]]), start=nd.array([10]))[0].tolist()
    [[11.0], [13.0], [16.0]]
    """
    values = LoopValues(data, init_states, Symbol)
    inputs = [_internal._step(x, is_sequence=True) for x in values.sequences]
    states = [_internal._step(x, is_sequence=False) for x in values.states]
    with AttrScope(**{IN_BODY: "True"}):
        outputs, following = values.step(body, inputs, states)
    given = [*values.sequences, *values.states, *inputs, *states, *outputs, *following]
    counts: dict[str, Any] = {"num_sequences": len(inputs), "num_states": len(states), "num_outputs": len(outputs)}
    loop = _internal._loop(*given, *([] if lengths is None else [lengths]), name=name, **counts)
    results = [Symbol([entry]) for entry in loop._entries]
    return values.results(results[: len(outputs)], results[len(outputs) :])
