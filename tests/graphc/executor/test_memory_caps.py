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


@pytest.mark.slow
def test_a_step_after_which_all_rows_catch_up_is_taken_whole_or_not_at_all():
    child.run(catch_up_under_a_limit_on_addresses, **EXACT_MALLOC)
