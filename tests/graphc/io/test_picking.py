import numpy as np
import pytest

from graphc import nd
from graphc.io import NDArrayIter, _picking

ROWS = np.arange(103 * 3, dtype=np.float32).reshape(103, 3) % 7


@pytest.fixture(autouse=True, params=["1", "2"])
def small_groups(request, monkeypatch):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", request.param)
    monkeypatch.setattr(_picking, "GROUP_BYTES", 1000)


@pytest.mark.parametrize("last", ["pad", "keep", "discard", "roll_over"])
@pytest.mark.parametrize("parts", [1, 3])
def test_batches_picked_in_groups_hold_the_rows_that_they_name(last, parts):
    data = [ROWS, nd.sparse.csr_matrix(ROWS), nd.sparse.row_sparse_array(ROWS)]
    batches = NDArrayIter(data, None, 4, True, last, num_parts=parts, part_index=parts - 1)
    batches.set_epoch(1)
    expected = [batch.index.tolist() for batch in batches]
    grouped = list(batches._borrowed())
    assert [batch.index.tolist() for batch in grouped] == expected
    for batch in grouped:
        assert [array.asnumpy().tolist() for array in batch.data] == [ROWS[batch.index].tolist()] * 3


def test_a_write_to_a_shared_array_shows_in_the_next_batch():
    data = nd.zeros((103, 3))
    for number, batch in enumerate(NDArrayIter(data, None, 4, True)._borrowed()):
        assert (batch.data[0].asnumpy() == (number > 2)).all()
        if number == 2:
            data[:] = 1
