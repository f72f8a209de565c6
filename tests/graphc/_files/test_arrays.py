import json
import os
import struct
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from graphc import FormatError, GraphcError, nd
from graphc.runtime.process import counters
from tests.support.fuzzing import FUZZ, mutations, without_checksums

VALUES = np.array([[0, 0], [1, 2], [0, 0], [3, 0]], np.float32)
# MXNet 1.9.1 saved VALUES under these names; the two empty arrays have shape (3, 2).
FROM_MXNET = Path(__file__).with_name("from_mxnet.params")
MXNET_STYPES = {"d": "default", "r": "row_sparse", "c": "csr", "e": "row_sparse", "f": "csr", "h": "default"}


def table(height, rows, width=2):
    values = np.arange(1, len(rows) * width + 1, dtype=np.float32).reshape(-1, width)
    array = nd.sparse.row_sparse_array((values, rows), shape=(height, width))
    array._store.make_table()
    return array


def samples():
    dense = nd.array(VALUES)
    return {
        **{dtype: nd.array(VALUES, dtype=dtype) for dtype in ("int8", "uint8", "int32", "int64", "float64")},
        "x": dense.tostype("csr"),
        "x.data": dense,
        "__metadata__": nd.zeros((0, 3)),
        "zero row é": nd.sparse.row_sparse_array((np.zeros((1, 2), np.float32), [7]), shape=(90, 2)),
        "no rows": nd.sparse.zeros("row_sparse", (3, 2)),
        "few": table(100, [3, 99]),
        "many": table(11, [0, 8, 10]),
        "all": table(3, [0, 1, 2]),
    }


def described(array):
    indices = None if array.stype == "default" else array.indices.asnumpy().tolist()
    return array.stype, array.shape, array.dtype, array.asnumpy().tolist(), indices


def test_arrays_come_back_with_their_storage_order_and_container(tmp_path):
    arrays = samples()
    nd.save(tmp_path / "a", arrays)
    loaded = nd.load(tmp_path / "a")
    assert [(k, described(a)) for k, a in loaded.items()] == [(k, described(a)) for k, a in arrays.items()]
    nd.save(tmp_path / "a", list(arrays.values()))
    assert list(map(described, nd.load(tmp_path / "a"))) == list(map(described, arrays.values()))
    nd.save(tmp_path / "a", VALUES)
    assert [array.asnumpy().tolist() for array in nd.load(tmp_path / "a")] == [VALUES.tolist()]


def test_the_safetensors_library_reads_the_file(tmp_path):
    nd.save(tmp_path / "a", samples())
    tensors = safetensors.numpy.load_file(tmp_path / "a")
    assert (tensors["x.data"] == VALUES).all() and tensors["x.indptr"].tolist() == [0, 0, 2, 2, 3]
    assert tensors["few.indices"].tolist() == [3, 99] and tensors["few.data"].tolist() == [[1, 2], [3, 4]]


def test_a_tall_table_takes_the_room_of_its_rows(tmp_path):
    nd.save(tmp_path / "a", [table(10**8, [5, 10**8 - 1])])
    assert (tmp_path / "a").stat().st_size < 1000
    assert nd.load(tmp_path / "a")[0].indices.asnumpy().tolist() == [5, 10**8 - 1]


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.sampled(2)
def test_a_table_is_saved_and_loaded_without_a_second_copy(tmp_path, step):
    array, nbytes = table(100_000, np.arange(0, 100_000, step), 64), 100_000 * 64 * 4
    before = counters.totals["allocated_bytes"]
    tracemalloc.start()
    nd.save(tmp_path / "a", [array])
    (loaded,) = nd.load(tmp_path / "a")
    loaded._store.make_table()
    temporaries = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert temporaries + counters.totals["allocated_bytes"] - before < 1.25 * nbytes
    assert (loaded.asnumpy() == array.asnumpy()).all()


def test_mxnets_sparse_and_dense_arrays_are_read():
    arrays = nd.load(FROM_MXNET)
    assert {name: array.stype for name, array in arrays.items()} == {**MXNET_STYPES, "i": "default"}
    assert all((arrays[name].asnumpy() == VALUES).all() for name in "drchi")
    assert all(arrays[name].asnumpy().tolist() == [[0, 0]] * 3 for name in "ef")
    assert (arrays["h"].dtype, arrays["i"].dtype) == (np.float32, np.int32)


@pytest.mark.parametrize(
    "shape",
    [struct.pack("<II", 1, 2), struct.pack("<IIq", 0xF993FAC8, 1, 2), struct.pack("<IiIq", 0xF993FACA, 0, 1, 2)],
)
def test_mxnets_other_layouts_are_read(tmp_path, shape):
    (tmp_path / "a").write_bytes(struct.pack("<3Q", 0x112, 0, 1) + shape + struct.pack("<3i2fQ", 2, 1, 0, 5, 7, 0))
    assert [array.asnumpy().tolist() for array in nd.load(tmp_path / "a")] == [[5, 7]]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("files") / "model.params"


@pytest.fixture(scope="module")
def ours(scratch):
    nd.save(scratch, {name: array for name, array in samples().items() if name in ("x", "int8", "few", "many")})
    return scratch.read_bytes()


