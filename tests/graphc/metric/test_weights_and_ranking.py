import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics as sk

import graphc
from graphc import metric, nd, sym
from graphc.io import NDArrayIter

rng = np.random.default_rng(0)
Y, P, W = rng.integers(2, size=90), rng.integers(1, 20, 90) / 20, rng.integers(4, size=90) / 2
USERS = rng.integers(12, size=90) + 2**60
CLASSES, SCORES = rng.integers(9, size=90), rng.dirichlet(np.ones(9), 90)
GAINS = rng.integers(1, 4, (90, 9)) * (rng.random((90, 9)) < 0.2)


def measured(name, label, pred, options=None, **extras):
    """Over three batches of unequal sizes, one of them empty."""
    found = metric.create(name, **(options or {}))
    for rows in (slice(25), slice(0), slice(25, None)):
        found.update(label[rows], pred[rows], **{key: x[rows] for key, x in extras.items() if x is not None})
        found.reset_local()
    return found.get_global()[1]


@pytest.mark.parametrize("weights", [None, W], ids=["plain", "weighted"])
@pytest.mark.parametrize(
    ("name", "label", "pred", "reference"),
    [
        ("logloss", Y, P, sk.log_loss),
        ("logloss", CLASSES, SCORES, sk.log_loss),
        ("f1", Y, P, lambda y, p, **w: sk.f1_score(y, p > 0.5, **w)),
        ("f1", Y, np.c_[1 - P, P], lambda y, p, **w: sk.f1_score(y, p[:, 1] > 0.5, **w)),
        ("auc", Y, P, sk.roc_auc_score),
        ("auc", (GAINS > 0) * 1, SCORES, sk.roc_auc_score),
        ("acc", Y, P, lambda y, p, **w: sk.accuracy_score(y, p > 0.5, **w)),
        ("acc", CLASSES, SCORES, lambda y, p, **w: sk.accuracy_score(y, p.argmax(1), **w)),
        ("mse", GAINS, SCORES, sk.mean_squared_error),
        ("rmse", Y, P, sk.root_mean_squared_error),
        ("mae", Y, P, sk.mean_absolute_error),
        ("loss", Y, P, lambda y, p, sample_weight: np.average(p, weights=sample_weight)),
        (metric.TopKAccuracy(3), CLASSES, SCORES, lambda y, p, **w: sk.top_k_accuracy_score(y, p, k=3, **w)),
        ("recall@3", CLASSES, SCORES, lambda y, p, **w: sk.top_k_accuracy_score(y, p, k=3, **w)),
        ("mrr", CLASSES, SCORES, lambda y, p, **w: sk.label_ranking_average_precision_score(np.eye(9)[y], p, **w)),
    ],
)
def test_a_metric_agrees_with_scikit_learn(name, label, pred, reference, weights):
    metric.create(name).reset()
    assert measured(name, label, pred, weights=weights) == pytest.approx(reference(label, pred, sample_weight=weights))


def group_auc(y, p, users, w):
    groups = [users == user for user in np.unique(users)]
    groups = [g for g in groups if len(set(y[g & (w > 0)])) == 2]
    areas = [sk.roc_auc_score(y[g], p[g], sample_weight=w[g]) for g in groups]
    return np.average(areas, weights=[w[g].sum() for g in groups])


@pytest.mark.parametrize("weights", [None, W], ids=["plain", "weighted"])
def test_group_auc_is_the_mean_over_groups_that_span_batches(weights):
    expected = group_auc(Y, P, USERS, np.ones(90) if weights is None else weights)
    assert measured("group_auc", Y, P, groups=USERS, weights=weights) == pytest.approx(expected)


@pytest.mark.parametrize("pred", ["scores", "ids", "float ids"])
@pytest.mark.parametrize("label", ["csr", "ids"])
def test_ranking_takes_scores_or_ids_against_a_matrix_or_ids(label, pred):
    best, has = np.argsort(-SCORES)[:, :5], GAINS.any(axis=1)
    padded = np.where(GAINS > 0, np.arange(9), -1)
    labels, gains = (scipy.sparse.csr_matrix(GAINS), GAINS) if label == "csr" else (np.c_[padded, padded], GAINS > 0)
    preds = {"scores": SCORES, "ids": best, "float ids": best.astype("float32")}[pred]
    hits = np.take_along_axis(gains, best[:, :4], 1)[has] > 0
    expected = {
        "recall@4": np.average(hits.sum(1) / (gains[has] > 0).sum(1), weights=W[has]),
        "ndcg@4": sk.ndcg_score(gains[has], SCORES[has], k=4, sample_weight=W[has]),
        "mrr@4": np.average((hits / np.arange(1, 5)).max(1), weights=W[has]),
    }
    options = {"ids": True} if pred == "float ids" else {}
    assert {name: measured(name, labels, preds, options, weights=W) for name in expected} == pytest.approx(expected)


