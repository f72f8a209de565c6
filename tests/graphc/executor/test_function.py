import collections
import doctest
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym, value_and_grad
from graphc.runtime.process import counters
from tests.support.gradients import assert_rows

TABLE = np.arange(12, dtype="float32").reshape(6, 2)


def squares(table, ids):
    return (table[ids] ** 2).sum()


def counted(function):
    def wrapper(*args, **keywords):
        wrapper.calls += 1
        return function(*args, **keywords)

    wrapper.calls = 0
    return wrapper


def test_the_docstring_runs_as_shown():
    test = doctest.DocTestParser().get_doctest(value_and_grad.__doc__, {"nd": nd, "graphc": graphc}, "doc", None, 0)
    assert tuple(doctest.DocTestRunner().run(test)) == (0, 2)


@pytest.mark.parametrize(
    "make", [np.array, np.asfortranarray, np.float64, nd.array, lambda x: nd.array(x, stype="row_sparse")]
)
def test_a_table_of_any_kind_gets_a_row_sparse_gradient_of_its_dtype(make):
    table = make(TABLE)
    loss, grad = value_and_grad(squares)(table, np.array([1, 4, 1]))
    assert loss.asscalar() == 2 * (4 + 9) + 64 + 81 and grad.dtype == table.dtype
    assert_rows(grad, {1: [8, 12], 4: [16, 18]})


def test_gradients_have_the_structure_of_their_parameters():
    layer = collections.namedtuple("Layer", "w b")
    params = {"table": TABLE, "layers": [layer(np.float32([[1], [2]]), 0.5)], "unused": (TABLE, None)}
    x = scipy.sparse.coo_matrix(np.float32([[0, 0, 3, 0, 0, 0]]))
    function = value_and_grad(lambda x, p: (x @ p["table"] @ p["layers"][0].w + p["layers"][0].b).sum(), argnums=1)
    loss, grads = function(x, params)
    assert loss.asscalar() == 42.5
    assert_rows(grads["table"], {2: [3, 6]})
    assert_array_equal(grads["layers"][0].w.asnumpy(), [[12], [15]])
    assert grads["layers"][0].b.asscalar() == 1 and grads["unused"][1] is None
    assert_rows(grads["unused"][0], {})
    assert function.storage_types()["grad(p['table'])"] == "row_sparse"


def test_another_batch_size_or_coefficient_is_neither_traced_nor_compiled_again():
    f = counted(lambda table, ids, scale: table[ids].mean() * scale)
    function = value_and_grad(f)
    function(TABLE, np.array([1, 2, 3]), 1.0)
    before = counters.totals["programs"], counters.totals["compilations"]
    assert_rows(function(TABLE, np.array([5]), 4.0)[1], {5: 2})
    assert_rows(function(TABLE, np.array([0, 1] * 500), 4.0)[1], {0: 1, 1: 1})
    assert f.calls == 1 and (counters.totals["programs"], counters.totals["compilations"]) == before
    assert_rows(function(TABLE[:3], np.array([2]), 2.0)[1], {2: 1})
    assert_rows(function(TABLE.astype("float64"), np.array([2]), 0.1)[1], {2: 0.05})
    assert f.calls == 2


def test_integers_and_flags_are_settings_that_the_function_may_branch_on():
    function = value_and_grad(lambda x, power, negate=False: (-1 if negate else 1) * (x**power).sum())
    x = np.float32([2])
    assert [function(x, 2)[1].asscalar(), function(x, 3)[1].asscalar()] == [4, 12]
    assert function(x, 3, negate=True)[1].asscalar() == -12


@pytest.mark.parametrize("count", [lambda rows: len(rows), lambda rows: rows.shape[0], lambda rows: rows.size / 2])
def test_a_function_that_reads_a_size_sees_each_batch_size(count):
    function = value_and_grad(lambda table, ids: table[ids].sum() / count(table[ids]))
    assert_rows(function(TABLE, [1, 2])[1], {1: 0.5, 2: 0.5})
    assert_rows(function(TABLE, [1, 2, 2, 2])[1], {1: 0.25, 2: 0.75})


def test_iteration_gives_rows():
    assert value_and_grad(lambda x: sum(row[1] for row in x))(TABLE)[0].asscalar() == 36


def test_numpy_functions_mean_what_they_mean_on_arrays():
    def f(a, b):
        both = np.concatenate([np.dot(a, b), np.transpose(a)], axis=1)
        return np.sum(np.where(both > 2, np.sqrt(both), np.clip(both, 0, 1))) + np.mean(np.stack([a, b]))

    a, b = np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6], [7, 8]])
    assert_allclose(value_and_grad(f)(a, b)[0].asscalar(), f(a, b))
    with pytest.raises(graphc.UnsupportedError, match="numpy.outer"):
        value_and_grad(lambda a: np.outer(a, a).sum())(a)


def test_results_belong_to_the_caller():
    function = value_and_grad(lambda a, b, ids: (a + b)[ids].sum(), argnums=(0, 1))
    loss, (first, second) = function(TABLE, TABLE, [1])
    function(TABLE, TABLE, [2, 3])
    second *= 2
    assert loss.asscalar() == 10
    assert_rows(first, {1: 1})
    x = np.float32([3])
    value, _ = value_and_grad(lambda x: x)(x)
    x[0] = 4
    assert value.asscalar() == 3


