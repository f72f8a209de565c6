"""The warning, at bind, for a reduction over padded lists that counts the padding."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from graphc._engine import citing
from graphc.passes.ir import algebra, dims, graph
from graphc.passes.ir.graph import Call, Entry, Source
from graphc.passes.ir.nodes import Node, ordered
from graphc.passes.model.expand import Expander
from graphc.passes.model.inputs import Spec
from graphc.passes.operations.record import links
from graphc.runtime.ir.expr import FLOATS

Axes = dict[int, bool]  # a value's axes that run along the lists, each with whether the value is zero at the padding

_COUNT_ZEROS = ("mean", "max", "min", "softmax", "log_softmax", "logsumexp")
_SUMS = ("sum", "dot", "batch_dot", "_matmul", "einsum")
_COMPARISONS = ("equal", "greater", "lesser", "logical")  # which the names of those operators hold
_MASKS_OF_IDS = ("sign", "clip", "where", "_where", "_minimum_scalar")


def warn(outputs: Sequence[Entry], padded: Collection[str], specs: Mapping[str, Spec]) -> None:
    """`outputs` are those of a graph whose lookups skip the padding of the inputs in `padded`."""
    shapes = {name: spec.shape for name, spec in specs.items()}
    dtypes, layouts = {name: s.dtype for name, s in specs.items()}, {name: s.layout for name, s in specs.items()}
    with dims.recording():
        expansion = Expander(outputs, shapes=shapes, dtypes=dtypes, layouts=layouts).expand(False)
    calls = [node for node in graph.nodes(outputs) if isinstance(node, Call)]

    def value(entry: Entry) -> Node:
        return expansion.variables[entry.name] if isinstance(entry.node, graph.Variable) else expansion.values[entry]

    masked: set[Source] = set()  # the calls that a mask reaches, or a warning has
    for name in sorted(expansion.variables.keys() & padded):
        axes: dict[Node, Axes] = {expansion.variables[name]: {1: True}}
        for call in calls:
            is_lookup = call.attrs.get("padding_id") is not None
            results = [value(Entry(call, k)) for k in range(call.operator.outputs(call.attrs))]
            reduced: list[bool] = []
            for node in ordered(results, lambda x, done=axes: () if x in done else x.inputs):  # type: ignore[misc]
                if node not in axes:
                    axes[node] = _axes(node, axes)
                    reduced += _reduced(node, axes)
            axes |= {x: dict.fromkeys(axes[x], True) for x in results if is_lookup}
            if not is_lookup and (
                _is_mask(call, value(call.inputs[0]) if call.inputs else None) or masked & _read(call)
            ):
                masked.add(call)
            # Where the width is fixed, a sum with something at the padding is the same in any batch.
            sums_padding = call.operator.name in _SUMS and specs[name].free and not all(reduced)
            if reduced and call not in masked and (call.operator.name in _COUNT_ZEROS or sums_padding):
                masked.add(call)
                problem = (
                    f"{call.name} ({call.operator.name}) runs over the lists in {name!r}, and counts their padding as "
                    f"items. Mask it with {name} != 0, or use embedding_bag, which leaves padding out."
                )
                citing.warn(call, problem)


def _read(call: Call) -> set[Source]:
    return {entry.node for entry in call.inputs}


def _is_mask(call: Call, first: Node | None) -> bool:
    name = call.operator.name
    if name in _MASKS_OF_IDS:
        return first is not None and first.dtype not in FLOATS
    return any(word in name for word in _COMPARISONS) or any(role.endswith("length") for role in call.input_names)


def _axes(node: Node, axes: Mapping[Node, Axes]) -> Axes:
    if node.op == "custom":
        return axes[node.inputs[0]]
    zero: dict[int, set[Node]] = {}  # for each such axis, the inputs that are zero at the padding
    for (x, j), (y, k) in links(node):
        if y is node and j in axes.get(x, ()):
            zero.setdefault(k, set()).update([x] if axes[x][j] else [])
    if node.op == "map":
        places = {k: [j for j, x in enumerate(node.inputs) if x in zeros] for k, zeros in zero.items()}
        return {k: algebra.vanishes(node.attrs["function"], zeros) for k, zeros in places.items()}
    return {k: zeros.issuperset(node.inputs) if node.op == "concat" else bool(zeros) for k, zeros in zero.items()}


def _reduced(node: Node, axes: Mapping[Node, Axes]) -> list[bool]:
    """For each such axis that the node combines, whether its terms are zero at the padding."""
    if node.op == "reduce":
        return [zero for k, zero in axes[node.inputs[0]].items() if k in node.attrs["axes"]]
    if node.op != "matmul":
        return []
    found = [axes[x].get(x.ndim - back) for x, back in zip(node.inputs, (1, 2), strict=True)]
    return [] if found == [None, None] else [any(found)]
