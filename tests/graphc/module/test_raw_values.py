"""A model with columns takes raw values in any form, and gives them the keys of its training or an error."""

import contextlib
import datetime
import decimal
import json
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import graphc
from graphc import sym
from graphc.io import Categories, FrameIter, Keys, NDArrayIter, Numbers
from graphc.io._frames.requests import RequestEncoder


def fitted(source, description=None, batch_size=4, **options):
    """A model whose prediction is the sum of a random number for each key that training met."""
    description = description or Keys("item")
    train = FrameIter(source, {"item": description}, "y", batch_size, **options)
    rows = sym.KeyedTable("table", 1, init=graphc.init.Normal(1))[sym.Variable("item")]
    net = sym.LinearRegressionOutput(rows.sum(axis=1) if len(train.provide_data[0].shape) > 1 else rows, name="y")
    model = graphc.mod.Module(net, ["item"])
    model.fit(train, optimizer_params={"learning_rate": 0}, num_epoch=1, progress=False)
    return model


def trained_on(values, **options):
    return fitted({"item": values, "y": [0] * len(values)}, **options)


def scores(model, data):
    return model.predict(data).asnumpy()[:, 0].tolist()


def reloaded(model, folder):
    model.save_checkpoint(folder / "model", 0)
    return graphc.mod.Module.load(folder / "model", 0)


def test_raw_values_come_in_any_form_that_has_names():
    model = trained_on([5, 6])
    first, second = expected = model.get_params()[0]["table"][Keys("item").encode([5, 6])].asnumpy()[:, 0].tolist()
    for data in (
        pd.DataFrame({"item": [5, 6]}),
        {"item": [5, 6]},
        {"item": ("5", "6"), "other": [0, 0]},
        {"item": np.array(["5", "6"])},
        {"item": pd.Series([5, 6])},
        pd.Series([5, 6], name="item"),
        pd.Series([5, 6]),
        pl.Series("item", [5, 6]),
        [{"item": 5}, {"item": 6.0}],
        {"item": model.columns["item"].encode([5, 6])},
        model.columns["item"].encode([5, 6]).asnumpy(),
    ):
        assert scores(model, data) == expected
    assert first != second and scores(model, {"item": 6}) == [second]
    assert [outputs[0].tolist() for outputs, _, _ in model.iter_predict({"item": [5]})] == [[[first]]]


@pytest.mark.parametrize("data", [np.array([5, 6]), {"item": np.array([0])}, [5, 6], NDArrayIter([5.0, 6.0])])
def test_small_numbers_in_place_of_keys_are_an_error(data):
    with pytest.raises(graphc.GraphcError, match="'item' takes the 64-bit keys"):
        trained_on([5, 6]).predict(data)


def test_a_request_that_lacks_a_column_or_is_uneven_is_an_error_that_names_it():
    model = fitted({"a": [1], "b": [2], "y": [0]}, Keys(["a", "b"]))
    for data in ({"a": 1, "c": 2}, {"a": [1, 2], "b": [2]}, {"a": 1, "b": [2, 3]}, [{"a": 1, "b": {"c": 2}}]):
        with pytest.raises(graphc.FormatError, match="column 'b'"):
            model.predict(data)


def test_a_loaded_model_knows_that_a_column_holds_lists(tmp_path):
    model = trained_on([["a"], ["a", "b", "c"]])
    short, long = scores(model, {"item": [["a"], ["a", "b", "c"]]})
    assert scores(reloaded(model, tmp_path), pd.DataFrame({"item": [None] * 3})) == [0, 0, 0]
    for encode in (lambda lists: {"item": lists}, lambda lists: Keys("item").encode(lists).asnumpy()):
        loaded = reloaded(model, tmp_path)
        assert scores(loaded, encode([["a"]])) + scores(loaded, encode([["a", "b", "c"]])) == [short, long]
    assert scores(model, {"item": ["a", "b", "c"]}) == [long]


def test_a_missing_value_of_a_file_is_one_in_a_frame_too(tmp_path):
    (tmp_path / "a.csv").write_text("item,y\nNA,0\n?,0\n")
    na, gap = scores(fitted(tmp_path / "a.csv"), pd.DataFrame({"item": ["NA", None]}))
    assert na == gap != 0
    model = reloaded(fitted(tmp_path / "a.csv", missing_values=["?"]), tmp_path)
    na, mark, gap = scores(model, FrameIter({"item": ["NA", "?", None]}, Keys("item")))
    assert 0 != na != mark == gap != 0


