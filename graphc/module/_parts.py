"""`Module.part`: the graph of some of a model's values."""

from __future__ import annotations

from typing import Any

from graphc.module import _quantizing
from graphc.module._roles import Roles
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, suggestion
from graphc.symbol import Symbol


def graph_of(roles: Roles, outputs: Any) -> Symbol:
    """`outputs` is a symbol over the model's variables, the name of one of its values, or a list of those."""
    listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
    if not listed or not all(isinstance(output, Symbol | str) for output in listed):
        raise InvalidTypeError(f"part got {outputs!r:.80}; expected a symbol, its name, or a list of those")
    symbols = [_named(roles, output) if isinstance(output, str) else _checked(roles, output) for output in listed]
    entries = [entry for symbol in symbols for entry in symbol._entries]
    return Symbol(entries, grouped=len(entries) > 1)


def _named(roles: Roles, name: str) -> Symbol:
    calls = [node for node in graph.nodes(roles.symbol._entries) if isinstance(node, Call)]
    entries = [Entry(call, k) for call in calls for k in range(call.operator.outputs(call.attrs))]
    found = [entry for entry in entries if name in (entry.name, entry.node.name)]
    if not found:
        advice = suggestion(name, [call.name for call in calls]) or " Pass name= to the operator that makes it."
        raise InvalidValueError(f"the model computes no value named {name!r}.{advice}")
    if len({entry.node for entry in found}) > 1:
        raise InvalidValueError(f"several of the model's values are named {name!r}. Pass the symbol itself.")
    return Symbol(found)


def _checked(roles: Roles, symbol: Symbol) -> Symbol:
    if others := [name for name in symbol.list_inputs() if name not in roles.arguments.variables]:
        raise InvalidValueError(f"the symbol reads {others[0]!r}, which is no variable of the model")
    return _quantizing.reading_bytes(symbol, roles)
