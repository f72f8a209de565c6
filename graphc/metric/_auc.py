"""The area under the ROC curve. It compares rows with each other, so it never mixes two tasks' rows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._base import EvalMetric, Names
from graphc.metric._heads import UNKNOWN_HEAD, Head, Pair, by_class

_Batch = tuple[numpy.ndarray, numpy.ndarray, str]  # where the label is 1, the scores, and the output's name


class AUC(EvalMetric):
    """The exact area under the ROC curve, for labels 0 and 1, or NaN until both have been seen.

    A prediction is one score, or two of which the second is class 1's. The metric keeps every score.
    Several outputs get a figure each, named after them. An output with a column for each of several tasks gets the
    mean over the columns that hold both labels; if none does, as with a positive and its sampled negatives in each row,
    all its values are ranked together.
    """

    _batches: list[_Batch]

    @checked_keywords
    def __init__(self, name: str = "auc", output_names: Names = None, label_names: Names = None) -> None:
        super().__init__(name, output_names, label_names)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """In the first release's pickles, a batch does not name its output."""
        vars(self).update(state)
        self._batches, *self._earlier = (
            [(positive, scores, "".join(output)) for positive, scores, *output in batches]
            for batches in (state["_batches"], *state["_earlier"])
        )

    def get(self) -> tuple[Any, Any]:
        """The name and the value, or after batches of several outputs, a list of names and a list of values."""
        by_output: dict[str, list[_Batch]] = {}
        for batch in self._batches:
            by_output.setdefault(batch[2], []).append(batch)
        values = [_mean_area(batches) for batches in by_output.values()]
        if len(values) < 2:
            return self.name, values[0] if values else math.nan
        return [f"{self.name}_{output.removesuffix('_output')}" for output in by_output], values

    def _clear(self) -> None:
        self.num_inst = 0
        self._batches = []

    def _state(self) -> Any:
        return self._batches

    def _merge(self, state: Any) -> None:
        self._batches += state
        self.num_inst += sum(scores.size for _, scores, _ in state)

    def _add(self, labels: list[Any], preds: list[Any], outputs: Sequence[str], heads: Mapping[str, Head]) -> None:
        if len(outputs) == 1:  # a sole output is the same one whether it comes by name or by position
            outputs, heads = [""], {"": heads.get(outputs[0], UNKNOWN_HEAD)}
        super()._add(labels, preds, outputs, heads)

    def _measure_pair(self, pair: Pair) -> Any:
        label, pred = by_class(pair, self.name) if pair.head.loss == "SoftmaxOutput" else pair[:2]
        pred = pred[:, 1] if pred.shape == (label.size, 2) else pred
        label, scores = self._paired(label, pred)
        shape = len(pred), math.prod(pred.shape[1:])
        return [(self._positives(label).reshape(shape), scores.reshape(shape).copy(), pair.output)]


def _mean_area(batches: Sequence[_Batch]) -> float:
    positives, all_scores, _ = zip(*batches, strict=True)
    if len({scores.shape[1:] for scores in all_scores}) == 1 and math.prod(all_scores[0].shape[1:]) > 1:
        positive, scores = numpy.concatenate(positives), numpy.concatenate(all_scores)
        if len(tasks := numpy.flatnonzero(positive.any(axis=0) & ~positive.all(axis=0))):
            return sum(_area(positive[:, k], scores[:, k]) for k in tasks) / len(tasks)
    return _area(numpy.concatenate(positives, axis=None), numpy.concatenate(all_scores, axis=None))


def _area(positive: numpy.ndarray, scores: numpy.ndarray) -> float:
    ones, zeros = numpy.sort(scores.compress(positive)), numpy.sort(scores.compress(~positive))
    if not len(ones) or not len(zeros) or numpy.isnan([ones[-1], zeros[-1]]).any():
        return math.nan
    below = zeros.searchsorted(ones)
    tied = zeros.take(below, mode="clip") == ones
    ties = zeros.searchsorted(ones[tied], "right") - below[tied]
    return float(below.sum(dtype=numpy.float64) + ties.sum(dtype=numpy.float64) / 2) / (len(ones) * len(zeros))