@pytest.mark.parametrize("writeable", [True, False])
def test_a_numpy_table_is_read_in_place(writeable):
    table, function = np.zeros((1_000_000, 4), "float32"), value_and_grad(squares)
    function(table, [3])
    table[3], table.flags.writeable = 1, writeable
    before = counters.totals["allocated_bytes"]
    tracemalloc.start()
    grad = function(table, [3])[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak + counters.totals["allocated_bytes"] - before < table.nbytes / 10
    assert_rows(grad, {3: 2})


def test_threads_get_their_own_results():
    function = value_and_grad(squares)
    with ThreadPoolExecutor(4) as pool:
        grads = list(pool.map(lambda k: function(TABLE, [k % 6])[1], range(60)))
    for k, grad in enumerate(grads):
        assert_rows(grad, {k % 6: 2 * TABLE[k % 6]})


def test_dropout_draws_anew_and_its_gradient_has_the_same_mask():
    function = value_and_grad(lambda x: sym.Dropout(x, p=0.5).sum())
    (loss, first), (_, second) = function(np.ones(200)), function(np.ones(200))
    assert loss.asscalar() == first.asnumpy().sum() and (first.asnumpy() != second.asnumpy()).any()


def test_an_operators_states_are_updated_in_place():
    function = value_and_grad(lambda x, ones, *states: sym.BatchNorm(x, ones, ones, *states, momentum=0.5).sum())
    mean = nd.zeros(2)
    function(TABLE, nd.ones(2), mean, nd.ones(2))
    assert_allclose(mean.asnumpy(), [2.5, 3])
    with pytest.raises(graphc.InvalidTypeError, match="has to be an NDArray"):
        function(TABLE, nd.ones(2), np.zeros(2, "float32"), nd.ones(2))


def test_fallbacks_are_reported_without_running_and_follow_the_policy():
    function = value_and_grad(lambda w, x: ((x + 1) @ w).sum())
    args = TABLE, scipy.sparse.eye(2, 6, dtype="float32")
    (record,) = function.fallback_report(*args)
    assert record.nbytes == 48 and "test_function.py" in record.location
    with pytest.warns(graphc.FallbackWarning):
        function(*args)
    assert len(function.fallback_report()) == len(function.explain().fallbacks) == 1
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError):
        function(*args)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum() if x.sum() > 0 else -x.sum(), "neither true nor false.*sym.where"),
        (lambda x: float(x.sum()), "no Python number"),
        (lambda x: x * 2, r"shape \(6, 2\).*one number"),
        (lambda x: (x.sum(), x), "one loss"),
        (lambda x: 1.0, "one loss"),
        (lambda x: sym.FullyConnected(x, num_hidden=1, name="fc").sum(), "'fc_weight'.*not among its arguments"),
        (lambda x: sym.ones((20, 2))[x].sum(), "ids have no gradient"),
        (lambda x: value_and_grad(lambda y: y.sum())(x)[0], "nested"),
    ],
)
def test_a_function_that_cannot_be_traced_says_why(function, message):
    with pytest.raises(graphc.GraphcError, match=message):
        value_and_grad(function)(TABLE)


def test_bad_arguments_are_named_and_leave_the_function_usable():
    function = value_and_grad(squares)
    with pytest.raises(graphc.InvalidValueError, match="not been called"):
        function.explain()
    with pytest.raises(graphc.IdError, match=r"ids\[1\] is 6"):
        function(TABLE, [0, 6])
    with pytest.raises(graphc.InvalidTypeError, match="table is an array of int64"):
        function(np.array([1]), [0])
    with pytest.raises(graphc.InvalidTypeError, match="position 2"):
        value_and_grad(squares, argnums=2)(TABLE, [0])
    with pytest.raises(graphc.InvalidValueError, match="argnums"):
        value_and_grad(squares, argnums=(0, 0))
    assert_rows(function(TABLE, [1])[1], {1: [4, 6]})


def test_batches_that_do_not_fit_each_other_or_the_loss_are_errors():
    function = value_and_grad(lambda w, x, y: (x @ w).sum(axis=1) - y)
    function(TABLE, np.ones((1, 6)), np.ones(1))
    for rows, message in ((3, "one number"), (2, "broadcast")):
        with pytest.raises(graphc.ShapeError, match=message):
            function(TABLE, np.ones((3, 6)), np.ones(rows))


@pytest.mark.parametrize("mask", [[False, True, True], np.array([[False, True, True]])])
def test_a_mask_is_not_taken_for_ids(mask):
    loss, grad = value_and_grad(lambda w, m: w[m.reshape(-1)].sum())(np.array([1.0, 10, 100]), mask)
    assert loss.item() == 110 and grad.tolist() == [0, 1, 1]


def test_ids_and_a_mask_do_not_share_a_trace():
    w, f = np.array([1.0, 10, 100]), value_and_grad(lambda w, m: w[m].sum())
    assert f(w, np.array([0, 1, 1], "float32"))[0].asscalar() == 21
    assert f(w, np.array([False, True, True]))[0].asscalar() == 110
    assert value_and_grad(lambda w, m: (w * m).sum())(w, w > 5)[0].asscalar() == 110


def test_numbers_are_not_stacked_into_a_column():
    with pytest.raises(graphc.GraphcError, match=r"np\.concatenate"):
        value_and_grad(lambda w: (np.stack([w[0], w[1]]) * np.array([1.0, 2])).sum())(np.array([1.0, 10]))
    assert value_and_grad(lambda w: np.stack([w, w], axis=1).sum())(np.array([3.0]))[0].asscalar() == 6
