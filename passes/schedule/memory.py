"""Decides which scratch buffers share memory: those of one size that are never needed in the same wave."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim
from graphc.runtime.ir.loops import Task, temporaries


def nbytes(buffer: Buffer) -> Dim:
    return expr.product((*buffer.shape, np.dtype(buffer.dtype).itemsize))


def plan_memory(
    phases: Mapping[str, Sequence[Sequence[Task]]], supplied: Collection[Buffer], reused: Collection[Task] = ()
) -> tuple[tuple[Buffer, ...], ...]:
    born: dict[Buffer, tuple[str, int]] = {}
    dies: dict[Buffer, float] = {}
    for time, (phase, wave) in enumerate((phase, wave) for phase, waves in phases.items() for wave in waves):
        for task in wave:
            hidden = temporaries(task)
            for buffer in (b for b in (*task.writes, *task.reads) if b not in supplied and b not in hidden):
                assert buffer in born or buffer in task.writes, f"{buffer.name} is read, and never written"
                # What one phase leaves for another stays, since backward may run more than once.
                dies[buffer] = time if born.setdefault(buffer, (phase, time))[0] == phase else math.inf
    lasting = dict.fromkeys(b for task in reused for b in task.writes if b in born)  # from one run to the next
    born = {b: birth for b, birth in born.items() if b not in lasting}
    groups = [[b] for b in lasting]
    ending: dict[float, list[list[Buffer]]] = defaultdict(list)
    free: dict[Dim, deque[list[Buffer]]] = defaultdict(deque)
    now = 0
    for buffer, (_, time) in born.items():
        for past in range(now, time):
            for group in ending.pop(past, ()):
                free[nbytes(group[0])].append(group)
        now = time
        if not free[nbytes(buffer)]:
            groups.append([])
            free[nbytes(buffer)].append(groups[-1])
        group = free[nbytes(buffer)].pop()
        group.append(buffer)
        ending[dies[buffer]].append(group)
    return tuple(map(tuple, groups))
