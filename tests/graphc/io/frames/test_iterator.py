import bz2
import gzip
import lzma
import re

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import graphc
from graphc.io import Categories, FrameIter, Keys, Numbers
from graphc.io._frames import lines
from tests.support import child

CLEAN = b"x,y\n1,a\n2.5,b\n"
COLUMNS = {"x": Numbers("x"), "y": Categories("y", ["a", "b", "é"])}


def read(source, columns=COLUMNS, **options):
    batches = [[array.tolist() for array in batch.data] for batch in FrameIter(source, columns, **options)]
    return [[row for part in parts for row in part] for parts in zip(*batches, strict=True)]


def written(folder, content, name="a.csv"):
    (folder / name).write_bytes(content)
    return folder / name


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        (gzip.compress(CLEAN[:6]) + gzip.compress(CLEAN[6:]), {}),
        (bz2.compress(CLEAN), {}),
        (lzma.compress(CLEAN), {}),
        (pa.compress(CLEAN, "zstd", asbytes=True), {}),
        (b"\xef\xbb\xbf\r\n x , y\r\n\r\n 1 , a\r\n  \r\n2.5,b", {}),
        (CLEAN.replace(b"\n", b"\r"), {}),
        (b',"y",,x\n"p\nq",a,,"1"\n,b,"r,s",25e-1\n', {}),
        (CLEAN.decode().encode("utf-16"), {"encoding": "utf-16"}),
        (b"Title\n\n" + CLEAN.replace(b",", b";"), {"skip_rows": 2, "delimiter": ";"}),
        (CLEAN[4:], {"column_names": ["x", "y"]}),
    ],
    ids=range(11),
)
def test_files_as_people_save_them(content, options, tmp_path):
    assert read(written(tmp_path, content), **options) == [[1, 2.5], [0, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + b"\n \n3x,a\n", "a.csv, row 3, column 'x': '3x' is not a number"),
        (CLEAN + b'"3,5",a\n', "decimal point"),
        (CLEAN + b",a\n", "row 3, column 'x': the value is missing"),
        (CLEAN + b"1e60,a\n", "row 3, column 'x': '1e60' is not a finite float32"),
        (CLEAN + b"3,c\n", "row 3, column 'y': 'c' is not among the categories"),
        (CLEAN + b"\n \n3,a,4\n", "row 3 has 3 cells, and not 2"),
        (CLEAN + b" \n3,\xe9\n", "row 3, column 'y' is not utf-8 text"),
        (b'x,y,z\n1,a,"p\n2,b,q\n', "row 1: a quote opens, and does not close"),
        (CLEAN.decode().encode("utf-16"), "Pass encoding='utf-16'"),
        (CLEAN.replace(b",", b";"), "Pass delimiter=';'"),
        (b"Title\n" + CLEAN, "Pass skip_rows=1"),
        (CLEAN.replace(b"y", b"Y"), "no column 'y'. Did you mean 'Y'?"),
        (CLEAN[4:], "pass column_names="),
        (b"x,y,x\n", "2 columns named 'x'"),
        (gzip.compress(CLEAN)[:-12], "damaged or cut short"),
        (b"PAR1 and no more", "cannot read"),
    ],
    ids=range(16),
)
@pytest.mark.sampled(4)
def test_an_error_names_its_cause_and_the_users_line(content, message, tmp_path):
    with pytest.raises(graphc.GraphcError, match=re.escape(message)) as caught:
        read(written(tmp_path, content))
    assert caught.value.location.file == __file__


def test_a_column_may_stop_being_integers_in_a_late_block(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 256)
    path = written(tmp_path, b"x\n" + b"7\n" * 1000 + b"seven\n")
    assert read(path, Categories("x", [7, "seven"])) == [[0] * 1000 + [1]]
    with pytest.raises(ValueError, match="row 1001, column 'x'"):
        read(path, Numbers("x"))


def test_a_folder_may_mix_formats_and_orders_of_columns(tmp_path):
    written(tmp_path, CLEAN), written(tmp_path, b"y\tx\nb\t3\n", "b.tsv"), written(tmp_path, b"junk", "_SUCCESS")
    written(tmp_path, b"", "empty.csv"), written(tmp_path, b"x,y", "header.csv")
    parquet.write_table(pa.table({"y": ["é"], "x": [4]}), tmp_path / "c.parquet")
    assert read(tmp_path, batch_size=3) == [[1, 2.5, 3, 4], [0, 1, 1, 2]]


def test_missing_numbers_and_truth_values(tmp_path):
    path = written(tmp_path, b"x,y\n,1\n ? ,1\nTRUE,1\n+2,1\n")
    assert read(path, Numbers(["x", "y"], missing=-1), missing_values=["?"]) == [[[-1, 1], [-1, 1], [1, 1], [2, 1]]]


def test_shuffling_is_seeded_and_stays_within_its_window():
    frame = pa.table({"x": range(100)})
    batches = FrameIter(frame, Numbers("x"), {"y": "x"}, 100, True, shuffle_window=30, seed=1)
    first = next(batches)
    order = first.data[0].tolist()
    assert order == first.label[0].tolist() != sorted(order) == list(range(100))
    assert [row // 30 for row in order] == [row // 30 for row in range(100)]
    batches.reset()
    assert next(batches).data[0].tolist() != order
    batches.set_epoch(0)
    assert next(batches).data[0].tolist() == order


def test_parts_have_every_row_once_in_as_many_batches():
    frame = pa.table({"x": range(7)})
    parts = [FrameIter(frame, Numbers("x"), batch_size=2, num_parts=3, part_index=k) for k in range(3)]
    assert [[b.data[0].tolist() for b in part] for part in parts] == [[[0, 1], [6]], [[2, 3], []], [[4, 5], []]]


def test_an_endless_stream_is_read_only_a_little_ahead_and_only_once():
    block, made = pa.record_batch({"x": np.zeros(20_000)}), []

    def blocks():
        while len(made) < 100:
            made.append(None)
            yield block

    batches = FrameIter(pa.RecordBatchReader.from_batches(block.schema, blocks()), Numbers("x"))
    next(batches)
    assert len(made) < 12
    batches.reset()
    with pytest.raises(ValueError, match="only once"):
        next(batches)


def test_lists_of_no_stated_length_are_as_wide_as_each_batch_needs():
    frame = pa.Table.from_batches([pa.record_batch({"x": rows}) for rows in ([[1]], [[1, 2], [1, 2, 3]])])
    batches = FrameIter(frame, Keys("x"), batch_size=2)
    assert [batch.data[0].shape for batch in batches] == [(2, 2), (1, 3)]
    assert batches.provide_data[0].shape == (2, None)


@pytest.mark.slow
def test_pyarrow_is_imported_only_when_it_is_used():
    child.run("import sys, graphc; graphc.io.Keys('x'); assert 'pyarrow' not in sys.modules")
