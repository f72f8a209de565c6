"""A graph as a flat list of nodes: for JSON, for pickle and for networkx."""

from __future__ import annotations

import base64
import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphc.ndarray._convert import wrap
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Entry
from graphc.passes.operators import OPERATORS
from graphc.runtime.memory.store import Store
from graphc.symbol import _variables

if TYPE_CHECKING:
    import networkx

FORMAT, VERSION = "graphc.symbol", 1
VARIABLE, CONSTANT = "null", "constant"


def _op(node: graph.Source) -> str:
    if isinstance(node, graph.Call):
        return node.operator.name
    return VARIABLE if isinstance(node, graph.Variable) else CONSTANT


def _parameters(call: graph.Call) -> dict[str, str]:
    return {key: str(value) for key, value in call.attrs.items() if value != call.operator.parameters[key].default}


def attributes(node: graph.Source) -> dict[str, str]:
    if isinstance(node, graph.Call):
        return {**node.extra, **_parameters(node)}
    return _variables.attributes(node) if isinstance(node, graph.Variable) else {}


def _numbered(entries: Sequence[Entry]) -> tuple[list[graph.Source], dict[graph.Source, int]]:
    """The nodes, with one for each variable's name, and the position of each node in that list."""
    order = graph.nodes(entries)
    variables = graph.variables(order)
    merged = [variables[node.name] if isinstance(node, graph.Variable) else node for node in order]
    positions = {node: k for k, node in enumerate(dict.fromkeys(merged))}
    return list(positions), {node: positions[same] for node, same in zip(order, merged, strict=True)}


def _array(store: Store) -> dict[str, Any]:
    parts = store.stored_rows() if store.stype == "row_sparse" else store.read()
    encoded = [base64.b64encode(part.astype(part.dtype.newbyteorder("<")).tobytes()).decode() for part in parts]
    return {"stype": store.stype, "shape": store.shape, "dtype": store.dtype, "parts": encoded}


def to_json(entries: Sequence[Entry], grouped: bool) -> str:
    nodes, number = _numbered(entries)
    lines = []
    for node in nodes:
        fields: dict[str, Any] = {"op": _op(node), "name": node.name, "location": node.location}
        if isinstance(node, graph.Call):
            fields |= {"inputs": [(number[e.node], e.position) for e in node.inputs], "param": _parameters(node)}
            fields |= {"attr": dict(node.extra)} if node.extra else {}
        else:
            fields |= {"attr": attributes(node)} if isinstance(node, graph.Variable) else {"value": _array(node.value)}
        lines.append(json.dumps(fields))
    heads = [(number[entry.node], entry.position) for entry in entries]
    header = json.dumps({"format": FORMAT, "version": VERSION, "heads": heads, "group": grouped})
    return header[:-1] + ', "nodes": [\n  ' + ",\n  ".join(lines) + "\n]}\n"


def flattened(entries: Sequence[Entry]) -> tuple[list[Any], list[tuple[int, int]]]:
    """Nodes that refer to each other by position, so that pickle does not recurse."""
    nodes, number = _numbered(entries)
    flat: list[Any] = []
    for node in nodes:
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        if isinstance(node, graph.Call):
            fields |= {"operator": node.operator.name, "inputs": [(number[e.node], e.position) for e in node.inputs]}
        elif isinstance(node, graph.Constant):
            fields["value"] = wrap(node.value)
        flat.append(fields)
    return flat, [(number[entry.node], entry.position) for entry in entries]


def unflattened(flat: Sequence[dict[str, Any]], heads: Sequence[tuple[int, int]]) -> list[Entry]:
    nodes: list[graph.Source] = []
    for fields in flat:
        if "operator" in fields:
            inputs = tuple(Entry(nodes[k], position) for k, position in fields["inputs"])
            operator = OPERATORS[fields["operator"]]
            # The operator may have gained parameters since the pickle was written.
            attrs = {key: fields["attrs"].get(key, known.default) for key, known in operator.parameters.items()}
            linked: dict[str, Any] = {**fields, "operator": operator, "inputs": inputs, "attrs": attrs}
            nodes.append(graph.Call(**linked))
        elif "value" in fields:
            nodes.append(graph.Constant(**fields | {"value": fields["value"]._store}))
        else:
            nodes.append(graph.Variable(**fields))
    return [Entry(nodes[k], position) for k, position in heads]


def to_networkx(entries: Sequence[Entry]) -> networkx.MultiDiGraph:
    import networkx  # noqa: PLC0415 - slow to import

    nodes, number = _numbered(entries)
    result, seen, keys = networkx.MultiDiGraph(), Counter[str](), []
    for node in nodes:
        seen[node.name] += 1
        keys.append(node.name if seen[node.name] == 1 else f"{node.name}#{seen[node.name]}")
        result.add_node(keys[-1], op=_op(node), attrs=attributes(node), location=str(node.location))
        if isinstance(node, graph.Call):
            for role, entry in zip(node.input_names, node.inputs, strict=True):
                result.add_edge(keys[number[entry.node]], keys[-1], output=entry.position, input=role)
    return result