DAY = datetime.datetime(2024, 1, 31)


@pytest.mark.parametrize(
    ("trained", "later"),
    [
        ([7, 1.1, 1e-05, 1e7], ["007", "1.10", "1e-05", "1.0E7"]),
        (["7", "a"], [7]),
        (np.float32([0.1]), [float(np.float32(0.1))]),
        ([DAY], ["2024-01-31T00:00:00"]),
        ([[7], [8]], ["[7]", "[8.0]"]),
    ],
)
@pytest.mark.sampled(2)
def test_a_later_source_is_converted_to_the_kind_of_training(trained, later, tmp_path):
    model = reloaded(trained_on(trained), tmp_path)
    expected = scores(model, pd.DataFrame({"item": trained}))[: len(later)]
    assert all(expected) and scores(model, pd.DataFrame({"item": later})) == expected
    assert scores(model, FrameIter({"item": later}, Keys("item"))) == expected


@pytest.mark.parametrize(
    ("trained", "later", "message"),
    [
        (["007", "8"], [7], "text whose spelling counts"),
        ([7], [7, "seven"], "row 2, column 'item': 'seven': it holds text, and in training it held numbers"),
        ([2**60], ["1.152921504606847e+18"], "it holds text"),
        ([True], [1], "it holds numbers, and in training it held booleans"),
        (["1", "0"], [True], "it holds booleans"),
        ([0.123456789], np.float32([0.123456789]), "float32"),
        ([DAY], [DAY.replace(tzinfo=datetime.UTC)], "it holds times with a zone"),
        ([DAY], ["31/01/2024"], "it holds text"),
        (["31/01/2024"], [DAY], "it holds times"),
        ([datetime.timedelta(1)], [86_400], "in training it held durations"),
        ([b"a"], ["b'a'"], "bytes"),
        (["a"], [["a"]], "it holds list"),
        ([["a"]], ["a"], "it does not hold lists"),
    ],
)
@pytest.mark.sampled(3)
def test_one_that_would_get_other_keys_is_refused(trained, later, message, tmp_path):
    model = reloaded(trained_on(trained), tmp_path)
    for data in (pd.DataFrame({"item": later}), [{"item": value} for value in later]):
        with pytest.raises(graphc.FormatError, match=message) as caught:
            model.predict(data)
        assert "column 'item'" in str(caught.value)


def test_more_training_adds_to_what_a_model_remembers_and_prediction_does_not():
    model = trained_on(["7"])
    model.predict({"item": ["007"]}), model.predict(FrameIter({"item": ["007"]}, Keys("item")))
    assert all(scores(model, {"item": [7]}))
    model.fit(FrameIter({"item": ["007"], "y": [0]}, Keys("item"), "y"), num_epoch=1, progress=False)
    with pytest.raises(graphc.FormatError, match="spelling counts"):
        model.predict({"item": [7]})


def test_a_model_of_version_1_gives_a_new_iterator_its_keys_and_refuses_others(tmp_path):
    model = reloaded(trained_on(["007"], description=Keys("item", version=1)), tmp_path)
    later = {"item": ["7", "007", "+7"]}
    assert len({0, *scores(model, later), *scores(model, FrameIter(later, Keys("item")))}) == 2
    with pytest.raises(graphc.GraphcError, match="trained with version 1"):
        model.predict(FrameIter(later, Keys("item", version=2)))
    with pytest.raises(graphc.GraphcError, match="trained with version 1"):
        model.forward(next(FrameIter(later, Keys("item"))))


def test_score_reads_the_label_from_the_frame(tmp_path):
    frame = pd.DataFrame({"item": ["a", "b"], "y": [1, 3]})
    model = reloaded(fitted(frame), tmp_path)
    expected = np.mean((np.array(scores(model, frame)) - [1, 3]) ** 2)
    assert model.score(frame, "mse") == [("mse", pytest.approx(expected))]
    history = fitted(frame).fit(FrameIter(frame, Keys("item"), "y"), frame, "mse", num_epoch=1, progress=False)
    assert len(history.validation["mse"]) == 1


