import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import GraphcError, metric, sym
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module

data, y, w = sym.var("data"), sym.var("y"), sym.var("w")
X, Y, W = np.eye(3, dtype=np.float32), np.array([1, 2, 3], np.float32), np.array([2, 0, 1], np.float32)
STEP = {"optimizer_params": {"learning_rate": 1, "rescale_grad": 1}, "num_epoch": 1, "progress": False}


def shifted(width=1):
    return data + sym.var("bias", shape=(1, width), init=graphc.init.Zero())


def scored(net, values, labels, metrics="auto", **names):
    batches = NDArrayIter(np.array(values, np.float32), labels, len(values))
    model = Module(net, **names)
    model.bind(batches.provide_data, batches.provide_label, for_training=False)
    model.init_params()
    return dict(model.score(batches, metrics))


def test_auc_gives_each_head_its_own_figure():
    rows = np.arange(100)
    heads = [sym.LogisticRegressionOutput(data + k, name=name) for k, name in ((0, "click"), (-4, "buy"))]
    labels = {"click_label": rows < 50, "buy_label": rows < 2}
    assert scored(sym.Group(heads), np.zeros(100), labels, "auc") == {"auc_click": 0.5, "auc_buy": 0.5}


def test_each_head_is_compared_with_its_own_label_by_the_metric_of_its_kind():
    click, price = sym.LogisticRegressionOutput(data, y), sym.LinearRegressionOutput(data, sym.var("z"), name="price")
    net = sym.Group([sym.BlockGrad(data * 9), click, price, sym.MakeLoss(data * data)])
    labels = {"y": np.array([0.8, 0]), "z": np.array([1.0, 1])}
    assert scored(net, [1, -1], labels, label_names=["z", "y"]) == {"accuracy": 1, "mse": 2, "loss": 1}
    assert scored(net, [1, -1], labels, ["loss", metric.MAE(output_names="price_output")]) == {"loss": 1, "mae": 1}


@pytest.mark.parametrize(
    ("options", "arranged"),
    [({}, lambda p: p), ({"preserve_shape": True}, lambda p: p[None]), ({"multi_output": True}, lambda p: p.T[None])],
)
def test_no_metric_counts_an_ignored_label(options, arranged):
    chances = arranged(np.array([[0.1, 0.7, 0.2], [0.1, 0.6, 0.3], [0.3, 0.2, 0.5]]))
    net, labels = sym.SoftmaxOutput(data, y, use_ignore=True, ignore_label=0, **options), np.array([1, 0, 2])
    found = scored(net, np.log(chances), labels[None] if options else labels, ["acc", metric.TopKAccuracy(2), "ce"])
    assert found == pytest.approx({"accuracy": 1, "top_k_accuracy_2": 1, "cross-entropy": -np.log(0.7 * 0.5) / 2})


def test_fit_trains_with_minus_one_as_the_ignored_label():
    model, measures = Module(sym.SoftmaxOutput(shifted(2), use_ignore=True)), metric.create(["acc", "auc"])
    model.fit(NDArrayIter(np.log([[1.0, 3], [1, 9], [1, 1]]), np.array([1, -1, 0]), 3), None, measures, **STEP)
    assert measures.get()[1] == [0.75, 1]  # the last row is a tie, which is half right
    np.testing.assert_allclose(model.get_params()[0]["bias"].asnumpy(), [[0.25, -0.25]], rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [(sym.LogisticRegressionOutput, 6 / 9), (sym.SoftmaxOutput, 1 / 2), (sym.LinearRegressionOutput, 10 / 9)],
)
def test_csr_labels_train_and_score_with_the_default_metric(loss, expected):
    labels = scipy.sparse.csr_matrix(np.array([[1, 1, 0], [0, 0, 0], [1, 0, 0]], np.float32))
    values = np.array([[1, -1, -1], [-1, -1, -1], [1, 1, 1]], np.float32)
    values[2, 0] = 0 if loss is sym.SoftmaxOutput else 1
    model, batches, seen = Module(loss(shifted(3))), NDArrayIter(values, labels, 3), []
    model.fit(batches, batch_end_callback=lambda p: seen.append(p.eval_metric.get()[1]), **STEP)
    assert seen == [pytest.approx(expected)] and model.get_params()[0]["bias"].any()
    assert model.score(batches)[0][1] >= 0


@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.parametrize("among_data", [False, True])
def test_weights_train_a_module_and_neither_they_nor_labels_are_needed_to_predict(among_data, computed, tmp_path):
    label, weight = (y + 0, sym.abs(w)) if computed else (y, w)
    net = sym.LinearRegressionOutput(data @ sym.var("v", shape=(3, 1), init=graphc.init.Zero()), label, weight=weight)
    features, labels = ({"data": X, "w": W}, {"y": Y}) if among_data else ({"data": X}, {"y": Y, "w": W})
    model = Module(net, list(features), list(labels))
    model.fit(NDArrayIter(features, labels, 3), **STEP)
    model.save_checkpoint(tmp_path / "weighted", 1)
    for predictor in (model, Module.load(tmp_path / "weighted", 1)):
        assert predictor.predict(X[:2]).tolist() == [[2], [0]]
        assert predictor.score(NDArrayIter(X, Y, 2)) == [("mse", pytest.approx(5 / 3))]
        assert predictor.score(NDArrayIter(features, labels, 3)) == [("mse", pytest.approx(5 / 3))]
        predictor.forward(DataBatch([X]))
        assert predictor.get_outputs()[0].tolist() == [[2], [0], [3]]
    with pytest.raises(GraphcError, match="missing input: 'w'"):
        model.backward()
    with pytest.raises(GraphcError, match="missing input: 'w'"):
        model.fit(NDArrayIter(X, Y, 3), **STEP)


def test_a_table_of_class_weights_is_a_parameter_that_stays(tmp_path):
    of_class = sym.var("of_class", shape=(2,), init=graphc.init.Constant([1, 4]))
    model = Module(sym.SoftmaxOutput(shifted(2), y, weight=of_class[y]))
    model.fit(NDArrayIter(np.zeros((2, 2)), np.array([0, 1]), 2), **STEP)
    model.save_checkpoint(tmp_path / "classes", 1)
    loaded = Module.load(tmp_path / "classes", 1)
    assert loaded.predict(np.array([[3.0, 0]])).tolist() == [[0.5, 0.5]]
    assert {n: x.tolist() for n, x in loaded.get_params()[0].items()} == {"bias": [[-1.5, 1.5]], "of_class": [1, 4]}
