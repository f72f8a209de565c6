import gc
import json
import threading

import numpy as np
import pytest

import graphc
from graphc import nd, sym
from graphc.io import FrameIter, Keys, NDArrayIter
from graphc.module import Module
from tests.support.onnx_runs import exported, run

ROWS = {
    "user": [f"u{k % 7}" for k in range(40)],
    "seen": [[f"i{j}" for j in range(k % 4)] for k in range(40)],
    "item": [f"i{k % 5}" for k in range(40)],
    "click": [k % 2 for k in range(40)],
}
COLUMNS = {"user": Keys("user"), "seen": Keys("seen", namespace="item"), "item": Keys("item")}
CATALOGUE = {"item": ["i3", "i0", "never met"]}


def towers():
    items = sym.KeyedTable("items", 16)
    history = sym.embedding_bag(sym.var("seen"), items, mode="mean")
    user = sym.broadcast_add(sym.KeyedTable("users", 16)[sym.var("user")], history, name="user_vector")
    item = sym.tanh(items[sym.var("item")], name="item_vector")
    return Module(sym.LogisticRegressionOutput((user * item).sum(axis=1), name="click"), list(COLUMNS)), user, item


def fit(model, columns=COLUMNS):
    model.fit(FrameIter(ROWS, columns, "click", 8), optimizer="adagrad", num_epoch=1, progress=False)
    return model


def rows_of(model, table, column, values):
    return model.get_params()[0][table][model.columns[column].encode(values)].asnumpy()


def item_vectors(model):
    return np.tanh(rows_of(model, "items", "item", CATALOGUE["item"]))


def test_a_part_has_its_own_columns_and_follows_training():
    model, user, item = towers()
    users, items = fit(model).part(user), model.part("item_vector")
    assert (list(users.columns), list(items.columns)) == (["user", "seen"], ["item"])
    assert list(items.get_params()[0]) == ["items"]
    before = item_vectors(model)
    for _ in range(2):
        np.testing.assert_allclose(items.predict(CATALOGUE), item_vectors(model), rtol=1e-5)
        found = users.predict({"user": ["u1", "u2"], "seen": [["i0", "i1", "i2"], ["i1"]]})
        history = rows_of(model, "items", "item", ["i0", "i1", "i2"])
        expected = rows_of(model, "users", "user", ["u1", "u2"]) + [history.mean(0), history[1]]
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-7)
        fit(model)
    assert not np.allclose(before, item_vectors(model))
    assert [x.shape for x in model.part([user, "item_vector_output"]).predict(ROWS)] == [(40, 16), (40, 16)]


def test_the_part_of_a_loaded_model_takes_in_its_changes_and_its_columns(tmp_path):
    model = fit(towers()[0])
    model.save_checkpoint(tmp_path / "m", 0)
    server = Module.load(tmp_path / "m", 0)
    items = server.part("item_vector")
    np.testing.assert_allclose(items.predict(CATALOGUE), item_vectors(model), rtol=1e-5)
    model.part("item_vector").save_checkpoint(tmp_path / "items", 0)
    fit(model).save_checkpoint(tmp_path / "m", 1, since=0)
    server.load_params(tmp_path / "m-0001.params")
    np.testing.assert_allclose(items.predict(CATALOGUE), item_vectors(model), rtol=1e-5)

    other = fit(towers()[0], COLUMNS | {"item": Keys("item", namespace="other")})
    other.save_params(tmp_path / "other.params")
    server.load_params(tmp_path / "other.params")
    np.testing.assert_allclose(items.predict(CATALOGUE), item_vectors(other), rtol=1e-5)


def test_a_part_sees_the_old_weights_or_the_new_while_they_are_replaced(tmp_path):
    models = [fit(towers()[0]) for _ in range(2)]
    for k, model in enumerate(models):
        model.save_checkpoint(tmp_path / "m", k)
    server, expected = Module.load(tmp_path / "m", 0), [m.part("user_vector").predict(ROWS).asnumpy() for m in models]
    users = server.part("user_vector")
    loader = threading.Thread(target=lambda: [server.load_params(tmp_path / f"m-000{k % 2}.params") for k in range(20)])
    users.predict(ROWS)
    loader.start()
    while loader.is_alive():
        found = users.predict(ROWS).asnumpy()
        assert any(np.allclose(found, its, atol=1e-6) for its in expected)
    np.testing.assert_allclose(users.predict(ROWS), expected[1], atol=1e-6)