VALUES = ["a", "é", "e\u0301", "b'a'", "0a3f", " a", "007", "7", "7.0", "1e-05", "NA", "True", "", "2024-01-31T00:00"]
VALUES += [7, -999, 0, 2**63, 7.0, 0.1, float("nan"), float("inf"), 1e300, True, None, "a|7", "a  7", "[7]", " NA"]
DESCRIPTIONS = [
    Keys("x"),
    Keys(["x", "y"], buckets=9),
    Keys("x", split="|", buckets=9),
    Keys("x", split=" ", max_length=2, keep="last"),
    Keys("x", max_length=2),
    Numbers(["x", "y"], missing=3),
    Numbers("x", dtype="int64"),
    Numbers("x", max_length=2, keep="first", missing=3),
    Categories("x", ["a", "007", "NA", None, True], unknown=9),
    Categories(["x", "y"], [7, 0.1]),
]


@pytest.mark.parametrize("description", DESCRIPTIONS, ids=repr)
@pytest.mark.sampled(2)
def test_a_request_is_encoded_as_an_iterator_would(description):
    choices, served = random.Random(0), 0
    for trained in ("7", 7, "007", True, None):
        train = FrameIter([{"x": trained, "y": trained}], description, missing_values=["NA", "-999"])
        with contextlib.suppress(graphc.FormatError):
            list(train)
        encoder = RequestEncoder(train.columns)
        for value in [
            *VALUES,
            *([choices.choices(VALUES, k=k % 4) for k in range(20)] if description.max_length else []),
        ]:
            if (arrays := encoder(rows := [{"x": value, "y": 7}, {"x": None, "y": 7}][: 1 + served % 2])) is not None:
                expected, served = train.columns["data"].encode(rows), served + 1
                assert (arrays["data"].dtype, arrays["data"].tolist()) == (expected.dtype, expected.tolist()), rows
    assert served


def moment(choices, step):
    return DAY + choices.randrange(50) * step


HOUR = datetime.timedelta(hours=1)
TYPES = {
    "words": (pa.string(), lambda c: c.choice(["a", "b,c", 'say "d"', "é", "NA", "e\nf", " g"])),
    "codes": (pa.string(), lambda c: c.choice(["007", "7", "1.10", "1.1"])),
    "digits": (pa.string(), lambda c: str(c.randrange(9))),
    "categories": (pa.dictionary(pa.int8(), pa.string()), lambda c: c.choice("abc")),
    "bytes": (pa.binary(), lambda c: c.choice([b"a", b"b"])),
    "integers": (pa.int32(), lambda c: c.randrange(-3, 9)),
    "long ids": (pa.int64(), lambda c: 2**62 + c.randrange(9)),
    "floats": (pa.float64(), lambda c: c.choice([0.1, 1e-05, 1e-7, 7.0, 1 / 3, 1e15])),
    "float32": (pa.float32(), lambda c: c.choice([0.1, 3.5, 7.0])),
    "decimals": (pa.decimal128(5, 2), lambda c: decimal.Decimal(c.choice(["1.10", "7.00", "0.25"]))),
    "booleans": (pa.bool_(), lambda c: c.random() < 0.5),
    "dates": (pa.date32(), lambda c: moment(c, 24 * HOUR).date()),
    "hours": (pa.timestamp("us"), lambda c: moment(c, 12 * HOUR)),
    "fractions of seconds": (pa.timestamp("ns"), lambda c: moment(c, HOUR / 7200)),
    "zoned": (pa.timestamp("us", "Asia/Kolkata"), lambda c: moment(c, HOUR).replace(tzinfo=datetime.UTC)),
    "times of day": (pa.time64("us"), lambda c: moment(c, HOUR / 7200).time()),
    "durations": (pa.duration("us"), lambda c: c.randrange(-4, 4) * 12 * HOUR),
    "lists of words": (pa.list_(pa.string()), lambda c: c.choices(["a", "b c", "it's", None], k=c.randrange(4))),
    "lists of integers": (pa.list_(pa.int64()), lambda c: c.choices([3, 8, 21], k=c.randrange(4))),
}
CARRIERS = ("CSV", "Polars's CSV", "Parquet", "pandas", "pandas from CSV", "Polars", "records", "JSON Lines")