def test_a_repeated_id_counts_once():
    found = metric.create(["mrr", "recall@2"])
    found.update(np.array([[2**62, 2**62 + 1, 5]]), np.array([[2**62, 2**62]]))
    assert found.get()[1] == [1, 1 / 3]


@pytest.mark.parametrize(
    ("name", "label", "pred", "extras", "message"),
    [
        ("mse", Y, P, {"weights": -W}, "a weight is -"),
        ("auc", Y, P, {"weights": W[:45]}, "do not fit an output of 90 rows"),
        (lambda label, pred: 0, Y, P, {"weights": W}, "takes no weights"),
        ("group_auc", Y, P, {}, "needs each row's group"),
        ("f1", CLASSES, P, {}, "expected 0 or 1"),
        ("recall@3", GAINS, SCORES, {}, "as a csr matrix"),
        ("recall@3", CLASSES, SCORES[:, :4], {}, "pass ids=True"),
        ("recall@3", CLASSES, nd.argsort(nd.array(SCORES), is_ascend=False), {}, "floats.*ids=True"),
        ("recall@3", CLASSES % 3, np.argsort(-SCORES)[:, :3].astype("float32"), {}, "floats.*ids=True"),
        ("recall@3", scipy.sparse.csr_matrix(GAINS), np.argsort(-SCORES) * 1.0, {}, "floats.*ids=True"),
        ("ndcg@3", CLASSES, GAINS, {}, "integers.*ids=False"),
        ("recall", CLASSES, SCORES, {}, "'recall@10'"),
        ("precision", Y, P, {"groups": USERS}, "'precision@10'"),
        ("ndcg@3", Y, P, {}, "groups="),
        ("ndcg@3", Y - 1, P, {"groups": USERS}, "a relevance of at least 0"),
        ("group_auc", Y, P, {"groups": np.float32(1_000_000_001 + Y)}, "float32"),
        ("ndcg@3", Y, P, {"groups": USERS.astype("float64")}, "float64"),
        ("group_auc", Y, P, {"groups": np.where(Y, np.nan, 1)}, "group is NaN"),
        ("mrr", np.float32(1_000_000_001 + Y), CLASSES[:, None], {}, "float32"),
        (metric.MRR(ids=True), Y, np.float32(1_000_000_001 + Y)[:, None], {}, "float32"),
        ("mrr", P, SCORES, {}, "expected a whole number"),
    ],
)
def test_bad_input_is_refused_and_adds_nothing(name, label, pred, extras, message):
    found = metric.create(name)
    with pytest.raises(graphc.GraphcError, match=message):
        found.update(label, pred, **extras)
    assert found.num_inst == 0 and np.isnan(found.get()[1])


def test_a_module_weighs_a_metric_only_when_asked():
    net = sym.LogisticRegressionOutput(sym.Variable("x"), sym.Variable("y"), weight=sym.Variable("w"))
    batches = NDArrayIter({"x": np.log(P / (1 - P)), "w": W}, {"y": Y, "user": USERS}, 32)
    model = graphc.mod.Module(net, ["x", "w"], ["y"])
    model.bind(batches.provide_data, batches.provide_label, for_training=False)
    model.init_params()
    metrics = ["logloss", metric.LogLoss(weighted=True), metric.GroupAUC("user", weighted="w")]
    expected = [sk.log_loss(Y, P), sk.log_loss(Y, P, sample_weight=W), group_auc(Y, P, USERS, W)]
    assert [value for _, value in model.score(batches, metrics)] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(graphc.InvalidValueError, match="asks for 'site'"):
        model.score(batches, metric.GroupAUC("site"))


def test_a_module_ranks_against_csr_labels():
    has = GAINS.any(axis=1)
    batches = NDArrayIter(SCORES, {"liked": nd.array(GAINS).tostype("csr")}, 32)
    model = graphc.mod.Module(sym.Variable("data") * 2, label_names=None)
    model.bind(batches.provide_data, for_training=False)
    model.init_params()
    assert model.score(batches, "ndcg@3") == [("ndcg@3", pytest.approx(sk.ndcg_score(GAINS[has], SCORES[has], k=3)))]
    with pytest.raises(graphc.InvalidValueError, match="no loss has a weight="):
        model.score(batches, metric.MRR(weighted=True))
