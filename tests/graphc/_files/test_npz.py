"""NumPy's files, and beside them the plain safetensors files that other libraries write."""

import io
import json
import struct
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse
from hypothesis import given

from graphc import FormatError, GraphcError, nd
from tests.support.fuzzing import FUZZ, mutations

VALUES = np.array([[0, 1], [0, 0], [1, 0]])
HELD_AS = {"float16": "float32", "float64": "float64", "bool": "bool", "int16": "int32", "uint64": "int64"}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("foreign") / "arrays"

    def load(content):
        path.write_bytes(content)
        return nd.load(path)

    return load


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def one_tensor(code, shape, data):
    header = json.dumps({"w": {"dtype": code, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    "write",
    [
        safetensors.numpy.save,
        lambda arrays: safetensors.numpy.save(arrays, {"format": "pt"}),
        lambda arrays: saved(np.savez, **arrays),
        lambda arrays: saved(np.savez_compressed, **{name: np.asfortranarray(x) for name, x in arrays.items()}),
    ],
)
def test_each_dtype_is_read_as_one_that_holds_its_values(loaded, write):
    arrays = loaded(write({dtype: VALUES.astype(dtype) for dtype in HELD_AS}))
    assert {name: array.dtype for name, array in arrays.items()} == HELD_AS
    assert all(array.asnumpy().tolist() == VALUES.tolist() for array in arrays.values())


def test_bfloat16_is_the_upper_half_of_a_float32(loaded):
    array = loaded(one_tensor("BF16", [2, 2], struct.pack("<4H", 0x3F80, 0xC049, 0x7F80, 0x0001)))["w"]
    assert array.dtype == "float32" and array.asnumpy().tolist() == [[1, -3.140625], [np.inf, 2.0**-133]]
    assert loaded(one_tensor("BF16", [], b"\x80\x3f"))["w"].asnumpy().item() == 1


def test_arrays_without_names_are_a_list(loaded):
    assert [x.asnumpy().item() for x in loaded(saved(np.savez, *np.arange(12)[:, None]))] == list(range(12))
    assert [x.asnumpy().tolist() for x in loaded(saved(np.save, VALUES.astype(">f4")))] == [VALUES.tolist()]


def test_sparse_arrays_in_an_npz_stay_sparse(loaded):
    [matrix] = loaded(saved(scipy.sparse.save_npz, scipy.sparse.csc_matrix(VALUES)))
    parts = {"c/format": b"csr", "c/data": [1, 1], "c/indices": [1, 0], "c/indptr": [0, 1, 1, 2], "c/shape": [3, 2]}
    parts |= {"r/format": b"row_sparse", "r/data": VALUES[::2], "r/indices": [0, 2], "r/shape": [3, 2]}
    arrays = {"scipy": matrix, **loaded(saved(np.savez, **parts, d=VALUES))}
    assert {k: x.stype for k, x in arrays.items()} == {"scipy": "csr", "c": "csr", "r": "row_sparse", "d": "default"}
    assert all(array.asnumpy().tolist() == VALUES.tolist() for array in arrays.values())


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", b"")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one_tensor("F8_E4M3", [1], b"\0"), "dtype 'F8_E4M3'"),
        (one_tensor("U64", [1], b"\xff" * 8), "outside the range of int64"),
        (saved(np.savez, w=np.array([{}])), "more than numbers"),
        (saved(np.savez, w=np.array(["a"])), "'w' has dtype"),
        (saved(np.savez, w=VALUES)[:-9], "damaged"),
        (saved(zipped), "no .npz, since it holds 'model/data.pkl'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(loaded, content, message):
    with pytest.raises(FormatError, match=message):
        loaded(content)


@FUZZ
@given(mutations([saved(np.save, VALUES), saved(np.savez_compressed, w=VALUES), one_tensor("BF16", [2], bytes(4))]))
@pytest.mark.slow
def test_a_damaged_file_loads_or_is_named(loaded, content):
    try:
        arrays = loaded(content)
    except GraphcError as error:
        assert "cannot load" in str(error)
    else:
        assert all(isinstance(x, nd.NDArray) for x in (arrays.values() if isinstance(arrays, dict) else arrays))