def test_a_file_cut_anywhere_is_refused_by_name(scratch, ours):
    for content in (ours, FROM_MXNET.read_bytes()):
        for length in range(0, len(content), 3):
            scratch.write_bytes(content[:length])
            with pytest.raises(GraphcError, match="cannot load .*model.params: it is "):
                nd.load(scratch)


def test_foreign_newer_and_oversized_files_are_refused_before_any_allocation(scratch, ours):
    huge = struct.pack("<3QIiIq3i", 0x112, 0, 1, 0xF993FAC9, 0, 1, 2**28, 1, 0, 0)
    before = counters.totals["allocated_bytes"]
    for content, message in [
        (b"\x80\x04a pickle, perhaps", "not a file of arrays"),
        (ours.replace(b'"version":"2"', b'"version":"3"'), "format version is '3'"),
        (struct.pack("<Q", 2**40) + b"{}", "limit is 32 MiB"),
        (struct.pack("<3Q", 0x112, 0, 2**40), "limit is 100,000"),
        (huge, "cut short"),
    ]:
        scratch.write_bytes(content)
        with pytest.raises(GraphcError, match=f"model.params: .*{message}"):
            nd.load(scratch)
    assert counters.totals["allocated_bytes"] == before


def loads_soundly_or_is_refused(path, content):
    path.write_bytes(content)
    before = counters.totals["allocated_bytes"]
    try:
        arrays = nd.load(path)
    except GraphcError as error:
        assert "model.params" in str(error)
    else:
        for array in arrays.values() if isinstance(arrays, dict) else arrays:
            assert array.stype == "default" or array.check_format() is None
    assert counters.totals["allocated_bytes"] - before <= 10 * len(content)


@FUZZ
@given(st.data())
@pytest.mark.slow
def test_damaged_bytes_load_soundly_or_are_refused(scratch, ours, data):
    loads_soundly_or_is_refused(scratch, data.draw(mutations([ours, without_checksums(ours), FROM_MXNET.read_bytes()])))


JUNK = st.recursive(
    st.sampled_from([None, True, -1, 0, 1, 2, 4, 2**31, 2**62, 2**70, 1.5, "", "csr", "row_sparse", "I64", "x.data"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("name"), inner),
)


@FUZZ
@given(st.data())
@pytest.mark.slow
def test_damaged_headers_load_soundly_or_are_refused(scratch, ours, data):
    ours = data.draw(st.sampled_from([without_checksums(ours), ours]))
    end = 8 + int.from_bytes(ours[:8], "little")
    header = json.loads(ours[8:end])
    metadata = header["__metadata__"]
    contents = json.loads(metadata["contents"])
    places, pending = [], [header, contents]
    for node in pending:
        keys = list(node) if isinstance(node, dict) else range(len(node))
        places += [(node, key) for key in keys]
        pending += [node[key] for key in keys if isinstance(node[key], dict | list)]
    node, key = places[data.draw(st.integers(0, len(places) - 1))]
    node[key] = data.draw(JUNK)
    metadata["contents"] = json.dumps(contents)
    text = json.dumps(header).encode()
    loads_soundly_or_is_refused(scratch, struct.pack("<Q", len(text)) + text + ours[end:])


def test_a_stale_count_of_stored_rows_in_mxnets_file_is_ignored(tmp_path):
    """MXNet writes the shape of the stored values before it waits for them to be computed."""
    data = FROM_MXNET.read_bytes()
    for header in (struct.pack("<Iii2q", 0xF993FAC9, 1, 2, 2, 2), struct.pack("<Iiiq", 0xF993FAC9, 2, 1, 3)):
        assert data.count(header) == 1
        data = data.replace(header, header[:12] + bytes(8) + header[20:])
    (tmp_path / "stale").write_bytes(data)
    for name in "rc":
        np.testing.assert_equal(nd.load(tmp_path / "stale")[name].asnumpy(), VALUES)


def test_a_change_to_any_byte_is_refused_or_changes_nothing(scratch, ours):
    scratch.write_bytes(ours)
    expected, refused = {name: described(array) for name, array in nd.load(scratch).items()}, 0
    for at in range(ours.index(b'"version"'), len(ours)):  # without the mark before it, it is a plain safetensors file
        scratch.write_bytes(ours[:at] + bytes([ours[at] ^ 1]) + ours[at + 1 :])
        try:
            assert {name: described(array) for name, array in nd.load(scratch).items()} == expected
        except FormatError:
            refused += 1
    assert refused > 0.9 * len(ours)


def test_a_pipe_gets_the_bytes_that_a_file_does(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit((tmp_path / "pipe").read_bytes)
        nd.save(tmp_path / "pipe", samples())
    nd.save(tmp_path / "file", samples())
    assert received.result() == (tmp_path / "file").read_bytes()


def test_a_table_that_changes_while_it_is_written_still_loads(tmp_path, monkeypatch):
    array, crc32 = table(100, [3, 99]), zlib.crc32
    values, bitmap = array._store.buffers

    def with_a_step(*given):
        values[[3, 8]] += 1
        bitmap[1] = 1
        return crc32(*given)

    with monkeypatch.context() as patch:
        patch.setattr(zlib, "crc32", with_a_step)
        nd.save(tmp_path / "a", [array, nd.from_numpy(values)])
    assert nd.load(tmp_path / "a")[0].indices.tolist() == [3, 99]
