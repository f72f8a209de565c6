"""Version 2 of the hash. Keys are a stored format: these values never change."""

import datetime
import decimal
import itertools
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import graphc
from graphc.io import FrameIter, Keys
from graphc.io._frames import hashing, kinds, spelling
from tests.support import child


def key(text, namespace="site"):
    """The key of a text that is spelt as the manual says."""
    h = 0xCBF29CE484222325
    for byte in namespace.encode() + b"\xff" + (text if isinstance(text, bytes) else text.encode()):
        h = (h ^ byte) * 0x100000001B3 % 2**64
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        h = (h ^ (h >> 33)) * factor % 2**64
    h = (h ^ (h >> 33)) or 1
    return h - 2**64 if h >= 2**63 else h


def keys(values, **options):
    return Keys("site", **options).encode(values).tolist()


def test_the_keys_of_version_2():
    expected = [2744127172000961428, 7967942783948613824, -4668044818530071644]
    assert keys(["example.org", "7.0", None]) == expected == [key(text) for text in ("example.org", "7", "")]


def test_text_keeps_its_spelling():
    texts = ["1.1", "1.10", "00123", "123", "+123", "123.00", "007.0", "-0", "1e5", "1E5", "tRUE", ".5", "0.5"]
    assert keys(texts) == list(map(key, texts))


@pytest.mark.parametrize(
    ("text", "spellings"),
    [
        ("7", [" 7", "7.0\xa0"]),
        ("true", ["True", "TRUE"]),
        ("", ["NA", " null ", "nan", "-1.#IND", " "]),
        ("0.00001", ["1e-05", "1.0E-5"]),
        ("K\xf6ln", ["Ko\u0308ln"]),
        ("2024-01-31", ["2024-01-31 00:00:00", "2024-01-31T00:00:00.000000"]),
        ("2024-01-31 09:30:00.5", ["2024-01-31T09:30:00.500"]),
        ("2024-01-30 23:30:00Z", ["2024-01-31 00:30:00+01:00", "2024-01-30T23:30Z", "2024-01-30T18:30:00.000-0500"]),
        ("09:30:00", ["09:30:00.000000000"]),
        ("-1 days 23:00:00", ["-1 days +23:00:00.000"]),
        ("2 days", ["2 days 00:00:00"]),
    ],
)
def test_what_programs_write_in_several_ways_has_one_key(text, spellings):
    assert keys([text, *spellings]) == [key(text)] * (1 + len(spellings))


@pytest.mark.parametrize("known", [0, kinds.NUMBER])
def test_the_compiled_code_agrees_with_python_on_every_text_and_its_kind(known):
    texts = ["".join(chars) for n in range(6) for chars in itertools.product("07.-+e", repeat=n)]
    texts += ["".join(chars) for n in range(5) for chars in itertools.product("7 :b'\xa0àd", repeat=n)]
    texts += ["True", "\0true", "0" + "9" * 40 + ".50", "１", "1/2", "東京", "1e1234", "1e+123", "2024-13-45", "inf"]
    texts += ["1 days", "10:20:30", "10:20:30.10", "10:20:30:40", "2024-01-31 10", "9999-12-31 23:00:00-05:00", "NA"]
    by_kind = {}
    for text in texts:
        spelt, kind = spelling.canonical(text, known)
        by_kind.setdefault(0 if spelt == "NA" else kind, []).append((text, key("" if spelt == "NA" else spelt)))
    for kind, pairs in by_kind.items():
        out = np.empty(len(pairs), np.int64)
        assert hashing.write_keys(pa.array([text for text, _ in pairs]), "site", out, ("NA",), known) == kind
        assert out.tolist() == [its for _, its in pairs]


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pa.array([7, None, -3], pa.int8()), ["7", "", "-3"]),
        (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)]),
        (pa.array([7.0, -0.0, np.nan, None, 1e15, 1e-7, 0.1]), ["7", "0", "", "", str(10**15), "0.0000001", "0.1"]),
        (pa.array([0.1, 7], pa.float32()), ["0.1", "7"]),
        (pa.array([decimal.Decimal("7.00"), decimal.Decimal("1.10"), None]), ["7", "1.1", ""]),
        (pa.array([True, False, None]), ["true", "false", ""]),
        (pa.array(["a", None, "a"]).dictionary_encode(), ["a", "", "a"]),
        (pa.array([*"abcdefghi", None, "j"], pa.large_string())[8:], ["i", "", "j"]),
        (pa.array([b"a", b"b\xff'"]), ["a", b"b\xff'"]),
        (pa.nulls(2), ["", ""]),
        (pa.array([0, 1500], pa.timestamp("ms")), ["1970-01-01", "1970-01-01 00:00:01.5"]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), ["1970-01-01 00:00:00Z"]),
        (pa.array([1500], pa.timestamp("ms", "-03:30")), ["1970-01-01 00:00:01.5Z"]),
        (pa.array([86_400, -1, None], pa.duration("s")), ["1 days", "-1 days 23:59:59", ""]),
        (pa.array([86_400 * 10**9 + 1], pa.duration("ns")), ["1 days 00:00:00.000000001"]),
        (pd.Series(pd.PeriodIndex(["2024-01", None], freq="M")), ["2024-01", ""]),
        ([uuid.UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        ([7, "x", 2**70, None, 7.0, pd.NA], ["7", "x", str(2**70), "", "7", ""]),
        ([datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 9)], ["2024-01-31", "2024-01-31 09:00:00"]),
        ([pd.Timestamp(1)], ["1970-01-01 00:00:00.000000001"]),
    ],
)
def test_a_value_has_one_key_whatever_carries_it(cells, texts):
    assert keys(cells) == list(map(key, texts))


TIMES = pd.date_range("2024-03-30", periods=30, freq="h")


@pytest.mark.parametrize(
    "values",
    [
        TIMES,
        TIMES.tz_localize("UTC").tz_convert("Europe/Paris"),
        TIMES - TIMES[2],
        pd.to_timedelta([1, -2], "D"),
        TIMES.to_period("h"),
        TIMES.to_period("Q"),
        [1e-05, 0.5, None, 7],
        ["NA", "a", None],
    ],
    ids=range(8),
)
def test_a_frame_and_its_own_csv_have_the_same_keys(values, tmp_path):
    (frame := pd.DataFrame({"site": values})).to_csv(tmp_path / "a.csv")
    assert next(FrameIter(tmp_path / "a.csv", Keys("site"))).data[0].tolist() == keys(frame)


@pytest.mark.slow
def test_periods_in_parquet_are_no_integers_in_a_process_that_has_met_none(tmp_path):
    pd.DataFrame({"site": pd.PeriodIndex(["2024-01"], freq="M")}).to_parquet(tmp_path / "a.parquet")
    script = "from graphc.io import *; assert next(FrameIter('a.parquet', Keys('site'))).data[0].item() == "
    child.run(script + str(key("2024-01")), cwd=tmp_path)


def test_ids_that_a_float_may_have_rounded_are_refused():
    with pytest.raises(graphc.FormatError, match="row 2, column 'site': it holds ids as float64"):
        keys([1, 2.0**70])


def test_buckets_leave_0_for_padding_and_a_namespace_replaces_the_name():
    texts = list(map(str, range(50)))
    assert keys(texts, buckets=7, namespace="é") == [1 + key(text, "é") % 2**64 % 6 for text in texts]
