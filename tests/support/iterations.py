"""Counts the loop iterations that generated code really runs, and the items that routines are given."""

from contextlib import contextmanager

import numpy as np

from graphc.runtime.codegen.function import Function
from graphc.runtime.driver.machine import _FRAMES, Machine
from graphc.runtime.ir.loops import Routine

_WORD = 1  # of the frame, beside the fault


def count_iterations(monkeypatch):
    """From now on, each run of a newly compiled program appends its count to the list returned."""
    counts, loop, run = [], Function.loop, Machine.run

    @contextmanager
    def counted_loop(self, *arguments):
        with loop(self, *arguments) as i:
            if not self.parameters:  # a microkernel, which has no frame. The loops around it are counted.
                yield i
                return
            word = self.assign(f"getelementptr i64, ptr %frame, i64 {_WORD}", "index")
            self.assign(f"atomicrmw add ptr {word.name}, i64 1 monotonic", "index")
            yield i

    def counted_run(self, first, last):
        self._words[_WORD] = 0
        frames = self._own.get(_FRAMES, np.zeros((1, _WORD + 1), "int64"))
        frames[:, _WORD] = 0
        fault = run(self, first, last)
        routines = [task for task in self.tasks[first:last] if isinstance(task, Routine)]
        items = sum(self.view(buffer).size for task in routines for buffer in task.reads) if not fault else 0
        counts.append(0 if fault else self._words[_WORD] + frames[:, _WORD].sum() + items)
        return fault

    monkeypatch.setattr(Function, "loop", counted_loop)
    monkeypatch.setattr(Machine, "run", counted_run)
    return counts
