"""Metrics of a ranked list: where each example's relevant items stand among its best k."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any, NamedTuple

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric._base import EvalMetric, Names, Terms, dense_values
from graphc.metric._heads import Pair
from graphc.ndarray._convert import as_store
from graphc.ndarray._layouts import stored_values
from graphc.runtime.errors import InvalidValueError, ShapeError


class _Relevant(NamedTuple):
    """An entry for each relevant item of each example."""

    rows: numpy.ndarray
    items: numpy.ndarray
    gains: numpy.ndarray


class _Ranking(EvalMetric):
    _higher_is_better = True
    _title: str

    @checked_keywords
    def __init__(
        self,
        k: int | None = None,
        name: str | None = None,
        output_names: Names = None,
        label_names: Names = None,
        *,
        ids: bool | None = None,
        padding_id: int = -1,
        weighted: bool | str = False,
    ) -> None:
        if k is not None and (not isinstance(k, Integral) or k < 1):
            raise InvalidValueError(f"k is {k!r}; expected a whole number, at least 1")
        super().__init__(
            name or (self._title if k is None else f"{self._title}@{k}"), output_names, label_names, weighted=weighted
        )
        self.k, self.ids, self.padding_id = k, ids, padding_id

    def _label_values(self, label: Any) -> Any:
        is_csr = getattr(label, "stype", None) == "csr" or hasattr(label, "tocsr")
        return as_store(label, "a metric's input") if is_csr else dense_values(label)

    def _measure_pair(self, pair: Pair) -> Any:
        label, pred = pair.label, pair.pred
        if pred.ndim != 2 or not pred.shape[1] or label.shape[0] != len(pred):
            raise ShapeError(
                f"{self.name}: the labels have shape {label.shape} and the predictions {pred.shape}; "
                "expected a row of scores or of ids for each example"
            )
        relevant, k = self._relevant(label, pair.head.ignored), self.k or pred.shape[1]
        if pred.dtype.kind in "iu" if self.ids is None else self.ids:
            if pred.shape[1] < k:
                raise ShapeError(f"{self.name}: each example has {pred.shape[1]} ids, and needs {k}")
            best = self._whole_numbers(pred[:, :k])
        else:
            self._check_scores(label, pred, relevant.items)
            if numpy.isnan(pred).any():
                return math.nan, len(pred)
            best = _best(pred, min(k, pred.shape[1]))
        counts = numpy.bincount(relevant.rows, minlength=len(pred))
        values = self._by_row(_gains(best, relevant), relevant, numpy.maximum(counts, 1))
        return self._total(Terms(values, counts > 0), pair.weight)

    def _by_row(self, gains: numpy.ndarray, relevant: _Relevant, counts: numpy.ndarray) -> numpy.ndarray:
        """Each example's figure, from the gain at each of its ranks. It is 0 for an example with no relevant item."""
        raise NotImplementedError

    def _relevant(self, label: Any, ignored: float | None) -> _Relevant:
        if isinstance(label, numpy.ndarray):
            ids = numpy.sort(self._whole_numbers(label).reshape(len(label), math.prod(label.shape[1:])), axis=1)
            counted = (ids != self.padding_id) & (ids != (self.padding_id if ignored is None else ignored))
            counted[:, 1:] &= ids[:, 1:] != ids[:, :-1]
            return _Relevant(counted.nonzero()[0], ids[counted], numpy.ones(numpy.count_nonzero(counted)))
        gains = stored_values(label).astype(numpy.float64)
        if not (valid := numpy.isfinite(gains) & (gains >= 0)).all():
            raise self._bad_label(gains[~valid][0], "a relevance of at least 0")
        _, items, starts = label.read()
        rows = numpy.arange(label.shape[0]).repeat(numpy.diff(starts[: label.shape[0] + 1]))
        return _Relevant(rows[gains > 0], items[: len(gains)][gains > 0].astype(numpy.int64), gains[gains > 0])

    def _whole_numbers(self, ids: numpy.ndarray) -> numpy.ndarray:
        if ids.dtype.kind == "f" and not (valid := (ids == numpy.trunc(ids)) & (abs(ids) < 2.0**63)).all():
            raise InvalidValueError(f"{self.name}: an id is {ids[~valid][0]:g}; expected a whole number")
        return ids.astype(numpy.int64)

    def _check_scores(self, label: Any, scores: numpy.ndarray, items: numpy.ndarray) -> None:
        width, remedy = scores.shape[1], "If the predictions are ids, pass ids=True."
        if not isinstance(label, numpy.ndarray):
            if label.shape[1] != width:
                raise ShapeError(
                    f"{self.name}: the labels have {label.shape[1]} items, and the scores {width}. {remedy}"
                )
        elif label.shape == scores.shape and width > 1:
            raise ShapeError(
                f"{self.name}: dense labels are ids, and these have the scores' shape. "
                f"Give relevances as a csr matrix. {remedy}"
            )
        elif (outside := (items < 0) | (items >= width)).any():
            raise InvalidValueError(
                f"{self.name}: a label is {items[outside][0]}, and there are scores for {width} items. {remedy}"
            )


