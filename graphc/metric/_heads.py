"""What a module tells a metric about its loss outputs: which label belongs to each, and how the loss reads it."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy

from graphc.runtime.errors import ShapeError


class Head(NamedTuple):
    """A loss output. `label` names the input that is its label, unless the graph computes that."""

    loss: str  # the operator's name
    label: str | None = None
    class_axis: int | None = None  # of a softmax; None means all axes but the first
    ignored: float | None = None  # the class whose examples count for nothing


UNKNOWN_HEAD = Head("")


class Outputs(dict[str, Any]):
    """Outputs by name, with the heads among them and the names of the inputs that only weigh examples."""

    def __init__(self, arrays: Mapping[str, Any], heads: Mapping[str, Head], weights: Collection[str]) -> None:
        super().__init__(arrays)
        self.heads, self.weights = heads, weights

    @staticmethod
    def of(arrays: Mapping[str, Any]) -> Outputs:
        return arrays if isinstance(arrays, Outputs) else Outputs(arrays, {}, ())

    def holding(self, arrays: Mapping[str, Any]) -> Outputs:
        """Other arrays of the same graph."""
        return Outputs(arrays, self.heads, self.weights)


class Pair(NamedTuple):
    """One batch of an output and of its label. `output` is its name, or else its position."""

    label: numpy.ndarray
    pred: numpy.ndarray
    output: str
    head: Head


def own_labels(heads: Mapping[str, Head], outputs: Iterable[str], labels: Collection[str]) -> dict[str, str]:
    """For each of the outputs that is a head with its label among `labels`, that label."""
    own = ((name, heads[name].label) for name in outputs if name in heads)
    return {name: label for name, label in own if label is not None and label in labels}


def by_class(pair: Pair, metric: str) -> tuple[numpy.ndarray, numpy.ndarray]:
    """A softmax's labels and a matrix with a row of scores for each, less those that the loss ignores.

    The labels are a vector of classes, or a matrix of targets like that of the scores.
    """
    label, pred, _, head = pair

    def as_matrix(values: numpy.ndarray) -> numpy.ndarray:
        if head.class_axis is None:
            return values.reshape(len(values), math.prod(values.shape[1:]))
        return numpy.moveaxis(values, head.class_axis, -1).reshape(-1, values.shape[head.class_axis])

    scores = as_matrix(pred)
    if label.shape == pred.shape:
        return as_matrix(label), scores
    if label.size != len(scores):
        raise ShapeError(f"{metric}: labels of shape {label.shape} do not fit scores of shape {pred.shape}")
    classes = label.ravel()
    if head.ignored is None:
        return classes, scores
    counted = classes != head.ignored
    return classes[counted], scores[counted]
