"""Dense products, on BLAS and in generated loops, and sums that are split into blocks."""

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


def test_blas_reads_slices_in_place():
    rng, x = np.random.default_rng(0), sym.Variable("x")
    net = sym.dot(x[:, 3:43], sym.Variable("w", shape=(50, 90))[5:45, 7:])
    tasks = list(planned(net, grad_req="null", x=(100, 60)).traced.plan.program.tasks())
    assert [getattr(task, "function", "kernel") for task in tasks] == ["gemm"]
    a, w = rng.integers(-3, 4, (100, 60)), rng.integers(-3, 4, (50, 90))
    np.testing.assert_array_equal(net.eval(x=nd.array(a), w=nd.array(w))[0].asnumpy(), a[:, 3:43] @ w[5:45, 7:])


def test_a_long_float32_sum_does_not_lose_its_small_terms():
    x = nd.full((20_000_000, 2), 0.1)
    exact = 20_000_000 * float(np.float32(0.1))
    np.testing.assert_allclose(x.sum(axis=0).asnumpy(), [exact, exact], rtol=1e-5)
    np.testing.assert_allclose(x.sum().asnumpy(), [2 * exact], rtol=1e-5)
    np.testing.assert_allclose(x.reshape((2, -1)).sum(axis=1).asnumpy(), [exact, exact], rtol=1e-4)
