"""What the arguments and outputs of a module's graph are to it: data, labels, examples' weights, and losses."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from graphc import metric as metrics
from graphc._engine.arguments import Arguments
from graphc._engine.padding import refuse_hidden_padding, skipping_padding
from graphc.io import DataDesc
from graphc.metric import EvalMetric
from graphc.metric._heads import Head
from graphc.module import _inputs
from graphc.module._inputs import Names
from graphc.passes.ir import graph
from graphc.passes.ir.graph import Call, Entry, Source, Variable
from graphc.passes.ir.nodes import ordered
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, UnsupportedError
from graphc.symbol import Symbol
from graphc.symbol._inference import require_known

DEFAULT_LABELS = ("softmax_label",)
DEQUANTIZE = "_dequantize"
_METRIC_OF_LOSS = {
    "SoftmaxOutput": "acc",
    "LogisticRegressionOutput": "acc",
    "LinearRegressionOutput": "mse",
    "MAERegressionOutput": "mae",
    "MakeLoss": "loss",
}


class Roles:
    def __init__(self, symbol: Symbol, data_names: Any, label_names: Any, fixed_param_names: Any) -> None:
        if not isinstance(symbol, Symbol):
            raise InvalidTypeError(f"a Module is made from a Symbol; got {type(symbol).__name__}")
        arguments = Arguments(symbol._entries)
        self.symbol, self.arguments, self._written = symbol, arguments, symbol
        self._may_hide_padding: set[str] = set()
        self.data_names, self.label_names = _names(data_names), _names(label_names)
        self.fixed, self.is_part = _names(fixed_param_names), False
        require_known(self.data_names, arguments.names, "data_names")
        require_known(self.fixed, arguments.names, "fixed_param_names")
        if not self.data_names:
            raise InvalidValueError("data_names is empty; a module needs at least one input")
        self.loss_inputs = _read_only_as(symbol._entries, ("label", "weight"))
        self.weights = _read_only_as(symbol._entries, ("weight",))
        # A table of weights that a loss looks up, such as one for each class, is a parameter and no part of a batch.
        self.tables = {n for n in self.weights if arguments.variables[n].init is not None or n in self.fixed}
        if self.label_names == list(DEFAULT_LABELS) and self.label_names[0] not in arguments.names:
            labels = arguments.labels - self.tables - set(self.data_names)
            self.label_names = [n for n in arguments.names if n in labels]
        elif unused := [name for name in self.label_names if name not in arguments.names]:
            warnings.warn(f"label_names has {unused}, which the graph does not use", stacklevel=4)
        calls = (node for node in graph.nodes(symbol._entries) if isinstance(node, Call))
        self.quantized = {call.inputs[0].name: call for call in calls if call.operator.name == DEQUANTIZE}
        self.output_names = symbol.list_outputs()
        first = {name: k for k, name in reversed(list(enumerate(self.output_names)))}  # two outputs may share a name
        self.output_keys = [name if first[name] == k else f"{name}#{k}" for k, name in enumerate(self.output_names)]
        nodes = zip(self.output_keys, (entry.node for entry in symbol._entries), strict=True)
        self.heads = {key: _head(n) for key, n in nodes if isinstance(n, Call) and n.operator.name in _METRIC_OF_LOSS}

    def allow_hidden_padding(self, name: str) -> None:
        if name not in self._may_hide_padding:
            refuse_hidden_padding(self._written._entries, name)
            self._may_hide_padding.add(name)

    def skip_padding(self, padded: Collection[str]) -> set[str]:
        """Have the lookups in `symbol` skip the padding of just those inputs. Returns the ones that are ids."""
        entries, looked_up = skipping_padding(self._written._entries, padded)
        same = tuple(entries) == self._written._entries
        self.symbol = self._written if same else Symbol(entries, self._written._grouped)
        self.arguments = Arguments(entries)
        return looked_up

    def require_trainable(self) -> None:
        if self.is_part:
            raise UnsupportedError(
                "a part only predicts, and binds with for_training=False. Train the module that it is a part of."
            )
        if self.quantized:
            raise UnsupportedError(
                "a quantized module only predicts, and binds with for_training=False. Train the module that it was "
                "made from, and call quantized() again."
            )

    def predictor(self, given: set[str]) -> Symbol:
        """The graph to bind for prediction, which needs no shape for an input that only a loss reads."""
        absent = self.loss_inputs & {*self.data_names, *self.label_names, *self.arguments.labels}
        entries = _for_prediction(self.symbol._entries, absent - self.tables - given)
        return self.symbol if entries == list(self.symbol._entries) else Symbol(entries)

    def names_of(self, data: Sequence[DataDesc], labels: Sequence[DataDesc]) -> Names:
        label_names = tuple(d.name for d in labels)
        if label_names and self.label_names and not set(self.label_names) <= set(label_names):
            label_names = _inputs.matched(label_names, self.label_names, self.weights, "label_names")
        data_names = _inputs.matched([d.name for d in data], self.data_names, self.loss_inputs, "data_names")
        return Names(data_names, label_names, self.loss_inputs, self.weights)

    def metric(self, given: Any) -> EvalMetric:
        """For "auto", each kind of loss gets its own metric, and a graph with none is taken to compute its own loss."""
        if not isinstance(given, str) or given != "auto":
            return metrics.create([] if given is None else given)
        kinds = {_METRIC_OF_LOSS[head.loss] for head in self.heads.values()}
        if len(kinds) == 1 and len(self.heads) == len(self.output_names):
            return metrics.create(kinds.pop())
        measured: dict[str, list[str]] = {}
        for name, head in self.heads.items():
            if head.label is not None or head.loss == "MakeLoss":
                measured.setdefault(_METRIC_OF_LOSS[head.loss], []).append(name)
        parts = [metrics.create(kind, output_names=names) for kind, names in measured.items()] or [metrics.Loss()]
        return parts[0] if len(parts) == 1 else metrics.create(parts)


def _head(call: Call) -> Head:
    attrs, inputs = call.attrs, dict(zip(call.input_names, call.inputs, strict=True))
    return Head(
        call.operator.name,
        _input_name(inputs.get("label")) or None,
        1 if attrs.get("multi_output") else -1 if attrs.get("preserve_shape") else None,
        attrs["ignore_label"] if attrs.get("use_ignore") else None,
        _input_name(inputs["weight"]) if "weight" in inputs else None,
    )


def _input_name(entry: Entry | None) -> str:
    """The name of the variable that an entry is, apart from its shape, or else an empty one."""
    node = entry.node if entry else None
    while isinstance(node, Call) and node.operator.name in ("reshape", "flatten", "expand_dims", "squeeze"):
        node = node.inputs[0].node
    return node.name if isinstance(node, Variable) else ""


def _read_only_as(outputs: Sequence[Entry], roles: Collection[str]) -> set[str]:
    """The variables that reach the outputs only through those inputs ("label", "weight") of losses."""

    def other_inputs(node: Source) -> list[Source]:
        if not isinstance(node, Call):
            return []
        named = zip(node.input_names, node.inputs, strict=True)
        return [entry.node for role, entry in named if role not in roles or role not in node.operator.labels]

    return _variables(graph.nodes(outputs)) - _variables(ordered((entry.node for entry in outputs), other_inputs))


def _variables(nodes: Iterable[Source]) -> set[str]:
    return {node.name for node in nodes if isinstance(node, Variable)}


def _for_prediction(outputs: Sequence[Entry], absent: Collection[str]) -> list[Entry]:
    """The graph with a variable for each label or weight that is computed from the `absent` inputs.

    A loss infers that variable's shape, where nothing says what shapes the absent inputs have.
    """
    new: dict[Source, Source] = {}

    def rewritten(entry: Entry) -> Entry:
        return Entry(new.get(entry.node, entry.node), entry.position)

    def is_computed_from_absent(entry: Entry) -> bool:
        return isinstance(entry.node, Call) and not _variables(graph.nodes([entry])).isdisjoint(absent)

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


def _names(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
