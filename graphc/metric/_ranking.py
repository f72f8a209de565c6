"""Metrics of a ranked list: where each example's relevant items stand among its best k."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy

from graphc._calling.keyword_checks import checked_keywords
from graphc.metric import _lists
from graphc.metric._base import EvalMetric, Names, Terms, dense_values
from graphc.metric._heads import Pair, spread
from graphc.metric._lists import Items, Relevant
from graphc.metric._ranks import Ranks, ranks_of
from graphc.ndarray._convert import as_store
from graphc.ndarray._padded import PaddedArray, masked_at_padding
from graphc.runtime.errors import InvalidValueError, ShapeError
from graphc.runtime.process.forking import cached_property


class _Ranking(EvalMetric):
    _higher_is_better = True
    _title: str
    _ignores_order = False  # within the best k, so that it says nothing of a whole list of scores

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
        group_name: str | None = None,
        weighted: bool | str = False,
    ) -> None:
        if k is not None and (not isinstance(k, Integral) or k < 1):
            raise InvalidValueError(f"k is {k!r}; expected a whole number, at least 1")
        super().__init__(
            name or (self._title if k is None else f"{self._title}@{k}"), output_names, label_names, weighted=weighted
        )
        self.k, self.ids, self.padding_id, self._group_name = k, ids, padding_id, group_name

    def get(self) -> tuple[Any, Any]:
        """The name and the value, which is NaN until an example or a group has had a relevant item."""
        total, count = self.sum_metric, self.num_inst
        for output in dict.fromkeys(batch[0] for batch in self._grouped):
            batches = (batch[1:] for batch in self._grouped if batch[0] == output)
            groups, scores, gains, weights = map(numpy.concatenate, zip(*batches, strict=True))
            items, relevant = _lists.from_groups(groups, scores, gains)
            weights = numpy.bincount(items.lists, weights) / numpy.bincount(items.lists)
            sums = self._total(self._terms(items, relevant, len(weights), self.k or len(scores)), weights)
            total, count = total + sums[0], count + sums[1]
        return self.name, total / count if count else math.nan

    @cached_property
    def _grouped(self) -> list[tuple]:
        """Each batch that came with groups, which may go on in the next: its output, groups, scores, gains, weights."""
        return []

    def _clear(self) -> None:
        super()._clear()
        self._grouped = []

    def _state(self) -> Any:
        return *super()._state(), *self._grouped

    def _merge(self, state: Any) -> None:
        super()._merge(state)
        self._grouped += state[2:]

    def _label_values(self, label: Any) -> Any:
        if isinstance(label, PaddedArray):
            return masked_at_padding(label).filled(self.padding_id)
        is_csr = getattr(label, "stype", None) == "csr" or hasattr(label, "tocsr")
        return as_store(label, "a metric's input") if is_csr else dense_values(label)

    def _prediction_values(self, pred: Any) -> numpy.ndarray:
        """A masked id, as `Index.search` gives where too few items are left, stands for no item. So does padding."""
        if isinstance(pred, PaddedArray):
            are_ids = pred.dtype.kind in "iu" if self.ids is None else self.ids
            return masked_at_padding(pred).filled(_lists.NO_ITEM if are_ids else -math.inf)
        if isinstance(pred, numpy.ma.MaskedArray) and pred.dtype.kind in "iu":
            return numpy.ma.filled(pred.astype(numpy.int64), _lists.NO_ITEM)
        return super()._prediction_values(pred)

    def _measure_pair(self, pair: Pair) -> Any:
        label, pred = pair.label, pair.pred
        is_one_item = (
            isinstance(label, numpy.ndarray) and label.size == len(pred) and pred.shape[1:] in ((), (1,), (2,))
        )
        if pair.group is not None and is_one_item and not self.ids:
            return (0.0, 0, self._rows_of_groups(pair, pair.group)) if len(pred) else (0.0, 0)
        if pred.ndim != 2 or not pred.shape[1] or label.shape[0] != len(pred) or self._group_name:
            raise ShapeError(
                f"{self.name}: the labels have shape {label.shape} and the predictions {pred.shape}; expected a row "
                "of scores or of ids for each example, or with groups= or group_name=, one score and one label"
            )
        padding = [value for value in (self.padding_id, pair.head.ignored) if value is not None]
        relevant, k = _lists.relevant_items(label, padding, self.name), self.k or pred.shape[1]
        if _lists.holds_ids(pred, label, relevant, self.name) if self.ids is None else self.ids:
            items = _lists.from_ids(_lists.whole_numbers(pred[:, :k], self.name), relevant)
        else:
            self._require_k()
            items = _lists.from_scores(pred, label, relevant, k, self.name)
        return self._total(self._terms(items, relevant, len(pred), k), pair.weight)

    def _rows_of_groups(self, pair: Pair, groups: numpy.ndarray) -> tuple:
        self._require_k()
        rows = len(pair.pred)
        gains, scores = pair.label.ravel(), pair.pred.reshape(rows, -1)[:, -1]
        weights = numpy.ones(rows) if pair.weight is None else spread(pair.weight, rows, self.name)
        kept = numpy.full(rows, True) if pair.head.ignored is None else gains != pair.head.ignored
        gains = _lists.checked_gains(gains[kept], self.name)
        groups = self._checked_groups(spread(groups, rows, self.name)[kept])
        return pair.output, groups, scores[kept], gains, weights[kept]

    def _require_k(self) -> None:
        if self.k is None and self._ignores_order:
            raise InvalidValueError(
                f"{self.name} of all items is the same whatever their scores. Say how many count, as in "
                f"'{self._title}@10'."
            )

    def _terms(self, items: Items, relevant: Relevant, lists: int, k: int) -> Terms:
        """Each list's figure, and whether it counts, which it does if it has a relevant item."""
        counts, ranks = numpy.bincount(relevant.lists, minlength=lists), ranks_of(items, k)
        found = numpy.bincount(ranks.lists, self._at_ranks(ranks), lists)
        values = found / numpy.where(counts > 0, self._divisors(counts, relevant, k), 1)
        values[items.lists[numpy.isnan(items.scores)]] = math.nan
        return Terms(values, counts > 0)

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        """What each rank adds to its list's figure."""
        raise NotImplementedError

    def _divisors(self, counts: numpy.ndarray, relevant: Relevant, k: int) -> numpy.ndarray | int:
        """What each list's sum is divided by. `counts` has each list's number of relevant items."""
        return 1


