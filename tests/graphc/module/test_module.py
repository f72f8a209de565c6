import io
import logging
import os
import pickle
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from sklearn.metrics import roc_auc_score

import graphc
from graphc import GraphcError, nd, sym
from graphc._engine.training import Training
from graphc.io import DataBatch, NDArrayIter
from graphc.module import Module

rng = np.random.default_rng(0)
X = scipy.sparse.random(50, 12, 0.3, "csr", np.float32, 0)
Y = (X @ rng.normal(size=12) > 0).astype(np.float32)
START = {"fc_weight": rng.normal(size=(12, 1)).astype(np.float32), "bias": np.ones(1, np.float32)}
OPTIONS = {"learning_rate": 0.5, "wd": 0.1, "momentum": 0.9, "lazy_update": True}


def score():
    return sym.Variable("data") @ sym.Variable("fc_weight", shape=(12, 1)) + sym.Variable("bias", shape=(1,))


def logistic(**options):
    return Module(sym.LogisticRegressionOutput(score(), name="out"), **options)


def ready(model, iterator, **options):
    model.bind(iterator.provide_data, iterator.provide_label, **options)
    model.set_params(START, {})
    return model


def weights(model):
    return np.concatenate([array.asnumpy().ravel() for array in model.get_params()[0].values()])


def chances(parameters, x=X):
    return 1 / (1 + np.exp(-(x @ parameters[:12] + parameters[12])))


def by_numpy(epochs, clip=np.inf):
    """SGD with momentum on batches of 20, as a Module that is given "sgd" defines it."""
    x, w, momentum = X.toarray(), np.append(START["fc_weight"], 1), np.zeros(13)
    for rows in np.tile(np.arange(60).reshape(3, 20) % 50, (epochs, 1)):
        inputs = np.c_[x[rows], np.ones(20)]
        grad = inputs.T @ (chances(w, x[rows]) - Y[rows])
        grad *= min(1, clip / np.linalg.norm(grad)) / 20
        touched = inputs.any(axis=0)
        momentum[touched] = (0.9 * momentum - 0.5 * (grad + 0.1 * np.append(w[:12], 0)))[touched]
        w[touched] += momentum[touched]
    return w


def test_fit_is_sgd_with_mxnets_defaults():
    model = logistic()
    model.fit(NDArrayIter(X, Y, 20), arg_params=START, optimizer_params=OPTIONS, num_epoch=2)
    np.testing.assert_allclose(weights(model), by_numpy(2), rtol=1e-4)
    assert model.executor.storage_types()["grad(fc_weight)"] == "row_sparse" and not model.executor.fallback_report()


@pytest.mark.parametrize("clip", [np.inf, 1.0])
@pytest.mark.parametrize("inputs_need_grad", [False, True])
def test_every_way_to_take_a_step_shares_one_optimizer(clip, inputs_need_grad):
    batches = NDArrayIter(X.toarray() if inputs_need_grad else X, Y, 20)
    model = ready(logistic(), batches, inputs_need_grad=inputs_need_grad)
    model.init_optimizer(optimizer_params={**OPTIONS, "clip_global_norm": clip})
    fused, peeked, separate = batches
    model.prepare(fused)
    model.forward_backward(fused)
    model.update()
    before = weights(model)
    model.forward_backward(peeked)
    np.testing.assert_allclose(model.get_outputs()[0].asnumpy()[:, 0], chances(before, X[20:40]), rtol=1e-5)
    if inputs_need_grad:
        expected = np.outer(chances(before, X[20:40]) - Y[20:40], before[:12])
        np.testing.assert_allclose(model.get_input_grads()[0].asnumpy(), expected, atol=1e-5)
    model.update()
    model.reshape(batches.provide_data, batches.provide_label)
    model.forward(separate)
    model.backward()
    model.update()
    model.fit(batches, num_epoch=1)
    np.testing.assert_allclose(weights(model), by_numpy(2, clip), rtol=1e-4)


