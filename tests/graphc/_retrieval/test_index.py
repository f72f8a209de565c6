import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import graphc
from graphc import Index, nd

RNG = np.random.default_rng(0)
VECTORS, NAMES = np.float32([[1, 0], [0, 1], [1, 1], [-1, 0]]), ["pen", "mug", "hat", "007"]
QUERIES = np.float32([[2, 1], [-1, 3]])  # whose orders are 2 0 1 3 and 1 2 3 0
LONG = [2**62 + 1, 2**62 + 2, 2**62 + 3, -5]


def polars_series(values):
    return pytest.importorskip("polars").Series(values)


@pytest.mark.parametrize(("queries", "items", "k"), [(1, 3000, 5), (70, 333, 5), (3, 5, 5), (1, 1, 5), (0, 9, 5)])
def test_the_best_are_those_of_all_scores_in_a_stable_order(queries, items, k):
    users, vectors = (RNG.integers(-4, 5, (n, 9)).astype("float32") for n in (queries, items))  # with many ties
    own = RNG.permutation(items) * 3 + 100
    seen = RNG.random((queries, items)) < 0.3
    ids, scores = Index(vectors, own).search(users, k, [own[row] for row in seen])
    assert ids.shape == scores.shape == (queries, k)
    for user, its, found, values in zip(users, seen, ids, scores, strict=True):
        best = [j for j in np.argsort(-(vectors @ user), kind="stable") if not its[j]][:k]
        assert found.tolist() == own[best].tolist() + [None] * (k - len(best))
        assert values.tolist() == (vectors[best] @ user).tolist() + [-np.inf] * (k - len(best))


@pytest.mark.parametrize("own", [NAMES, LONG], ids=["text", "long"])
@pytest.mark.parametrize("carrier", [list, pd.Series, pa.array, lambda x: pa.chunked_array([x]), polars_series])
def test_ids_and_exclusions_come_in_any_column_and_stay_exact(carrier, own):
    unknown = "gone" if own is NAMES else 2**62
    index = Index(VECTORS, carrier(own))
    ids, _ = index.search(QUERIES, 2, carrier([[own[2], unknown, None, own[2]], None]))
    assert ids.tolist() == [[own[0], own[1]], [own[1], own[2]]]
    assert ids.dtype == (object if own is NAMES else np.int64)


def test_the_results_of_one_search_are_excluded_from_the_next():
    index = Index(VECTORS, pd.Series(NAMES, dtype="category"))
    first, _ = index.search(QUERIES, 3)
    second, scores = index.search(QUERIES, 3, first)
    assert second.tolist() == [["007", None, None], ["pen", None, None]] and scores[:, 0].tolist() == [-2, -1]
    assert index.search(QUERIES, 1, second)[0].tolist() == [["hat"], ["mug"]]


def test_one_vector_gives_one_list_and_an_empty_index_nothing():
    assert Index(VECTORS, NAMES).search([2, 1], 2, {"hat"})[0].tolist() == ["pen", "mug"]
    assert Index(np.zeros((0, 2)), []).search(QUERIES, 1, [["a"], []])[0].tolist() == [[None], [None]]


def test_a_csr_matrix_excludes_by_position_and_its_stored_zeros_do_not():
    seen = scipy.sparse.csr_array(([1, 0, 1], [2, 0, 1], [0, 2, 3]), (2, 4))
    assert Index(VECTORS).search(QUERIES, 1, seen)[0].tolist() == [[0], [2]]


def test_a_masked_id_is_no_hit_for_a_metric():
    ids, _ = Index(VECTORS, np.uint8([7, 8, 255, 0])).search(QUERIES, 4, [[255, 0], []])
    recall = graphc.metric.Recall(4)
    recall.update(np.array([[255, 7], [0, 8]]), ids)
    assert recall.get()[1] == 0.75