class Recall(_Ranking):
    """The share of an example's relevant items that are among its best `k`, as a mean over the examples that have any.

    A prediction is a row of scores for all items, or of ids with the best first. Integers are taken for ids unless
    `ids` says otherwise. Labels are ids, padded with `padding_id`, or a csr matrix with a column for each item.
    With groups, from `update(groups=)` or the batch's array `group_name`, each row is one item with its score and its
    relevance, and the rows of a group are ranked together. The figure is the mean over all orders of equal scores.
    """

    _title, _ignores_order = "recall", True

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.chance()

    def _divisors(self, counts: numpy.ndarray, relevant: Relevant, k: int) -> numpy.ndarray:
        return counts


class Precision(_Ranking):
    """The number of relevant items among the best `k`, divided by `k`. Its inputs are those of `Recall`."""

    _title, _ignores_order = "precision", True

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.chance()

    def _divisors(self, counts: numpy.ndarray, relevant: Relevant, k: int) -> int:
        return k


class HitRate(_Ranking):
    """The share of examples that have a relevant item among their best `k`. Its inputs are those of `Recall`."""

    _title, _ignores_order = "hit", True

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.chance_of_first()


class MAP(_Ranking):
    """The sum of the precisions at the relevant items among the best `k`, divided by how many could be there.

    Its inputs are those of `Recall`.
    """

    _title = "map"

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.chance() * ranks.precision_if_relevant()

    def _divisors(self, counts: numpy.ndarray, relevant: Relevant, k: int) -> numpy.ndarray:
        return numpy.minimum(counts, k)


class NDCG(_Ranking):
    """The sum of gain / log2(1 + rank) over the best `k`, as a share of the highest that any order reaches.

    Its inputs are those of `Recall`. A gain is the value in a csr label or in a group's label, or 1 for an id.
    """

    _title = "ndcg"

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.gain / numpy.log2(1 + ranks.rank)

    def _divisors(self, counts: numpy.ndarray, relevant: Relevant, k: int) -> numpy.ndarray:
        ideal = ranks_of(Items(relevant.lists, relevant.gains, relevant.gains), k)
        return numpy.bincount(ideal.lists, self._at_ranks(ideal), len(counts))


class MRR(_Ranking):
    """The mean of 1 / rank of the first relevant item, which is 0 past `k`. Its inputs are those of `Recall`."""

    _title = "mrr"

    def _at_ranks(self, ranks: Ranks) -> numpy.ndarray:
        return ranks.chance_of_first() / ranks.rank
