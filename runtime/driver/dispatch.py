"""The numba driver: it runs a program's tasks by pointer, wave by wave, on the caller's thread and the pool's.

The tasks of a wave are independent, so all their parts go into one queue. The caller takes from its front and the
pool from its back, so that from step to step the same work stays in the same cache. How work is split never changes
a bit of the result, since each element is computed whole by one part.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphc.runtime.ir.frame import FAULT, OUT_OF_BOUNDS
from graphc.runtime.jit import native
from graphc.runtime.jit.native import array, atomic_add, atomic_load, atomic_swap, call, pause

# A task's columns. MOST is the most parts that it may be split into, for each thread; 0 keeps it whole. A task
# that REUSES its last results is not run while they are VALID. A routine SHARES its work at a price, and so
# counts only as many threads as its share of the wave's COST needs.
FUNCTION, SLOTS, ENDS_WAVE, MOST, SHARES, COST, PARTS, REUSES, VALID, COLUMNS = range(10)

# The pool's words. What a thread needs to take a part is in one cache line, and other counters have their own.
BUSY, WAITING, BACK, FRAME, TASKS, TASK_COUNT, DONE, SLEEPERS, STARTED = 0, 16, 17, 18, 19, 20, 32, 48, 64
THREADS, LOCK, UNLOCK, WAIT, BROADCAST, YIELD = range(80, 86)
MUTEX, CONDITION, POOL_WORDS = 96, 112, 128

_PART_NANOSECONDS = 4000
_SPINS = 20000  # about half a millisecond, which bridges the gap between two steps


@native.helper
def _run_part(frame: int, tasks: Any, item: int, thread: int) -> None:
    row = 0
    while item >= tasks[row + PARTS]:
        item -= tasks[row + PARTS]
        row += COLUMNS
    if call(tasks[row + FUNCTION], (frame, tasks[row + SLOTS], item, tasks[row + PARTS], thread)) == OUT_OF_BOUNDS:
        atomic_swap(frame + 8 * FAULT, OUT_OF_BOUNDS)


@native.helper
def _help(pool: int, thread: int) -> None:
    """Take parts from the back until none waits. The wave's words are read only with a part in hand, and so hold."""
    words = array(pool, POOL_WORDS, np.int64)
    while atomic_add(pool + 8 * WAITING, -1) > 0:
        item = atomic_add(pool + 8 * BACK, -1) - 1
        _run_part(words[FRAME], array(words[TASKS], words[TASK_COUNT] * COLUMNS, np.int64), item, thread)
        atomic_add(pool + 8 * DONE, 1)


def work(pool: int) -> int:
    """The life of a pool thread."""
    words = array(pool, POOL_WORDS, np.int64)
    thread, idle = 1 + atomic_add(pool + 8 * STARTED, 1), 0  # a caller is thread 0
    while words[THREADS]:
        if atomic_load(pool + 8 * WAITING) > 0:
            _help(pool, thread)
            idle = 0
        elif idle < _SPINS:
            pause()
            idle += 1
        else:
            call(words[LOCK], (pool + 8 * MUTEX,))
            atomic_add(pool + 8 * SLEEPERS, 1)
            if atomic_load(pool + 8 * WAITING) <= 0:
                call(words[WAIT], (pool + 8 * CONDITION, pool + 8 * MUTEX))
            atomic_add(pool + 8 * SLEEPERS, -1)
            call(words[UNLOCK], (pool + 8 * MUTEX,))
            idle = 0
    return 0


def run(pool: int, frame: int, first: int, count: int) -> int:
    """Run `count` tasks from the address `first`, and return the fault that stopped them, or 0."""
    words = array(pool, POOL_WORDS, np.int64)
    # The pool serves one caller at a time. Any other does its own work.
    holds_pool = atomic_swap(pool + 8 * BUSY, 1) == 0
    threads = words[THREADS] if holds_pool else 1
    atomic_swap(frame + 8 * FAULT, 0)
    while count and not atomic_load(frame + 8 * FAULT):
        tasks = array(first, count * COLUMNS, np.int64)
        size = total = effort = 0
        while size < count and (size == 0 or not tasks[(size - 1) * COLUMNS + ENDS_WAVE]):
            row = size * COLUMNS
            is_priced = threads > 1 and not tasks[row + VALID]
            tasks[row + COST] = call(tasks[row + FUNCTION], (frame, tasks[row + SLOTS], 0, 0, 0)) if is_priced else 0
            size, effort = size + 1, effort + tasks[row + COST]
        for row in range(0, size * COLUMNS, COLUMNS):
            cost = tasks[row + COST]
            own = -(-threads * cost // max(effort, 1)) if tasks[row + SHARES] else threads
            tasks[row + PARTS] = max(1 - tasks[row + VALID], min(cost // _PART_NANOSECONDS, tasks[row + MOST] * own))
            total += tasks[row + PARTS]
        if total <= 1 or effort < 2 * _PART_NANOSECONDS:
            for item in range(total):
                _run_part(frame, tasks, item, 0)
        else:
            words[FRAME], words[TASKS], words[TASK_COUNT], words[BACK], words[DONE] = frame, first, size, total, 0
            atomic_swap(pool + 8 * WAITING, total - 1)
            if atomic_load(pool + 8 * SLEEPERS):
                call(words[LOCK], (pool + 8 * MUTEX,))
                call(words[BROADCAST], (pool + 8 * CONDITION,))
                call(words[UNLOCK], (pool + 8 * MUTEX,))
            taken = spins = 0
            while not taken or atomic_add(pool + 8 * WAITING, -1) > 0:
                _run_part(frame, tasks, taken, 0)
                taken += 1
            while atomic_load(pool + 8 * DONE) < total - taken:
                pause()
                spins += 1
                if spins > _SPINS:
                    call(words[YIELD], (0,))
        for row in range(0, size * COLUMNS, COLUMNS):
            tasks[row + VALID] = tasks[row + REUSES] and not atomic_load(frame + 8 * FAULT)
        first, count = first + 8 * COLUMNS * size, count - size
    if holds_pool:
        atomic_swap(pool + 8 * BUSY, 0)
    return atomic_load(frame + 8 * FAULT)