def test_the_vectors_are_copied_and_keep_double_precision():
    vectors = np.array([[1.0], [1 + 1e-12]])
    index = Index(vectors)
    vectors[:] = 0
    ids, scores = index.search([[1]], 1)
    assert (ids.tolist(), scores.tolist()) == ([[1]], [[1 + 1e-12]])


@pytest.mark.parametrize(
    "kind", ["row_sparse", *(pytest.param(x, marks=pytest.mark.slow) for x in ("grad", "bfloat16"))]
)
def test_vectors_come_from_other_libraries(kind):
    if kind == "row_sparse":
        vectors = nd.array(VECTORS).tostype(kind)
    else:
        tensor = pytest.importorskip("torch").tensor(VECTORS, requires_grad=True)
        vectors = tensor.bfloat16() if kind == "bfloat16" else tensor
    assert Index(vectors).search(vectors, 1)[0].tolist() == [[0], [1], [2], [3]]


def test_an_index_is_pickled_under_its_public_name_and_searched_from_threads():
    saved = pickle.dumps(Index(VECTORS, NAMES))
    index = pickle.loads(saved)
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda k: index.search(QUERIES[k % 2], 1, ["hat"])[0][0], range(20)))
    assert found == ["pen", "mug"] * 10 and b"_retrieval" not in saved


def test_a_search_stores_no_score_for_each_pair():
    index, users = Index(RNG.normal(size=(50_000, 2)).astype("float32")), np.ones((400, 2), "float32")
    index.search(users[:3], 5, [[1]] * 3)
    tracemalloc.start()
    index.search(users, 5, [[1]] * 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 50_000 / 8


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda: Index(VECTORS[0]), r"shape \(2,\)"),
        (lambda: Index([[1, 2], [3, np.nan]]), r"vectors\[1, 1\] is nan"),
        (lambda: Index(VECTORS, NAMES[:3]), "one id for each of the 4"),
        (lambda: Index(VECTORS, ["a", "b", "a", "c"]), "'a' occurs 2 times"),
        (lambda: Index(VECTORS, pd.Series([1, None, 2, 3])), r"ids\[1\] is missing"),
        (lambda: Index(VECTORS, set(NAMES)), "in the vectors' order"),
        (lambda: Index(VECTORS, np.float32([1, 2, 3, 1e9])), "too large for float32"),
        (lambda: Index(VECTORS).search(np.ones((2, 3))), "rows of 2 numbers"),
        (lambda: Index(VECTORS).search([[np.inf, 0]]), r"queries\[0, 0\] is inf"),
        (lambda: Index(VECTORS).search(QUERIES, 0), "k is 0"),
        (lambda: Index(VECTORS).search(QUERIES, 1, [[1]]), "1 lists of ids, and there are 2"),
        (lambda: Index(VECTORS).search(QUERIES, 1, [1, 2]), "a list of ids for each"),
        (lambda: Index(VECTORS, NAMES).search(QUERIES, 1, ["pen mug", "hat"]), "a list of ids for each"),
        (lambda: Index(VECTORS).search(QUERIES, 1, {0: [1], 1: [2]}), "a list of ids for each"),
        (lambda: Index(VECTORS).search(QUERIES, 1, [["1"], []]), "holds '1', and the ids of the index are numbers"),
        (lambda: Index(VECTORS, NAMES).search(QUERIES, 1, [[7], []]), "holds 7, and the ids of the index are text"),
        (lambda: Index(VECTORS, LONG).search(QUERIES, 1, [[float(LONG[0])], []]), "too large for float64"),
        (lambda: Index(VECTORS).search(QUERIES, 1, np.eye(2, 4)), "a 0 or a 1 for each item"),
        (lambda: Index(VECTORS, [3, 2, 1, 0]).search(QUERIES, 1, scipy.sparse.eye(2, 4)), "ids or for positions"),
        (lambda: Index(VECTORS).search(QUERIES, 1, scipy.sparse.eye(2, 3)), r"expected \(2, 4\)"),
    ],
)
def test_bad_input_is_named(call, problem):
    with pytest.raises(graphc.GraphcError, match=problem):
        call()
