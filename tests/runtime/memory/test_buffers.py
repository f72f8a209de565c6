import mmap
from pathlib import Path

import numpy as np
import pytest

from graphc import nd
from graphc.runtime.memory import buffers
from tests.support.memory import mapping_of


@pytest.mark.parametrize("array", [np.zeros(0), np.zeros((4, 3))[1:], np.frombuffer(b"12345678", np.uint8)[3:]])
def test_an_address_is_numpys(array):
    assert buffers.address(array) == array.ctypes.data


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs transparent huge pages")
def test_a_tall_table_refuses_huge_pages_which_a_dense_array_asks_for():
    rows = np.sort(np.random.default_rng(0).choice(2**30, 400, replace=False))
    table = nd.sparse.row_sparse_array((np.ones((400, 1), "float32"), rows), shape=(2**30, 1))._store
    table.make_table()
    assert all("nh" in mapping_of(buffer)["VmFlags"] for buffer in table.buffers)
    assert "hg" in mapping_of(buffers.allocate([1 << 20], "float32"))["VmFlags"]


def test_moved_values_give_their_old_pages_back():
    old, new = buffers.reserve([5_000_000], "int64"), buffers.reserve([9_000_000], "int64")
    old[:] = np.arange(len(old))
    buffers.move(old, new)
    assert np.array_equal(new[: len(old)], np.arange(len(old)))
    assert np.count_nonzero(old) < mmap.PAGESIZE
