"""What an operator may ask of the run that it is expanded for: training or not, random numbers, its own state."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from graphc.passes.ir import core, masks, recurrence
from graphc.passes.ir.nodes import Node, are_equal, transform
from graphc.runtime.errors import InvalidValueError, UnsupportedError
from graphc.runtime.ir.expr import Dim

SEED = "<seed>"


@dataclass
class Mode:
    training: bool
    streams: int = 0
    step_streams: set[int] = field(default_factory=set)
    updates: list[Node] = field(default_factory=list)
    seed: Node = field(default_factory=lambda: core.variable(SEED, (1,), "int64"))
    selections: list[tuple[Node, masks.Selection]] = field(default_factory=list)  # each with its mask
    packings: list[tuple[Node | None, recurrence.Packing]] = field(default_factory=list)  # each with its lengths


_mode: ContextVar[Mode] = ContextVar("mode")


@contextmanager
def expanding(training: bool) -> Iterator[Mode]:
    token = _mode.set(Mode(training))
    try:
        yield _mode.get()
    finally:
        _mode.reset(token)


def is_training() -> bool:
    return _mode.get().training


def uniform(shape: Sequence[Dim], dtype: str, quick: bool = False) -> Node:
    """Random numbers in [0, 1), new on each forward pass, and the same in its backward pass."""
    mode = _mode.get()
    mode.streams += 1
    return core.uniform(mode.seed, mode.streams, shape, dtype, quick)


def selection(mask: Node) -> masks.Selection:
    """Where `mask` is not zero. Equal masks give one selection, so that their results are known to be of one length."""
    known = _mode.get().selections
    if (found := next((made for other, made in known if are_equal(mask, other)), None)) is None:
        known.append((mask, found := masks.where_true(mask)))
    return found


def packing(examples: Dim, steps: Dim, lengths: Node | None) -> recurrence.Packing:
    """The steps of padded sequences as rows. Layers with equal lengths share one, and so hand their rows on."""
    known = _mode.get().packings
    for other, found in known:
        same = other is lengths or (other is not None and lengths is not None and are_equal(lengths, other))
        if same and found.steps.shape == (examples, steps):
            return found
    known.append((lengths, recurrence.packing(examples, steps, lengths)))
    return known[-1][1]


@contextmanager
def in_body() -> Iterator[None]:
    """What is expanded inside is one step of a loop. It draws anew in each step, and may update no state of its own."""
    mode = _mode.get()
    before, first = list(mode.updates), mode.streams + 1
    yield
    mode.step_streams.update(range(first, mode.streams + 1))
    if changed := [update for update in mode.updates if update not in before]:
        raise UnsupportedError(f"{changed[0].inputs[0].attrs['name']} is a state, and cannot be updated inside a loop")


def step_streams() -> Collection[int]:
    """The streams of random numbers that have been drawn `in_body`."""
    return _mode.get().step_streams


def update_state(state: Node, value: Node, pattern: Node | None = None) -> None:
    """Overwrite the variable `state` at the end of the forward pass, as `core.assign` does."""
    if state.op != "variable":
        raise InvalidValueError("a state that the operator updates has to be a variable, not a computed value")
    updates = _mode.get().updates
    if earlier := next((update for update in updates if update.inputs[0] is state), None):
        if pattern is not None or len(earlier.inputs) > 2:
            raise InvalidValueError(f"{state.attrs['name']} is a state that {earlier.origin.name} updates too")
        # Layers that share a moving mean move it one after the other.
        value = transform([value], lambda node: earlier.inputs[1] if node is state else node)[value]
        updates.remove(earlier)
    updates.append(core.assign(state, value, pattern))