def test_a_part_is_saved_quantized_and_exported_with_its_columns(tmp_path):
    model, _, item = towers()
    items, expected = fit(model).part(item), item_vectors(model)
    items.save_checkpoint(tmp_path / "items", 0)
    np.testing.assert_allclose(Module.load(tmp_path / "items", 0).predict(CATALOGUE), expected, rtol=1e-5)
    for small in (items.quantized(), model.quantized().part(item), model.quantized().part("item_vector")):
        np.testing.assert_allclose(small.predict(CATALOGUE), expected, atol=2e-3)
    session = exported(items, tmp_path)
    [described] = json.loads(session.get_modelmeta().custom_metadata_map["graphc.columns"])["inputs"]
    assert (described["name"], described["kind"], described["version"]) == ("item", "Keys", 2)
    keys = Keys(**described["arguments"]).encode(CATALOGUE["item"])
    np.testing.assert_allclose(run(session, item=keys)["item_vector_output"], expected, rtol=1e-5)


@pytest.mark.parametrize("has_shapes", [True, False])
def test_a_loaded_model_is_exported_at_once_and_stays_unbound(tmp_path, has_shapes):
    model = fit(towers()[0])
    if has_shapes:
        model.save_checkpoint(tmp_path / "m", 0)
    else:
        graphc.model.save_checkpoint(tmp_path / "m", 0, model.symbol, *model.get_params())
    loaded = Module.load(tmp_path / "m", 0)
    feed = {name: its.encode(ROWS) for name, its in model.columns.items()}
    for inputs in (None, list(COLUMNS)):
        graphc.onnx.export(loaded, tmp_path / "again.onnx", inputs)
        found = run(exported(loaded, tmp_path, inputs=inputs), **feed)["click_output"]
        np.testing.assert_allclose(found, model.predict(ROWS), rtol=1e-5)
    assert not loaded.binded


def test_a_model_without_columns_has_parts_and_is_exported_after_loading(tmp_path):
    hidden, x = sym.FullyConnected(sym.var("data"), num_hidden=3, name="hidden"), np.float32([[1, 2], [3, 4]])
    model = Module(sym.SoftmaxOutput(hidden, name="softmax"))
    model.fit(NDArrayIter(x, [0, 1], 2), num_epoch=1, progress=False)
    weights = {name: array.asnumpy() for name, array in model.get_params()[0].items()}
    expected = x @ weights["hidden_weight"].T + weights["hidden_bias"]
    model.save_checkpoint(tmp_path / "m", 0)
    part = Module.load(tmp_path / "m", 0).part("hidden")
    np.testing.assert_allclose(run(exported(part, tmp_path), data=x)["hidden_output"], expected, rtol=1e-5)
    np.testing.assert_allclose(part.predict(x), expected, rtol=1e-5)
    graphc.model.save_checkpoint(tmp_path / "bare", 0, model.symbol, *model.get_params())
    with pytest.raises(graphc.InvalidValueError, match="shape of 'data'"):
        exported(Module.load(tmp_path / "bare", 0), tmp_path)


def test_what_is_no_part_is_refused():
    model, _, item = towers()
    with pytest.raises(graphc.InvalidValueError, match="not bound"):
        model.part(item)
    fit(model)
    for wrong, message in [("item_vectr", "item_vector"), (item + sym.var("z"), "'z'"), (3, "a symbol"), ([], "list")]:
        with pytest.raises(graphc.GraphcError, match=message):
            model.part(wrong)
    with pytest.raises(graphc.UnsupportedError, match="a part only predicts"):
        fit(model.part(item))


VECTORS = np.arange(32, dtype="float32").reshape(2, 16)


