"""Dense products, in register tiles and in plain loops, and sums that are split into blocks."""

import itertools

import numpy as np
import pytest

from graphc import nd, sym
from tests.support.plans import planned

pytestmark = pytest.mark.generated


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("flip_a", "flip_b"), list(itertools.product([False, True], repeat=2)))
def test_one_program_multiplies_matrices_of_any_size(flip_a, flip_b, dtype):
    rng = np.random.default_rng(0)
    for m, k, n in [(70, 50, 33), (1, 9, 200), (200, 1, 3), (5, 7, 1), (1, 1, 1), (0, 3, 2), (3, 0, 2), (130, 90, 300)]:
        a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (k, n))
        given = nd.array(a.T if flip_a else a, dtype=dtype), nd.array(b.T if flip_b else b, dtype=dtype)
        np.testing.assert_array_equal(nd.dot(*given, transpose_a=flip_a, transpose_b=flip_b).asnumpy(), a @ b)


def test_a_product_reads_slices_in_place():
    rng, x = np.random.default_rng(0), sym.Variable("x")
    net = sym.dot(x[:, 3:43], sym.Variable("w", shape=(50, 90))[5:45, 7:])
    tasks = list(planned(net, grad_req="null", x=(100, 60)).program.tasks())
    assert [type(task).__name__ for task in tasks] == ["Product"]
    a, w = rng.integers(-3, 4, (100, 60)), rng.integers(-3, 4, (50, 90))
    np.testing.assert_array_equal(net.eval(x=nd.array(a), w=nd.array(w))[0].asnumpy(), a[:, 3:43] @ w[5:45, 7:])


def test_a_long_float32_sum_does_not_lose_its_small_terms():
    x = nd.full((20_000_000, 2), 0.1)
    exact = 20_000_000 * float(np.float32(0.1))
    np.testing.assert_allclose(x.sum(axis=0).asnumpy(), [exact, exact], rtol=1e-5)
    np.testing.assert_allclose(x.sum().asnumpy(), [2 * exact], rtol=1e-5)
    np.testing.assert_allclose(x.reshape((2, -1)).sum(axis=1).asnumpy(), [exact, exact], rtol=1e-4)


def test_a_long_ragged_float32_sum_does_not_lose_its_small_terms():
    n = 1_000_000
    exact, values = n * float(np.float32(0.1)), np.full(n, 0.1, np.float32)
    column = nd.sparse.csr_matrix((values, np.zeros(n, int), np.arange(n + 1)), shape=(n, 2))
    row = nd.sparse.csr_matrix((values, np.arange(n), [0, n]), shape=(1, n))
    np.testing.assert_allclose(column.sum(axis=0).asnumpy(), [exact, 0], rtol=2e-5)
    np.testing.assert_allclose(row.sum(axis=1).asnumpy(), [exact], rtol=2e-5)
    np.testing.assert_allclose(nd.dot(row, nd.ones((n, 3))).asnumpy(), [[exact] * 3], rtol=2e-5)


@pytest.mark.parametrize("count", [1023, 1024, 1025, 2048, 3000])
def test_a_sum_in_runs_counts_each_term_once(count):
    exe = sym.Variable("table", shape=(2, 17))[sym.Variable("ids")].simple_bind(ids=(count + 1,))
    exe.forward(is_train=True, ids=np.append(np.ones(count, int), 0))
    exe.backward(nd.array(np.arange(count + 1.0)[:, None].repeat(17, 1)))
    np.testing.assert_array_equal(exe.grad_dict["table"].asnumpy()[:, 16], [count, count * (count - 1) // 2])


def test_an_absent_row_of_a_table_gives_zero_against_infinity():
    x, w = nd.array([[np.inf, 1]]).tostype("csr"), nd.array([[0, 0], [1, 2]]).tostype("row_sparse")
    assert nd.dot(x, w).asnumpy().tolist() == [[1, 2]]
    assert sym.dot(sym.Variable("x"), sym.Variable("w")).eval(x=x, w=w)[0].asnumpy().tolist() == [[1, 2]]
