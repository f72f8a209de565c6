"""Work on the items that a caller will want next, done in other threads while it is busy with this one."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from graphc.runtime.errors import GraphcError, InvalidValueError, user_location

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Threads:
    """The threads of every reader. They end with this object, and start again in a forked child."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._start()

    def _start(self) -> None:
        self._pool, self._process = ThreadPoolExecutor(self._count, "graphc-ahead"), os.getpid()

    def were_lost(self) -> bool:
        """True once after a fork. The threads may have held the locks of earlier futures, so leave those alone."""
        if lost := self._process != os.getpid():
            self._start()
        return lost

    def submit(self, work: Callable[..., Result], *args: Any) -> Future[Result] | None:
        """None if no thread can start, as when Python is exiting."""
        with contextlib.suppress(RuntimeError):
            return self._pool.submit(contextvars.copy_context().run, work, *args)
        return None

    def stop(self) -> None:
        """Drop the work that has not begun. This does not wait: the garbage collector may run it in one of them."""
        if not self.were_lost():
            self._pool.shutdown(wait=False, cancel_futures=True)


class ReadAhead(Generic[Item]):
    """Calls `make` in one thread, up to `depth` times ahead of the caller, until it gives None or fails."""

    def __init__(self, make: Callable[[], Item | None], depth: int) -> None:
        self._make, self._depth, self._threads = make, depth, _Threads(1)
        self._coming: deque[Future[Item | None]] = deque()

    def take(self) -> Item | None:
        """The next result, or its error."""
        if self._threads.were_lost() and self._coming:
            self._coming = deque([Future()])
            self._coming[0].set_exception(InvalidValueError("the process forked in mid-epoch: call reset()"))
        if self._coming:
            wait([self._coming[0]])  # apart from taking it, so that an interrupt loses nothing
        item = self._coming.popleft().result() if self._coming else self._make()
        while item is not None and len(self._coming) < self._depth and (future := self._threads.submit(self._make)):
            self._coming.append(future)
        return item

    def drop(self) -> None:
        """Wait until the thread has let go of `make`, and forget what it has made."""
        if not self._threads.were_lost():
            wait(self._coming)
        self._coming.clear()

    def stop(self) -> None:
        self._threads.stop()


def read_ahead(items: Iterator[Item], depth: int) -> Generator[Item, None, None]:
    """The same items, none of which may be None, and the same error at the same place."""
    ahead = ReadAhead(functools.partial(next, items, None), depth)
    try:
        while (item := ahead.take()) is not None:
            yield item
    except GraphcError as error:
        error.location = user_location()  # the thread's stack has no line of the user's
        raise
    finally:
        ahead.stop()


@dataclass
class _Job(Generic[Item, Result]):
    item: Item
    future: Future[Result | None] | None = None
    result: Result | None = None


def worked_ahead(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int, size: Callable[[Item], int], room: int
) -> Iterator[tuple[Item, Result | None]]:
    """Each item in order, with the result of `work`, or with None if the caller has to do the work itself.

    That is so if there is one thread, if the work failed, and in a forked child for what its parent had begun. So
    `work` must change nothing, and errors are raised by the caller, in their turn. So is an error of `items`.

    `threads` counts the caller's, which alone advances `items`, and stops when the waiting ones' sizes reach `room`.
    """
    if threads == 1:
        yield from ((item, None) for item in items)
        return

    def attempt(item: Item) -> Result | None:
        try:
            return work(item)
        except Exception:
            return None

    jobs: deque[_Job[Item, Result]] = deque()
    pool = _Threads(threads - 1)
    ending: Exception | None = None
    try:
        while True:
            if pool.were_lost():
                jobs = deque(_Job(job.item) for job in jobs)
            while ending is None and sum(size(job.item) for job in jobs) < room:
                try:
                    jobs.append(_Job(next(items)))
                except Exception as error:
                    ending = error
                else:
                    jobs[-1].future = pool.submit(attempt, jobs[-1].item)
            if not jobs:
                break
            yield _first(jobs, attempt)
    finally:
        pool.stop()
    if ending is not None and not isinstance(ending, StopIteration):
        raise ending


def _first(jobs: deque[_Job[Item, Result]], attempt: Callable[[Item], Result | None]) -> tuple[Item, Result | None]:
    """Take the first job off. While another thread is at it, do later ones that no thread has begun."""
    first = jobs.popleft()
    if first.future is None or first.future.cancel():
        return first.item, first.result
    for job in jobs:
        if first.future.done():
            break
        if job.future is not None and job.future.cancel():
            job.future, job.result = None, attempt(job.item)
    return first.item, first.future.result()
