import copy
import pickle

import numpy as np
import pytest

import graphc
from graphc import nd
from graphc.ndarray import _pickling
from tests.support.layouts import LAYOUTS, MATRIX, SPARSE_LAYOUTS, assert_holds, in_layout, tall_table

CLASSES = {"default": nd.NDArray, "row_sparse": nd.sparse.RowSparseNDArray, "csr": nd.sparse.CSRNDArray}


@pytest.mark.parametrize("stype", CLASSES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tostype_copies_between_any_two_storage_types(layout, stype):
    array = in_layout(MATRIX, layout)
    made = array.tostype(stype)
    array[:] = 9
    assert type(made) is CLASSES[stype]
    assert_holds(made, MATRIX)
    if stype != "default":
        assert made.indices.tolist() == ([1, 2, 0, 2, 1] if stype == "csr" else [0, 2, 4])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "duplicate", [lambda a: a.copy(), lambda a: a.copyto(graphc.cpu()), copy.copy, copy.deepcopy, nd.array]
)
def test_a_copy_is_independent(layout, duplicate):
    array = in_layout(MATRIX, layout)
    made, values = duplicate(array), array.asnumpy()
    array[0, 1] = 9
    assert made.stype == array.stype and values[0, 1] == 1
    assert_holds(made, MATRIX)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_astype_keeps_the_pattern_and_cuts_fractions_off(layout):
    array = in_layout(MATRIX / 2, layout)
    whole = array.astype("int32")
    assert (whole.dtype, whole.stype) == (np.int32, array.stype)
    assert_holds(whole, np.trunc(MATRIX / 2))
    assert layout == "dense" or whole.indices.tolist() == array.indices.tolist()
    assert array.astype(np.float32, copy=False) is array
    with pytest.raises(graphc.InvalidValueError, match="outside the range of uint8"):
        array.astype("uint8")


def test_reshaping_a_dense_array_gives_a_view():
    array = nd.zeros((2, 3, 2))
    array.reshape(0, -1)[1] = 1
    assert array.reshape(shape=(-3, np.int64(2))).tolist() == [[0, 0]] * 3 + [[1, 1]] * 3
    assert array.reshape((-1, 0), reverse=True).shape == (6, 2) and array.reshape(-1).shape == (12,)
    with pytest.raises(graphc.ShapeError, match="cannot reshape"):
        array.reshape(5)


@pytest.mark.parametrize("layout", ["rows", "table"])
def test_retain_keeps_the_named_rows(layout):
    kept = in_layout(MATRIX, layout).retain([2, 4])
    assert (kept.indices.tolist(), kept.data.tolist()) == ([2, 4], MATRIX[[2, 4]].tolist())


def test_copyto_wants_the_same_shape():
    target = nd.zeros((5, 4), stype="csr")
    assert nd.array(MATRIX).copyto(target) is target
    assert_holds(target, MATRIX)
    with pytest.raises(graphc.ShapeError):
        nd.ones((1, 4)).copyto(target)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_describes_itself(layout):
    array = in_layout(MATRIX, layout)
    assert (array.shape, array.ndim, array.size, len(array), array.dtype) == ((5, 4), 2, 20, 5, np.float32)
    assert array.context == array.ctx == graphc.cpu() and array.as_in_context(graphc.cpu(3)) is array
    assert [row.asnumpy().ravel().tolist() for row in array] == array.tolist() == MATRIX.tolist()
    assert array.any() and not array.all() and in_layout(MATRIX + 9, layout).all()
    assert {array: 1}[array] == 1
    with pytest.raises(graphc.InvalidValueError, match="truth value"):
        bool(array)
    with pytest.raises(graphc.ShapeError, match="one element"):
        array.asscalar()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_element_is_a_number(layout):
    array = in_layout(np.float32([[2.5]]), layout)
    assert type(array.asscalar()) is np.float32
    assert (array.item(), float(array), int(array), bool(array), f"{array:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert not in_layout(np.float32([[0]]), layout)


def test_printing_shows_what_is_stored():
    assert repr(nd.array([1, 2])) == "\n[1. 2.]\n<NDArray 2 @cpu(0)>"
    assert (
        str(nd.array([[0, 3]], stype="csr")) == "\nindptr  [0 1]\nindices [1]\ndata    [3.]\n<CSRNDArray 1x2 @cpu(0)>"
    )
    assert str(nd.array([0, 3], stype="row_sparse")) == "\nindices [1]\ndata    [3.]\n<RowSparseNDArray 2 @cpu(0)>"


@pytest.mark.parametrize("layout", SPARSE_LAYOUTS)
def test_asscipy_and_asarray_give_the_values(layout):
    array = in_layout(MATRIX, layout)
    np.testing.assert_array_equal(array.asscipy().toarray(), MATRIX)
    np.testing.assert_array_equal(np.asarray(array), MATRIX)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(array, copy=False)


@pytest.mark.slow
def test_methods_cost_the_stored_rows_of_a_table_of_terabytes():
    table = tall_table()
    for made in (table.copy(), table.astype("int8"), pickle.loads(pickle.dumps(table))):
        assert made.indices.tolist() == [5, 10**9 - 1] and made.data[:, 0].tolist() == [1, 2]
    assert "999999999" in repr(table)
    with pytest.raises(graphc.OutOfMemoryError):
        table.asnumpy()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pickle_holds_values_dtype_and_storage_type(layout):
    array = in_layout(MATRIX.astype(np.int8), layout)
    buffers = []
    text = pickle.dumps(array, protocol=5, buffer_callback=buffers.append)
    made = pickle.loads(text, buffers=buffers)
    for buffer in buffers:
        np.frombuffer(buffer.raw(), np.uint8)[:] = 99
    assert (type(made), made.dtype) == (type(array), np.int8)
    assert_holds(made, MATRIX)
    assert_holds(array, MATRIX)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((2, "default", (1,), np.zeros(1)), "version 2"),
        ((1, "default", (9,), np.zeros(1)), "shape"),
        ((1, "csr", (1, 1), np.zeros(1)), "parts"),
        ((1, "csr", (1, 1), np.zeros(1), [7], [0, 1]), "out of range"),
        ((1, "row_sparse", (1,), np.zeros(1), [7]), "out of range"),
    ],
)
def test_a_damaged_pickle_is_refused(fields, message):
    class Damaged:
        def __reduce__(self):
            return _pickling.restore, fields

    with pytest.raises(graphc.FormatError, match=message):
        pickle.loads(pickle.dumps(Damaged()))


@pytest.mark.parametrize("read", [lambda a: a.asnumpy(), np.asarray, lambda a: a[0], repr, pickle.dumps, nd.array])
@pytest.mark.parametrize("layout", ["dense", "table"])
def test_reading_applies_deferred_updates_first(layout, read):
    array = in_layout(MATRIX, layout)

    class Owed:
        def flush(self):
            array._store.deferred = None

    array._store.deferred = Owed()
    read(array)
    assert array._store.deferred is None


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_detached_array_shares_its_memory(layout):
    array = in_layout(MATRIX, layout)
    array.detach()[:] = 2 * MATRIX
    assert_holds(array, 2 * MATRIX)
