"""Making the next batch in a thread while the caller works on this one."""

from __future__ import annotations

import copy
import functools
from typing import Any

from graphc._calling.keyword_checks import checked_keywords
from graphc.io._ahead import ReadAhead
from graphc.io._protocol import DataBatch, DataIter
from graphc.runtime.errors import InvalidTypeError


class PrefetchingIter(DataIter):
    """The batches of one iterator, each made while the one before it is in use.

    They are copies, so the iterator may refill its arrays. Its errors are raised at the batch that they belong to.

    >>> source = graphc.io.NDArrayIter([1, 2, 3, 4], batch_size=2)
    >>> [batch.data[0].tolist() for batch in graphc.io.PrefetchingIter(source)]
    [[1, 2], [3, 4]]
    """

    @checked_keywords
    def __init__(self, iters: Any) -> None:
        source = iters[0] if isinstance(iters, list | tuple) and len(iters) == 1 else iters
        if not all(hasattr(source, name) for name in ("__next__", "reset", "provide_data")):
            raise InvalidTypeError(f"PrefetchingIter takes one DataIter, and got {iters!r:.80}")
        super().__init__(getattr(source, "batch_size", 0))
        self._source = source
        self._ahead = ReadAhead(functools.partial(_copy_of_next, source), 1)

    @property
    def provide_data(self) -> Any:
        """That of the iterator inside."""
        return self._source.provide_data

    @property
    def provide_label(self) -> Any:
        """That of the iterator inside."""
        return getattr(self._source, "provide_label", None)

    def reset(self) -> None:
        self._ahead.drop()
        self._source.reset()

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch's number on, if the iterator takes it."""
        if hasattr(self._source, "set_epoch"):
            self._ahead.drop()
            self._source.set_epoch(epoch)

    def next(self) -> DataBatch:
        if (batch := self._ahead.take()) is None:
            raise StopIteration
        return batch


def unwrapped(iterator: Any) -> Any:
    """The iterator that makes the batches."""
    return unwrapped(iterator._source) if isinstance(iterator, PrefetchingIter) else iterator


def _copy_of_next(source: Any) -> DataBatch | None:
    return copy.deepcopy(next(source, None))
