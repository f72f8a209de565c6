"""The terms of a very frequent id are summed in blocks, and every sum stays what it was."""

import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym
from graphc.optimizer import SGD
from graphc.passes.ir.choices import without
from graphc.passes.optimize.frequent import BLOCK
from tests.support import child
from tests.support.plans import planned

pytestmark = pytest.mark.generated
ROWS, WIDTH, BOUND = 20_000, 48, 20 * BLOCK
table = sym.var("table", shape=(ROWS, WIDTH))
LOOKUP = table[sym.var("ids", dtype="int64")]
SCALED = sym.MakeLoss(LOOKUP * sym.var("scales"))
RUNS = [
    [],
    [1],
    [BLOCK],
    [BLOCK + 1],
    [9 * BLOCK],
    [1, 2 * BLOCK - 1, 2 * BLOCK, 2 * BLOCK + 1, 3, BLOCK - 1],
    [BLOCK - 1, 5 * BLOCK + 7, 4 * BLOCK, *[1] * 3000, 30 * BLOCK + 1],
]


def is_split(net, **shapes):
    return any("frequent" in b.name for group in planned(net, **shapes).program.scratch for b in group)


def test_only_a_long_sum_is_split():
    long, short = ({"ids": (n,), "scales": (n, WIDTH)} for n in (BOUND, 2 * BLOCK))
    assert is_split(SCALED, **long) and not is_split(SCALED, **short)
    with without("split_frequent_ids"):
        assert not is_split(SCALED, **long)


@pytest.mark.parametrize("fused", [False, True])
def test_runs_that_start_and_end_anywhere_in_a_block_have_their_sums(fused):
    rng = np.random.default_rng(0)
    options = {"optimizer": SGD(learning_rate=1.0)} if fused else {}
    exe = SCALED.simple_bind(ids=(BOUND,), scales=(BOUND, WIDTH), grad_req={"table": "write"}, **options)
    for runs in RUNS:
        ids = rng.permutation(np.repeat(np.arange(len(runs)) * 3, runs))
        scales, want = rng.integers(-3, 4, (len(ids), WIDTH)), np.zeros((ROWS, WIDTH))
        np.add.at(want, ids, scales)
        exe.arg_dict["table"][:] = 0
        if fused:
            exe.step(ids=ids, scales=scales)
        else:
            exe.forward(is_train=True, ids=ids, scales=scales)
            exe.backward()
        np.testing.assert_array_equal(
            -exe.arg_dict["table"].asnumpy() if fused else exe.grad_dict["table"].asnumpy(), want
        )


def test_a_column_that_every_row_of_a_csr_matrix_stores_has_its_sum():
    rng, net = np.random.default_rng(0), sym.dot(sym.var("x", stype="csr"), table)
    columns = np.c_[np.zeros(5000, int), rng.integers(1, ROWS, 5000)].ravel()
    x = scipy.sparse.csr_matrix((rng.integers(1, 4, 10_000), columns, np.arange(0, 10_001, 2)), (5000, ROWS), "float32")
    exe, head = net.simple_bind(x=x.shape, grad_req={"table": "write"}), rng.integers(-3, 4, (5000, WIDTH))
    exe.forward(is_train=True, x=x)
    exe.backward(nd.array(head, dtype="float32"))
    np.testing.assert_array_equal(exe.grad_dict["table"].asnumpy(), x.T @ head)
    assert is_split(sym.square(net), x=x.shape, grad_req={"table": "write"})


def padded_gradient():
    rng, exe = np.random.default_rng(0), SCALED.simple_bind(ids=(BOUND,), scales=(BOUND, WIDTH))
    ids = rng.integers(0, ROWS, BOUND) * (rng.random(BOUND) < 0.2)
    exe.forward(is_train=True, ids=ids, scales=rng.normal(size=(BOUND, WIDTH)))
    exe.backward()
    print(exe.grad_dict["table"].data.asnumpy()[0].tobytes().hex())


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_threads():
    one, five = (child.run(padded_gradient, GRAPHC_NUM_THREADS=n) for n in "15")
    assert one == five and len(one) >= 8 * WIDTH
