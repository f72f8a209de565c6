import bz2
import gzip
import lzma
import os
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from graphc import GraphcError
from graphc.io import LibSVMIter, PrefetchingIter, _text, load_libsvm
from tests.support import child
from tests.support.fuzzing import FUZZ, mutations

PLAIN = b"1 1:0.5 3:-2\n-1\n1 0:100 2:0.25\n"
FEATURES, LABELS = [[0, 0.5, 0, -2], [0, 0, 0, 0], [100, 0, 0.25, 0]], [1, -1, 1]
SPELLINGS = {
    "plain": PLAIN,
    "signs and exponents": b"+1 1:5e-1 3:-2.\n-1.0\n1e0 0:+1E+2 02:.25\n",
    "query ids": b"1 qid:7 1:0.5 3:-2\n-1 qid:7\n1 qid:8 0:100 2:0.25\n",
    "signed query ids": b"1 qid:-3 1:0.5 3:-2\n-1 qid:+7\n1 qid:99999999999999999999 0:100 2:0.25\n",
    "weights": b"1:0.5 1:0.5 3:-2\n-1:2\n1:1e-70 0:100 2:0.25\n",
    "libffm": b"1 0:3:-2 1:1:0.5\n-1\n1 0:0:60 1:2:0.25 7:0:40.000000000000000000001\n",
    "comments and blank lines": b"# caf\xe9 9:9\n\n1 1:0.5 3:-2 # 9:9\n \t\n-1#\n1 0:100 2:0.25#x\n\n",
    "tabs and spaces": b" 1\t1:0.5  3:-2 \n-1 \n\t1 0:100\t2:0.25\t\n",
    "unsorted and repeated": b"1 3:-2 1:0.5\n-1\n1 0:60 2:0.25 0:40\n",
    "crlf": PLAIN.replace(b"\n", b"\r\n"),
    "cr": PLAIN.replace(b"\n", b"\r"),
    "bom": b"\xef\xbb\xbf" + PLAIN,
    "utf-16": PLAIN.decode().encode("utf-16"),
    "no final newline": PLAIN[:-1],
    "gzip": gzip.compress(PLAIN[:9]) + gzip.compress(PLAIN[9:]),
    "bz2": bz2.compress(PLAIN),
    "xz": lzma.compress(PLAIN),
    "bz2 streams": bz2.compress(PLAIN[:9]) + bz2.compress(b"") + bz2.compress(PLAIN[9:]),
    "xz streams and padding": lzma.compress(PLAIN[:9]) + bytes(1 << 17) + lzma.compress(PLAIN[9:]) + bytes(4),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    path = tmp_path_factory.mktemp("libsvm") / "rows.txt"

    def write(content):
        path.write_bytes(content)
        return path

    return write


@pytest.mark.parametrize("piece_bytes", [1, 7, 1 << 20])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(written, monkeypatch, spelling, piece_bytes):
    monkeypatch.setattr(_text, "PIECE_BYTES", piece_bytes)
    features, labels = load_libsvm(written(SPELLINGS[spelling]))
    features.check_format()
    assert (features.stype, features.dtype) == ("csr", np.float32)
    assert features.asnumpy().tolist() == FEATURES and labels.asnumpy().tolist() == LABELS


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
@pytest.mark.parametrize(
    ("line", "token", "reason"),
    [
        ("1 2:x", "2:x", "not column:value"),
        ("1 2:", "2:", "not column:value"),
        ("1 2:1e", "2:1e", "not column:value"),
        ("1 2:1.2.3", "2:1.2.3", "not column:value"),
        ("1 2", "2", "not column:value"),
        ("1 -2:1", "-2:1", "not column:value"),
        ("1 qid: 1:1", "qid:", "not column:value"),
        ("1 18446744073709551617:1", "18446744073709551617:1", "18 digits"),
        ("1 5:1", "5:1", "at least 6"),
        ("1 2:nan", "2:nan", "not a finite"),
        ("1 2:1e39", "1e39", "too large for float32"),
        ("1e99999999999999999999", "1e99999999999999999999", "too large"),
        ("1 2:0,5", "2:0,5", "point in its decimals"),
        ("1,2 2:1", "1,2", "multilabel=True"),
        (" 2:1 3:1", "2:1", "multilabel=True"),
        ("1 0:2:1", "0:2:1", "like its first"),
        ("-1:x 2:1", "-1:x", "not a number"),
        ("-1:1e39 2:1", "1e39", "too large"),
        ("2:1 3:1", "2:1", "start with its label"),
        ("yes 2:1", "yes", "not a number"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_token(written, monkeypatch, line, token, reason, piece_bytes):
    monkeypatch.setattr(_text, "PIECE_BYTES", piece_bytes)
    with pytest.raises(GraphcError) as caught:
        load_libsvm(written(f"1 1:1\r\n\n# note\r{line}\n1 1:1\n".encode()), 5)
    assert f"rows.txt, line 4: {token!r}" in str(caught.value) and reason in str(caught.value)


def listed(arrays):
    return [array.asnumpy().tolist() for array in arrays]


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
@pytest.mark.parametrize(("header", "columns", "classes"), [(b"", 3, 5), (b"# split 0\r4 4 6\n", 4, 6)])
def test_several_labels_or_none_are_a_csr_row(written, monkeypatch, piece_bytes, header, columns, classes):
    monkeypatch.setattr(_text, "PIECE_BYTES", piece_bytes)
    path = written(header + b"1,4 2:0.5\n 0:2\n1:3 2:1\n3,0,3\n")
    features, labels = np.zeros((4, columns)), np.zeros((4, classes))
    features[[0, 1, 2, 2], [2, 0, 1, 2]] = 0.5, 2, 3, 1
    labels[[0, 0, 3, 3], [1, 4, 0, 3]] = 1
    loaded = load_libsvm(path, multilabel=True)
    loaded[1].check_format()
    assert loaded[1].stype == "csr" and listed(loaded) == [features.tolist(), labels.tolist()]
    stream = LibSVMIter(path, columns, 3, multilabel=True, label_shape=None if header else (classes,))
    assert (stream.provide_label[0].shape, stream.provide_label[0].stype) == ((3, classes), "csr")
    expected = [[features[rows].tolist(), labels[rows].tolist()] for rows in ([0, 1, 2], [3, 0, 1])]
    assert [listed(batch.data + batch.label) for batch in stream] == expected


def test_weights_and_query_ids_are_there_on_request(written):
    path = written(b"1:0.5 qid:-3 1:1\n0 qid:9007199254740993 0:2\n")
    features, labels, weights, ids = [[0, 1], [2, 0]], [1, 0], [0.5, 1], [-3, 2**53 + 1]
    assert listed(load_libsvm(path, weights=True, query_id=True)) == [features, labels, weights, ids]
    stream = LibSVMIter(path, 2, 2, label_shape=(1,), weight_name="w", query_id_name="q")
    assert [(d.name, d.dtype) for d in stream.provide_data[1:]] == [("w", np.float32), ("q", np.int64)]
    assert [listed(batch.data + batch.label) for batch in stream] == [[features, weights, ids, labels]]


@pytest.mark.parametrize(
    ("line", "stored"),
    [(b"1:0.5 3:1", {3: 1}), (b"1 3 5", {3: 1, 5: 1}), (b"1 0:7:0.5 1:9:1", {7: 0.5, 9: 1})],
)
def test_the_dialects_of_other_libraries_are_read(written, line, stored):
    expected = [[[stored.get(k, 0) for k in range(max(stored) + 1)]], [1]]
    assert listed(load_libsvm(written(line))) == expected
    batch = next(LibSVMIter(written(line), max(stored) + 1, 1))
    assert listed(batch.data + batch.label) == expected


def test_the_densest_text_fits_the_scanners_table(written):
    assert listed(load_libsvm(written(b"9e9\n" * 999))[1:]) == [[float(np.float32(9e9))] * 999]
    assert load_libsvm(written(b"1\n" * 999), weights=True)[2].shape == (999,)
    assert listed(load_libsvm(written(b"0," * 999 + b"1 0:7"), multilabel=True)) == [[[7]], [[1, 1]]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"2 9 5\n1 2:1\n0 3:1\n", {}, "header 'rows features labels', pass multilabel=True"),
        (b"2 5 9\n1 2:1\n0 3:1\n", {}, "header 'rows features labels', pass multilabel=True"),
        (b"2:1 3:1\n1 2:1\n", {}, "line 2: .* multilabel=True.* weights=True"),
        (b"3 5 9\n1 2:1\n", {"multilabel": True}, "has 1 rows, and its header.* says 3"),
        (b"1 5 2\n1,2 2:1\n", {"multilabel": True}, "line 2: '2' is outside the 2 labels"),
        (b"1, 2 2:1\n", {"multilabel": True}, "'1,' is not a list of labels"),
        (b"-1 2:1\n", {"multilabel": True}, "'-1' is not a list of labels"),
        (b"1 qid:1\n1 2:1\n", {"query_id": True}, "line 2: '2:1' stands where the query id should"),
        (b"1 0:7:1\n", {"num_features": 7}, "at least 8"),
        (b"1 0:7:1 8:1\n", {}, "'8:1' is not field:column:value"),
        (b"1 3\n1 4:1\n", {}, "'4:1' is not a column with no value"),
        (b"1 0 0 1\n", {}, "table of numbers"),
        (b"1 0.5 2.5\n", {}, "table with spaces"),
        (b"label,age\n1,30\n", {}, "CSV table with commas"),
        (b"1,0.5,2020-01-02 10:30:00\n", {}, "CSV table with commas"),
        (b"1,0,3\n", {}, "CSV file"),
        (b"1;0,5;3\n", {}, "CSV table with semicolons"),
        (b"1\t0.5\t3\n", {}, "CSV table with tabs"),
        (b"1 | price:.23 sqft:.25\n", {}, "Vowpal Wabbit"),
        (b"1 2 'tag|user 3:1\n", {}, "Vowpal Wabbit"),
        (b"1", {"multilabel": True, "binary_labels": True}, "leave binary_labels out"),
        (b"1", {"multilabel": True, "weights": True}, "no weights"),
        (b"1", {"num_labels": 3}, "needs multilabel=True"),
    ],
)
def test_an_ambiguous_or_foreign_file_is_refused_with_its_cause(written, content, options, message):
    with pytest.raises(GraphcError, match=message):
        load_libsvm(written(content), **options)


def test_a_stream_of_label_sets_needs_their_number(written):
    with pytest.raises(GraphcError, match="needs label_shape"):
        LibSVMIter(written(b"1,2 0:1"), 1, 1, multilabel=True)
    with pytest.raises(GraphcError, match="need multilabel=True"):
        LibSVMIter(written(b"1,2 0:1"), 1, 1, label_shape=(3,))


def test_binary_labels_are_0_and_1_and_other_classes_are_refused(written):
    assert load_libsvm(written(b"-1\n0\n+1\n"), binary_labels=True)[1].asnumpy().tolist() == [0, 0, 1]
    with pytest.raises(GraphcError, match="line 2: '2' is not a binary label"):
        load_libsvm(written(b"1\n2\n"), binary_labels=True)


@pytest.mark.parametrize("spelling", ["gzip", "bz2", "xz"])
def test_a_truncated_archive_is_refused(written, spelling):
    with pytest.raises(GraphcError, match="rows.txt is damaged or cut short"):
        load_libsvm(written(SPELLINGS[spelling][:-5]))


def test_unreadable_files_are_named(written, monkeypatch, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        LibSVMIter(tmp_path / "absent", (3,), 2)
    with pytest.raises(GraphcError, match="zip archive"):
        load_libsvm(written(b"PK\x03\x04..."))
    with pytest.raises(GraphcError, match="repeats column 1"):
        load_libsvm(written(b"1 1:3e38 1:3e38"))
    monkeypatch.setattr(_text, "LONGEST_LINE", 1 << 20)
    with pytest.raises(GraphcError, match="line 2: the line is longer than 1 MiB"):
        load_libsvm(written(gzip.compress(b"1\n" + b" " * (3 << 20))))


def test_an_empty_file_has_no_rows_and_warns(written):
    with pytest.warns(UserWarning, match="rows.txt is empty"):
        assert [array.shape for array in load_libsvm(written(b""), 3)] == [(0, 3), (0,)]
    with pytest.warns(UserWarning, match="rows.txt is empty"):
        assert list(LibSVMIter(written(b"# nothing\n"), (3,), 2)) == []


def test_a_folder_is_its_visible_files_in_order(tmp_path):
    for name, text in {"part-1": "2 1:1", "part-0": "1 0:1", "_SUCCESS": "x", ".part-0.crc": "x"}.items():
        (tmp_path / name).write_text(text)
    features, labels = load_libsvm(tmp_path)
    assert features.asnumpy().tolist() == [[1, 0], [0, 1]] and labels.asnumpy().tolist() == [1, 2]


def nearest_float32(token):
    guess = np.float32(float(token))
    candidates = [guess, np.nextafter(guess, np.float32(np.inf)), np.nextafter(guess, np.float32(-np.inf))]
    return min(candidates, key=lambda c: (abs(Fraction(float(c)) - Fraction(token)), c.view(np.int32) & 1))


@pytest.mark.generated
def test_numbers_are_rounded_correctly(written):
    rng = np.random.default_rng(0)
    singles = (rng.uniform(1, 10, 300) * 10.0 ** rng.integers(-45, 37, 300)).astype(np.float32)
    ties = (singles.astype(float) + np.nextafter(singles, np.float32(np.inf))) / 2
    tokens = [f"{x:.{digits}e}" for x in [*ties, *-singles] for digits in (3, 8, 15, 16, 18, 30, 120)]
    tokens += [f"{x:.25f}" for x in ties] + ["16777217", "16777217.000000000000000001", "9007199254740993", "1e-400"]
    path = written("".join(f"{token} 0:{token}\n" for token in tokens).encode())
    for dtype, nearest in (("float32", nearest_float32), ("float64", float)):
        features, labels = load_libsvm(path, dtype=dtype)
        assert features.data.asnumpy().tolist() == labels.asnumpy().tolist() == [nearest(token) for token in tokens]


@pytest.mark.parametrize("name", ["adult/a9a.t", "heart/heart_scale", "mushroom/agaricus.txt.test"])
def test_public_files_read_as_in_scikit_learn(name):
    path = Path(__file__).parents[4] / "shared/data" / name
    if not path.exists():
        pytest.skip("the public data sets are not beside the checkout")
    expected, expected_labels = load_svmlight_file(os.fspath(path), zero_based=True, dtype=np.float32)
    features, labels = load_libsvm(path)
    assert (features.asscipy() != expected).nnz == 0 and (labels.asnumpy() == expected_labels).all()


@pytest.fixture
def numbered(tmp_path, monkeypatch):
    """A file of 23 rows whose labels are their numbers, read in pieces of a few rows."""
    monkeypatch.setattr(_text, "PIECE_BYTES", 150)
    matrix = scipy.sparse.random(23, 9, 0.3, "csr", np.float32, 0)
    dump_svmlight_file(matrix, np.arange(23), str(tmp_path / "rows"))
    return tmp_path / "rows", matrix.toarray()


def row_numbers(iterator, matrix):
    numbers = []
    for batch in iterator:
        batch.data[0].check_format()
        numbers.append(batch.label[0].asnumpy().astype(int).tolist())
        assert (batch.data[0].asnumpy() == matrix[numbers[-1]]).all()
    return numbers


@pytest.mark.parametrize("size", [1, 2, 10, 23, 50])
def test_each_epoch_has_every_row_and_then_padding(numbered, size):
    iterator = LibSVMIter(numbered[0], (9,), size)
    expected = (np.arange(23 + -23 % size) % 23).reshape(-1, size).tolist()
    for _ in range(2):
        assert row_numbers(iterator, numbered[1]) == expected
        assert iterator.getpad() == -23 % size
        iterator.reset()


def test_the_last_batch_can_stay_short(numbered):
    assert row_numbers(LibSVMIter(numbered[0], 9, 10, round_batch=False), numbered[1])[-1] == [20, 21, 22]


def test_parts_have_equally_many_batches_and_each_row_once(numbered):
    parts = [row_numbers(LibSVMIter(numbered[0], (9,), 3, num_parts=3, part_index=k), numbered[1]) for k in range(3)]
    assert [row for batches in zip(*parts, strict=True) for batch in batches for row in batch] == list(range(23))
    assert parts[2][-1] == []


def test_streaming_holds_a_small_part_of_the_file(written, monkeypatch):
    monkeypatch.setattr(_text, "PIECE_BYTES", 1 << 13)
    monkeypatch.setenv("GRAPHC_NUM_THREADS", "2")
    iterator = LibSVMIter(written(b"1 1:0.25 2:0.5 3:0.125\n" * 400_000), (4,), 1000)
    next(iterator)
    tracemalloc.start()
    rows = sum(batch.data[0].shape[0] for batch in iterator)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 399_000 and peak < 1_000_000


@pytest.mark.parametrize("threads", ["1", "4"])
@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (b"1 1:x\n" + b"1 y\n" * 50, "line 601: '1:x'"),
        (b"1\n" * 20 + b"1 2 3\n", "line 621: '2'"),
        (b"1\n" * 20 + b"1:1 2:1\n", "line 621: '1:1'"),
        (b" " * 5000, "line 601: the line is longer"),
    ],
    ids=["value", "spelling", "weight", "length"],
)
def test_an_error_comes_after_the_rows_before_it_on_any_threads(written, monkeypatch, threads, ending, message):
    monkeypatch.setenv("GRAPHC_NUM_THREADS", threads)
    monkeypatch.setattr(_text, "PIECE_BYTES", 1)
    monkeypatch.setattr(_text, "LONGEST_LINE", 1000)
    rows = b"".join(b"%d\n" % k if k < 590 else b"%d 1:1\n" % k for k in range(600))
    labels = []
    with pytest.raises(GraphcError, match=message):
        labels.extend(batch.label[0].asnumpy().item() for batch in LibSVMIter(written(rows + ending), 4, 1))
    assert labels[:590] == list(range(590))


def test_columns_and_fractions_of_every_length_are_read_exactly(written):
    digits = ["918273645509182736"[:n] for n in range(1, 19)]
    text = "".join(f"1 {d}:7 {int(d) + 1}:0.{d}\n" for d in digits)
    features = load_libsvm(written(text.encode()), dtype="float64")[0]
    assert features.indices.asnumpy().tolist() == [int(d) + k for d in digits for k in (0, 1)]
    assert features.data.asnumpy().tolist() == [value for d in digits for value in (7, float(f"0.{d}"))]


def by_definition(content):
    """The rows of a file that was accepted, read the slow way."""
    lines = [line.removeprefix(b"\xef\xbb\xbf").partition(b"#")[0].split() for line in content.splitlines()]
    labels, sums = [], {}
    for row, (label, *fields) in enumerate(filter(None, lines)):
        labels.append(float(label.partition(b":")[0]))
        for parts in (field.split(b":") for field in fields if not field.startswith(b"qid")):
            column, value = parts[-2:] if len(parts) > 1 else (parts[0], 1)
            sums[row, int(column)] = sums.get((row, int(column)), 0) + float(value)
    return labels, sums


WORDS = [*(bytes([c]) for c in b"0179 \t\r\n:.-+eE#"), b" 1:", b"\n1 ", b"qid:", b"\xef\xbb\xbf", b"9" * 19, b"\0"]


@pytest.mark.generated
@pytest.mark.filterwarnings("ignore:.*has no rows")
@FUZZ
@given(st.lists(st.sampled_from(WORDS)).map(b"".join) | mutations(list(SPELLINGS.values())))
@pytest.mark.slow
def test_any_bytes_give_the_right_rows_or_an_error(written, content):
    try:
        features, labels = load_libsvm(written(content), dtype="float64")
    except GraphcError as error:
        assert "rows.txt" in str(error)
        return
    features.check_format()
    if not content.startswith((b"\x1f\x8b", b"BZh", b"\xfd7z", b"\xff\xfe", b"\xfe\xff")):
        entries = features.asscipy().tocoo()
        found = dict(zip(zip(entries.row.tolist(), entries.col.tolist(), strict=True), entries.data, strict=True))
        expected_labels, expected = by_definition(content)
        assert labels.asnumpy().tolist() == expected_labels and found == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, gzip.compress])
