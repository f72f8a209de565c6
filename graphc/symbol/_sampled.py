"""`sampled_softmax`: the loss of a retrieval model, which scores a few negatives in place of the whole catalogue."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from graphc._calling.keyword_checks import checked_keywords
from graphc.ndarray._convert import wrap
from graphc.ndarray._layouts import dense_store
from graphc.ndarray._values import as_numpy
from graphc.runtime.errors import InvalidTypeError, InvalidValueError, ShapeError
from graphc.symbol import _internal, _operators
from graphc.symbol._symbol import Symbol


class SampledSoftmax(NamedTuple):
    """The settings of the loss, which applies to symbols and to arrays."""

    negatives: int
    temperature: float
    correction: bool
    log_counts: Any
    cumulative: Any

    @classmethod
    def checked(cls, counts: Any, negatives: int | None, temperature: float, correction: bool) -> SampledSoftmax:
        """`counts` has a number for each id."""
        if not isinstance(temperature, numbers.Real) or not 0 < temperature < math.inf:
            raise InvalidValueError(
                f"temperature is {temperature!r:.80}; expected a positive number. To learn one, scale the queries."
            )
        if negatives is not None and (not isinstance(negatives, numbers.Integral) or negatives < 1):
            raise InvalidValueError(f"negatives is {negatives!r:.80}; expected how many to draw, at least 1")
        if negatives is not None and counts is None:
            raise InvalidValueError("negatives are drawn by popularity, so counts has to be an array, by id")
        log_counts = cumulative = None
        if counts is not None:
            values = _checked_counts(counts)
            # An item that training never met may still be the right one in a validation batch.
            log_counts = wrap(dense_store(np.log(np.maximum(values, values[values > 0].min()))))
            if negatives:
                sums = values.cumsum()
                cumulative = wrap(dense_store(sums / sums[-1]))
        return cls(int(negatives or 0), float(temperature), correction, log_counts, cumulative)

    def __call__(self, F: Any, internal: Any, queries: Any, items: Any, ids: Any, counts: Any, **keywords: Any) -> Any:
        """`F` and `internal` hold the operators of `sym` or of `nd`. `counts` has a number for each example."""
        if counts is not None and self.log_counts is not None:
            raise InvalidValueError("counts is given twice: for each id, and for each example")
        if self.negatives:
            drawn = internal._sample_cumulative(self.cumulative, count=self.negatives)
            ids = F.concat(F.reshape(ids, shape=(-1,)), drawn, dim=0)
        if callable(items) and not isinstance(items, Symbol):
            items = items(ids)
        elif self.negatives:
            items = F.take(items, ids, mode="raise")
        if not self.correction:
            log_counts = F.zeros_like(F.sum(F.BlockGrad(items), axis=1))
        elif self.log_counts is not None:
            log_counts = F.take(self.log_counts, ids, mode="raise")
        elif counts is not None:
            log_counts = F.log(F.cast(F.BlockGrad(counts), "float64"))
        else:
            raise InvalidValueError(
                "the sampled softmax needs counts=, which says how often each item occurs in the training data. "
                "Without it, popular items are ranked too low. Pass correction=False if that is what you want."
            )
        return internal._sampled_softmax(
            queries, items, ids, log_counts, temperature=self.temperature, drawn=self.negatives, **keywords
        )


def _checked_counts(counts: Any) -> np.ndarray:
    values = as_numpy(counts, "counts").astype(np.float64)
    if values.ndim != 1:
        raise ShapeError(f"counts has shape {values.shape}; expected one number for each id")
    labels: Any = getattr(counts, "index", None)
    if hasattr(labels, "dtype") and not np.array_equal(labels, np.arange(len(values))):
        raise InvalidValueError("counts is read by position, and its index is not 0, 1, 2... Use np.bincount(ids).")
    if not (valid := np.isfinite(values) & (values >= 0)).all():
        raise InvalidValueError(f"counts[{valid.argmin()}] is {values[~valid][0]:g}; expected a number, at least 0")
    if not values.any():
        raise InvalidValueError("counts has no number above 0")
    return values


@checked_keywords
def sampled_softmax(
    queries: Symbol,
    items: Any,
    ids: Symbol,
    counts: Any = None,
    *,
    negatives: int | None = None,
    temperature: float = 1.0,
    correction: bool = True,
    name: str | None = None,
) -> Symbol:
    """Each example's cross-entropy of finding its own item among some negatives, by the product of their vectors.

    `items` holds the vector of each example's item, and the other items of the batch are its negatives. With
    `negatives`, so many are drawn for the batch in proportion to `counts`, and `items` is a table or a function from
    ids to vectors. `ids` names each example's item, and a negative that is the same item is left out.

    `counts` says how often an item occurs in training: a symbol with a number for each example, or an array with one
    for each id. Its logarithm is subtracted from the scores, unless `correction` is false.

    >>> loss = sym.sampled_softmax(sym.var("user"), sym.var("item"), sym.var("id"), sym.var("count"))
    >>> loss.infer_shape(user=(32, 8), item=(32, 8), id=(32,), count=(32,))[1]
    [(32,)]
    """
    for role, value in (("queries", queries), ("ids", ids)):
        if not isinstance(value, Symbol):
            raise InvalidTypeError(f"{role} is {value!r:.80}; expected a symbol. For arrays, use gluon.loss.")
    by_id, by_example = (None, counts) if isinstance(counts, Symbol) else (counts, None)
    loss = SampledSoftmax.checked(by_id, negatives, temperature, correction)
    return loss(_operators, _internal, queries, items, ids, by_example, name=name)
