"""A graph's loss outputs: the inputs that only they read, and the metrics that suit them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from graphc import metric
from graphc.metric._heads import Head
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry, Source, Variable
from graphc.passes.ir.nodes import ordered

_METRIC_OF_LOSS = {
    "SoftmaxOutput": "acc",
    "LogisticRegressionOutput": "acc",
    "LinearRegressionOutput": "mse",
    "MAERegressionOutput": "mae",
    "MakeLoss": "loss",
}


def heads_of(outputs: Mapping[str, Entry]) -> dict[str, Head]:
    calls = ((name, entry.node) for name, entry in outputs.items() if isinstance(entry.node, Call))
    return {name: _head(call) for name, call in calls if call.operator.name in _METRIC_OF_LOSS}


def _head(call: Call) -> Head:
    attrs, label = call.attrs, call.inputs[1].node if "label" in call.input_names else None
    while isinstance(label, Call) and label.operator.name in ("reshape", "flatten", "expand_dims", "squeeze"):
        label = label.inputs[0].node
    return Head(
        call.operator.name,
        label.name if isinstance(label, Variable) else None,
        1 if attrs.get("multi_output") else -1 if attrs.get("preserve_shape") else None,
        attrs["ignore_label"] if attrs.get("use_ignore") else None,
    )


def default_metric(heads: Mapping[str, Head], outputs: int) -> metric.EvalMetric:
    """Each kind of loss gets its own metric. A graph with no loss output is taken to compute its own loss."""
    kinds = {_METRIC_OF_LOSS[head.loss] for head in heads.values()}
    if len(kinds) == 1 and len(heads) == outputs:
        return metric.create(kinds.pop())
    measured: dict[str, list[str]] = {}
    for name, head in heads.items():
        if head.label is not None or head.loss == "MakeLoss":
            measured.setdefault(_METRIC_OF_LOSS[head.loss], []).append(name)
    parts = [metric.create(kind, output_names=names) for kind, names in measured.items()] or [metric.Loss()]
    return parts[0] if len(parts) == 1 else metric.create(parts)


def read_only_as(outputs: Sequence[Entry], roles: Collection[str]) -> set[str]:
    """The variables that reach the outputs only through those inputs ("label", "weight") of losses."""

    def other_inputs(node: Source) -> list[Source]:
        if not isinstance(node, Call):
            return []
        named = zip(node.input_names, node.inputs, strict=True)
        return [entry.node for role, entry in named if role not in roles or role not in node.operator.labels]

    return _names(graph.nodes(outputs)) - _names(ordered((entry.node for entry in outputs), other_inputs))


def _names(nodes: Iterable[Source]) -> set[str]:
    return {node.name for node in nodes if isinstance(node, Variable)}


def for_prediction(outputs: Sequence[Entry], absent: Collection[str]) -> list[Entry]:
    """The graph with a variable for each label or weight that is computed from the `absent` inputs.

    A loss infers that variable's shape, where nothing says what shapes the absent inputs have.
    """
    new: dict[Source, Source] = {}

    def rewritten(entry: Entry) -> Entry:
        return Entry(new.get(entry.node, entry.node), entry.position)

    def is_computed_from_absent(entry: Entry) -> bool:
        return isinstance(entry.node, Call) and not _names(graph.nodes([entry])).isdisjoint(absent)

    for k, node in enumerate(graph.nodes(outputs)):
        if isinstance(node, Call):
            inputs = tuple(
                Entry(Variable(f"<{role} {k}>", node.location))
                if role in node.operator.labels and is_computed_from_absent(entry)
                else rewritten(entry)
                for role, entry in zip(node.input_names, node.inputs, strict=True)
            )
            if inputs != node.inputs:
                new[node] = replace(node, inputs=inputs)
    return list(map(rewritten, outputs))
