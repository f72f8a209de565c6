"""Recurrent layers and their cells, and the operators as which `graphc/torch/_sequences/` records loops."""

from __future__ import annotations

from collections.abc import Sequence

from graphc.passes.ir import core
from graphc.passes.ir.nodes import Node
from graphc.passes.operators import looping
from graphc.passes.operators.all_steps import placeholder
from graphc.passes.operators.recurrent import GATES, Weights, cell, layers
from graphc.torch._aten.table import rule


def _cell_rule(kind: str) -> None:
    @rule(f"{kind}_cell")
    def expand(x: Node, states: Node | Sequence[Node], *weights: Node) -> list[Node]:
        return cell(kind, x, [states] if isinstance(states, Node) else states, Weights(*weights))


for _kind in GATES:
    _cell_rule(_kind)


@rule("graphc.recurrent")
def recurrent(
    x: Node,
    lengths: Node | None,
    states: Sequence[Node],
    parameters: Sequence[Node],
    kind: str,
    has_biases: bool,
    count: int,
    dropout: float,
    directions: int,
) -> list[Node]:
    if x.shape[1] == 0:  # there is nothing to loop over
        return [core.full((*x.shape[:2], states[0].shape[2] * directions), 0, x.dtype), *states]
    each, weights = len(parameters) // (count * directions), []
    for start in range(0, len(parameters), each):
        own = parameters[start : start + each]
        weights.append(Weights(*own) if has_biases else Weights(*own[:2], None, None, *own[2:]))  # type: ignore[call-arg]
    return layers(kind, x, states, weights, lengths, directions, dropout)


rule("graphc.step")(lambda x, is_sequence: placeholder(x.shape[is_sequence:], x.dtype))


@rule("graphc.loop")
def loop(lengths: Node, sequences: Sequence[Node], states: Sequence[Node], *step: Sequence[Node]) -> list[Node]:
    return looping.repeat(looping.Step(*step), sequences, states, lengths)[0]
