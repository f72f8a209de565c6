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
    weight: str | None = None  # the input that is its `weight=`, or "" if the graph computes that


UNKNOWN_HEAD = Head("")


class Outputs(dict[str, Any]):
    """Outputs by name, with the heads among them and the names of the inputs that only weigh examples.

    `inputs` has the arrays of the batch that a metric has asked for by name: its weights and its groups.
    `rows` is the batch's number of examples, or 0 if that is not known.
    """

    def __init__(
        self,
        arrays: Mapping[str, Any],
        heads: Mapping[str, Head],
        weights: Collection[str],
        inputs: Mapping[str, Any],
        rows: int,
    ) -> None:
        super().__init__(arrays)
        self.heads, self.weights, self.inputs, self.rows = heads, weights, inputs, rows

    @staticmethod
    def of(arrays: Mapping[str, Any]) -> Outputs:
        return arrays if isinstance(arrays, Outputs) else Outputs(arrays, {}, (), {}, 0)

    def holding(self, arrays: Mapping[str, Any]) -> Outputs:
        """Other arrays of the same graph."""
        return Outputs(arrays, self.heads, self.weights, self.inputs, self.rows)


class Pair(NamedTuple):
    """One batch of an output and of its label. `output` is its name, or else its position."""

    label: Any
    pred: numpy.ndarray
    output: str
    head: Head
    weight: numpy.ndarray | None = None
    group: numpy.ndarray | None = None


def own_labels(heads: Mapping[str, Head], outputs: Iterable[str], labels: Collection[str]) -> dict[str, str]:
    """For each of the outputs that is a head with its label among `labels`, that label."""
    own = ((name, heads[name].label) for name in outputs if name in heads)
    return {name: label for name, label in own if label is not None and label in labels}


def by_class(pair: Pair, metric: str) -> Pair:
    """A softmax's labels and a matrix with a row of scores for each, less those that the loss ignores.

    The labels are a vector of classes, or a matrix of targets like that of the scores.
    """
    label, pred, head = pair.label, pair.pred, pair.head

    def as_matrix(values: numpy.ndarray) -> numpy.ndarray:
        if head.class_axis is None:
            return values.reshape(len(values), math.prod(values.shape[1:]))
        return numpy.moveaxis(values, head.class_axis, -1).reshape(-1, values.shape[head.class_axis])

    scores = as_matrix(pred)
    if label.shape == pred.shape:
        return pair._replace(label=as_matrix(label), pred=scores)
    if label.size != len(scores):
        raise ShapeError(f"{metric}: labels of shape {label.shape} do not fit scores of shape {pred.shape}")
    classes = label.ravel()
    if head.ignored is None:
        return pair._replace(label=classes, pred=scores)
    counted = classes != head.ignored
    weight, group = (None if x is None else spread(x, len(classes), metric)[counted] for x in (pair.weight, pair.group))
    return Pair(classes[counted], scores[counted], pair.output, head, weight, group)


def spread(values: numpy.ndarray, count: int, metric: str) -> numpy.ndarray:
    """Weights or groups for `count` labels, from one for each label or one for each example."""
    if values.size == count:
        return values.ravel()
    if values.size != len(values) or not values.size or count % values.size:
        raise ShapeError(f"{metric}: weights or groups of shape {values.shape} do not fit {count} labels")
    return values.repeat(count // values.size)
