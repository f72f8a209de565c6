"""Loops a body over the steps of padded sequences. Recurrent layers and `foreach` are written with it.

The body is traced once, for one step. `all_steps.py` then gives each of its values a row for every step, and
`ir/recurrence.py` says how the states pass from row to row.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import NamedTuple, TypeAlias

from graphc.passes.ir import core, dims, masks, mode, recurrence
from graphc.passes.ir.nodes import Node
from graphc.passes.operators.all_steps import AllSteps, ByBatch, ByExample, Rows, placeholder
from graphc.passes.operators.axes import along, expect_shape, move_axis
from graphc.passes.operators.binary import choose
from graphc.runtime.errors import InvalidTypeError, ShapeError, UnsupportedError
from graphc.runtime.ir import expr

# body(this step's inputs, the states) gives this step's outputs and the next states.
Body: TypeAlias = Callable[[Sequence[Node], Sequence[Node]], tuple[Sequence[Node], Sequence[Node]]]


class Step(NamedTuple):
    """A body, traced on the placeholders `inputs` and `states`."""

    inputs: Sequence[Node]
    states: Sequence[Node]
    outputs: Sequence[Node]
    following: Sequence[Node]


def _check_states(states: Sequence[Node], following: Sequence[Node]) -> None:
    if len(following) != len(states):
        raise ShapeError(f"the body gives {len(following)} states, and takes {len(states)}")
    for k, (state, new) in enumerate(zip(states, following, strict=True)):
        expect_shape(f"the body's state {k}", new, state.shape)
        if state.dtype != new.dtype and not new.weak:
            raise InvalidTypeError(f"the body turns state {k} from {state.dtype} into {new.dtype}")


def is_zeros(x: Node) -> bool:
    while x.op in ("reshape", "slice", "transpose", "take") or (
        x.inputs and x.attrs.get("function") is expr.arg(0, x.dtype)
    ):
        x = x.inputs[0]
    return x.op == "map" and not x.inputs and expr.is_const(x.attrs["function"], 0)


def _over_rows(
    step: Step, lifting: AllSteps, sequences: Sequence[Node], states: Sequence[Node], backwards: bool
) -> tuple[list[Node], list[Node]]:
    """The outputs and the last states. Like the `sequences` and the first `states`, they start with the examples."""
    packing, carried = lifting.packing, []
    lifting.rows |= {one: Rows(packing.steps.of(x)) for one, x in zip(step.inputs, sequences, strict=True)}
    starts, starters = packing.ends(first=not backwards)
    for one, state in zip(step.states, states, strict=True):
        value = recurrence.earlier(packing.node, backwards, (packing.rows, *state.shape[1:]), state.dtype)
        carried.append(value)
        if not is_zeros(state):
            starting = along(core.predicate(lambda example: example >= 0, starters), 0, state.ndim)
            value = choose(starting, masks.reorder(state, starters, starts), value)
        lifting.rows[one] = Rows(value)
    values = [core.cast(lifting.of(new), state.dtype) for new, state in zip(step.following, states, strict=True)]
    ties = list(map(recurrence.tie, carried, values))
    outputs = [packing.steps.spread(recurrence.after(lifting.of(x), ties)) for x in step.outputs]
    last = [masks.reorder(recurrence.after(x, ties), *packing.ends(first=backwards)) for x in values]
    return outputs, [choose(along(packing.lengths, 0, x.ndim), x, old) for x, old in zip(last, states, strict=True)]


def _starts_with_batch(step: Step) -> bool:
    """Whether each value that enters or leaves the body has the same first axis, and that is no plain 1."""
    firsts = list(dict.fromkeys(x.shape[:1] for group in step for x in group))
    return {(), (1,)}.isdisjoint(firsts) and all(dims.same_shape(first, firsts[0]) for first in firsts)


def loop(
    body: Body, sequences: Sequence[Node], states: Sequence[Node], lengths: Node | None = None, backwards: bool = False
) -> tuple[list[Node], list[Node]]:
    """The body's outputs at every step, and the states after the last. The steps are the first axis of a sequence.

    The body may read any other value too. With `lengths`, the first axis of each step's values is the batch, and each
    example stops at its own length: its later outputs are zero. `backwards` starts each at its last step.
    """
    inputs = [placeholder(x.shape[1:], x.dtype) for x in sequences]
    current = [placeholder(x.shape, x.dtype) for x in states]
    with mode.in_body():
        step = Step(inputs, current, *body(inputs, current))
    return repeat(step, sequences, states, lengths, backwards)


def repeat(
    step: Step, sequences: Sequence[Node], states: Sequence[Node], lengths: Node | None = None, backwards: bool = False
) -> tuple[list[Node], list[Node]]:
    """As `loop`, for a body that has been traced."""
    for k, x in enumerate(sequences):
        expect_shape(f"sequence {k}", x, (sequences[0].shape[0], *x.shape[1:]))
    _check_states(step.states, step.following)
    batch = None if lengths is None else lengths.shape
    for x in (x for group in step for x in group) if batch is not None else ():
        expect_shape(
            "a value of the loop, whose first axis is the batch of the lengths,", x, (*(batch or ()), *x.shape[1:])
        )
    return layout.get()(step, sequences, states, lengths, backwards)


def _as_rows(
    step: Step, sequences: Sequence[Node], states: Sequence[Node], lengths: Node | None, backwards: bool
) -> tuple[list[Node], list[Node]]:
    steps, streams = sequences[0].shape[0], mode.step_streams()
    if _starts_with_batch(step):
        try:
            lifting = ByExample(mode.packing(step.inputs[0].shape[0], steps, lengths), streams)
            outputs, last = _over_rows(step, lifting, [move_axis(x, 0, 1) for x in sequences], states, backwards)
            return [move_axis(x, 0, 1) for x in outputs], last
        except UnsupportedError:
            if lengths is not None:
                raise
    if lengths is not None:
        expect_shape("the lengths", lengths, (1,))
        lengths = core.reshape(lengths, (1,))
    sequences, states = ([core.reshape(x, (1, *x.shape)) for x in group] for group in (sequences, states))
    both = _over_rows(step, ByBatch(mode.packing(1, steps, lengths), streams), sequences, states, backwards)
    outputs, last = ([core.reshape(x, x.shape[1:]) for x in group] for group in both)
    return outputs, last


# How a loop becomes core nodes. An export to ONNX, which has loops of its own, sets another way.
layout: ContextVar[Callable[..., tuple[list[Node], list[Node]]]] = ContextVar("layout", default=_as_rows)
