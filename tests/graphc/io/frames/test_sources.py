"""Files, folders and streams as people have them."""

import gzip
import json
import lzma
import pickle
import re
import struct

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import dataset, parquet

import graphc
from graphc.io import Categories, FrameIter, Keys, Numbers
from graphc.io._frames import lines
from graphc.io._frames.delimited import text_options
from graphc.io._frames.sources import tables_of
from tests.graphc.io.frames.test_iterator import CLEAN, read, written
from tests.support import child


def cells(source, *wanted, delimiter=None, names=None, **marks):
    tables = tables_of(source, wanted, text_options(delimiter, names, 0, "utf-8", None, **marks))
    blocks = [block for table in tables for block in table.blocks()]
    return [[value for block in blocks for value in block[name].to_pylist()] for name in wanted]


def test_a_delimiter_of_several_characters(tmp_path):
    path = written(tmp_path, b'1::20::5::99\n2::Alien: Part 3::4::7\n3::"a::b"::1::8\n', "ratings.dat")
    found = cells(path, "b", "d", delimiter="::", names=list("abcd"))
    assert found == [["20", "Alien: Part 3", "a::b"], ["99", "7", "8"]]
    with pytest.raises(graphc.FormatError, match="Pass delimiter='::'"):
        cells(path, "b", names=list("abcd"))
    assert cells(written(tmp_path, "x§y\n1§é\n".encode()), "y", delimiter="§") == [["é"]]


def test_escapes_and_other_quotes(tmp_path):
    path = written(tmp_path, b'x;y\n"Say \\"Hi\\"; Then Go";1\n')
    assert cells(path, "x", delimiter=";", escape="\\") == [['Say "Hi"; Then Go']]
    with pytest.raises(graphc.FormatError, match="escape="):
        cells(path, "x", delimiter=";")
    assert cells(written(tmp_path, b'" 1\n"a 2\n'), "x", delimiter=" ", names=["x", "y"], quote=None) == [['"', '"a']]
    assert cells(written(tmp_path, b"x,y\n'a,b',1\n"), "x", quote="'") == [["a,b"]]


@pytest.mark.parametrize("options", [{"quote": "ab"}, {"escape": "auto"}, {"escape": '"'}, {"delimiter": "\\t"}])
def test_marks_that_cannot_work_are_refused(options):
    with pytest.raises(graphc.InvalidValueError, match=next(iter(options))):
        FrameIter({"x": [1]}, Keys("x"), **options)


@pytest.mark.parametrize("wanted", ["title", "id"])
@pytest.mark.parametrize("closing", ['Monitor 27"\t3', 'A 27" monitor\t3', 'Monitor\t3"', "Monitor\t3"])
def test_a_stray_quote_swallows_no_rows(closing, wanted, tmp_path):
    path = written(tmp_path, f'title\tid\nPen\t0\n"Best of the year\t1\nMug\t2\n{closing}\n'.encode(), "a.tsv")
    with pytest.raises(graphc.FormatError, match="row 2.*quote=None"):
        cells(path, wanted)
    assert len(cells(path, wanted, quote=None)[0]) == 4


def test_cells_of_several_lines_are_whole_wherever_a_piece_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    monkeypatch.setattr(lines, "_LINES_IN_A_RUN", 2)
    texts = [f'é{k}\r\n"{"b" * (k % 7)},\n\nc' for k in range(40)] + ["a\n"]
    for name, delimiter in (("a.csv", ","), ("a.tsv", "\t")):
        pd.DataFrame({"x": range(41), "two\nlines": texts}).to_csv(tmp_path / name, sep=delimiter, index=False)
        assert cells(tmp_path / name, "two\nlines") == [texts]
        columns = {"x": Numbers("x"), "y": Categories("two\nlines", texts)}
        numbers, places = read(tmp_path / name, columns, shuffle=True, shuffle_window=1)
        assert numbers == places != sorted(places) == list(range(41))


def test_a_long_first_row(tmp_path):
    long = "a, " * 70_000
    assert cells(written(tmp_path, f'"{long}",1\n'.encode()), "x", names=["x", "y"]) == [[long]]


def zstd_frame_with_its_size(content):
    frame = pa.compress(content, "zstd", asbytes=True)
    return struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame


COMPRESSED = {
    "pzstd": lambda a, b: zstd_frame_with_its_size(a) + zstd_frame_with_its_size(b),
    "xz with padding": lambda a, b: lzma.compress(a) + bytes(8) + lzma.compress(b),
    "lz4": lambda a, b: pa.compress(a, "lz4", asbytes=True) + pa.compress(b, "lz4", asbytes=True),
}


@pytest.mark.parametrize("name", COMPRESSED)
def test_every_reader_has_every_stream_of_a_compressed_file(name, tmp_path):
    assert read(written(tmp_path, COMPRESSED[name](CLEAN[:8], CLEAN[8:]))) == [[1, 2.5], [0, 1]]
    rows = COMPRESSED[name](b"1 1:2\n", b"3 1:2\n")
    assert graphc.io.load_libsvm(written(tmp_path, rows))[1].tolist() == [1, 3]
    with pytest.raises(graphc.FormatError, match="damaged or cut short"):
        graphc.io.load_libsvm(written(tmp_path, rows[:-5]))


