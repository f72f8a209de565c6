import json
import struct
from pathlib import Path

import numpy as np
import pytest

import graphc
from graphc import nd
from graphc._files import headers, shards, writing
from graphc._files.container import Contents

VALUES = np.arange(1, 23, dtype=np.float32).reshape(11, 2) * (np.arange(11) % 4 > 0)[:, None].astype(np.float32)


def saved(folder, ranks, stype="default", **changes):
    """A checkpoint of one table, written as the format describes it."""
    files = [f"m.params.abc.rank{rank}-of-{ranks}" for rank in range(ranks)]
    for rank, name in enumerate(files):
        stores = {"params/arg:t": nd.array(VALUES[rank::ranks]).tostype(stype)._store}
        writing.write(folder / name, Contents(stores, notes={"checkpoint": "abc", "rank": rank}))
    manifest = {"version": 1, "checkpoint": "abc", "files": files, "heights": {"params/arg:t": 11}}
    notes = {"shards": manifest | {"parts": {"params": {}}} | changes}
    writing.write(folder / "m.params", Contents({}, notes=notes))
    return folder / "m.params"


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("writers", [1, 2, 4, 12])
@pytest.mark.parametrize("readers", [1, 2, 3, 12])
def test_any_number_of_ranks_reads_its_own_rows(tmp_path, stype, writers, readers):
    table = shards.unread(headers.read(saved(tmp_path, writers, stype)), "params")[0]["arg:t"]
    for rank in range(readers):
        own = graphc.ndarray._convert.wrap(table.rows(rank, readers))
        np.testing.assert_array_equal(own.asnumpy(), VALUES[rank::readers], strict=True)
        assert own.stype == stype
        if stype == "row_sparse":
            assert own.indices.asnumpy().tolist() == np.flatnonzero(VALUES[rank::readers, 0]).tolist()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"version": 2}, "version 2"),
        ({"files": ["../m.params"]}, "beside it"),
        ({"files": []}, "beside it"),
        ({"checkpoint": "other"}, "another checkpoint"),
        ({"heights": {"params/arg:t": 12}}, "does not fit"),
        ({"heights": {"params/arg:t": "11"}}, "lacks a valid"),
        ({"heights": {"params/arg:t": 11, "params/arg:u": 3}}, "lacks 'params/arg:u'"),
        ({"parts": {"states": {}}}, "without the params"),
    ],
)
def test_a_manifest_that_does_not_fit_its_files_is_refused(tmp_path, changes, words):
    with pytest.raises(graphc.GraphcError, match=f"cannot load .*m.params: .*{words}"):
        nd.load(saved(tmp_path, 2, **changes))


@pytest.mark.parametrize("index", [-1, 0, 99])
def test_a_bad_row_number_in_a_ranks_file_is_refused(tmp_path, index):
    manifest, path = saved(tmp_path, 2, "row_sparse"), tmp_path / "m.params.abc.rank1-of-2"
    data = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    start, _ = json.loads(data[8 : 8 + length])["params/arg:t.indices"]["data_offsets"]
    struct.pack_into("<q", data, 8 + length + start + 8, index)
    path.write_bytes(data)
    with pytest.raises(graphc.GraphcError, match="rank1-of-2: .*out of order or out of range"):
        nd.load(manifest)


def test_a_file_that_is_replaced_before_its_rows_are_read_is_refused(tmp_path):
    nd.save(tmp_path / "one", {"t": VALUES})
    table = shards.unread(headers.read(tmp_path / "one"), "params")[0]["t"]
    nd.save(tmp_path / "one", {"t": VALUES[:5]})
    with pytest.raises(graphc.GraphcError, match="has changed"):
        table.rows(0, 2)


@pytest.mark.parametrize("readers", [1, 3])
def test_a_rank_reads_its_own_rows_of_mxnets_file(readers):
    path = Path(__file__).with_name("from_mxnet.params")
    whole, unread = nd.load(path), shards.unread(headers.read(path), "params")[0]
    assert list(unread) == list(whole)
    for name in (name for name, array in whole.items() if array.stype != "csr" or readers == 1):
        for rank in range(readers):
            own = graphc.ndarray._convert.wrap(unread[name].rows(rank, readers))
            np.testing.assert_array_equal(own.asnumpy(), whole[name].asnumpy()[rank::readers], strict=True)
            assert own.stype == whole[name].stype


@pytest.mark.parametrize("stype", ["default", "row_sparse"])
@pytest.mark.parametrize("readers", [1, 2, 3])
def test_a_damaged_value_in_a_ranks_file_is_refused_on_any_number_of_ranks(tmp_path, stype, readers):
    manifest, path = saved(tmp_path, 2, stype), tmp_path / "m.params.abc.rank0-of-2"
    path.write_bytes(path.read_bytes()[:-1] + b"\x01")
    with pytest.raises(graphc.FormatError, match="rank0-of-2: it is damaged"):
        shards.unread(headers.read(manifest), "params")[0]["arg:t"].rows(0, readers)
