"""The area under the ROC curve. It compares rows with each other, so it never mixes two tasks' rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._base import EvalMetric, Names
from graphc.metric._heads import Pair, by_class, spread
from graphc.runtime.errors import InvalidValueError


class _Batch(NamedTuple):
    """All its arrays have one shape: a row for each example, and a column for each task."""

    positive: numpy.ndarray
    scores: numpy.ndarray
    output: str = ""  # the first release's pickles lack it
    weight: numpy.ndarray | None = None
    group: numpy.ndarray | None = None


class AUC(EvalMetric):
    """The exact area under the ROC curve, for labels 0 and 1, or NaN until both have been seen.

    A prediction is one score, or two of which the second is class 1's. The metric keeps every score.
    Several outputs get a figure each, named after them. An output with a column for each of several tasks gets the
    mean over the columns that hold both labels; if none does, as with a positive and its sampled negatives in each row,
    all its values are ranked together.
    """

    _batches: list[tuple]  # the fields of each `_Batch`, so that a pickle names no private class
    _higher_is_better = True

    @checked_keywords
    def __init__(
        self, name: str = "auc", output_names: Names = None, label_names: Names = None, *, weighted: bool | str = False
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)

    def get(self) -> tuple[Any, Any]:
        """The name and the value, or after batches of several outputs, a list of names and a list of values."""
        by_output: dict[str, list[_Batch]] = {}
        for batch in self._batches:
            by_output.setdefault(_Batch(*batch).output, []).append(_Batch(*batch))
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
        self.num_inst += sum(_Batch(*batch).scores.size for batch in state)

    def _measure_pair(self, pair: Pair) -> Any:
        pair = by_class(pair, self.name) if pair.head.loss == "SoftmaxOutput" else pair
        label, pred = pair.label, pair.pred
        pred = pred[:, 1] if pred.shape == (label.size, 2) else pred
        label, scores = self._paired(label, pred)
        shape = len(pred), math.prod(pred.shape[1:])
        extras = (
            x if x is None else spread(x, label.size, self.name).reshape(shape).copy()
            for x in (pair.weight, self._groups(pair))
        )
        return [(self._positives(label).reshape(shape), scores.reshape(shape).copy(), pair.output, *extras)]

    def _groups(self, pair: Pair) -> numpy.ndarray | None:
        return None


class GroupAUC(AUC):
    """The mean of each group's AUC, such as each user's, over the groups that hold both labels.

    A group counts by its number of rows, or by the sum of their weights, and may span batches. In a `Module`,
    `group_name` is the array of the batch that holds each row's group; `update` takes that array as `groups`.
    """

    @checked_keywords
    def __init__(
        self,
        group_name: str | None = None,
        name: str = "group_auc",
        output_names: Names = None,
        label_names: Names = None,
        *,
        weighted: bool | str = False,
    ) -> None:
        super().__init__(name, output_names, label_names, weighted=weighted)
        self._group_name = group_name

    def _groups(self, pair: Pair) -> numpy.ndarray | None:
        if pair.group is None:
            raise InvalidValueError(f"{self.name} needs each row's group: pass group_name= to it, or groups= to update")
        return self._checked_groups(pair.group)


def _mean_area(batches: Sequence[_Batch]) -> float:
    columns = [[b.positive for b in batches], [b.scores for b in batches]]
    grouped = batches[0].group is not None
    if grouped or any(b.weight is not None for b in batches):
        columns.append([numpy.ones(b.scores.shape) if b.weight is None else b.weight for b in batches])
        columns.append([numpy.zeros(b.scores.shape, bool) if b.group is None else b.group for b in batches])
    area: Any = _area if len(columns) == 2 else _area_by_group
    if len({b.scores.shape[1:] for b in batches}) == 1 and math.prod(batches[0].scores.shape[1:]) > 1:
        whole = [numpy.concatenate(parts) for parts in columns]
        counted = whole[2] > 0 if len(whole) > 2 else True
        if len(tasks := numpy.flatnonzero((whole[0] & counted).any(axis=0) & (~whole[0] & counted).any(axis=0))):
            return sum(area(*(values[:, k] for values in whole)) for k in tasks) / len(tasks)
    return area(*(numpy.concatenate(parts, axis=None) for parts in columns))


def _area_by_group(
    positive: numpy.ndarray, scores: numpy.ndarray, weight: numpy.ndarray, group: numpy.ndarray
) -> float:
    if not len(scores) or numpy.isnan(scores).any():
        return math.nan
    order = numpy.lexsort((scores, group))
    positive, scores, weight, group = positive[order], scores[order], weight[order], group[order]
    starts_group = numpy.r_[True, group[1:] != group[:-1]]
    ties = numpy.flatnonzero(starts_group | numpy.r_[True, scores[1:] != scores[:-1]])  # runs of equal scores
    ones, zeros = (numpy.add.reduceat(weight * side, ties) for side in (positive, ~positive))
    firsts = numpy.flatnonzero(starts_group[ties])
    below = zeros.cumsum() - zeros
    below -= below[firsts].repeat(numpy.diff(firsts, append=len(ties)))
    won, ones, zeros = (numpy.add.reduceat(values, firsts) for values in (ones * (below + zeros / 2), ones, zeros))
    if not (both := (ones > 0) & (zeros > 0)).any():
        return math.nan
    return float(numpy.average(won[both] / ones[both] / zeros[both], weights=(ones + zeros)[both]))


def _area(positive: numpy.ndarray, scores: numpy.ndarray) -> float:
    ones, zeros = numpy.sort(scores.compress(positive)), numpy.sort(scores.compress(~positive))
    if not len(ones) or not len(zeros) or numpy.isnan([ones[-1], zeros[-1]]).any():
        return math.nan
    below = zeros.searchsorted(ones)
    tied = zeros.take(below, mode="clip") == ones
    ties = zeros.searchsorted(ones[tied], "right") - below[tied]
    return float(below.sum(dtype=numpy.float64) + ties.sum(dtype=numpy.float64) / 2) / (len(ones) * len(zeros))
