"""Work on the items that a caller will want next, done in other threads while it is busy with this one."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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
    pool, process = ThreadPoolExecutor(threads - 1, "graphc-ahead"), os.getpid()
    ending: Exception | None = None
    try:
        while True:
            if process != os.getpid():  # the threads are gone, and may have held the futures' locks
                pool, process = ThreadPoolExecutor(threads - 1, "graphc-ahead"), os.getpid()
                jobs = deque(_Job(job.item) for job in jobs)
            while ending is None and sum(size(job.item) for job in jobs) < room:
                try:
                    jobs.append(_Job(next(items)))
                except Exception as error:
                    ending = error
                else:
                    with contextlib.suppress(RuntimeError):  # no thread can start, as when Python is exiting
                        jobs[-1].future = pool.submit(attempt, jobs[-1].item)
            if not jobs:
                break
            yield _first(jobs, attempt)
    finally:
        if process == os.getpid():
            pool.shutdown(wait=False, cancel_futures=True)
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