def test_padding_counts_in_no_metric_and_no_prediction():
    batches = NDArrayIter(X, Y, 32)
    model, expected = ready(logistic(), batches), chances(np.append(START["fc_weight"], 1))
    for data in (batches, X):
        np.testing.assert_allclose(model.predict(data).asnumpy(), expected[:, None], rtol=1e-5)
    assert [outputs[0].shape for outputs in model.predict(batches, merge_batches=False)] == [(32, 1), (18, 1)]
    assert model.predict(X[:0]).shape == (0, 1)
    truth = {"auc": roc_auc_score(Y, expected), "accuracy": np.mean((expected > 0.5) == Y)}
    assert dict(model.score(batches, ["auc", "acc"])) == pytest.approx(truth)
    in_fit, by_hand = (graphc.metric.create(["auc", "acc"]) for _ in range(2))
    model.fit(batches, eval_metric=in_fit, optimizer_params={"learning_rate": 0}, num_epoch=1)
    for batch in batches:
        model.forward(batch, is_train=False)
        model.update_metric(by_hand, batch.label)
    assert dict(in_fit.get_name_value()) == dict(by_hand.get_name_value()) == pytest.approx(truth)


def test_padding_stays_out_of_an_output_that_is_a_mean():
    batches = NDArrayIter(X, None, 64)
    model = ready(Module(sym.MakeLoss(score().mean())), batches)
    assert model.score(batches) == [("loss", pytest.approx(np.mean(X @ START["fc_weight"] + 1)))]


def test_inputs_go_by_name_and_labels_in_the_modules_order():
    a, b = sym.Variable("a"), sym.Variable("b")
    outputs = [sym.LinearRegressionOutput(value, sym.Variable(name)) for value, name in ((a - b, "z"), (b, "y"))]
    model = Module(sym.Group(outputs), ["b", "a"], ["z", "y"])
    ones = np.ones((3, 1))
    batches = NDArrayIter({"a": 5 * ones, "b": ones}, {"z": 4 * ones, "y": ones}, 2)
    model.bind(batches.provide_data, batches.provide_label, for_training=False)
    model.init_params()
    assert model.score(batches) == [("mse", 0)]
    assert [output.asnumpy().tolist() for output in model.predict([ones, 5 * ones])] == [[[4]] * 3, [[1]] * 3]


def test_fixed_parameters_stay_and_a_variables_own_init_wins():
    bias = sym.Variable("b", shape=(1,), init=graphc.init.Constant(7))
    net = sym.LinearRegressionOutput(sym.FullyConnected(sym.Variable("data"), num_hidden=1, name="fc") + bias)
    model = Module(net, fixed_param_names=["fc_weight", "b"])
    batches = NDArrayIter(np.ones((4, 2)), np.zeros(4), 4, dtype="float64")
    model.fit(batches, initializer=graphc.init.One(), num_epoch=1)
    assert weights(model).tolist() == [1, 1, -0.01 * 9, 7] and weights(model).dtype == np.float64


def test_a_module_that_shares_parameters_sees_them_trained():
    batches, reader = NDArrayIter(X, Y, 20), logistic()
    trainer = ready(logistic(), batches)
    reader.bind(batches.provide_data, for_training=False, shared_module=trainer)
    trainer.fit(batches, optimizer_params=OPTIONS, num_epoch=1)
    np.testing.assert_allclose(reader.predict(X).asnumpy()[:, 0], chances(by_numpy(1)), rtol=1e-4)


def test_gradients_that_add_are_summed_over_batches():
    batches = NDArrayIter(X, Y, 25)
    model = ready(logistic(), batches, grad_req="add")
    model.init_optimizer(optimizer=graphc.optimizer.SGD(learning_rate=1))
    before = weights(model)
    for batch in batches:
        model.forward_backward(batch)
    model.update()
    errors = chances(before) - Y
    np.testing.assert_allclose(weights(model), before - np.append(X.T @ errors, errors.sum()), rtol=1e-4)


