"""Captures a model's own loop over `batch_sizes`, which takes a packed sequence a step at a time.

The loop is given two steps. The first is the body. The second shows which of the body's values are its next states, and
has to consist of the same operators.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true

from graphc.passes.ir.graph import IN_BODY
from graphc.runtime.errors import UnsupportedError
from graphc.torch._sequences import operators
from graphc.torch._sequences.packing import Batch, Facts, Sorting

_HOW = (
    "a loop over batch_sizes has to do the same in each step: read data[start : start + size] and state[:size], and "
    "write result[start : start + size]"
)


@dataclass(frozen=True)
class Count:
    """The sum of the batch sizes of some steps."""

    walk: Walk
    steps: tuple[int, ...]

    def __add__(self, other: Any) -> Count:
        if isinstance(other, Count):
            return Count(self.walk, tuple(sorted(self.steps + other.steps)))
        if type(other) is int and other == 0:
            return self
        raise UnsupportedError(_HOW)

    __radd__ = __add__

    def __int__(self) -> Any:
        raise UnsupportedError(_HOW)

    def item(self) -> Count:
        return self


def walk_of(index: Any) -> Walk | None:
    """The loop whose sizes an index is made of."""
    first = index[0] if type(index) is tuple and index else index
    return first.stop.walk if isinstance(first, slice) and isinstance(first.stop, Count) else None


class Walk:
    def __init__(self, batch: Batch, twins: Facts[Tensor], sorting: Sorting) -> None:
        self._batch, self._twins, self._sorting, self._step = batch, twins, sorting, 0
        self._sequences: list[tuple[Tensor, Tensor]] = []  # each with its value in the first step
        self._states: list[tuple[Tensor, Tensor]] = []
        self._following: list[Tensor] = []
        self._written: list[list[tuple[Tensor, Tensor]]] = [[], []]  # in each step, the targets and their values
        self._again: list[Tensor] = []  # the sequences that the second step has read
        self._own: set[fx.Node] = set()  # the nodes that the reads made, which are no part of the body
        self._graph = get_proxy_mode().tracer.graph  # type: ignore[union-attr]

    def _nodes_since(self, count: int) -> list[fx.Node]:
        return list(self._graph.nodes)[count:]

    def steps(self) -> Iterator[Count]:
        bodies = []
        for self._step in range(2):  # noqa: B020
            before = len(self._graph.nodes)
            yield Count(self, (self._step,))
            made = (node for node in self._nodes_since(before) if isinstance(node.meta.get("val"), Tensor))
            bodies.append([node for node in made if node not in self._own])
        same_targets = [[id(target) for target, _ in group] for group in self._written]
        same_reads = [list(map(id, group)) for group in (self._again, [data for data, _ in self._sequences])]
        if any(a != b for a, b in (map(_shape_of, bodies), same_targets, same_reads)):
            raise UnsupportedError(_HOW)
        if len(self._following) != len(self._states) or not self._sequences or not self._written[0]:
            raise UnsupportedError(_HOW)
        for node in bodies[0]:
            node.meta[IN_BODY] = True
        self._finish()

    def _finish(self) -> None:
        batch, (targets, outputs) = self._batch, zip(*self._written[0], strict=True)
        sequences = [batch.padded(data, self._twins) for data, _ in self._sequences]
        states = [self._sorting.undone(state, 0, batch.order) for state, _ in self._states]
        inputs, current = ([value for _, value in group] for group in (self._sequences, self._states))
        results = operators.loop(batch.lengths, sequences, states, inputs, current, outputs, self._following)
        for target, padded in zip(targets, results, strict=True):
            self._twins.note(target.copy_(batch.packed(padded, self._twins)), padded.to(target.dtype))

    def _is_this_step(self, rows: slice) -> bool:
        start = rows.start.steps if isinstance(rows.start, Count) else () if rows.start in (0, None) else None
        return (start, rows.stop.steps, rows.step) == (tuple(range(self._step)), tuple(range(self._step + 1)), None)

    def _is_state(self, x: Tensor, rows: slice) -> bool:
        """Whether it has a row for each example, of which the step reads those that are still running."""
        from_start = not isinstance(rows.start, Count) and rows == slice(rows.start and 0, Count(self, (self._step,)))
        return from_start and statically_known_true(x.shape[0] == self._batch.lengths.shape[0])

    def read(self, x: Tensor, index: Any) -> Tensor:
        rows, *rest = index if type(index) is tuple else (index,)
        before, is_state = len(self._graph.nodes), self._is_state(x, rows)
        if not is_state and not self._is_this_step(rows):
            raise UnsupportedError(_HOW)
        value = operators.step(x if is_state else self._batch.padded(x, self._twins), not is_state)
        if self._step:
            (self._following if is_state else self._again).append(x.clone() if is_state else x)
            if (
                is_state
                and len(self._following) <= len(self._states)
                and x is self._states[len(self._following) - 1][0]
            ):
                self._following[-1] = self._states[len(self._following) - 1][1]  # it is the same in every step
        else:
            (self._states if is_state else self._sequences).append((x, value))
        self._own.update(self._nodes_since(before))
        return value[:, *rest] if rest else value

    def write(self, target: Tensor, index: Any, value: Tensor) -> None:
        rows, *rest = index if type(index) is tuple else (index,)
        if not self._is_this_step(rows) or any(item not in (..., slice(None)) for item in rest):
            raise UnsupportedError(_HOW)
        self._written[self._step].append(
            (target, value.expand(self._batch.lengths.shape[0], *target.shape[1:]).clone())
        )


def _shape_of(body: list[fx.Node]) -> list[Any]:
    """What two runs of a body have in common: the operators, their numbers, and how they feed each other."""
    places = {node: k for k, node in enumerate(body)}

    def source(node: fx.Node) -> Any:
        is_read = node.target is operators.step._opoverload or not isinstance(node.meta.get("val"), Tensor)
        return places.get(node, None if is_read else node)

    return [(node.target, fx.node.map_arg((node.args, node.kwargs), source)) for node in body]
