"""Running a generator in a thread, a few items ahead of its reader."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Generator
from concurrent import futures
from typing import TypeVar

from graphc.runtime.errors import GraphcError, InvalidValueError, user_location

T = TypeVar("T")


def read_ahead(items: Generator[T, None, None], depth: int) -> Generator[T, None, None]:
    """The same items, none of which may be None, and the same error at the same place."""
    thread, process = futures.ThreadPoolExecutor(1, "graphc-read"), os.getpid()
    coming = collections.deque(thread.submit(next, items, None) for _ in range(depth))
    try:
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
            if os.getpid() != process:
                raise InvalidValueError("the process forked in the middle of an epoch: call reset()")
    except GraphcError as error:
        error.location = user_location()  # the thread's stack has no line of the user's
        raise
    finally:
        if os.getpid() == process:
            for future in coming:
                future.cancel()
            with contextlib.suppress(RuntimeError):  # Python is exiting
                thread.submit(items.close)
            thread.shutdown(wait=False)  # the garbage collector may run this in that very thread