def test_callbacks_are_told_the_epoch_and_the_batch(caplog):
    events = []
    with caplog.at_level(logging.INFO):
        logistic().fit(
            NDArrayIter(X, Y, 20),
            NDArrayIter(X, Y, 50),
            batch_end_callback=[lambda p: events.append((p.epoch, p.nbatch)), graphc.callback.Speedometer(20, 2)],
            epoch_end_callback=lambda epoch, symbol, arguments, auxiliary: events.append(sorted(arguments)),
            eval_end_callback=lambda p: events.append(p.eval_metric.num_inst),
            begin_epoch=4,
            num_epoch=5,
        )
    assert events == [(4, 0), (4, 1), (4, 2), ["bias", "fc_weight"], 50]
    speed, epoch, validation = caplog.messages
    assert speed.startswith("Epoch[4] Batch[2]") and "samples/s Train-accuracy=0." in epoch
    assert validation.startswith("Epoch[4] Validation-accuracy=0.")


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (False, True), (True, False)])
def test_a_terminal_gets_a_bar_and_a_file_plain_lines(monkeypatch, terminal, progress):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("graphc.metric._progress._BAR_SECONDS", 0)
    logistic().fit(NDArrayIter(X, Y, 20), num_epoch=1, progress=progress)
    text = stream.getvalue()
    assert ("samples/s Train-accuracy" in text) == progress
    assert ("\r" in text) == ("1/3" in text) == (terminal and progress)


def test_a_step_that_is_not_finite_stops_fit_with_the_batchs_number_and_the_cause():
    with pytest.raises(GraphcError, match="epoch 0, batch 0: .*bias holds nan in row 0"):
        logistic().fit(NDArrayIter(X, Y, 20), arg_params=START | {"bias": np.full(1, np.nan)}, num_epoch=1)


@pytest.mark.parametrize("stored", [np.array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "an infinity")])
def test_a_feature_that_is_not_finite_is_named_with_its_row_before_any_update(stored, value, word):
    x, model, seen = X.toarray(), logistic(), []
    x[45, 3] = value
    with pytest.raises(GraphcError, match=f"batch 2: data holds {word} in row 5 of the batch, which is row 45 of"):
        model.fit(NDArrayIter(stored(x), Y, 20), num_epoch=1, batch_end_callback=lambda _: seen.append(weights(model)))
    assert weights(model).tolist() == seen[1].tolist()


def test_a_graph_that_replaces_missing_features_trains_as_on_their_replacements():
    def trained(missing):
        graphc.random.seed(1)
        data = sym.Variable("data")
        kept = sym.Dropout(sym.BatchNorm(sym.where(data == data, data, 0 * sym.ones_like(data)), name="norm"))
        model = Module(sym.LogisticRegressionOutput(sym.FullyConnected(kept, num_hidden=1, name="fc")))
        model.fit(NDArrayIter(np.where(X.toarray() == 0, missing, X.toarray()), Y, 25), num_epoch=1)
        return weights(model).tolist(), model.get_params()[1]["norm_moving_mean"].tolist()

    assert trained(np.nan) == trained(0)


@pytest.mark.parametrize(
    ("labels", "message"),
    [(2 * Y - 1, "binary_labels=True"), (Y * np.nan, "label holds NaN"), (Y + np.inf, "an infinity in row 0")],
)
def test_ruinous_labels_are_refused_before_any_update(labels, message):
    model = logistic()
    with pytest.raises(GraphcError, match=f"batch 0: .*{message}"):
        model.fit(NDArrayIter(X, labels, 20), arg_params=START, num_epoch=1)
    assert weights(model).tolist() == np.append(START["fc_weight"], 1).tolist()


def test_ctrl_c_during_a_step_lets_the_step_finish(monkeypatch):
    count_step, handler = Training.count_step, signal.getsignal(signal.SIGINT)

    def interrupted(training, *arguments):
        if training.optimizers[0].num_update == 2:
            os.kill(os.getpid(), signal.SIGINT)
        count_step(training, *arguments)

    monkeypatch.setattr(Training, "count_step", interrupted)
    model, batches = logistic(), NDArrayIter(X, Y, 20)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(batches, arg_params=START, optimizer_params=OPTIONS, num_epoch=2)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert model.executor._function.training.optimizers[0].num_update == 3
    model.fit(batches, num_epoch=1)
    np.testing.assert_allclose(weights(model), by_numpy(2), rtol=1e-4)


