import gc

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd
from tests.support.layouts import MATRIX, assert_holds


def unaligned(values):
    raw = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    raw[...] = values
    return raw


AWKWARD = {
    "strided": lambda: np.repeat(MATRIX, 2, axis=1)[:, ::2],
    "column-major": lambda: np.asfortranarray(MATRIX),
    "read-only": lambda: MATRIX,
    "unaligned": lambda: unaligned(MATRIX),
    "big-endian": lambda: MATRIX.astype(">f4"),
    "float16": lambda: MATRIX.astype(np.float16),
    "int16": lambda: MATRIX.astype(np.int16),
}


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_memory_is_copied_and_never_shared(kind):
    values = AWKWARD[kind]()
    for made in (nd.array(values), nd.from_numpy(values, zero_copy=False), nd.from_dlpack(values)):
        assert_holds(made, MATRIX)
        assert not np.shares_memory(np.asarray(made), values)
    with pytest.raises(graphc.InvalidValueError, match="zero_copy=False"):
        nd.from_numpy(values)


def test_dtype_is_float32_unless_the_source_is_an_ndarray_or_scipy_or_a_mask():
    assert nd.array(np.arange(3)).dtype == nd.array(np.zeros(3)).dtype == np.float32
    assert nd.array([True]).dtype == bool
    assert nd.array(nd.zeros(2, dtype="int8")).dtype == np.int8
    matrix = nd.array(scipy.sparse.eye(2))
    assert (matrix.stype, matrix.dtype) == ("csr", np.float64)


@pytest.mark.parametrize("ids", [[1, 16_777_217], np.int32([1, 16_777_217]), np.float64([1, 16_777_217])])
def test_an_id_that_float32_would_change_is_refused(ids):
    with pytest.raises(graphc.InvalidValueError, match=r"array\[1\] is 16777217.*16777216.*int64"):
        nd.array(ids)
    assert nd.array(ids, dtype="int64").tolist() == [1, 16_777_217]


def test_large_numbers_that_are_no_ids_or_are_exact_are_accepted():
    assert nd.array([2**40]).item() == 2**40
    assert nd.array([1e30]).item() == np.float32(1e30)
    assert nd.array([16_777_217.0, 0.5]).tolist() == [16_777_216, 0.5]


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ([[1, 2.5]], "int64", r"array\[0, 1\] is 2.5"),
        ([np.nan], "int32", "nan"),
        ([np.inf], "int64", "inf"),
        ([2.0**63], "int64", "outside the range"),
        ([128], "int8", "outside the range"),
        ([-1], "uint8", "outside the range"),
        (np.uint64([2**63]), "int64", "outside the range"),
        ([2**53 + 1], "float64", "would change"),
        ([2**63 - 1], "float64", "would change"),
        ([1e39], "float32", "outside the range"),
        (np.r_[np.zeros(300_000), 0.5], "int32", r"array\[300000\]"),
        ([[1], [2, 3]], None, "cannot be read"),
        (np.ma.array([1, 2], mask=[0, 1]), None, "masked"),
    ],
)
def test_a_value_that_the_dtype_cannot_hold_is_named(values, dtype, message):
    with pytest.raises(graphc.InvalidValueError, match=message):
        nd.array(values, dtype=dtype)


@pytest.mark.parametrize("values", [None, "12", ["a"], [1j], [None], {"a": 1}, [2**70], (n for n in [1])])
def test_what_is_not_real_numbers_is_refused(values):
    with pytest.raises(graphc.InvalidTypeError):
        nd.array(values)


def test_filled_arrays():
    assert_holds(nd.zeros((np.int64(2), np.int32(0))), np.zeros((2, 0)))
    assert_holds(nd.ones(3, ctx=graphc.cpu(1)), np.ones(3))
    assert_holds(nd.full((2, 2), 7, dtype="int32"), np.full((2, 2), 7))
    assert_holds(nd.arange(1, 4, repeat=2), [1, 1, 2, 2, 3, 3])
    assert_holds(nd.arange(1, step=0.25), [0, 0.25, 0.5, 0.75])
    assert_holds(nd.linspace(0, 1, 3), [0, 0.5, 1])
    for stype in ("default", "row_sparse", "csr"):
        assert nd.empty((2, 3), stype=stype).stype == nd.ones((2, 3), stype=stype).stype == stype
        for k in (-4, -1, 0, 2):
            assert_holds(nd.eye(3, 4, k, stype=stype), np.eye(3, 4, k))
    out = nd.zeros(2)
    assert nd.full(2, 3, out=out) is out and out.tolist() == [3, 3]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: nd.zeros(2, dtpye="int32"), graphc.InvalidTypeError, "Did you mean 'dtype'"),
        (lambda: nd.zeros(), graphc.InvalidTypeError, "shape"),
        (lambda: nd.zeros((2, -1)), graphc.ShapeError, "negative"),
        (lambda: nd.zeros((2.0, 1)), graphc.InvalidTypeError, "integers"),
        (lambda: nd.zeros((2**40, 2**40), stype="row_sparse"), graphc.ShapeError, "limits"),
        (lambda: nd.zeros(2, dtype="float16"), graphc.InvalidTypeError, "float16 is not supported"),
        (lambda: nd.zeros(2, stype="dense"), graphc.InvalidValueError, "Did you mean 'default'"),
        (lambda: nd.zeros(2, stype="csr"), graphc.ShapeError, "two axes"),
        (lambda: nd.zeros(2, ctx=graphc.gpu()), graphc.UnsupportedError, "CPU only"),
        (lambda: nd.zeros((10**7, 10**7)), graphc.OutOfMemoryError, "bytes"),
        (lambda: nd.ones((10**7, 10**7), stype="csr"), graphc.OutOfMemoryError, "bytes"),
        (lambda: nd.arange(1e15), graphc.OutOfMemoryError, "bytes"),
        (lambda: nd.arange(0, 1, 0), graphc.InvalidValueError, "step"),
        (lambda: nd.NDArray([1]), graphc.InvalidTypeError, "nd.array"),
    ],
)
def test_bad_arguments_are_errors_at_the_users_line(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call()
    assert caught.value.location.file == __file__


@pytest.mark.parametrize(
    "take", [nd.from_numpy, nd.from_dlpack, lambda x: nd.from_dlpack(x.__dlpack__(max_version=(1, 0)))]
)
@pytest.mark.slow
def test_shared_memory_is_seen_from_both_sides_and_outlives_its_owner(take):
    values = np.arange(4.0)
    array = take(values)
    array[0] = 7
    values[1] = 8
    assert values[0] == 7 and array._store.exports == 1
    values.shape = (2, 2)
    del values
    gc.collect()
    assert_holds(array, [7, 8, 2, 3])


@pytest.mark.parametrize("take", [np.asarray, np.from_dlpack])
def test_an_export_is_counted_while_it_lives(take):
    array = nd.zeros((2, 2))
    row = take(array[1])
    array[:] = 3
    assert row.tolist() == [3, 3] and array._store.exports == 1
    del row
    assert array._store.exports == 0


def test_dlpack_refuses_a_sparse_array():
    with pytest.raises(graphc.UnsupportedError, match="tostype"):
        np.from_dlpack(nd.zeros((2, 2), stype="csr"))


def test_memory_is_shared_with_pytorch():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    tensor, array = torch.zeros(2), nd.zeros(2)
    nd.from_dlpack(tensor)[:] = 1
    torch.from_dlpack(array).fill_(2)
    assert (tensor.tolist(), array.tolist()) == ([1, 1], [2, 2])
