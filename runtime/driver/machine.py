"""A program made ready to run: its compiled tasks, its frame of addresses and sizes, and its scratch memory."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np

from graphc.runtime.codegen import ranking, steps
from graphc.runtime.codegen.function import Callee, Length
from graphc.runtime.driver import dispatch, linking, pool, tiles
from graphc.runtime.driver.snapshot import Snapshot
from graphc.runtime.errors import GraphcError, OutOfMemoryError
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer, Dim, Expr
from graphc.runtime.ir.frame import FIRST_SLOT, OUT_OF_BOUNDS, PARTS_PER_THREAD
from graphc.runtime.ir.loops import (
    PARTITION,
    TILE_NUMBER,
    TILE_START,
    Builtin,
    Kernel,
    Program,
    Routine,
    Stage,
    Step,
    Task,
    Tiled,
)
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers
from graphc.runtime.process import collector, counters, target
from graphc.runtime.rounding import round_up
from graphc.runtime.routines.retrieval import score_items

_SURELY_FITS = 1 << 27
_FRAMES = Buffer("frames", (), "int64")  # one for each thread, for its tiles
_STAGGER = 5 * buffers.ALIGNMENT  # keeps the buffers of a tile from starting at one offset in their pages


class Machine:
    """Use: `set_size` and `bind` what the caller supplies, `plan` if a capacity changed, then `run`.

    `tasks` are the program's, and before each wave the one that works out the sizes that its routines are given.
    """

    @collector.paused()
    def __init__(
        self, program: Program, supplied: Iterable[Buffer | Expr], memory: buffers.Allocator = buffers.allocate
    ) -> None:
        counters.totals["programs"] += 1
        self.program, self._memory = program, memory
        self.arrays: dict[Buffer, np.ndarray] = {}
        self.tasks: list[Task] = []
        self.spans: dict[str, tuple[int, int]] = {}
        self._slots: dict[Buffer | Expr, int] = {}
        self._sizes: dict[Task, Buffer] = {}
        self._own: dict[Buffer, np.ndarray] = {}
        self._slot_lists: list[np.ndarray] = []  # which the driver knows by address
        self._tiled = [task for task in program.tasks() if isinstance(task, Tiled)]
        wave_ends = []
        for phase, waves in program.phases.items():
            first = len(self.tasks)
            for wave in waves:
                sizing = [kernel for task in wave for kernel in self._list_sizes(task)]
                for tasks in filter(None, (sizing, wave)):
                    self.tasks += tasks
                    wave_ends.append(len(self.tasks) - 1)
            self.spans[phase] = first, len(self.tasks)
        self._table = np.zeros((len(self.tasks), dispatch.COLUMNS), np.int64)
        self._table[wave_ends, dispatch.ENDS_WAVE] = 1
        for task, row in zip(self.tasks, self._table, strict=True):
            row[[dispatch.FUNCTION, dispatch.SLOTS, dispatch.MOST]] = self._link(task)
            row[dispatch.SHARES] = isinstance(task, Routine)
        self._valid_flags: dict[Buffer, list[int]] = defaultdict(list)  # the table's words that a new array clears
        self._lasting = {b for task in program.reused for b in task.writes}
        self._cells = self._table.reshape(-1).data
        for k, task in enumerate(self.tasks):
            for pattern in program.reused.get(task, ()):
                self._table[k, dispatch.REUSES] = 1
                self._valid_flags[pattern].append(k * dispatch.COLUMNS + dispatch.VALID)
        for key in (*supplied, *(b for group in program.scratch for b in group)):
            self._slot(key)

        called = [(k, t) for k, t in enumerate(self.tasks) if isinstance(t, Routine)]
        self._python = [(k, t, t.function) for k, t in called if callable(t.function)]
        self._found = [t.finds for _, t in called if t.finds is not None]
        self._blocks: dict[Hashable, np.ndarray] = {}
        self._frame = buffers.allocate([round_up(FIRST_SLOT + 2 * len(self._slots), 8)], np.int64)
        self._words = self._frame.data
        self._frame_address, self._table_address = buffers.address(self._frame), buffers.address(self._table)
        self._run = native.function(dispatch.run, 4)
        if self._tiled:
            self._own[_FRAMES] = buffers.allocate([pool.threads(), self._frame.size], np.int64)
            for task in self._tiled:
                self._own[self._sizes[task]][4] = self._frame.size
        for buffer, array in self._own.items():
            self.bind(buffer, array)

    def _slot(self, key: Buffer | Expr) -> int:
        return self._slots.setdefault(key, FIRST_SLOT + 2 * len(self._slots))

    def _owned(self, name: str, values: Sequence[int]) -> Buffer:
        buffer = Buffer(name, (len(values),), "int64")
        self._own[buffer] = np.array(values, np.int64)
        return buffer

    def _list_sizes(self, task: Task) -> list[Kernel]:
        """Give a task that numba compiles a buffer of its sizes. Returns the kernel that fills in any that vary."""
        if isinstance(task, Tiled):
            cost = expr.substitute(
                expr.as_index(sum(map(steps.nanoseconds, task.steps))), {task.length: expr.as_index(task.examples)}
            )
            order = (task.walk.group_count, int(task.walk.backwards)) if task.walk else (task.examples, task.partition)
            sizes: Sequence[Dim] = (*order, task.tile, expr.as_dim(cost), 0)
        elif isinstance(task, Routine) and isinstance(task.function, Builtin):
            loops = ranking.loops(target.host(), task.reads[0].dtype) if task.function is score_items else ()
            sizes = (*task.sizes, *(linking.address(x) if isinstance(x, Callee) else x for x in loops))
        else:
            return []
        listed = self._sizes[task] = self._owned("sizes", [n if isinstance(n, int) else 0 for n in sizes])
        varying = [(expr.as_index(k), expr.cast(n, "int64")) for k, n in enumerate(sizes) if isinstance(n, Expr)]
        stages = tuple(Stage(listed, (), (k,), n) for k, n in varying)
        return [Kernel(expr.var(1), stages, frozenset())] if stages else []

    def _listed(self, slots: Iterable[int]) -> int:
        self._slot_lists.append(np.array(list(slots), np.int64))
        return buffers.address(self._slot_lists[-1])

    def _link(self, task: Task) -> tuple[int, int, int]:
        """The addresses of a task's function and slots, and the most parts that it gives each thread."""
        if isinstance(task, Tiled):
            return (
                native.address(tiles.walk if task.walk else tiles.run, 5),
                self._listed(map(self._slot, self._tile_arguments(task))),
                PARTS_PER_THREAD,
            )
        if not isinstance(task, Routine):
            return *self._compiled(task)[:2], PARTS_PER_THREAD
        keys: list[Buffer | Expr] = [*task.reads, *task.writes, *([] if task.finds is None else [task.finds])]
        if not isinstance(task.function, Builtin):
            return 0, self._listed(map(self._slot, keys)), 0
        slots = self._listed(map(self._slot, [self._sizes[task], *keys]))
        return native.address(task.function.function, 4), slots, PARTS_PER_THREAD * task.function.divisible

    def _compiled(self, step: Step) -> tuple[int, int, list[Buffer | Expr]]:
        """The addresses of its function and slots, and what it reads from the frame."""
        function, parameters = linking.link(step)

        def entry(p: Buffer | Length | Expr | int) -> int:
            return p if isinstance(p, int) else self._slot(p.buffer) + 1 if isinstance(p, Length) else self._slot(p)

        keys = [p for p in parameters if isinstance(p, Buffer | Expr)]
        return function, self._listed(map(entry, parameters)), keys

    def _tile_arguments(self, task: Tiled) -> list[Buffer]:
        compiled = [self._compiled(step) for step in task.steps]
        place = (TILE_START, task.length, PARTITION, TILE_NUMBER)
        shared = {key for *_, keys in compiled for key in keys} - task.temporaries - set(place)
        return [
            self._sizes[task],
            _FRAMES,
            self._owned("steps", [word for function, slots, _ in compiled for word in (function, slots)]),
            self._owned("shared", sorted(self._slot(key) + k for key in shared for k in (0, 1))),
            self._owned("place", [self._slot(size) for size in place]),
            *((task.walk.groups, task.walk.tiles) if task.walk else ()),
        ]

    def bind(self, buffer: Buffer, array: np.ndarray) -> None:
        self.bind_all((buffer,), (array,))

    def bind_all(self, keys: Sequence[Buffer], arrays: Sequence[np.ndarray]) -> None:
        """The results that follow from these buffers are not reused."""
        if self._valid_flags:
            self.forget(keys)
        bound, words = self.arrays, self._words
        for k, buffer in enumerate(keys):
            array = arrays[k]
            if bound.get(buffer) is not array:
                slot = self._slots[buffer]
                bound[buffer], words[slot], words[slot + 1] = array, buffers.address(array), array.size

    def forget(self, written: Iterable[Buffer]) -> None:
        """Reuse no result that follows from these buffers. The caller says so whenever they may have been written."""
        for buffer in written:
            for flag in self._valid_flags.get(buffer, ()):
                self._cells[flag] = 0

    def keeps(self, buffer: Buffer) -> bool:
        """Whether the next run reuses all the results that it could, of those that follow from the buffer."""
        return all(map(self._cells.__getitem__, self._valid_flags.get(buffer, ())))

    def replace(self, old: np.ndarray, new: np.ndarray) -> None:
        """Follow an array that has moved while the program runs."""
        for buffer in [buffer for buffer, array in self.arrays.items() if array is old]:
            self.bind(buffer, new)

    def release(self, keep: Collection[Expr]) -> None:
        """Let go of the caller's arrays and of the scratch, and forget every size but those in `keep`."""
        self.arrays.clear()
        self._blocks.clear()
        self._forget_results()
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
        """A keyed table has only as many rows as its index has room for."""
        shape, values = [self.value(n) for n in buffer.shape], self.arrays[buffer].reshape(-1)
        size = math.prod(shape)
        return values[:size].reshape(shape if size <= len(values) else (-1, *shape[1:]))

    def plan(self) -> None:
        """Give every scratch buffer memory for the present capacities. Memory only grows."""
        for size in self._found:
            if size.value.bound is not None:
                self._words[self._slots[size] + 1] = self.capacity(size.value.bound)
        groups, threads = [*self.program.scratch, *(g for task in self._tiled for g in task.scratch)], pool.threads()
        sizes = [[math.prod(map(self.capacity, b.shape)) * np.dtype(b.dtype).itemsize for b in g] for g in groups]
        if (total := sum(map(max, sizes))) > _SURELY_FITS and total > buffers.memory_limit():
            largest = max(zip(sizes, groups, strict=True), key=lambda pair: pair[0][0])[1][0]
            raise OutOfMemoryError(
                f"the intermediate values need {total:,} bytes, and this process may use {buffers.memory_limit():,}. "
                f"The largest belongs to {largest.name.rpartition('.')[0]}, and has shape "
                f"{tuple(map(self.capacity, largest.shape))}."
            )
        needs = dict(zip(groups, sizes, strict=True))
        for group in self.program.scratch:
            before, block = self._blocks.get(group), self._block(group, max(needs[group]))
            if block is not before and group[0] in self._lasting:
                self._forget_results()
            for buffer, nbytes in zip(group, needs[group], strict=True):
                self.bind(buffer, block[:nbytes].view(buffer.dtype))
        if self._tiled:
            self._place_tiles(needs, threads)

    def _forget_results(self) -> None:
        """Have the tasks that reuse their results run again."""
        self._table[:, dispatch.VALID] = 0

    def _block(self, key: Hashable, nbytes: int) -> np.ndarray:
        if key not in self._blocks or nbytes > self._blocks[key].size:
            self._blocks[key] = self._memory([nbytes], np.uint8)
        return self._blocks[key]

    def _place_tiles(self, needs: Mapping[tuple[Buffer, ...], list[int]], threads: int) -> None:
        """A thread runs one task at a time, so the tiles of all tasks share its memory."""
        places, end = [], 0
        for task in self._tiled:
            start = 0
            for group in task.scratch:
                places += [(buffer, start, nbytes) for buffer, nbytes in zip(group, needs[group], strict=True)]
                start += round_up(max(needs[group]), _STAGGER)
            end = max(end, start)
        starts = buffers.address(self._block(_FRAMES, threads * end)) + end * np.arange(threads)
        for buffer, start, nbytes in places:
            slot, frames = self._slots[buffer], self._own[_FRAMES]
            frames[:, slot], frames[:, slot + 1] = starts + start, nbytes // np.dtype(buffer.dtype).itemsize

    def grow(self) -> None:
        """Raise the capacity of each size that a routine found too large. The caller plans, and starts again."""
        self._forget_results()
        for size in self._found:
            if self.value(size) > self.capacity(size):
                self.set_size(size, 0, self.value(size) * 5 // 4)

    def snapshot(self, phase: str) -> Snapshot:
        """A phase as it is planned now. It has no routine in Python."""
        assert not self._python
        slots, tiled = self._slots, None
        scratch = [(self._blocks[group].size, [slots[b] for b in group]) for group in self.program.scratch]
        if self._tiled:
            pointers = [slots[b] for task in self._tiled for group in task.scratch for b in group]
            tiled = self._own[_FRAMES], slots[_FRAMES], pointers, self._blocks[_FRAMES]
        run = functools.partial(self._run_afresh, *self.spans[phase])
        return Snapshot(self._frame, slots, run, self._memory, scratch, tiled)

    def _run_afresh(self, first: int, last: int, frame: int) -> int:
        if self._valid_flags:
            self._forget_results()
        return self._run_natively(first, last, frame)

    def run(self, first: int, last: int) -> int:
        """Run a range of tasks, and return 0, `OUT_OF_ROOM`, or the code of a failed `expr.require`."""
        for k, task, function in self._python:
            if first <= k < last:
                if fault := function(self, task, self._run_natively(first, k, self._frame_address)):
                    return fault
                first = k + 1
        return self._run_natively(first, last, self._frame_address)

    def _run_natively(self, first: int, last: int, frame: int) -> int:
        address = self._table_address + 8 * dispatch.COLUMNS * first
        fault = self._run(pool.address(), frame, address, last - first)
        if fault == OUT_OF_BOUNDS:
            raise GraphcError("a kernel went out of bounds, which is a fault in graphc")
        return fault