@pytest.mark.parametrize("damage", [lambda data: b"\xff" + data[1:], lambda data: data[:12] + b"\xff\xff" + data[14:]])
def test_a_damaged_second_stream_is_an_error(tmp_path, compress, damage):
    (tmp_path / "rows").write_bytes(compress(PLAIN) + damage(compress(PLAIN)))
    with pytest.raises(GraphcError, match="damaged"):
        load_libsvm(tmp_path / "rows")


def iterate_in_a_child_and_then_in_its_parent():
    os.environ["GRAPHC_NUM_THREADS"], _text.PIECE_BYTES = "3", 1 << 15
    with open("rows", "w") as file:
        file.writelines(f"{k} 1:1\n" for k in range(400_000))
    plain, ahead = (LibSVMIter("rows", 2, 10_000) for _ in range(2))
    ahead = PrefetchingIter(ahead)
    next(plain), next(ahead)
    if (pid := os.fork()) == 0:
        ahead.reset()
        os._exit((len(list(plain)), len(list(ahead))) != (39, 40))
    assert os.waitpid(pid, 0)[1] == 0
    for batches in (plain, ahead):
        assert np.concatenate([b.label[0].asnumpy() for b in batches]).tolist() == list(range(10_000, 400_000))


@pytest.mark.slow
def test_a_forked_child_and_its_parent_each_read_every_row(tmp_path):
    child.run(iterate_in_a_child_and_then_in_its_parent, cwd=tmp_path)
