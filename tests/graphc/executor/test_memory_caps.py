"""A step that runs out of memory leaves training where it was."""

import numpy as np
import pytest

import graphc
from graphc import sym
from tests.support import child
from tests.support.memory import EXACT_MALLOC, spare_addresses

ROWS = 1_000_000


def trained_with_refusals(spare):
    """Each step that is refused is taken again. Returns the first rows, and how many were refused."""
    table = sym.var("table", shape=(ROWS, 2), stype="row_sparse", init=graphc.init.One())
    optimizer = graphc.optimizer.Adam(learning_rate=0.1, beta2=0.1, lazy_update=False)  # its series is soon inexact
    exe, refused = sym.square(table[sym.var("ids")]).sum().simple_bind(optimizer=optimizer, ids=(2,)), 0
    exe.step(ids=np.array([0, 1]))
    for step in range(1, 9):
        ids = np.array([step, step + 1])
        try:
            with spare_addresses(spare):
                exe.step(ids=ids)
        except MemoryError:
            refused += 1
            exe.step(ids=ids)
    return exe.arg_dict["table"].asnumpy()[:12], refused


def catch_up_under_a_limit_on_addresses():
    (want, _), (got, refused) = map(trained_with_refusals, (1 << 32, 4 << 20))
    assert refused
    np.testing.assert_array_equal(got, want)


def evict_under_a_limit_on_addresses():
    ids, tables = sym.var("ids"), [sym.KeyedTable(name, 1, init="zeros", max_rows=ROWS) for name in "ab"]
    exe = (
        (tables[0][ids] + tables[1][ids]).sum().simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1.0), ids=(2,))
    )
    for keys in np.array_split(np.arange(ROWS), 100):
        exe.step(ids=keys)
    keys = np.array([ROWS - 1, ROWS])
    with pytest.raises(MemoryError), spare_addresses(2 << 20):
        exe.step(ids=keys)
    exe.step(ids=keys)
    for name in "ab":
        table = exe.arg_dict[name]
        assert len(table.indices) == ROWS and table[keys].asnumpy().tolist() == [[-2], [-1]]


def compile_under_a_limit_on_addresses():
    def bound(width):
        net = sym.tanh(sym.FullyConnected(sym.var("x"), sym.var("w", init="ones"), no_bias=True, num_hidden=width))
        exe = net.simple_bind(optimizer=graphc.optimizer.SGD(learning_rate=1.0), x=(1, width))
        exe.step(x=np.eye(1, width, dtype="float32"))
        return exe

    bound(8)
    for megabytes in (1, 2, 3):
        with pytest.raises(graphc.OutOfMemoryError, match="compile a kernel"), spare_addresses(megabytes << 20):
            bound(37)
    np.testing.assert_allclose(bound(37).arg_dict["w"].asnumpy()[:, 0], np.tanh(1) ** 2, rtol=1e-5)


@pytest.mark.slow
def test_too_little_memory_to_compile_is_an_error_and_no_abort(tmp_path):
    child.run(compile_under_a_limit_on_addresses, GRAPHC_CACHE_DIR=tmp_path, **EXACT_MALLOC)


@pytest.mark.slow
def test_a_step_after_which_all_rows_catch_up_is_taken_whole_or_not_at_all():
    child.run(catch_up_under_a_limit_on_addresses, **EXACT_MALLOC)


@pytest.mark.slow
def test_a_step_after_which_rows_are_evicted_is_taken_whole_or_not_at_all():
    child.run(evict_under_a_limit_on_addresses, **EXACT_MALLOC)
