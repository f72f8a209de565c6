"""The ranks of one binding, and how they fail together.

Every exchange starts with a meeting, which has the same form wherever it is. A rank that fails goes to the next
one, whichever that is, and says so; all ranks then raise, and none is left waiting.

Threads take turns. A meeting says which binding it is for, so that if the turns come in a different order on two ranks,
all raise in the same way.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphc.runtime import errors
from graphc.runtime.driver import pool
from graphc.runtime.errors import GraphcError, InvalidTypeError, InvalidValueError
from graphc.runtime.process import settings
from graphc.runtime.process.forking import new_lock

LONGEST = 2**31 - 1  # the largest count or displacement that every MPI takes; Open MPI has no larger
_FAILED = -1  # in place of a tag
_keying = new_lock()
_founding: dict[int, threading.RLock] = {}  # by communicator, since founding a team waits for the other ranks


def tag(label: str) -> int:
    return zlib.crc32(label.encode())


def pieces(values: np.ndarray, copies: int = 1) -> Iterator[np.ndarray]:
    """A vector as views, each so short that MPI can count that many copies of it."""
    length = LONGEST // copies
    return (values[start : start + length] for start in range(0, len(values), length))


def checked_comm(comm: Any) -> Any:
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise InvalidTypeError(f"comm is {comm!r}; expected a communicator of mpi4py, such as MPI.COMM_WORLD")
    return comm


@functools.cache
def _key() -> int:
    """Under which a communicator keeps its team. A rank that dies of an exception then ends the job."""
    from mpi4py import MPI, run  # noqa: PLC0415 - optional

    def abort_at_exit(kind: Any, error: BaseException, traceback: Any, previous: Any = sys.excepthook) -> None:
        previous(kind, error, traceback)
        run.set_abort_status(1)

    sys.excepthook = abort_at_exit
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, team: team.comm.Free())


@dataclass
class _Caller:
    """What one thread is doing with a team."""

    binding: int = 0  # the executor whose call is under way; it stays set until a `together` block ends
    blocks: int = 0  # the `together` blocks that it is in
    shared: BaseException | None = None  # the last error, if every rank has raised it


class Team:
    """`calls` counts steps and predictions. `sent` (bytes to other ranks) and `seconds` add up their exchanges.

    `meetings` is the same on all ranks, and so a binding can take it as its number.
    """

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI  # noqa: PLC0415 - optional

        self.mpi, self.comm = MPI, comm.Dup()
        self.rank: int = comm.Get_rank()
        self.size: int = comm.Get_size()
        self.calls, self.meetings, self.sent, self.seconds = 0, 0, 0, 0.0
        self._said, self._heard = np.zeros((2, self.size, 2), np.int64)
        self._messages = [self._said, MPI.INT64_T], [self._heard, MPI.INT64_T]
        self._lock, self._threads = new_lock(), threading.local()
        self._share_cores()

    @staticmethod
    def of(comm: Any) -> Team:
        """The team of a communicator. Its messages are kept apart from the user's own."""
        handle = checked_comm(comm).py2f()
        with _keying:
            key, founding = _key(), _founding.setdefault(handle, new_lock())
        with founding:
            if (team := comm.Get_attr(key)) is None:
                comm.Set_attr(key, team := Team(comm))
        return team

    @property
    def _caller(self) -> _Caller:
        if not hasattr(self._threads, "caller"):
            self._threads.caller = _Caller()
        return self._threads.caller

    def _share_cores(self) -> None:
        own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = self.comm.Split_type(self.mpi.COMM_TYPE_SHARED)
        rivals = sum(not own.isdisjoint(cores) for cores in machine.allgather(own))
        machine.Free()
        if not os.environ.get("GRAPHC_NUM_THREADS", "").strip():
            pool.limit(max(1, settings.cores() // rivals))

    @contextmanager
    def turn(self, binding: int) -> Iterator[None]:
        """One call of a binding, during which other threads wait. If it raises on any rank, it does on all."""
        caller = self._caller
        with self._lock:
            outer, caller.binding = caller.binding, binding
            try:
                yield
            except Exception as error:
                self.fail(error)
                raise
            finally:
                caller.binding = binding if caller.blocks else outer

    def meet(self, purpose: int, counts: Any = 0) -> np.ndarray:
        """Give each rank a number, and return those from each. It raises if any failed or has another purpose."""
        caller = self._caller
        said = purpose if purpose == _FAILED else (caller.binding % 2**31) << 32 | purpose
        with self._lock:
            self._said[:, 0], self._said[:, 1] = said, counts
            self.comm.Alltoall(*self._messages)
            self.meetings, self.sent = self.meetings + 1, self.sent + 16 * (self.size - 1)
            purposes = self._heard[:, 0].tolist()
            if purposes.count(said) == self.size or purpose == _FAILED:
                return self._heard[:, 1].copy()
            if _FAILED in purposes:
                caller.shared = _relayed(self.comm.allgather(None))
            else:
                other = next(rank for rank, theirs in enumerate(purposes) if theirs != purposes[0])
                caller.shared = InvalidValueError(
                    f"ranks 0 and {other} are not making the same call. Every rank has to bind, step, predict, save "
                    f"and load the same models in the same order, with an empty batch if it has no examples. Threads "
                    f"that work at once each need a communicator of their own, from comm.Dup(). Nothing was updated."
                )
        raise caller.shared

    def fail(self, error: BaseException) -> None:
        """Have the other ranks raise too, at their next meeting."""
        if error is not self._caller.shared:
            message = error.message if isinstance(error, GraphcError) else f"{type(error).__name__}: {error}"
            with self._lock:
                self.meet(_FAILED)
                self.comm.allgather((type(error).__name__, message))
            self._caller.shared = error

    @contextmanager
    def together(self, purpose: str) -> Iterator[None]:
        """If the block raises on any rank, it does on all. Collectives inside it have to follow a meeting."""
        caller = self._caller
        caller.blocks += 1
        try:
            yield
        except Exception as error:
            self.fail(error)
            raise
        else:
            self.meet(tag(purpose))
        finally:
            caller.blocks -= 1
            caller.binding = caller.binding if caller.blocks else 0

    def gather(self, purpose: str, value: Any) -> list[Any]:
        """Every rank's value."""
        with self._lock:
            self.meet(tag(purpose))
            return self.comm.allgather(value)

    def broadcast(self, name: str, array: np.ndarray) -> None:
        """Fill a contiguous array with rank 0's values."""
        with self._lock:
            self.meet(tag(f"broadcast {name} {array.nbytes}"))
            for piece in pieces(array.reshape(-1)):
                self.comm.Bcast(piece)

    @contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start


def _relayed(reports: list[tuple[str, str] | None]) -> GraphcError:
    rank, (name, message) = next((rank, report) for rank, report in enumerate(reports) if report)
    kind = getattr(errors, name, None)
    known = isinstance(kind, type) and issubclass(kind, GraphcError)
    return (kind if kind and known else GraphcError)(f"on rank {rank}: {message}")
