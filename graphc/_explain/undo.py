"""Makes a program note what it is about to overwrite in the caller's arrays, so that a run can be taken back.

Only the written elements are kept. Where ids decide which those are, a small kernel first lists them.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Expr
from graphc.runtime.ir.loops import Kernel, Program, Routine, Stage, Task, buffers_read


class Undo:
    """`program` is the given one with the tasks in `added`, which keep what it overwrites in `guarded`."""

    def __init__(self, program: Program, guarded: Collection[Buffer]) -> None:
        self.added: set[Task] = set()
        self._guarded = guarded
        self._lists: list[Buffer] = []
        self._kept: list[tuple[np.ndarray, Any, np.ndarray]] = []
        phases = {
            phase: tuple(new for wave in waves for new in (*self._before(wave), wave))
            for phase, waves in program.phases.items()
        }
        self.program = replace(program, phases=phases, scratch=(*program.scratch, *((b,) for b in self._lists)))

    def restore(self) -> None:
        for array, index, values in reversed(self._kept):
            array[index] = values

    def _before(self, wave: Sequence[Task]) -> list[tuple[Task, ...]]:
        listers, writes = [], []
        for kernel in (task for task in wave if isinstance(task, Kernel)):
            listing: dict[tuple, Stage] = {}
            for stage in (s for s in kernel.stages if s.target in self._guarded):
                index = [stage.index[0] // 8] if stage.sets_bit else list(stage.index)
                lists = [self._listed(i, (kernel.row, *stage.axes), listing) for i in index]
                writes.append((stage.target, lists))
            if listing:
                stages = _with_sources(list(listing.values()), kernel, self._guarded)
                listers.append(Kernel(kernel.row, stages, kernel.temporaries.intersection(s.target for s in stages)))
        if not writes:
            return []
        keeper = Routine(functools.partial(self._keep, writes), (), ())
        self.added.update((*listers, keeper))
        return [tuple(tasks) for tasks in (listers, [keeper]) if tasks]

    def _listed(self, i: Expr, loops: tuple[Expr, ...], listing: dict[tuple, Stage]) -> Buffer:
        """A buffer for the values of one index, with an axis for each loop, so that those of a stage broadcast."""
        own = tuple(v if v in i.free else expr.as_index(0) for v in loops)
        if (i, own) not in listing:
            target = Buffer("written", tuple(v.value.extent if v in i.free else 1 for v in loops), "int64")
            listing[i, own] = Stage(target, tuple(v for v in loops[1:] if v in i.free), own, expr.cast(i, "int64"))
            self._lists.append(target)
        return listing[i, own].target

    def _keep(self, writes: list[tuple[Buffer, list[Buffer]]], machine: Machine, task: Routine, fault: int) -> int:
        for target, lists in () if fault else writes:
            array, index = machine.view(target), tuple(machine.view(b).copy() for b in lists)
            self._kept.append((array, index, array[index]))
        return fault


def _with_sources(stages: list[Stage], kernel: Kernel, guarded: Collection[Buffer]) -> tuple[Stage, ...]:
    """The stages, after those of the kernel that compute what they read."""
    needed = set(buffers_read(*(stage.value for stage in stages)))
    for stage in reversed(kernel.stages):
        if stage.target in needed and stage.target not in guarded:
            stages = [stage, *stages]
            needed.update(buffers_read(stage.value))
    return tuple(stages)
