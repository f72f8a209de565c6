"""A block's graph, from a call on symbols that have shapes. It serves any batch size, also if the block reads that."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphc import symbol as sym
from graphc.autograd._tape import Kind
from graphc.gluon._parameter import Parameter, on_symbols
from graphc.passes.ir import core, dims, graph
from graphc.passes.ir.graph import Call, Constant, Entry, Source
from graphc.passes.operators.binary import FAMILIES
from graphc.runtime.errors import UnsupportedError
from graphc.runtime.ir.expr import FLOATS
from graphc.runtime.memory.store import STYPE_OF_LAYOUT
from graphc.symbol._tracing import Tracing, tracing

_BATCHES = (7, 11, 1009)  # two show what follows the batch size, and how; the third confirms it
_WITH_NUMBER = {member: family for family in FAMILIES.values() for member in (family.scalar, family.reflected)}

Forward = Callable[..., Sequence[sym.Symbol]]


def traced(forward: Forward, inputs: Mapping[str, Kind], params: Iterable[Parameter]) -> tuple[sym.Symbol, Tracing]:
    """The outputs of a call on variables of those names, and what is known of the shapes."""
    nodes = {name: core.variable(name, *kind) for name, kind in inputs.items()}
    for param in params:
        if param.shape and all(param.shape):
            keyed = graph.variables([param.var()._entries[0].node])[param._full_name].keyed
            nodes[param._full_name] = core.variable(param._full_name, param.shape, param.dtype.name, by_key=keyed)
    with on_symbols(), tracing(nodes) as run:
        outputs = forward(*(sym.Variable(name, stype=STYPE_OF_LAYOUT[kind.layout]) for name, kind in inputs.items()))
    return outputs[0] if len(outputs) == 1 else sym.Group(outputs), run


def for_any_batch(forward: Forward, inputs: Mapping[str, Kind], params: Sequence[Parameter]) -> sym.Symbol:
    """If the block reads a shape, its graphs at three batch sizes are made one, and the other axes stay fixed."""
    net, run = traced(forward, inputs, params)
    if run.measured.isdisjoint(inputs):
        return net
    first, batch = next((name, kind.shape[0]) for name, kind in inputs.items())
    batched = {name: kind for name, kind in inputs.items() if kind.shape[0] == batch}
    nets, runs = zip(
        *(
            traced(forward, {**inputs, **{k: x._replace(shape=(n, *x.shape[1:])) for k, x in batched.items()}}, params)
            for n in _BATCHES
        ),
        strict=True,
    )
    orders, made = [graph.nodes(traced._entries) for traced in nets], dict[Source, Source]()
    if len({tuple(getattr(node, "operator", type(node)) for node in order) for order in orders}) > 1:
        raise UnsupportedError("the block runs other operators for another batch size, so it has no one graph")

    def variable(name: str) -> sym.Symbol:
        shape, _, layout = inputs[name]
        return sym.Variable(name, shape=(0, *shape[1:]) if name in batched else shape, stype=STYPE_OF_LAYOUT[layout])

    def moved(entries: Iterable[Entry]) -> tuple[Entry, ...]:
        return tuple(Entry(made[entry.node], entry.position) for entry in entries)

    count = sym.ones_like(variable(first).sum(axis=0, exclude=True)).astype("float64").sum()
    for alike in zip(*orders, strict=True):
        if isinstance(node := alike[0], Call):
            call = replace(node, inputs=moved(node.inputs))
            made[node] = _following(call, alike, runs, count) if any(x.attrs != node.attrs for x in alike) else call
        elif isinstance(node, Constant) and len({(x.value.shape, x.value.read()[0].tobytes()) for x in alike}) > 1:
            raise _holds_batch(node)
        else:
            made[node] = variable(node.name)._entries[0].node if node.name in inputs else node
    return sym.Symbol(moved(nets[0]._entries), nets[0]._grouped)


def _following(call: Call, alike: Sequence[Any], runs: Sequence[Tracing], count: sym.Symbol) -> Call:
    """The call, without the batch size that its parameters hold. `count` is that size, as a value of the graph."""
    if call.operator.name.lower() == "reshape":
        given, wanted = (
            list(zip(*(dims.concrete(run.value(e).shape) for e, run in zip(entries, runs, strict=True)), strict=True))
            for entries in ([x.inputs[0] for x in alike], map(Entry, alike))
        )
        shape = tuple(n[0] if len(set(n)) == 1 else 0 if given[k : k + 1] == [n] else -1 for k, n in enumerate(wanted))
        if shape.count(-1) < 2:
            return replace(call, attrs=call.operator.parse({"shape": shape}))
    elif (family := _WITH_NUMBER.get(call.operator)) and (dtype := runs[0].value(alike[0].inputs[0]).dtype) in FLOATS:
        (a, b, c), (x, y, z) = _BATCHES, (twin.attrs["scalar"] for twin in alike)
        slope = (y - x) / (b - a)
        if math.isclose(x + slope * (c - a), z):
            number = count * slope + (x - slope * a)
        elif math.isclose(x * a, y * b) and math.isclose(x * a, z * c):
            number = x * a / count
        else:
            raise _holds_batch(call)
        operands = (*call.inputs, *number.astype(dtype)._entries)[:: 1 if call.operator is family.scalar else -1]
        arrays = family.arrays
        return replace(call, operator=arrays, inputs=operands, input_names=tuple(arrays.inputs), attrs=arrays.parse({}))
    raise _holds_batch(call)


def _holds_batch(node: Source) -> UnsupportedError:
    return UnsupportedError(
        f"{node.name} ({node.location}) has the batch size written into it, and an export serves any. A reshape and "
        "arithmetic may use shape[0]; elsewhere use zeros_like, broadcast_like or contrib.arange_like."
    )
