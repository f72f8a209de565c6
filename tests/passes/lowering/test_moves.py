"""Slices, lookups, stacks and transposes of csr matrices agree with SciPy, whichever way round the matrices lie."""

import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym
from tests.passes.lowering.test_merges import assert_same, matrix

pytestmark = pytest.mark.generated

IDS = [6, 0, 6, 1, 2]
MOVES = {
    "rows": lambda f, x, y: x[2:7],
    "every third row": lambda f, x, y: x[1::3],
    "rows backwards": lambda f, x, y: x[7:0:-2],
    "columns": lambda f, x, y: x[:, 3:8],
    "every third column": lambda f, x, y: x[:, 1::3],
    "columns backwards": lambda f, x, y: x[:, ::-2],
    "taken": lambda f, x, y: x[IDS],
    "transposed": lambda f, x, y: x.T,
    "stacked": lambda f, x, y: f([x, y, x]),
    "stacked, cut and added": lambda f, x, y: (f([x, y])[4:9] + y[:5]).T[1:],
}


@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", MOVES)
@pytest.mark.sampled(3)
def test_the_entries_are_scipys(name, turned):
    rng, shape = np.random.default_rng(0), (9, 40)
    x, y = (v.T if turned else v for v in (sym.Variable(n, stype="csr", shape=shape) for n in "xy"))
    net = MOVES[name](lambda parts: sym.concat(*parts, dim=0), x, y)
    exe = net.simple_bind(grad_req="null", fallback="error")
    for counts in [(20, 5), (0, 0), (600, 0), (0, 1), (90, 600)]:
        a, b = (matrix(rng, *shape, count) for count in counts)
        for argument in net.list_arguments():
            exe.arg_dict[argument][:] = nd.sparse.csr_matrix({"x": a, "y": b}[argument])
        operands = (m.T.tocsr() if turned else m for m in (a, b))
        assert_same(exe.forward()[0], MOVES[name](lambda parts: scipy.sparse.vstack(parts, format="csr"), *operands))


def test_a_part_with_no_rows_adds_nothing_to_a_stack():
    a, none = matrix(np.random.default_rng(0), 6, 5, 12), scipy.sparse.csr_array((0, 5), dtype="float32")
    for parts in [(a, a), (none, a), (a, none), (none, none), (a, none, a)]:
        assert_same(nd.concat(*map(nd.sparse.csr_matrix, parts), dim=0), scipy.sparse.vstack(parts))
