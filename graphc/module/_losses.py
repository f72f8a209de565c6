"""Watching a loss: the metric that suits it, and the NaN that would ruin it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphc.ndarray._values import as_numpy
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


def refuse_nan(labels: Mapping[str, Any]) -> None:
    """A NaN label would ruin the weights a batch before any output showed it."""
    for name, label in labels.items():
        store = getattr(label, "_store", None)
        if store is not None:
            values = store.read()[0]
        else:
            values = as_numpy(label.tocsr().data if hasattr(label, "tocsr") else label, name)
        if holds_nan(values):
            raise InvalidValueError(f"{name} holds NaN")


def holds_nan(values: np.ndarray) -> bool:
    return math.isnan(np.minimum.reduce(values, axis=None, initial=0))
