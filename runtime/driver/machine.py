"""A program made ready to run: its compiled tasks, its frame of addresses and sizes, and its scratch memory."""

from __future__ import annotations

import math
import sys
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from graphc.runtime.codegen.function import Length
from graphc.runtime.codegen.kernel import generate
from graphc.runtime.driver import dispatch, pool
from graphc.runtime.errors import GraphcError, OutOfMemoryError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.loops import Kernel, Program, Routine, Stage, Task
from graphc.runtime.jit import engine, native
from graphc.runtime.memory import buffers
from graphc.runtime.process import collector, counters, settings
from graphc.runtime.routines import blas, patterns

_PARTS_PER_THREAD = 8
_SURELY_FITS = 1 << 27
_FIRST_SLOT = 8  # the fault has a cache line to itself


def _one_for_each_thread(wave: Sequence[Task]) -> list[Routine]:
    """Products of equal work that keep the threads busy undivided. Each part of one would pack an operand again."""
    products = [task for task in wave if isinstance(task, Routine) and task.function == "gemm"]
    equal = len({expr.product(task.sizes[:3]) for task in products}) == 1
    return products if equal and len(products) % pool.threads() == 0 else []


class Machine:
    """Use: `set_size` and `bind` what the caller supplies, `plan` if a capacity changed, then `run`.

    A buffer has two words in the frame, its address and its length. So has a size: its value, and the capacity for
    which memory is planned. `tasks` are the program's, and before each wave those that work out its routines' sizes.
    """

    @collector.paused()
    def __init__(self, program: Program, supplied: Iterable[Buffer | Expr]) -> None:
        counters.totals["programs"] += 1
        self.program = program
        self.arrays: dict[Buffer, np.ndarray] = {}
        self.tasks: list[Task] = []
        self.spans: dict[str, tuple[int, int]] = {}
        self._slots: dict[Buffer | Expr, int] = {}
        self._arguments: dict[Routine, list[Buffer]] = {}
        self._own: dict[Buffer, np.ndarray] = {}
        self._whole: set[Task] = set()
        wave_ends = []
        for phase, waves in program.phases.items():
            first = len(self.tasks)
            for wave in waves:
                self._whole.update(_one_for_each_thread(wave))
                sizing = [k for task in wave if isinstance(task, Routine) for k in self._prepare(task)]
                for tasks in filter(None, (sizing, wave)):
                    self.tasks += tasks
                    wave_ends.append(len(self.tasks) - 1)
            self.spans[phase] = first, len(self.tasks)
        self._table = np.zeros((len(self.tasks), dispatch.COLUMNS), np.int64)
        self._table[wave_ends, dispatch.ENDS_WAVE] = 1
        self._slot_lists = [self._link(task, row) for task, row in zip(self.tasks, self._table, strict=True)]
        for key in (*supplied, *(b for group in program.scratch for b in group)):
            self._slot(key)

        called = [(k, t) for k, t in enumerate(self.tasks) if isinstance(t, Routine)]
        self._python = [(k, t, t.function) for k, t in called if callable(t.function)]
        self._found = [t.finds for _, t in called if t.finds is not None]
        self._uses_blas = any(t.function == "gemm" for _, t in called)
        self._blocks: dict[int, np.ndarray] = {}
        self._frame = buffers.allocate([_FIRST_SLOT + 2 * len(self._slots)], np.int64)
        self._words = self._frame.data
        self._frame_address, self._table_address = buffers.address(self._frame), buffers.address(self._table)
        self._run = native.function(dispatch.run, 5)
        for buffer, array in self._own.items():
            self.bind(buffer, array)

    def _slot(self, key: Buffer | Expr) -> int:
        return self._slots.setdefault(key, _FIRST_SLOT + 2 * len(self._slots))

    def _owned(self, name: str, values: list[int]) -> Buffer:
        buffer = Buffer(name, (len(values),), "int64")
        self._own[buffer] = np.array(values, np.int64)
        return buffer

    def _prepare(self, task: Routine) -> list[Kernel]:
        """Lay out a routine's arguments, and return the kernel that fills in its sizes, if any of them varies."""
        if callable(task.function):
            return []
        sizes, extra = list(task.sizes), []
        if task.function == "gemm":
            sizes += [np.dtype(task.writes[0].dtype).itemsize, blas.gemm(task.writes[0].dtype), blas.LONGEST]
            extra = [self._owned("blas", [0] * 16 * pool.threads())]
        listed = self._owned("sizes", [n if isinstance(n, int) else 0 for n in sizes])
        self._arguments[task] = [listed, *task.reads, *task.writes, *extra]
        varying = [(expr.as_index(k), expr.cast(n, "int64")) for k, n in enumerate(sizes) if isinstance(n, Expr)]
        stages = tuple(Stage(listed, (), (k,), n) for k, n in varying)
        return [Kernel(expr.var(1), stages, frozenset())] if stages else []

    def _link(self, task: Task, row: np.ndarray) -> np.ndarray:
        address, most, slots = 0, 0, []
        if isinstance(task, Kernel):
            text, parameters = generate(task, engine.host(), settings.checked())
            if settings.debugging():
                print(text, file=sys.stderr)
            address, most = engine.load(text, lambda: text), _PARTS_PER_THREAD
            for p in parameters:
                slots.append(
                    p if isinstance(p, int) else self._slot(p.buffer) + 1 if isinstance(p, Length) else self._slot(p)
                )
        else:
            keys: list[Buffer | Expr] = [*self._arguments.get(task, task.reads + task.writes)]
            slots = [self._slot(key) for key in keys + ([] if task.finds is None else [task.finds])]
            if isinstance(task.function, str):
                address = native.address(getattr(patterns, task.function), 4)
                divided = task.function == "gemm" and blas.runs_on_pool() and task not in self._whole
                most = divided or task.function == "expand"
        listed = np.array(slots, np.int64)
        row[[dispatch.FUNCTION, dispatch.SLOTS, dispatch.MOST]] = address, buffers.address(listed), most
        return listed

    def bind(self, buffer: Buffer, array: np.ndarray) -> None:
        self.bind_all((buffer,), (array,))

    def bind_all(self, keys: Sequence[Buffer], arrays: Sequence[np.ndarray]) -> None:
        bound, words = self.arrays, self._words
        for k, buffer in enumerate(keys):
            array = arrays[k]
            if bound.get(buffer) is not array:
                slot = self._slots[buffer]
                bound[buffer], words[slot], words[slot + 1] = array, buffers.address(array), array.size

    def release(self, keep: Collection[Expr]) -> None:
        """Let go of the caller's arrays and of the scratch, and forget every size but those in `keep`."""
        self.arrays.clear()
        self._blocks.clear()
        for size in (key for key in self._slots if isinstance(key, Expr) and key not in keep):
            self.set_size(size, 0, 0)

    def set_size(self, size: Expr, value: int, capacity: int) -> None:
        slot = self._slots[size]
        self._words[slot], self._words[slot + 1] = value, capacity

    def set_count(self, size: Expr, value: int) -> bool:
        """Set a size that changes often, and say whether its capacity had to grow, with some to spare."""
        slot = self._slots[size]
        self._words[slot] = value
        if value <= self._words[slot + 1]:
            return False
        self._words[slot + 1] = value + value // 4
        return True

    def value(self, dim: Dim) -> int:
        return expr.evaluate(dim, lambda size: self._words[self._slots[size]])

    def capacity(self, dim: Dim) -> int:
        """The most that a dimension can be before memory has to be planned again."""
        return max(0, expr.evaluate(dim, lambda size: self._words[self._slots[size] + 1]))

    def view(self, buffer: Buffer) -> np.ndarray:
        shape = [self.value(n) for n in buffer.shape]
        return self.arrays[buffer].reshape(-1)[: math.prod(shape)].reshape(shape)

    def plan(self) -> None:
        """Give every scratch buffer memory for the present capacities. Memory only grows."""
        for size in self._found:
            if size.value.bound is not None:
                self._words[self._slots[size] + 1] = self.capacity(size.value.bound)
        groups = self.program.scratch
        sizes = [[math.prod(map(self.capacity, b.shape)) * np.dtype(b.dtype).itemsize for b in g] for g in groups]
        if (total := sum(map(max, sizes))) > _SURELY_FITS and total > buffers.memory_limit():
            largest = max(zip(sizes, groups, strict=True), key=lambda pair: pair[0][0])[1][0]
            raise OutOfMemoryError(
                f"the intermediate values need {total:,} bytes, and this process may use {buffers.memory_limit():,}. "
                f"The largest belongs to {largest.name.rpartition('.')[0]}, and has shape "
                f"{tuple(map(self.capacity, largest.shape))}."
            )
        for k, (group, needs) in enumerate(zip(groups, sizes, strict=True)):
            if k not in self._blocks or max(needs) > self._blocks[k].size:
                self._blocks[k] = buffers.allocate([max(needs)], np.uint8)
            for buffer, nbytes in zip(group, needs, strict=True):
                self.bind(buffer, self._blocks[k][:nbytes].view(buffer.dtype))

    def grow(self) -> None:
        """Raise the capacity of each size that a routine found too large. The caller plans, and starts again."""
        for size in self._found:
            if self.value(size) > self.capacity(size):
                self.set_size(size, 0, self.value(size) * 5 // 4)

    def run(self, first: int, last: int) -> int:
        """Run a range of tasks, and return 0, `patterns.OUT_OF_ROOM`, or the code of a failed `expr.require`."""
        for k, task, function in self._python:
            if first <= k < last:
                if fault := function(self, task, self._run_natively(first, k)):
                    return fault
                first = k + 1
        return self._run_natively(first, last)

    def _run_natively(self, first: int, last: int) -> int:
        address = self._table_address + 8 * dispatch.COLUMNS * first
        fault = self._run(pool.address(), self._frame_address, address, last - first, self._uses_blas)
        if fault == native.OUT_OF_BOUNDS:
            raise GraphcError("a kernel went out of bounds, which is a fault in graphc")
        return fault
