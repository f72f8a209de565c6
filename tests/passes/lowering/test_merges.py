"""Sums, products and concatenations of csr matrices agree with SciPy, and sort nothing."""

import numpy as np
import pytest
import scipy.sparse

from graphc import nd, sym
from graphc.runtime.ir.loops import Routine
from graphc.runtime.routines import patterns
from tests.support.plans import planned

pytestmark = pytest.mark.generated


def matrix(rng, height, width, count):
    """With empty rows, and columns that repeat between rows."""
    rows = rng.integers(0, max(1, height // 2), count) * 2 % max(height, 1)
    columns = rng.choice(rng.integers(0, width, 50), count) if width > 1000 else rng.integers(0, width, count)
    return scipy.sparse.csr_array((rng.integers(1, 5, count).astype("float32"), (rows, columns)), (height, width))


def assert_same(found, expected):
    expected = scipy.sparse.csr_array(expected)
    expected.sum_duplicates()
    assert (found.stype, found.shape) == ("csr", expected.shape)
    for part in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, part).asnumpy(), getattr(expected, part))


@pytest.mark.parametrize("width", [1, 64, 300, 10**9])  # ranks come from a bitmap, or for the last from merging
def test_a_product_has_scipys_entries(width):
    rng = np.random.default_rng(0)
    for height, left, right in [(900, 9000, 700), (5, 0, 30), (5, 30, 0), (1, 1, 1)]:
        a, b = matrix(rng, height, 40, left), matrix(rng, 40, width, right)
        used, compact = np.unique(b.indices, return_inverse=True)
        small = (a @ scipy.sparse.csr_array((b.data, compact, b.indptr), (40, len(used) + 1))).tocoo()
        expected = scipy.sparse.csr_array((small.data, (small.row, used[small.col])), (height, width))
        assert_same(nd.dot(nd.sparse.csr_matrix(a), nd.sparse.csr_matrix(b)), expected)


def test_a_sum_has_scipys_entries():
    rng = np.random.default_rng(0)
    for height, left, right in [(900, 20_000, 9000), (5, 0, 30), (5, 30, 0), (3, 0, 0)]:
        a, b = matrix(rng, height, 100, left), matrix(rng, height, 100, right)
        assert_same(nd.sparse.csr_matrix(a) + nd.sparse.csr_matrix(b), a + b)


def test_fields_are_joined_side_by_side():
    rng = np.random.default_rng(0)
    fields = [matrix(rng, 30, width, count) for width, count in [(5, 40), (1, 0), (900, 100), (7, 3)]]
    assert_same(nd.concat(*map(nd.sparse.csr_matrix, fields), dim=1), scipy.sparse.hstack(fields))


def test_none_of_them_sorts():
    a, b = sym.Variable("a", stype="csr"), sym.Variable("b", shape=(50, 50), stype="csr")
    tasks = planned(sym.concat(a + sym.dot(a, b), a, dim=1), grad_req="null", a=(8, 50)).program.tasks()
    assert not [task for task in tasks if isinstance(task, Routine) and task.function is patterns.group]
