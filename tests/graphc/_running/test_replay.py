"""Calls on arrays whose sizes have come before."""

import tracemalloc

import numpy as np
import pytest

import graphc
from graphc import nd
from graphc.runtime.driver.machine import Machine

pytestmark = pytest.mark.generated

SHAPE = (70, 70)
CALLS = {
    "sum": (lambda x, y: x + y, lambda x, y: x + y),
    "product": (nd.dot, np.dot),
    "transposed product": (lambda x, y: nd.dot(x, y, transpose_a=True), lambda x, y: x.T @ y),
    "columns": (lambda x, y: nd.sum(x, axis=0), lambda x, y: x.sum(axis=0)),
    "joined": (lambda x, y: nd.concat(x, y, dim=1), lambda x, y: np.hstack([x, y])),
    "layer": (
        lambda x, y: nd.FullyConnected(x, y, nd.ones(70), num_hidden=70),
        lambda x, y: x @ y.T + 1,
    ),
}


def drawn(rng, stype):
    """Another pattern each time, with as many stored values."""
    stored = np.arange(np.prod(SHAPE)) % 10 == 0 if stype == "csr" else np.arange(SHAPE[0]) < 20
    mask = rng.permutation(stored).reshape(SHAPE[0], -1) | (stype == "default")
    return (rng.integers(1, 9, SHAPE) * mask).astype("float32")


@pytest.fixture
def plans(monkeypatch):
    made, plan = [], Machine.plan
    monkeypatch.setattr(Machine, "plan", lambda machine: (made.append(machine), plan(machine)))
    return made


@pytest.mark.parametrize("stype", ["default", "row_sparse", "csr"])
@pytest.mark.parametrize("name", CALLS)
def test_each_call_gives_its_own_inputs_result_and_leaves_the_earlier_ones(name, stype):
    (ours, reference), rng = CALLS[name], np.random.default_rng(0)
    inputs = [(drawn(rng, stype), drawn(rng, stype)) for _ in range(5)]
    with graphc.fallback("ignore"):
        results = [ours(*(nd.array(x, stype=stype) for x in pair)) for pair in inputs]
    for result, pair in zip(results, inputs, strict=True):
        np.testing.assert_array_equal(result.asnumpy(), reference(*pair))


def test_sizes_that_alternate_are_planned_no_more(plans):
    arrays = [nd.ones((n, 3)) for n in (4, 900)]
    for x in 2 * arrays:
        nd.sum(x, axis=0)
    plans.clear()
    assert [nd.sum(x, axis=0).asnumpy()[0] for x in 2 * arrays] == [4, 900, 4, 900]
    assert not plans


def test_a_result_that_outgrows_the_last_one_is_whole():
    row, column = np.zeros((2, 40, 40), "float32")
    row[0], column[:, 0] = 1, 1
    for a, b in 3 * [(row, column)] + [(column, row), (row, column)]:
        np.testing.assert_array_equal(nd.dot(nd.array(a, stype="csr"), nd.array(b, stype="csr")).asnumpy(), a @ b)


def test_a_bad_id_is_named_after_good_calls():
    table = nd.arange(5).reshape(5, 1)
    for k in range(3):
        assert nd.Embedding(nd.array([k, 4]), table, input_dim=5, output_dim=1).asnumpy().tolist() == [[k], [4]]
    with pytest.raises(graphc.IdError, match=r"data\[1\] is 5"):
        nd.Embedding(nd.array([0, 5]), table, input_dim=5, output_dim=1)


def test_the_fallback_policy_holds_after_quiet_calls():
    x = nd.array(np.eye(6), stype="csr")
    with graphc.fallback("ignore"):
        for _ in range(3):
            nd.exp(x)
    with graphc.fallback("error"), pytest.raises(graphc.FallbackError, match="test_replay.py"):
        nd.exp(x)


def test_random_draws_do_not_repeat():
    x = nd.ones(200)
    assert len({nd.Dropout(x, p=0.5, mode="always").asnumpy().tobytes() for _ in range(5)}) == 5


def test_the_sign_of_a_zero_is_kept():
    x = nd.array([-0.0])
    assert [bool(np.signbit((x + zero).asnumpy()[0])) for zero in (0.0, -0.0, 0.0)] == [False, True, False]


def test_no_memory_is_held_between_calls():
    x = nd.ones((500, 500))
    nd.softmax(nd.ones((3, 3)), axis=0), nd.softmax(x, axis=0)
    tracemalloc.start()
    for _ in range(3):
        nd.softmax(x.copy(), axis=0)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 50_000
