"""Calls a symbol on arrays as if it were one operator, so that a record holds a loop and not its steps."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from graphc._engine.programs import remember
from graphc._running.eager import _hashable
from graphc.ndarray import _running
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry, Source, Variable
from graphc.passes.ir.nodes import Node
from graphc.passes.model import expand
from graphc.passes.operators import Operator
from graphc.runtime.errors import UnsupportedError
from graphc.symbol import Symbol

_operators: dict[Hashable, Operator] = {}  # by the structure of the graph


def call_on_arrays(symbol: Symbol, name: str, arrays: Mapping[str, Any]) -> list[Any]:
    """The symbol's outputs. `arrays` has each of its variables."""
    order = graph.nodes(symbol._entries)
    number, names = {node: k for k, node in enumerate(order)}, list(graph.variables(order))

    def described(node: Source) -> Hashable:
        if isinstance(node, Variable):
            return names.index(node.name)
        if not isinstance(node, Call):
            raise UnsupportedError(f"{name}: the array at {node.location} has to be a gluon.Constant of the block")
        return node.operator, _hashable(list(node.attrs.items())), *((number[e.node], e.position) for e in node.inputs)

    def expanded(*inputs: Node) -> list[Node]:
        values: dict[Entry, Node] = {}
        for node in order:
            if isinstance(node, Call):
                made = expand.call(node, [values[entry] for entry in node.inputs])
                values |= {Entry(node, k): x for k, x in enumerate(made)}
            else:
                values[Entry(node)] = inputs[names.index(node.name)]
        return [values[entry] for entry in outputs]

    outputs = symbol._entries
    key = *map(described, order), *((number[e.node], e.position) for e in outputs)
    if key not in _operators:
        settings: dict[str, Any] = {"variadic": True, "numbered_outputs": True, "trains_differently": True}
        remember(
            _operators, key, Operator(name, expanded, inputs=("arrays",), outputs=lambda _: len(outputs), **settings)
        )
    results = _running.run(_operators[key], name, tuple(arrays[argument] for argument in names), {})
    return list(results) if isinstance(results, list | tuple) else [results]
