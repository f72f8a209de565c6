"""What a graph's loss outputs say about its labels and its metric."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from graphc.ndarray._values import as_numpy
from graphc.passes import graph
from graphc.passes.graph import Call, Entry
from graphc.runtime.errors import InvalidValueError

_METRIC_OF_OUTPUT = {
    "SoftmaxOutput": "acc",
    "LogisticRegressionOutput": "acc",
    "LinearRegressionOutput": "mse",
    "MAERegressionOutput": "mae",
}


def default_metric(outputs: Sequence[Entry]) -> str:
    kinds = {_METRIC_OF_OUTPUT.get(e.node.operator.name) if isinstance(e.node, Call) else None for e in outputs}
    return (kinds.pop() if len(kinds) == 1 else None) or "loss"


def logistic_labels(outputs: Sequence[Entry]) -> frozenset[str]:
    """The variables that reach a logistic output as its label, with their values unchanged."""
    found = set()
    for node in graph.nodes(outputs):
        if isinstance(node, Call) and node.operator.name == "LogisticRegressionOutput":
            source = node.inputs[node.input_names.index("label")].node
            while isinstance(source, Call) and source.operator.moves and len(source.inputs) == 1:
                source = source.inputs[0].node
            found.add(source.name)
    return frozenset(found)


def check_labels(labels: Mapping[str, Any], logistic: Collection[str]) -> None:
    """Refuse labels that would ruin the weights, before they do."""
    for name, label in labels.items():
        store = getattr(label, "_store", None)
        if store is not None:
            values = store.read()[0]
        else:
            values = as_numpy(label.tocsr().data if hasattr(label, "tocsr") else label, name)
        least = np.minimum.reduce(values, axis=None, initial=0)
        if math.isnan(least):
            raise InvalidValueError(f"{name} holds NaN")
        if least < 0 and name in logistic:
            raise InvalidValueError(
                f"{name} holds {least:g}, and a logistic output needs labels from 0 to 1. "
                "LibSVMIter and load_libsvm turn -1 into 0 with binary_labels=True."
            )
