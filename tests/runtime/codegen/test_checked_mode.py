"""Each case is given a part of a larger array, so that without the checks it would go unnoticed, and do no harm."""

import numpy as np
import pytest

import graphc
from graphc.runtime.driver.machine import Machine
from graphc.runtime.ir import expr
from graphc.runtime.ir.expr import Buffer
from graphc.runtime.ir.loops import Kernel, Program, Routine, Stage
from graphc.runtime.jit import native
from graphc.runtime.memory import buffers
from graphc.runtime.routines import patterns, rounds
from tests.support import child

N = 64


def run(task, arrays, sizes=()):
    machine = Machine(Program({"step": ((task,),)}), [*arrays, *sizes])
    for buffer, array in arrays.items():
        machine.bind(buffer, array)
    for size in sizes:
        machine.set_size(size, 0, N)
    return machine.run(*machine.spans["step"])


def out_of_bounds():
    return pytest.raises(graphc.GraphcError, match="out of bounds")


def generated_code():
    source, target, ids = Buffer("s", (N,), "float32"), Buffer("t", (N,), "float32"), Buffer("ids", (N,), "int64")
    i, values = expr.var(N), np.arange(3 * N, dtype="float32")

    def copy(read, write, *, source_length=N, target_length=N, last_id=N - 1):
        memory = np.zeros(3 * N, "float32")
        arrays = {source: values[N : N + source_length], target: memory[N : N + target_length]}
        arrays[ids] = np.array([*range(N - 1), last_id])
        try:
            run(Kernel(i, (Stage(target, (), (write,), source[(read,)]),), frozenset()), arrays)
        finally:
            assert not memory[:N].any() and not memory[N + target_length :].any()
        np.testing.assert_equal(arrays[target], arrays[source])

    through_ids = expr.as_index(ids[(i,)])
    for read, write in [(i, i), (through_ids, i), (i, through_ids)]:
        copy(read, write)
        with out_of_bounds():
            copy(read, write, source_length=N - 1)
        with out_of_bounds():
            copy(read, write, target_length=N - 1)
    for last_id in (N, -1, 2**62):
        for read, write in [(through_ids, i), (i, through_ids)]:
            with out_of_bounds():
                copy(read, write, last_id=last_id)


@native.helper
def element(values, k):
    return values[k]


def move(address, source, target):
    values = native.array(address, 4, np.int64)
    values[target] = element(values, source)
    return 0


def numba_code():
    memory = np.arange(12)
    compiled, address = native.function(move, 3), buffers.address(memory[4:])
    compiled(address, 3, 0)
    for source, target in [(4, 0), (0, 4), (0, -5)]:
        with out_of_bounds():
            compiled(address, source, target)
    assert memory.tolist() == [0, 1, 2, 3, 7, 5, 6, 7, 8, 9, 10, 11]

    lengths, starts, total = Buffer("lengths", (4,), "int64"), Buffer("starts", (5,), "int64"), expr.size("total", 1)
    sums, memory = Buffer("sums", (1,), "int64"), np.zeros(5, "int64")
    scan = Routine(patterns.scan, (lengths,), (starts, sums), (4, *rounds.STATE), total)
    given = {lengths: np.ones(4, "int64"), sums: np.zeros(1, "int64")}
    with out_of_bounds():
        run(scan, {**given, starts: memory[:4]}, [total])
    assert memory[4] == 0
    assert run(scan, {**given, starts: memory}, [total]) == 0 and memory[4] == 4


def all_code():
    generated_code()
    numba_code()


@pytest.mark.slow
def test_checked_mode_stops_every_load_and_store_out_of_bounds():
    child.run(all_code, GRAPHC_CHECK=1)
