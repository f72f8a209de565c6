"""What stands at each rank of a list. Items with equal scores take their ranks in every order with equal chance."""

from __future__ import annotations

from typing import NamedTuple

import numpy

from graphc.metric._lists import Items


class Ranks(NamedTuple):
    """An entry for each of the first k ranks at which a relevant item may stand, in order.

    A run is the items of a list that share a score. Each rank belongs to one.
    """

    lists: numpy.ndarray
    rank: numpy.ndarray  # from 1
    offset: numpy.ndarray  # the earlier ranks of its run
    tied: numpy.ndarray  # the items of its run
    relevant: numpy.ndarray  # the relevant ones among them
    above: numpy.ndarray  # the relevant items in the runs before it
    gain: numpy.ndarray  # the mean gain of its run

    def chance(self) -> numpy.ndarray:
        """That the item at the rank is relevant."""
        return self.relevant / self.tied

    def chance_of_first(self) -> numpy.ndarray:
        """That the item at the rank is relevant, and none before it is."""
        left = self.tied - self.offset
        possible = (self.above == 0) & (self.relevant <= left)
        misses = numpy.log1p(-numpy.where(possible & (self.offset > 0), self.relevant / (left + 1), 0)).cumsum()
        all_missed = numpy.exp(misses - misses[numpy.arange(len(misses)) - self.offset])
        return possible * all_missed * self.relevant / left

    def precision_if_relevant(self) -> numpy.ndarray:
        """The expected share of relevant items down to the rank, given that the one at it is relevant."""
        return (self.above + 1 + self.offset * (self.relevant - 1) / numpy.maximum(self.tied - 1, 1)) / self.rank


def ranks_of(items: Items, k: int) -> Ranks:
    """An item that scores minus infinity is excluded, and has no rank."""
    order = numpy.lexsort((items.scores, -items.lists))[::-1]
    order = order[items.scores[order] > -numpy.inf]
    lists, scores, gains = (values[order] for values in items)
    starts_run = numpy.ones(len(lists), bool)
    starts_run[1:] = (lists[1:] != lists[:-1]) | (scores[1:] != scores[:-1])
    runs, starts, firsts = starts_run.cumsum() - 1, numpy.flatnonzero(starts_run), lists.searchsorted(lists)
    tied, relevant, total = (numpy.bincount(runs, weights) for weights in (None, gains > 0, gains))
    before = (gains > 0).cumsum() - (gains > 0)
    at = numpy.flatnonzero((numpy.arange(len(lists)) - firsts < k) & (relevant[runs] > 0))
    run, first = runs[at], firsts[at]
    above = before[starts[run]] - before[first]
    return Ranks(lists[at], at - first + 1, at - starts[run], tied[run], relevant[run], above, total[run] / tied[run])
