"""The ends of a core graph, from which every pass finds the rest."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from graphc.passes.ir.nodes import Node
from graphc.passes.model.rewrites import Applied


@dataclass
class Roots:
    """What a program is to compute and to assign, each with its phase: forward, states, backward or step.

    The ties of loops are among the `effects`, since a gradient may read a state and not the value that is tied to it.
    """

    results: dict[Hashable, tuple[str, Node]] = field(default_factory=dict)
    effects: list[tuple[str, Node]] = field(default_factory=list)
    applied: list[Applied] = field(default_factory=list)
    finders: list[Node] = field(default_factory=list)  # of the lengths of selections, which a shape alone may use

    def nodes(self) -> list[Node]:
        return [*(node for _, node in (*self.results.values(), *self.effects)), *self.finders]

    def through(self, new: Mapping[Node, Node]) -> Roots:
        results = {key: (phase, new[node]) for key, (phase, node) in self.results.items()}
        effects = [(phase, new[node]) for phase, node in self.effects]
        return Roots(results, effects, list(self.applied), [new[node] for node in self.finders])
