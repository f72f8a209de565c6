"""Equal scores, excluded items, groups, and lists that are too short."""

import itertools
import math
import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import metrics as sk

import graphc
from graphc import metric, sym
from graphc.io import NDArrayIter

KINDS = ("recall", "precision", "hit", "map", "ndcg", "mrr")


def figures(names, label, pred, options=None, **extras):
    found = metric.create(names, **(options or {}))
    found.update(np.array(label) if isinstance(label, list) else label, np.array(pred), **extras)
    return found.get()[1]


def of_one_order(gains, ranked, k):
    """The figures of `KINDS`, by their definitions."""
    hits = [rank for rank, item in enumerate(ranked[:k], 1) if gains[item]]
    count, ideal = np.count_nonzero(gains), sorted(gains, reverse=True)[:k]
    dcg, best = (sum(g / math.log2(r + 2) for r, g in enumerate(its)) for its in (gains[ranked[:k]], ideal))
    precisions = sum(n / rank for n, rank in enumerate(hits, 1)) / min(count, k)
    return [len(hits) / count, len(hits) / k, bool(hits), precisions, dcg / best, 1 / hits[0] if hits else 0]


def over_all_orders(gains, scores, k):
    orders = itertools.permutations(np.flatnonzero(scores > -np.inf))
    return np.mean([of_one_order(gains, sorted(o, key=lambda item: -scores[item]), k) for o in orders], axis=0)


@pytest.mark.parametrize("k", [1, 2, 4, 7])
def test_a_figure_is_its_mean_over_all_orders_of_equal_scores_and_skips_the_excluded(k):
    rng = np.random.default_rng(k)
    gains, scores = rng.choice([0, 0, 1, 2], (30, 5)), rng.choice([-np.inf, 0.5, 0.5, 1.5], (30, 5))
    scores[0], gains[0] = -np.inf, 1
    names = [f"{kind}@{k}" for kind in KINDS]
    expected = np.mean([over_all_orders(g, s, k) for g, s in zip(gains, scores, strict=True) if g.any()], axis=0)
    assert figures(names, scipy.sparse.csr_matrix(gains), scores) == pytest.approx(expected)

    grouped, users = metric.create(names), np.arange(150) // 5 + 2**60
    for rows in np.split(rng.permutation(150), [40, 40]):
        grouped.update(gains.ravel()[rows], scores.ravel()[rows], groups=users[rows])
        grouped.reset_local()
        grouped = pickle.loads(pickle.dumps(grouped))
    assert grouped.get_global()[1] == pytest.approx(expected) and np.isnan(grouped.get()[1]).all()


def test_ndcg_of_equal_scores_is_scikit_learns():
    rng = np.random.default_rng(0)
    gains, scores = rng.integers(1, 4, (20, 50)) * (rng.random((20, 50)) < 0.4), rng.integers(6, size=(20, 50))
    found = figures("ndcg@10", scipy.sparse.csr_matrix(gains), scores, {"ids": False})
    assert found == pytest.approx(sk.ndcg_score(gains, scores, k=10))


@pytest.mark.parametrize("label", [0, 99])
@pytest.mark.parametrize("score", [0.0, 0.25])
def test_a_dead_model_scores_as_chance_does(label, score):
    names = ["ndcg@10", "recall@10", "hit@10", "accuracy", metric.TopKAccuracy(10)]
    assert figures(names, [label], np.full((1, 100), score)) == pytest.approx([0.0454, 0.1, 0.1, 0.01, 0.1], abs=5e-5)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_accuracy_against_targets_is_the_mean_over_all_orders_too(k):
    rng = np.random.default_rng(k)
    targets, scores = rng.integers(2, size=(30, 4)), rng.integers(2, size=(30, 4))
    model = graphc.mod.Module(sym.SoftmaxOutput(sym.var("data"), name="softmax"))
    batches = NDArrayIter(np.float32(scores), np.float32(targets), 30)
    model.bind(batches.provide_data, batches.provide_label, for_training=False)
    model.init_params()
    expected = np.mean([over_all_orders(t, s, k)[2] for t, s in zip(targets, scores, strict=True) if t.any()])
    assert model.score(batches, "acc" if k == 1 else metric.TopKAccuracy(k))[0][1] == pytest.approx(expected)


def test_no_metric_counts_an_excluded_item_as_a_hit():
    names = [f"{kind}@3" for kind in KINDS]
    assert figures([*names, metric.TopKAccuracy(3)], [0], [[-np.inf, 0.2, -np.inf, -np.inf]]) == [0] * 7
    assert figures("accuracy", [0], [[-np.inf, -np.inf]]) == 0
    assert figures(names, [[7, -1]], [[1, -1, -1]]) == [0] * 6
    assert figures(names, [[7, -1, 0]], [[1, -1, -1]], {"padding_id": 0}) == [0] * 6


def test_a_nan_among_the_scores_is_never_a_good_figure():
    assert np.isnan(figures(["recall@1", "mrr"], [0], [[0.9, 0.1, np.nan]])).all()
    assert np.isnan(figures("ndcg@1", [1, 0], [0.9, np.nan], groups=np.array([1, 1])))
    assert figures(["accuracy", metric.TopKAccuracy(3)], [0], [[np.nan] * 3]) == [0, 0]


def test_ids_against_ids_and_fewer_ids_than_k():
    found = figures(["precision@3", "map@3", "hit@3", "recall@5", "precision@5"], [[5, 8]], [[5, 1, 8]])
    assert found == pytest.approx([2 / 3, 5 / 6, 1, 1, 2 / 5])
    assert figures(["recall@5", "ndcg@2"], [[5, 8]], [[5]]) == pytest.approx([0.5, 1 / (1 + 1 / math.log2(3))])


def test_whole_scores_that_cannot_be_ids_need_no_option():
    assert figures("mrr", [1], [[3.0, 7, 3]]) == 1
    assert figures("mrr", scipy.sparse.csr_matrix([[0, 1, 0]]), [[30.0, 20, 10]]) == 0.5


def test_a_module_ranks_the_rows_of_each_group_and_weighs_the_groups():
    users, clicks, scores = np.array([1, 1, 1, 2, 2]), np.array([0, 1, 0, 1, 0]), np.array([0.9, 0.6, 0.1, 0.8, 0.3])
    assert figures("ndcg@2", clicks, scores, groups=[1, 1, 1, 2, 2]) == pytest.approx(0.815, abs=5e-4)
    batches = NDArrayIter({"x": scores[:, None]}, {"y": clicks, "user": users, "w": 2 * users - 1}, 2)
    model = graphc.mod.Module(sym.LogisticRegressionOutput(sym.var("x"), sym.var("y")), ["x"], ["y"])
    model.bind(batches.provide_data, batches.provide_label, for_training=False)
    model.init_params()
    found = model.score(batches, [metric.MRR(group_name="user"), metric.MRR(group_name="user", weighted="w")])
    assert [value for _, value in found] == pytest.approx([(0.5 + 1) / 2, (0.5 + 3) / 4])


def test_batches_of_different_dtypes_merge_no_groups():
    found = metric.GroupAUC()
    found.update(np.array([1, 0, 1, 0]), np.array([2, 1, 4, 3]), groups=2**60 + np.array([0, 0, 1, 1]))
    found.update(np.array([1, 0]), np.array([2, 1]), groups=np.array([5.0, 5.0]))
    assert found.get()[1] == 1