def test_one_bad_value_changes_no_parameter():
    model = ready(logistic(), NDArrayIter(X, Y, 20))
    with pytest.raises(GraphcError, match=r"bias has shape \(2,\)"):
        model.set_params({"fc_weight": nd.zeros((12, 1)), "bias": nd.zeros(2)}, {})
    with pytest.raises(GraphcError, match="no value for 'bias'"):
        model.set_params({"fc_weight": nd.zeros((12, 1))}, {})
    model.set_params({"bias": nd.zeros(1)}, {}, allow_missing=True)
    assert weights(model).tolist() == np.append(START["fc_weight"], 0).tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, b: logistic(data_names=["dta"]), "Did you mean 'data'"),
        (lambda m, b: logistic().forward(next(b)), "call bind first"),
        (lambda m, b: logistic(context=graphc.gpu()).fit(b, num_epoch=1), "CPU only"),
        (lambda m, b: m.update(), "call init_optimizer first"),
        (lambda m, b: (m.init_optimizer(), m.update()), "no gradients"),
        (lambda m, b: m.init_optimizer("dist_sync"), "comm="),
        (lambda m, b: m.fit(b), "num_epoch"),
        (lambda m, b: m.fit(b, num_epochs=1), "Did you mean 'num_epoch'"),
        (lambda m, b: m.fit(X, num_epoch=1), "NDArrayIter"),
        (lambda m, b: m.fit(NDArrayIter(X[:0], Y[:0], 20), num_epoch=1), "no batch"),
        (lambda m, b: m.fit(NDArrayIter(X, None, 20), num_epoch=1), "missing input"),
        (lambda m, b: m.forward(DataBatch([X, X])), "2 data"),
    ],
)
def test_misuse_gets_an_error_that_says_what_to_do(call, message):
    batches = NDArrayIter(X, Y, 20)
    with pytest.raises(GraphcError, match=message):
        call(ready(logistic(), batches), batches)


def test_an_earlier_batchs_labels_are_never_used():
    net = sym.Group([sym.BlockGrad(score()), sym.MakeLoss(score() - sym.Variable("y"))])
    labelled = NDArrayIter(X, {"y": 7 + Y[:, None]}, 10)
    model = ready(Module(net, label_names=["y"]), labelled)
    scores, losses = (output.asnumpy() for output in model.predict(labelled))
    np.testing.assert_allclose(losses, scores - 7 - Y[:, None], rtol=1e-5)
    with pytest.raises(GraphcError, match="no label 'y'"):
        model.score(NDArrayIter(X, None, 10), "loss")
    with pytest.warns(UserWarning, match="Zeros stand in"):
        np.testing.assert_equal([output.asnumpy() for output in model.predict(X)], [scores, scores])


def test_threads_that_predict_with_one_module_get_their_own_results():
    model, inputs = ready(logistic(), NDArrayIter(X, Y, 10)), [X[:10], X[10:20]] * 300
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            found = [output.asnumpy().ravel() for output in pool.map(model.predict, inputs)]
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(found, [chances(weights(model), x) for x in inputs], rtol=1e-5)


@pytest.mark.parametrize(
    ("changed", "words"),
    [({"optimizer": "adam"}, "keeps it"), ({"optimizer_params": {}}, "keeps it"), ({"arg_params": START}, "ignored")],
)
def test_a_second_fit_warns_of_settings_that_it_ignores(changed, words):
    model, settings = logistic(), {"optimizer_params": OPTIONS, "num_epoch": 1, "progress": False}
    with warnings.catch_warnings(action="error"):
        for given in (settings, settings, {"num_epoch": 1, "progress": False}):
            model.fit(NDArrayIter(X, Y, 10), **given)
    with pytest.warns(UserWarning, match=words):
        model.fit(NDArrayIter(X, Y, 10), **settings | changed)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: model.update_metric("acc", [Y]), "expected a metric"),
        (lambda model: model.init_optimizer(optimizer_params=0.1), "expected a dict"),
        (lambda model: model.predict(X, num_batch=-1), "num_batch"),
        (lambda model: model.score(NDArrayIter(X, Y, 10), lambda label, pred: None), "returned None"),
        (pickle.dumps, "save_checkpoint"),
    ],
)
def test_a_mistaken_argument_is_named(call, words):
    with pytest.raises(GraphcError, match=words):
        call(ready(logistic(), NDArrayIter(X, Y, 10)))