class Recall(_Ranking):
    """The share of an example's relevant items that are among its best `k`, as a mean over the examples that have any.

    A prediction is a row of scores for all items, or of ids with the best first. Integers are taken for ids unless
    `ids` says otherwise. Labels are ids, padded with `padding_id`, or a csr matrix with a column for each item.
    """

    _title = "recall"

    def _by_row(self, gains: numpy.ndarray, relevant: _Relevant, counts: numpy.ndarray) -> numpy.ndarray:
        return numpy.count_nonzero(gains, axis=1) / counts


class NDCG(_Ranking):
    """The sum of gain / log2(1 + rank) over the best `k`, as a share of the highest that any order reaches.

    Its inputs are those of `Recall`. A gain is the value in a csr label, or 1 for an id.
    """

    _title = "ndcg"

    def _by_row(self, gains: numpy.ndarray, relevant: _Relevant, counts: numpy.ndarray) -> numpy.ndarray:
        order = numpy.lexsort((-relevant.gains, relevant.rows))
        rows, k = relevant.rows[order], gains.shape[1]
        ranks = numpy.arange(len(rows)) - rows.searchsorted(rows)
        ideal = numpy.bincount(rows, (ranks < k) * relevant.gains[order] / numpy.log2(ranks + 2), len(gains))
        return (gains / numpy.log2(numpy.arange(k) + 2)).sum(axis=1) / numpy.where(ideal > 0, ideal, 1)


class MRR(_Ranking):
    """The mean of 1 / rank of the first relevant item, which is 0 past `k`. Its inputs are those of `Recall`."""

    _title = "mrr"

    def _by_row(self, gains: numpy.ndarray, relevant: _Relevant, counts: numpy.ndarray) -> numpy.ndarray:
        return gains.any(axis=1) / ((gains > 0).argmax(axis=1) + 1)


def _best(scores: numpy.ndarray, k: int) -> numpy.ndarray:
    """The columns of each row's k highest scores, in order. Of equal scores, the earlier column comes first."""
    rows, columns = (scores >= numpy.partition(scores, -k, axis=1)[:, -k, None]).nonzero()
    order = numpy.lexsort((-scores[rows, columns].astype(numpy.float64), rows))
    return columns[order][rows.searchsorted(numpy.arange(len(scores)))[:, None] + numpy.arange(k)]


def _gains(best: numpy.ndarray, relevant: _Relevant) -> numpy.ndarray:
    """The gain at each rank of each example. An id that is listed twice gains only the first time."""
    # Ids are numbered from 0 first, since one of 64 bits leaves no room for its row in a key.
    ids, numbers = numpy.unique(numpy.concatenate([best.ravel(), relevant.items]), return_inverse=True)
    keys = numpy.concatenate([numpy.arange(len(best)).repeat(best.shape[1]), relevant.rows]) * len(ids) + numbers
    _, listed, found = numpy.intersect1d(keys[: best.size], keys[best.size :], return_indices=True)
    gains = numpy.zeros(best.shape)
    gains.flat[listed] = relevant.gains[found]
    return gains
