import math
import pickle

import numpy as np
import pytest
from sklearn import metrics as reference

import graphc
from graphc import GraphcError, metric, nd, sym
from graphc.io import NDArrayIter

rng = np.random.default_rng(0)
BINARY, CLASSES = rng.integers(0, 2, 100).astype(np.float32), rng.integers(0, 4, 100).astype(np.float32)
CHANCE = (rng.integers(1, 16, (100, 1)) / 16).astype(np.float32)  # with ties, and with exactly 0.5
SCORES = rng.dirichlet(np.ones(4), 100).astype(np.float32)
CASES = [
    ("acc", BINARY, CHANCE, reference.accuracy_score(BINARY, CHANCE > 0.5)),
    ("acc", CLASSES, SCORES, reference.accuracy_score(CLASSES, SCORES.argmax(1))),
    ("acc", CLASSES, SCORES.argmax(1), reference.accuracy_score(CLASSES, SCORES.argmax(1))),
    (metric.TopKAccuracy(2), CLASSES, SCORES, reference.top_k_accuracy_score(CLASSES, SCORES, k=2)),
    ("mse", CLASSES, CHANCE, reference.mean_squared_error(CLASSES, CHANCE)),
    ("rmse", SCORES[::-1], SCORES, math.sqrt(reference.mean_squared_error(SCORES[::-1], SCORES))),
    ("mae", CLASSES[:, None], CHANCE[:, 0], reference.mean_absolute_error(CLASSES, CHANCE)),
    ("ce", BINARY, CHANCE, reference.log_loss(BINARY, CHANCE)),
    ("nll_loss", CLASSES, SCORES, reference.log_loss(CLASSES, SCORES)),
    ("auc", BINARY, CHANCE, reference.roc_auc_score(BINARY, CHANCE)),
    ("auc", BINARY, SCORES[:, :2], reference.roc_auc_score(BINARY, SCORES[:, 1])),
    ("loss", BINARY, SCORES, 0.25),
    (reference.mean_absolute_error, CLASSES, CHANCE, reference.mean_absolute_error(CLASSES, CHANCE)),
    (metric.np(lambda label, pred: (label.sum(), len(label))), CLASSES, CHANCE, CLASSES.mean()),
]


@pytest.mark.parametrize(("name", "labels", "predictions", "expected"), CASES)
def test_uneven_batches_give_scikit_learns_value(name, labels, predictions, expected):
    measure = metric.create(name)
    assert math.isnan(measure.get()[1])
    for rows in (slice(0, 3), slice(3, 3), slice(3, 70), slice(70, 100)):
        measure.reset_local()
        measure.update([nd.array(labels[rows])], [nd.array(predictions[rows])])
    assert measure.get_global()[1] == pytest.approx(expected, rel=1e-6)
    local = measure.get()
    measure.reset()
    measure.update(labels[70:], predictions[70:])
    assert measure.get_global() == local


def test_the_states_of_two_halves_merge_into_the_whole():
    whole, first, second = (metric.create(["auc", "rmse", "acc"]) for _ in range(3))
    for measure, rows in ((whole, slice(100)), (first, slice(30)), (second, slice(30, 100))):
        measure.update([BINARY[rows]], [CHANCE[rows]])
    first._merge(pickle.loads(pickle.dumps(second._state())))
    assert first.get() == (["auc", "rmse", "accuracy"], pytest.approx(whole.get()[1]))


def test_auc_keeps_its_own_copy_and_needs_both_classes():
    measure, scores = metric.AUC(), nd.array([0.9])
    measure.update([nd.array([1])], [scores])
    assert math.isnan(measure.get()[1])
    scores[:] = 0.1
    measure.update([nd.array([0])], [scores])
    assert measure.get() == ("auc", 1)


def test_auc_never_ranks_the_rows_of_one_task_against_anothers():
    labels, scores = np.arange(100)[:, None] < [50, 2], np.tile([0.5, 0.02], (100, 1))
    outputs, columns = metric.AUC(), metric.AUC()
    outputs.update(list(labels.T), list(scores.T))
    columns.update(labels, scores)
    assert outputs.get() == (["auc_0", "auc_1"], [0.5, 0.5]) and columns.get() == ("auc", 0.5)


def test_auc_ranks_positives_against_their_sampled_negatives():
    measure = metric.AUC()
    measure.update(np.array([[1, 0, 0], [1, 0, 0]]), np.array([[5, 1, 2], [3, 4, 0]]))
    assert measure.get() == ("auc", 7 / 8)


def test_a_pickled_metric_names_the_public_module_and_goes_on():
    measure = metric.AUC()
    measure.update(BINARY[:30], CHANCE[:30])
    measure.reset_local()
    assert b"metric._" not in (pickled := pickle.dumps(measure))
    measure = pickle.loads(pickled)
    measure.update(BINARY[30:], CHANCE[30:])
    assert measure.get_global()[1] == pytest.approx(reference.roc_auc_score(BINARY, CHANCE))


def test_names_choose_among_several_outputs():
    measure = metric.create([metric.MAE(output_names=["b"], label_names=["y"])])
    measure.update_dict({"x": np.zeros(1), "y": np.ones(1)}, {"a": np.zeros(1), "b": np.full(1, 4)})
    assert measure.get_name_value() == [("mae", 3)]


def test_a_subclass_is_found_by_name():
    @metric.register
    class Batches(metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += len(preds[0])
            self.num_inst += 1

    measure = metric.create("batches", name="rows")
    measure.update([], [np.ones(3)])
    assert measure.get() == ("rows", 3)


@pytest.mark.parametrize(
    ("name", "labels", "predictions", "message"),
    [
        ("auc", [-1, 1], [0.2, 0.7], "binary_labels=True"),
        ("acc", [-1, 1], [0.2, 0.7], "binary_labels=True"),
        ("ce", [-1, 1], [0.2, 0.7], "binary_labels=True"),
        ("ce", [0, 1], [0.2, 1.7], "expected probabilities"),
        ("acc", [0, 1], [-0.2, 1.7], "neither probabilities nor classes"),
        ("acc", [2], [[0.2, 0.8]], "a class from 0 to 1"),
        ("mse", [1, 2], [1, 2, 3], r"shape \(2,\) do not fit"),
        ("acuracy", [], [], "Did you mean 'accuracy'"),
    ],
)
def test_what_would_give_a_wrong_value_is_refused(name, labels, predictions, message):
    with pytest.raises(GraphcError, match=message):
        metric.create(name).update([np.array(labels)], [np.array(predictions)])


def predictor(net):
    model = graphc.mod.Module(net, label_names=None)
    model.bind([("data", (4,))], for_training=False)
    model.init_params()
    return model


def test_a_loss_that_is_a_mean_over_the_batch_is_the_mean_over_all_rows():
    model = predictor(sym.MakeLoss(sym.var("data").mean()))
    assert model.score(NDArrayIter(np.float32([1, 1, 1, 1, 11]), None, 4), "loss") == [("loss", 3)]


def test_a_speedometer_takes_no_batch_from_a_metric_with_its_own_reset():
    class Rows(metric.EvalMetric):
        def reset(self):
            self.rows = 0

        def update(self, labels, preds):
            self.rows += len(preds[0])

        def get(self):
            return self.name, self.rows

    batches, report = NDArrayIter(np.ones(20, "float32"), None, 4), graphc.callback.Speedometer(4, frequent=2)
    found = predictor(sym.var("data") * 1).score(batches, [Rows("rows"), "loss"], batch_end_callback=report)
    assert found == [("rows", 20), ("loss", 1)]
