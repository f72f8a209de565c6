"""Making the next batch in a thread while the caller works on this one."""

from __future__ import annotations

import contextvars
import copy
import os
from concurrent import futures
from typing import Any

from graphc._calling.keyword_checks import checked_keywords
from graphc.io._protocol import DataBatch, DataIter
from graphc.runtime.errors import InvalidTypeError, InvalidValueError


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
        self._coming: futures.Future[DataBatch | None] | None = None
        self._start()

    def _start(self) -> None:
        self._thread, self._process = futures.ThreadPoolExecutor(1, "graphc-prefetch"), os.getpid()

    def _follow_fork(self) -> None:
        """A forked child has no thread, and never gets the batch that the thread was making."""
        if self._process != os.getpid():
            self._start()
            if self._coming is not None and not self._coming.done():
                self._coming = futures.Future()
                self._coming.set_exception(InvalidValueError("the process forked while a batch was made: call reset()"))

    @property
    def provide_data(self) -> Any:
        return self._source.provide_data

    @property
    def provide_label(self) -> Any:
        return getattr(self._source, "provide_label", None)

    def _fetch(self) -> DataBatch | None:
        return copy.deepcopy(next(self._source, None))

    def _drop(self) -> None:
        """Wait until the thread has let go of the iterator, and forget what it made."""
        self._follow_fork()
        if self._coming is not None:
            futures.wait([self._coming])
        self._coming = None

    def reset(self) -> None:
        self._drop()
        self._source.reset()

    def set_epoch(self, epoch: int) -> None:
        """Pass the epoch's number on, if the iterator takes it."""
        if hasattr(self._source, "set_epoch"):
            self._drop()
            self._source.set_epoch(epoch)

    def next(self) -> DataBatch:
        self._follow_fork()
        try:
            batch = self._fetch() if self._coming is None else self._coming.result()
        finally:
            self._drop()
        if batch is None:
            raise StopIteration
        self._coming = self._thread.submit(contextvars.copy_context().run, self._fetch)
        return batch