def carriers(table, folder):
    frame, polars = table.to_pandas(integer_object_nulls=True), pl.from_arrow(table)
    frame.to_csv(folder / "a.csv", index=False)
    polars.write_parquet(folder / "a.parquet")
    try:
        polars.write_csv(other := folder / "b.csv")
    except pl.exceptions.PolarsError:  # it writes no lists, bytes or durations
        other = folder / "a.csv"
    from_csv = pd.read_csv(folder / "a.csv")
    sources = folder / "a.csv", other, folder / "a.parquet", frame, from_csv, polars, table.to_pylist()
    if table["item"].type == pa.binary():  # which JSON cannot hold
        return dict(zip(CARRIERS, sources, strict=False))
    (folder / "a.jsonl").write_text("".join(json.dumps(row, default=as_pandas_prints) + "\n" for row in sources[-1]))
    return dict(zip(CARRIERS, (*sources, folder / "a.jsonl"), strict=True))


def as_pandas_prints(value):
    return str(pd.Timedelta(value) if isinstance(value, datetime.timedelta) else value)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.slow
def test_a_model_from_one_carrier_predicts_the_same_from_every_other_or_names_the_column(name, tmp_path):
    (kind, draw), choices = TYPES[name], random.Random(name)
    values = [None if row > 2 and choices.random() < 0.2 else draw(choices) for row in range(13)]
    sources = carriers(pa.table({"item": pa.array(values, kind), "y": [0] * 13}), tmp_path)
    agreed = set()
    for first, source in sources.items():
        size = choices.choice([1, 4, 13])
        keys = Keys("item", max_length=3 if first == "CSV" and "lists" in name else None)
        try:
            model = fitted(source, keys, size)
        except graphc.FormatError as error:
            assert "column 'item'" in str(error)
            continue
        expected = scores(model, source)
        for second, other in sources.items():
            try:
                iterator = FrameIter(other, keys, batch_size=choices.choice([1, 5, 64]))
                found = scores(model, other), scores(model, iterator)
            except graphc.FormatError as error:
                assert "column 'item'" in str(error)
            else:
                np.testing.assert_allclose(found, [expected] * 2, rtol=1e-5, err_msg=f"from {first} to {second}")
                agreed.add((first, second))
    typed = ("Parquet", "pandas", "Polars")
    assert agreed >= {(first, second) for first in typed for second in (*typed, "records")}
    print(name, len(agreed))


@pytest.mark.parametrize("column", [Keys("item", buckets=100), graphc.io.Categories("item", [2, 1])])
def test_an_array_that_may_hold_raw_ids_or_encoded_ones_is_refused(column):
    score = sym.var("weight", shape=(100,), init=graphc.init.Normal(1))[sym.var("item")]
    model = graphc.mod.Module(sym.LinearRegressionOutput(score, name="y"), ["item"])
    model.fit(FrameIter({"item": [1, 2], "y": [1, 2]}, {"item": column}, "y"), num_epoch=1, progress=False)
    ids = column.encode([1, 2])
    expected = model.get_params()[0]["weight"][ids].tolist()
    for request in ({"item": [1, 2]}, {"item": ids}, ids.asnumpy()):
        assert model.predict(request).tolist() == expected
    with pytest.raises(graphc.InvalidValueError, match="'item' names both a column and an input"):
        model.predict({"item": np.array([1, 2])})


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (Keys("item"), Keys("item", namespace="article")),
        (Keys("item"), Keys("article")),
        (Keys("item", buckets=100), Keys("item", buckets=50)),
        (Keys("item", buckets=100), Categories("item", ["a", "b"])),
        (Categories("item", ["a", "b"]), Categories("item", ["b", "a"])),
    ],
)
def test_an_iterator_that_gives_values_other_ids_is_refused(own, other, tmp_path):
    model, table = trained_on(["a", "b"], description=own), {"item": ["a", "b"], "article": ["a", "b"], "y": [0, 0]}
    batches = FrameIter(table, {"item": other}, "y", 4)
    for use in (model.predict, reloaded(model, tmp_path).predict, lambda data: model.score(data, "mse")):
        with pytest.raises(graphc.InvalidValueError, match="gives a value another id than the model's"):
            use(batches)


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (Keys("item"), Keys("article", namespace="item")),
        (Categories("item", ["a", "b"]), Categories("article", {"c": 2, "b": 1, "a": 0})),
    ],
)
def test_an_iterator_may_spell_the_same_ids_in_another_way(own, other):
    model = trained_on(["a", "b"], description=own)
    batches = FrameIter({"article": ["a", "b"]}, {"item": other}, None, 4)
    assert scores(model, batches) == scores(model, {"item": ["a", "b"]})