@pytest.mark.slow
def test_a_process_may_exit_in_mid_epoch(tmp_path):
    written(tmp_path, lzma.compress(b"x\n" + b"1234567\n" * 5_000_000, preset=0))
    script = "from graphc.io import *; held = FrameIter('a.csv', Numbers('x'), encoding='cp1252'); next(held)"
    child.run(script, cwd=tmp_path)


def test_a_parquet_page_with_a_wrong_checksum_is_refused(tmp_path):
    path, plain = tmp_path / "a.parquet", {"compression": None, "use_dictionary": False, "write_statistics": False}
    parquet.write_table(pa.table({"x": [1.0, 2.5]}), path, write_page_checksum=True, **plain)
    path.write_bytes(path.read_bytes().replace(struct.pack("<d", 2.5), struct.pack("<d", 3.5)))
    with pytest.raises(graphc.FormatError, match="checksum"):
        read(path, Numbers("x"))


EVENTS = [
    {"device": {"os": "ios", "screen": {"width": 3}}, "seen": [{"item": 1}, {"item": 2}]},
    {"device": None, "seen": []},
    {"device": {"os": "2024-01-31T00:00:00Z", "screen": None}, "seen": None},
]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def in_parquet(folder):
    parquet.write_table(pa.Table.from_pylist(EVENTS), folder / "a.parquet")
    return folder / "a.parquet"


@pytest.mark.parametrize(
    "source",
    [
        lambda folder: written(folder, json_lines(EVENTS), "a.jsonl"),
        lambda folder: written(folder, gzip.compress(b"\xef\xbb\xbf" + json_lines(EVENTS) + b"\r\n"), "part-0"),
        in_parquet,
        lambda folder: dataset.dataset(in_parquet(folder)),
        lambda folder: pl.scan_parquet(in_parquet(folder)),
        lambda folder: pl.DataFrame(EVENTS),
        lambda folder: pd.DataFrame(EVENTS),
        lambda folder: EVENTS,
    ],
    ids=["JSON Lines", "compressed", "Parquet", "dataset", "LazyFrame", "Polars", "pandas", "records"],
)
def test_a_field_of_a_struct_is_a_column(source, tmp_path):
    columns = {"a": Keys("device.os"), "b": Numbers("device.screen.width", missing=0), "c": Numbers("seen.item")}
    keys = Keys("device.os").encode(["ios", None, "2024-01-31T00:00:00Z"]).tolist()
    source = source(tmp_path)
    for _ in range(2):
        assert read(source, columns) == [keys, [3, 0, 0], [[1, 2], [0, 0], [0, 0]]]
    with pytest.raises(graphc.FormatError, match="column 'device'.*Name one of its fields"):
        read(source, Keys("device"))


def test_a_field_that_no_struct_has_is_an_error(tmp_path):
    for source in (in_parquet(tmp_path), written(tmp_path, json_lines(EVENTS), "a.jsonl"), EVENTS):
        with pytest.raises(graphc.FormatError, match="no column 'device.oss'"):
            read(source, Keys("device.oss"))


def test_a_field_of_json_may_come_late_and_change_its_type(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 64)
    path = written(tmp_path, json_lines([{"x": 1}] * 30 + [{"x": "a", "y": [2]}, {"x": 2**70}]), "a.json")
    columns = {"x": Categories("x", [1, "a", 2**70]), "y": Numbers("y")}
    assert read(path, columns) == [[0] * 30 + [1, 2], [[0]] * 30 + [[2], [0]]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"x": 1}\n\n{"x": 2\n', "row 2: "),
        (b'{"x": 1}\n[2]\n', "no object"),
        (b'[\n {"x": 1}\n]', "one JSON list"),
        (b'{"x": "\xe9"}', "UTF-8"),
    ],
)
def test_what_is_no_json_lines_is_refused(content, message, tmp_path):
    with pytest.raises(graphc.FormatError, match=message):
        read(written(tmp_path, content, "a.json"), Keys("x"))


def test_a_glob_has_each_file_once(tmp_path):
    (tmp_path / "b").mkdir(), (tmp_path / "_temporary").mkdir()
    for name, value in {"a[1].csv": 1, "b/c.csv": 2, "b/d.txt": 3, "_temporary/e.csv": 4}.items():
        written(tmp_path, b"x\n%d\n" % value, name)
    for pattern, expected in {"*.csv": [1], "**/*.csv": [1, 2], "**": [1, 2, 3], "a[1].csv": [1]}.items():
        assert read(tmp_path / pattern, Numbers("x")) == [expected]
    with pytest.raises(graphc.GraphcError, match="no file matches"):
        read(tmp_path / "*.tsv")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_folders_paths_hold_columns(kind, tmp_path):
    table = pa.table({"country": ["fr", "a/b é", None], "month": ["01", "02", "03"], "x": [1, 2, 3]})
    dataset.write_dataset(table, tmp_path, format=kind, partitioning=["month", "country"], partitioning_flavor="hive")
    columns = {"a": Keys(["country", "month"]), "b": Numbers(["month", "x"])}
    assert read(tmp_path, columns) == read(table, columns)
    assert read(tmp_path / "*" / "country=fr", Categories("country", ["de", "fr"])) == [[1]]