@pytest.mark.parametrize("when", ["unbound", "bound", "initialized", "trained", "loaded"])
def test_pretrained_vectors_go_in_by_raw_value(when, tmp_path):
    model, train = towers()[0], FrameIter(ROWS, COLUMNS, "click", 8)
    if when in ("bound", "initialized"):
        model.bind(train.provide_data, train.provide_label)
    if when == "initialized":
        model.init_params()
    if when in ("trained", "loaded"):
        fit(model).save_checkpoint(tmp_path / "m", 0)
    if when == "loaded":
        model = Module.load(tmp_path / "m", 0)
    model.set_rows("items", ["cold", "i1"], VECTORS)
    fit(model)
    cold, trained = rows_of(model, "items", "item", ["cold", "i1"])
    assert (cold == VECTORS[0]).all() and 0 < np.abs(trained - VECTORS[1]).max() < 1


def test_a_table_that_several_columns_share_needs_one_named():
    model = fit(towers()[0], COLUMNS | {"seen": Keys("seen")})
    with pytest.raises(graphc.InvalidValueError, match=r"\['seen', 'item'\].*column="):
        model.set_rows("items", ["a", "b"], VECTORS)
    for column, name in (("seen", "seen"), (Keys("item"), "item")):
        model.set_rows("items", np.array(["a", "b"]), VECTORS, column)
        assert (model.get_params()[0]["items"][Keys(name).encode(["a", "b"])].asnumpy() == VECTORS).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("item", ["a", "b"], VECTORS), "no keyed table 'item'.*items"),
        (("items", "ab", VECTORS), "expected a list"),
        (("items", ["a"], VECTORS), r"expected \(1, 16\)"),
        (("items", ["a", "b"], VECTORS * [[1], [np.nan]]), r"vectors\[1\]"),
        (("items", ["a", " a"], VECTORS), "same key"),
        (("items", ["a", "b"], VECTORS, "user"), "those that look up 'items'"),
    ],
)
def test_bad_vectors_change_nothing(arguments, message):
    model = fit(towers()[0])
    with pytest.raises(graphc.GraphcError, match=message):
        model.set_rows(*arguments)
    assert len(model.get_params()[0]["items"]) == 5


def test_a_part_sees_the_updates_that_rows_have_missed_and_a_table_that_binding_converted(tmp_path):
    rows, ids = sym.identity(sym.var("table", shape=(5000, 4))[sym.var("data")], name="rows"), np.arange(8)
    net = sym.LinearRegressionOutput(rows.sum(axis=1), name="score")
    graphc.model.save_checkpoint(tmp_path / "m", 0, net, {"table": nd.ones((5000, 4)).tostype("row_sparse")}, {})
    model = Module.load(tmp_path / "m", 0)
    part = model.part("rows")
    assert part.predict(np.array([99])).tolist() == [[1] * 4]
    model.fit(NDArrayIter(ids, ids, 4), optimizer=graphc.optimizer.SGD(learning_rate=0.1, wd=0.5), num_epoch=1)
    np.testing.assert_allclose(part.predict(np.array([99])), [[0.95**2] * 4], rtol=1e-6)


def test_vectors_that_wait_for_fit_get_the_keys_of_a_column_of_integers():
    net = sym.LinearRegressionOutput(sym.KeyedTable("items", 16)[sym.var("data")].sum(axis=1), name="score")
    model = Module(net)
    model.set_rows("items", ["01", "02"], VECTORS)
    model.fit(FrameIter({"item": [3], "y": [0]}, Keys("item"), "y"), num_epoch=1, progress=False)
    assert (rows_of(model, "items", "data", [1, 2]) == VECTORS).all()


def test_new_columns_reach_a_part_of_a_part_and_do_not_enter_through_one(tmp_path):
    model, other = fit(towers()[0]), fit(towers()[0], COLUMNS | {"item": Keys("item", namespace="new")})
    other.save_checkpoint(tmp_path / "other", 0)
    other.part("item_vector").save_checkpoint(tmp_path / "items", 0)
    items, before = model.part(["user_vector", "item_vector"]).part("item_vector"), item_vectors(model)
    gc.collect()
    with pytest.raises(graphc.InvalidValueError, match="namespace='new'.*shares this part's weights"):
        items.load_params(tmp_path / "items-0000.params")
    with pytest.raises(graphc.InvalidValueError, match="shares this part's weights"):
        items.set_params(other.part("item_vector").get_params()[0])
    assert (item_vectors(model) == before).all()
    model.load_params(tmp_path / "other-0000.params")
    np.testing.assert_allclose(items.predict(CATALOGUE).asnumpy(), item_vectors(other), rtol=1e-5)
