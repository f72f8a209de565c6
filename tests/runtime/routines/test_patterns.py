"""Grouping and selecting, through the gradients and conversions that use them."""

import numpy as np
import pytest

from graphc import nd, sym
from graphc.runtime.process import counters
from tests.support import child

pytestmark = pytest.mark.generated


@pytest.mark.parametrize("rows", [1, 2, 2048, 2049, 5_000_000, 2**33 + 5])
def test_ids_are_grouped_in_order_whatever_their_number_and_range(rows):
    table = sym.Variable("table", shape=(rows, 1), stype="row_sparse", dtype="float64")
    exe = table[sym.Variable("ids")].simple_bind(ids=(3,))
    rng = np.random.default_rng(0)
    for count in (0, 1, 2, 100, 5000, 40_000, 150_000):
        ids = rng.choice(np.append(rng.integers(0, rows, count // 2 + 1), [0, rows - 1]), count)
        head = rng.integers(1, 9, (count, 1)).astype(float)
        exe.forward(is_train=True, ids=ids)
        exe.backward(nd.array(head, dtype="float64"))
        unique, inverse = np.unique(ids, return_inverse=True)
        np.testing.assert_array_equal(exe.grad_dict["table"].indices.asnumpy(), unique)
        np.testing.assert_array_equal(exe.grad_dict["table"].data.asnumpy()[:, 0], np.bincount(inverse, head[:, 0]))


def in_many_chunks():
    rng, count = np.random.default_rng(0), 250_000
    for rows in (3, 5000, 2**33):
        table = sym.Variable("table", shape=(rows, 1), stype="row_sparse", dtype="float64")
        exe = table[sym.Variable("ids")].simple_bind(ids=(count,))
        for padding in (0, 0.9, 1):
            ids = np.where(rng.random(count) < padding, 1, rng.choice(rng.integers(0, rows, 3000), count))
            exe.forward(is_train=True, ids=ids)
            exe.backward(nd.array(np.arange(count)[:, None], dtype="float64"))
            unique, inverse = np.unique(ids, return_inverse=True)
            np.testing.assert_array_equal(exe.grad_dict["table"].indices.asnumpy(), unique)
            np.testing.assert_array_equal(
                exe.grad_dict["table"].data.asnumpy()[:, 0], np.bincount(inverse, range(count))
            )
    dense, chosen = rng.integers(0, 3, (count, 2)).astype("float32"), rng.integers(0, count, count)
    stored = nd.array(dense).tostype("csr")
    np.testing.assert_array_equal(stored.indices.asnumpy(), dense.nonzero()[1])
    np.testing.assert_array_equal(nd.take(stored, nd.array(chosen, dtype="int64")).asnumpy(), dense[chosen])


@pytest.mark.slow
def test_five_threads_share_one_sort_selection_and_prefix_sum():
    child.run(in_many_chunks, GRAPHC_NUM_THREADS="5")


def test_keys_too_wide_to_share_a_word_with_their_positions_are_still_grouped():
    width, rng = 2**61, np.random.default_rng(0)
    columns = np.sort(rng.integers(0, width, (2, 50)))
    columns[1, :10] = columns[0, :10]
    a, b = (nd.sparse.csr_matrix((np.ones(50), np.sort(c), [0, 0, 50]), shape=(2, width)) for c in columns)
    unique, counts = np.unique(columns, return_counts=True)
    total = a + b
    np.testing.assert_array_equal(total.indices.asnumpy(), unique)
    np.testing.assert_array_equal(total.data.asnumpy(), counts)


def test_a_result_of_unforeseen_size_gets_more_room():
    x = sym.Variable("x", stype="csr")
    exe = sym.take(x, sym.Variable("ids")).simple_bind(x=(3, 500), ids=(1,))
    dense = np.vstack([np.zeros(500), np.eye(500)[7], np.arange(1, 501)]).astype(np.float32)
    exe.arg_dict["x"][:] = dense
    for ids in ([0], [1], [2], [2] * 40, [1, 0]):
        np.testing.assert_array_equal(exe.forward(ids=np.array(ids))[0].asnumpy(), dense[ids])


def test_the_room_for_distinct_ids_is_no_more_than_the_table_has_rows():
    x, g = nd.ones((3000, 5)).tostype("csr"), nd.ones((3000, 200))
    before = counters.totals["allocated_bytes"]
    np.testing.assert_array_equal(nd.dot(x, g, transpose_a=True).asnumpy(), np.full((5, 200), 3000))
    assert counters.totals["allocated_bytes"] - before < 1_000_000


def test_a_product_with_no_rows_left_is_empty():
    exe = sym.dot(sym.Variable("x", shape=(1, 4), stype="csr")[1::3], sym.Variable("w", shape=(4, 2))).simple_bind()
    assert exe.forward()[0].shape == (0, 2)
