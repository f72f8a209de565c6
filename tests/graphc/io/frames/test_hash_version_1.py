"""Keys are a stored format: those of version 1 never change."""

import datetime
import decimal
import itertools
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from graphc.io import FrameIter, Keys


def key(namespace, text):
    text = unicodedata.normalize("NFC", text).strip("\t\n\v\f\r \xa0")
    if re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)", text):
        text = format(decimal.Decimal(text).normalize(decimal.Context(prec=999)) or decimal.Decimal(0), "f")
    if text in ("True", "TRUE", "False", "FALSE"):
        text = text.lower()
    h = 0xCBF29CE484222325
    for byte in namespace.encode() + b"\xff" + text.encode():
        h = (h ^ byte) * 0x100000001B3 % 2**64
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        h = (h ^ (h >> 33)) * factor % 2**64
    h = (h ^ (h >> 33)) or 1
    return h - 2**64 if h >= 2**63 else h


def keys(source, **options):
    source = pa.table({"site": source}) if isinstance(source, list | pa.Array) else source
    return [k for batch in FrameIter(source, Keys("site", version=1, **options)) for k in batch.data[0].tolist()]


def test_the_keys_of_version_1():
    expected = [2744127172000961428, 7967942783948613824, -4668044818530071644]
    assert keys(["example.org", "007", None]) == expected == [key("site", text) for text in ("example.org", "7", "")]


def test_compiled_keys_are_those_of_plain_python():
    texts = ["".join(chars) for n in range(5) for chars in itertools.product("07.-+ e\xa0à", repeat=n)]
    texts += ["true", "True", " TRUE", "tRUE", "False", "FALSE", "\0true", "0" + "9" * 40 + ".50", "１", "1/2", "東京"]
    assert keys(texts) == [key("site", text) for text in texts]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pa.array([7, None, -3], pa.int8()), ["7", "", "-3"]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array([7.0, -0.0, np.nan, None, 1e15, 1e-7, 0.1]), ["7", "0", "", "", str(10**15), ".0000001", "0.1"]),
        (pa.array([0.1, 7], pa.float32()), ["0.1", "7"]),
        (pa.array([decimal.Decimal("7.00"), decimal.Decimal("1e-9"), None]), ["7", "0.000000001", ""]),
        (pa.array([True, False, None]), ["true", "false", ""]),
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", "", "a"]),
        (pa.array(["a", None], pa.string_view()), ["a", ""]),
        (pa.array([*"abcdefghi", None, "j"], pa.large_string())[8:], ["i", "", "j"]),
        (pa.array(["x", "Ko\u0308ln", None, "\u1100\u1161"])[1:], ["K\xf6ln", "", "\uac00"]),
        (pa.array([b"a"]), ["a"]),
        (pa.nulls(2), ["", ""]),
        (pa.array([datetime.date(2024, 1, 31)]), ["2024-01-31"]),
        (
            pa.array([0, 1500, 10_000], pa.timestamp("ms")),
            ["1970-01-01", "1970-01-01 00:00:01.5", "1970-01-01 00:00:10"],
        ),
        (pd.DataFrame({"site": [7, "x", 2**70, None, 7.0]}), ["7", "x", str(2**70), "", "7"]),
    ],
)
def test_a_value_has_one_key_whatever_carries_it(cells, texts):
    assert keys(cells) == [key("site", text) for text in texts]


@pytest.mark.parametrize("cells", [["007", "", "8"], ["1.50", "NA", "2"], ["TRUE", "false"], ["a", "null", " b"]])
def test_a_file_and_the_frame_that_pandas_reads_from_it_agree(cells, tmp_path):
    (path := tmp_path / "a.csv").write_text("site,other\n" + "".join(f"{cell},1\n" for cell in cells))
    assert keys(path) == keys(pd.read_csv(path))


def test_ids_that_a_float_may_have_rounded_give_a_warning():
    with pytest.warns(UserWarning, match="may have been rounded"):
        assert keys([2.0**70]) == [key("site", str(2**70))]


def test_buckets_leave_0_for_padding_and_a_namespace_replaces_the_name():
    texts = list(map(str, range(50)))
    assert keys(texts, buckets=7, namespace="é") == [1 + key("é", text) % 2**64 % 6 for text in texts]


@pytest.mark.parametrize("cells", [["a|b| c", None, "|7|"], [["a", "b", "c"], None, [None, "7"]]])
def test_lists_are_padded_and_cut(cells):
    a, b, c, seven = (key("site", text) for text in "abc7")
    assert keys(cells, split="|") == [[a, b, c], [0, 0, 0], [seven, 0, 0]]
    assert keys(cells, split="|", max_length=2, keep="first") == [[a, b], [0, 0], [seven, 0]]
    assert keys(cells, split="|", max_length=2, keep="last") == [[b, c], [0, 0], [seven, 0]]
    with pytest.raises(ValueError, match="row 1, column 'site': the list has 3 items"):
        keys(cells, split="|", max_length=2)
