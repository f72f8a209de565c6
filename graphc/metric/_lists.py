"""The forms that a ranking metric's labels and predictions take, each as lists of scored items."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy

from graphc.metric._base import require_exact
from graphc.ndarray._layouts import stored_values
from graphc.runtime.errors import InvalidValueError, ShapeError

NO_ITEM = -1  # what `topk` gives where too few items are left


class Items(NamedTuple):
    """Scored items, each in one list. Those that cannot reach the best k of theirs may be left out."""

    lists: numpy.ndarray
    scores: numpy.ndarray
    gains: numpy.ndarray


class Relevant(NamedTuple):
    """An entry for each relevant item of each list, whether or not it was predicted."""

    lists: numpy.ndarray
    items: numpy.ndarray
    gains: numpy.ndarray


def whole_numbers(ids: numpy.ndarray, metric: str) -> numpy.ndarray:
    if ids.dtype.kind == "f" and (fractions := ids != numpy.trunc(ids)).any():
        raise InvalidValueError(f"{metric}: an id is {ids[fractions][0]:g}; expected a whole number")
    return require_exact(ids, f"{metric}: an id").astype(numpy.int64)


def checked_gains(values: numpy.ndarray, metric: str) -> numpy.ndarray:
    if not (valid := numpy.isfinite(values) & (values >= 0)).all():
        raise InvalidValueError(f"{metric}: a label is {values[~valid][0]:g}; expected a relevance of at least 0")
    return values.astype(numpy.float64)


def relevant_items(label: Any, padding: list[float], metric: str) -> Relevant:
    """From a row of ids for each example, or from the store of a csr matrix of gains."""
    if isinstance(label, numpy.ndarray):
        ids = numpy.sort(whole_numbers(label, metric).reshape(len(label), math.prod(label.shape[1:])), axis=1)
        counted = numpy.logical_and.reduce([ids != value for value in padding])
        counted[:, 1:] &= ids[:, 1:] != ids[:, :-1]
        return Relevant(counted.nonzero()[0], ids[counted], numpy.ones(numpy.count_nonzero(counted)))
    gains = checked_gains(stored_values(label), metric)
    _, items, starts = label.read()
    rows = numpy.arange(label.shape[0]).repeat(numpy.diff(starts[: label.shape[0] + 1]))
    return Relevant(rows[gains > 0], items[: len(gains)][gains > 0].astype(numpy.int64), gains[gains > 0])


def holds_ids(pred: numpy.ndarray, label: Any, relevant: Relevant, metric: str) -> bool:
    """Integers are ids and floats are scores. Where the values suggest the other, and both fit, the user has to say."""
    integers = pred.dtype.kind in "iu"
    if not pred.size or _misfit(label, pred, relevant) is not None:
        return integers
    if not integers and _could_be_ids(pred[:1], label) and _could_be_ids(pred, label):  # one row usually settles it
        problem = "floats, and each row holds distinct whole numbers, as the results of topk and argsort do"
    elif integers and not _could_be_ids(pred, label):
        problem = "integers that repeat in a row or name no item, as counts do"
    else:
        return integers
    raise InvalidValueError(
        f"{metric}: the predictions are {problem}. Pass ids=True if they are ids, or ids=False if they are scores."
    )


def _could_be_ids(pred: numpy.ndarray, label: Any) -> bool:
    end = math.inf if isinstance(label, numpy.ndarray) else label.shape[1]
    if not ((pred >= NO_ITEM) & (pred < end) & (pred == numpy.trunc(pred))).all():
        return False
    ids = numpy.sort(pred, axis=1)
    return not ((ids[:, 1:] == ids[:, :-1]) & (ids[:, 1:] != NO_ITEM)).any()


def _misfit(label: Any, scores: numpy.ndarray, relevant: Relevant) -> tuple[type[Exception], str] | None:
    """Why the predictions cannot be a score for each of the labels' items."""
    width = scores.shape[1]
    if not isinstance(label, numpy.ndarray):
        if label.shape[1] != width:
            return ShapeError, f"the labels have {label.shape[1]} items, and the scores {width}"
    elif label.shape == scores.shape and width > 1:
        return ShapeError, "dense labels are ids, and these have the scores' shape. Give relevances as a csr matrix"
    elif (outside := (relevant.items < 0) | (relevant.items >= width)).any():
        return InvalidValueError, f"a label is {relevant.items[outside][0]}, and there are scores for {width} items"
    return None


def from_scores(scores: numpy.ndarray, label: Any, relevant: Relevant, k: int, metric: str) -> Items:
    """The items that score at least as high as the kth of their row, and those that score NaN."""
    if (misfit := _misfit(label, scores, relevant)) is not None:
        raise misfit[0](f"{metric}: {misfit[1]}. If the predictions are ids, pass ids=True.")
    width = scores.shape[1]
    last = width - min(k, width)
    kept = ~(scores < numpy.partition(scores, last, axis=1)[:, last, None])
    places, among = numpy.flatnonzero(kept), kept[relevant.lists, relevant.items]
    gains = numpy.zeros(len(places))
    gains[places.searchsorted((relevant.lists * width + relevant.items)[among])] = relevant.gains[among]
    return Items(places // width, scores[kept], gains)


def from_ids(ids: numpy.ndarray, relevant: Relevant) -> Items:
    """Each row has its best id first. An id that is listed twice gains only the first time."""
    rows, ranks = numpy.indices(ids.shape).reshape(2, -1)
    # Ids are numbered from 0 first, since one of 64 bits leaves no room for its row in a key.
    distinct, numbers = numpy.unique(numpy.concatenate([ids.ravel(), relevant.items]), return_inverse=True)
    keys = numpy.concatenate([rows, relevant.lists]) * len(distinct) + numbers
    _, listed, found = numpy.intersect1d(keys[: ids.size], keys[ids.size :], return_indices=True)
    gains = numpy.zeros(ids.size)
    gains[listed] = numpy.where(relevant.items[found] == NO_ITEM, 0, relevant.gains[found])
    return Items(rows, -ranks, gains)


def from_groups(groups: numpy.ndarray, scores: numpy.ndarray, gains: numpy.ndarray) -> tuple[Items, Relevant]:
    """Each row is one item, and the rows of a group make a list."""
    lists, rows = numpy.unique(groups, return_inverse=True)[1], numpy.flatnonzero(gains)
    return Items(lists, scores, gains), Relevant(lists[rows], rows, gains[rows])