def test_a_column_that_some_files_lack_is_missing_in_those(tmp_path):
    parquet.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    parquet.write_table(pa.table({"x": [2], "y": pa.nulls(1)}), tmp_path / "b.parquet")
    written(tmp_path, b"x\n3\n", "c.csv"), written(tmp_path, b'{"x": 4}', "d.jsonl")
    parquet.write_table(pa.table({"x": [5], "y": [[7, 8]]}), tmp_path / "e.parquet")
    assert read(tmp_path, Numbers("y")) == [[[0, 0]] * 4 + [[7, 8]]]


@pytest.mark.parametrize(
    ("content", "message"), [(b"x,Y\n1,a\n", "Did you mean 'Y'"), (b"x;y\n1;a\n", "delimiter=';'"), (b"1,a", "header")]
)
def test_a_file_that_is_laid_out_otherwise_is_not_taken_for_missing_values(content, message, tmp_path):
    written(tmp_path, CLEAN), written(tmp_path, content, "b.csv")
    with pytest.raises(graphc.FormatError, match=f"b.csv.*{message}"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("log", "message"),
    [("_delta_log/0.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg"), (".hoodie/0.commit", "Hudi")],
)
def test_a_table_with_a_log_is_refused(log, message, tmp_path):
    (tmp_path / log).parent.mkdir(), (tmp_path / "day=1").mkdir()
    written(tmp_path, b"{}", log), written(tmp_path, CLEAN, "day=1/a.csv")
    for source in (tmp_path, tmp_path / "day=1", tmp_path / "*" / "*.csv"):
        with pytest.raises(graphc.FormatError, match=message):
            read(source)
    assert read([tmp_path / "day=1/a.csv"]) == [[1, 2.5], [0, 1]]


def test_a_link_whose_file_is_gone_is_an_error(tmp_path):
    written(tmp_path, CLEAN), (tmp_path / "b.csv").symlink_to(tmp_path / "gone")
    with pytest.raises(FileNotFoundError, match="b.csv"):
        read(tmp_path)


class ExportedOnce:
    def __init__(self, table):
        self.tables = [table]

    def __arrow_c_stream__(self, requested_schema=None):
        return self.tables.pop().__arrow_c_stream__(requested_schema)


def test_a_stream_that_can_be_exported_once_lasts_one_epoch():
    batches = FrameIter(ExportedOnce(pa.table({"x": [1, 2]})), Numbers("x"))
    assert [batch.data[0].tolist() for batch in batches] == [[1, 2]]
    batches.reset()
    with pytest.raises(graphc.GraphcError, match="only once"):
        next(batches)


SORTED = pd.DataFrame({"x": np.arange(100_000), "y": np.repeat([0, 1], 50_000)})
WRITERS = {
    "a.csv": lambda path: SORTED.to_csv(path, index=False, quoting=1),
    "a.jsonl": lambda path: SORTED.to_json(path, orient="records", lines=True),
    "a.parquet": lambda path: SORTED.to_parquet(path, row_group_size=500),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*WRITERS, "a frame"])
@pytest.mark.sampled(2)
def test_a_source_that_is_sorted_by_its_label_is_mixed(name, tmp_path, monkeypatch):
    monkeypatch.setattr("graphc.io._frames.iterator._WINDOW", 25_000)
    if name in WRITERS:
        WRITERS[name](tmp_path / name)
    train = FrameIter(tmp_path / name if name in WRITERS else SORTED, Numbers("x"), "y", 5000, True, seed=0)
    rows = np.array([batch.data[0].asnumpy() for batch in train])
    assert (np.sort(rows, axis=None) == SORTED["x"]).all()
    assert abs((rows >= 50_000).mean(axis=1) - 0.5).max() < 0.25
    train.set_epoch(0)
    assert (next(train).data[0].asnumpy() == rows[0]).all()


def test_one_that_cannot_seek_is_a_warning(tmp_path):
    SORTED[::10].to_csv(tmp_path / "a.csv.gz")
    with pytest.warns(UserWarning, match="sorted by its label"):
        list(FrameIter(tmp_path / "a.csv.gz", Numbers("x"), "y", shuffle=True, shuffle_window=2500))


@pytest.mark.parametrize("bad", [b"x,a\n", b"1,a,a\n", b'1,"a\n'])
def test_an_error_in_a_shuffled_file_has_its_own_row(bad, tmp_path):
    path = written(tmp_path, b"x,y\n" + b"1,a\n" * 5000 + bad + b"1,a\n" * 5000)
    with pytest.raises(graphc.FormatError, match=re.escape("a.csv, row 5001")):
        read(path, shuffle=True, seed=0)


def test_an_iterator_pickles_as_its_source_and_its_arguments():
    batches = FrameIter(pa.table({"x": range(9)}), Numbers("x"), shuffle=True)
    copy = pickle.loads(pickle.dumps(batches))
    assert next(copy).data[0].tolist() == next(batches).data[0].tolist()
