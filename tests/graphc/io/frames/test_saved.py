import dataclasses
import json

import numpy as np
import pandas as pd
import pytest

import graphc
from graphc import sym
from graphc.io import Categories, FrameIter, Keys, Numbers
from graphc.io._frames.saved import SavedColumns
from tests.support import child

VERSION_1 = {
    "version": 1,
    "hash_version": 1,
    "inputs": [
        {"name": "a", "kind": "Keys", "arguments": {"columns": "x", "buckets": 9, "split": "|", "max_length": 2}},
        {"name": "b", "kind": "Numbers", "arguments": {"columns": ["y"], "missing": 3.0, "dtype": "float32"}},
        {"name": "c", "kind": "Categories", "arguments": {"column": "y", "values": {"": 5, "1": 6}}},
    ],
    "text": {
        "delimiter": ";",
        "column_names": ["x", "y"],
        "skip_rows": 1,
        "encoding": "utf-8",
        "missing_values": ["?"],
    },
}


def test_version_1_is_read_and_a_later_one_refused(tmp_path):
    (tmp_path / "a.csv").write_text("Title\n;?\n;1\n")
    for saved in (VERSION_1, json.loads(json.dumps(SavedColumns.from_json(VERSION_1).to_json()))):
        read = SavedColumns.from_json(saved)
        batch = next(FrameIter(tmp_path / "a.csv", read.columns, **dataclasses.asdict(read.options)))
        assert [array.tolist() for array in batch.data] == [[[0, 0], [0, 0]], [[3], [1]], [5, 6]]
        assert read.columns["a"].version == 1
    with pytest.raises(ValueError, match="hash version 3"):
        SavedColumns.from_json(VERSION_1 | {"hash_version": 3})


@pytest.mark.parametrize(
    "damage",
    [
        {"text": VERSION_1["text"] | {"encoding": "a\0"}},
        {"text": VERSION_1["text"] | {"missing_values": ["\ud800"]}},
        {"inputs": [{"name": "a", "kind": "Keys", "arguments": {"columns": "x", "max_length": 2**63}}]},
        {"inputs": [{"name": "a", "kind": "Keys", "arguments": {"columns": "x"}, "held": {"x": ["colours"]}}]},
    ],
)
def test_a_damaged_description_is_refused_when_it_is_loaded(damage):
    with pytest.raises(graphc.FormatError, match="damaged"):
        SavedColumns.from_json(VERSION_1 | damage)


@pytest.mark.slow
def test_a_new_process_predicts_from_a_raw_file_and_a_frame(tmp_path):
    frame = pd.DataFrame({"site": np.arange(50) % 4, "weight": 1.0, "click": ["no", "yes"] * 25})
    frame.to_csv(tmp_path / "train.csv", sep=";", index=False)
    frame[["site"]].to_parquet(tmp_path / "today.parquet")
    columns = {"ids": Keys("site", buckets=1000), "importance": Numbers("weight")}
    train = FrameIter(tmp_path / "train.csv", columns, Categories("click", ["no", "yes"]), 16, True, delimiter=";")
    score = sym.Variable("table", shape=(1000, 1), stype="row_sparse")[sym.Variable("ids")]
    model = graphc.mod.Module(sym.LogisticRegressionOutput(score, weight=sym.Variable("importance")), list(columns))
    model.fit(train, optimizer_params={"learning_rate": 1}, num_epoch=2, progress=False)
    model.save_checkpoint(tmp_path / "model", 2)
    expected = model.predict(frame).asnumpy()
    assert (expected[:, 0] > 0.5).tolist() == [False, True] * 25
    script = """
import graphc, numpy
model = graphc.mod.Module.load("model", 2)
assert model.columns["ids"].buckets == 1000
numpy.save("scores", [model.predict(path).asnumpy() for path in ("today.parquet", "train.csv")])
"""
    child.run(script, cwd=tmp_path)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), [expected, expected])
