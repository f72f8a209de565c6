"""MXNet's `*_update` operators, on arrays and in graphs, against the NumPy formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphc
from graphc import nd, sym
from graphc.runtime.process import counters
from tests.support import optimizers as formulas
from tests.support.gradients import assert_rows
from tests.support.layouts import tall_table
from tests.support.optimizers import SHAPE, START, Loop, batch

# The formula, the number of states, the operator's own arguments, and the weights for which it is lazy.
OPERATORS = {
    "sgd_update": (formulas.sgd, 0, {}, ["default", "row_sparse"]),
    "sgd_mom_update": (formulas.sgd, 1, {"momentum": 0.9}, ["default", "row_sparse"]),
    "adam_update": (formulas.adam, 2, {}, ["default", "row_sparse"]),
    "ftrl_update": (formulas.ftrl, 2, {"lamda1": 0.3}, ["row_sparse"]),
    "rmsprop_update": (formulas.rmsprop, 1, {"gamma1": 0.8, "clip_weights": 1.5}, []),
    "rmspropalex_update": (formulas.rmsprop, 3, {"gamma1": 0.8, "gamma2": 0.7}, []),
    "adagrad_update": (formulas.adagrad, 1, {}, ["default", "row_sparse"]),
    "group_adagrad_update": (formulas.groupadagrad, 1, {}, ["default", "row_sparse"]),
}


@pytest.mark.parametrize(
    "stypes", [("default", "default"), ("default", "row_sparse"), ("row_sparse", "row_sparse")], ids="-".join
)
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.sampled(3)
def test_an_operator_equals_its_formula_on_arrays_and_in_a_graph(name, stypes):
    (formula, count, own, lazy_for), (stype, grad_stype) = OPERATORS[name], stypes
    grouped, rng = name.startswith("group"), np.random.default_rng(0)
    on_arrays, on_symbols = (getattr(space.contrib if grouped else space.sparse, name) for space in (nd, sym))
    shared = {"rescale_grad": 0.5, "clip_gradient": 0.6} | ({} if grouped else {"wd": 0.1})
    loop = Loop(formula, **own, **({"centered": True} if count == 3 else {}))
    weight = nd.array(START, dtype="float64", stype=stype)
    states = [nd.zeros((SHAPE[0], 1) if grouped else SHAPE, dtype="float64", stype=stype) for _ in range(count)]
    net = on_symbols(sym.var("w"), sym.var("g"), lr=0.1, **shared, **own)
    args = {"w": weight.copy(), "g": nd.zeros(SHAPE, dtype="float64", stype=grad_stype)}
    with graphc.fallback("ignore"):
        exe = sym.load_json(net.tojson()).bind(args=args, aux_states=[state.copy() for state in states])
        for _ in range(4):
            _, grad, stored = batch("rows", rng)
            loop.t = 10**9  # the operator leaves Adam's bias correction to its caller
            loop.step(grad, 0.1, **shared, where=stored if stype in lazy_for and grad_stype != "default" else True)
            grad = nd.array(grad, dtype="float64", stype=grad_stype)
            assert on_arrays(weight, grad, *states, lr=0.1, **shared, **own, out=weight) is weight
            args["w"][:] = exe.forward(is_train=True, g=grad)[0]
    for found in [weight, *states], [args["w"], *exe.aux_arrays]:
        for array, expected in zip(found, [loop.weight, *loop.states], strict=False):
            assert_allclose(np.broadcast_to(array.asnumpy(), SHAPE), expected, rtol=1e-9, atol=1e-12)


def test_without_out_the_weight_stays_and_the_state_changes():
    weight, mom, out = nd.ones(2), nd.zeros(2), nd.zeros(2)
    assert_array_equal(nd.sgd_mom_update(weight, nd.ones(2), mom, lr=0.5).asnumpy(), [0.5, 0.5])
    nd.sgd_mom_update(weight, nd.ones(2), mom, 0.5, 0.5, out=out)
    assert [x.asnumpy()[0] for x in (weight, mom, out)] == [1, -0.75, 0.25]


@pytest.mark.parametrize(("mom_stype", "options"), [("default", {}), ("row_sparse", {"lazy_update": False})])
def test_an_update_that_is_not_lazy_decays_every_row_and_says_so(mom_stype, options):
    weight, grad = nd.ones((3, 1)).tostype("row_sparse"), nd.array([[0], [1], [0]], stype="row_sparse")
    with pytest.warns(graphc.FallbackWarning, match="sweeps"):
        nd.sgd_mom_update(weight, grad, nd.zeros((3, 1), stype=mom_stype), lr=0.5, wd=1, out=weight, **options)
    assert_rows(weight, {0: 0.5, 1: 0, 2: 0.5})


def test_a_lazy_update_in_place_costs_its_rows_and_compiles_once():
    small = nd.ones((9, 4)).tostype("row_sparse")
    nd.sgd_update(small, small.retain([1, 2]), lr=0.1, wd=0.3, out=small)
    weight = tall_table()
    grad = nd.sparse.row_sparse_array((np.ones((2, 1000), "float32"), [5, 7]), shape=weight.shape)
    before = counters.totals["programs"]
    for lr in 0.5, 0.25:
        nd.sgd_update(weight, grad, lr=lr, wd=2 * lr, out=weight)
    assert counters.totals["programs"] == before
    assert_rows(weight, {5: -0.25, 7: -0.6875, 10**9 - 1: 2})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(2), m, out=w), "needs the argument 'lr'"),
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(2), lr=1, out=w), "needs the input 'mom'"),
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(3), m, lr=1, out=w), "has shape"),
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(2), m, lr=1, out=nd.ones(3)), "out is"),
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(2), m, lr=np.nan, out=w), "lr is nan"),
        (lambda w, m: nd.sgd_mom_update(w, nd.ones(2), np.zeros(2), lr=1, out=w), "updated in place"),
        (lambda w, m: nd.adam_update(w, nd.ones(2), m, m, lr=1, out=w), "share memory"),
    ],
)
def test_a_refused_call_changes_nothing(call, message):
    weight, state = nd.ones(2), nd.zeros(2)
    with pytest.raises(graphc.GraphcError, match=message):
        call(weight, state)
    assert weight.asnumpy().tolist() == [1, 1] and state.asnumpy().tolist() == [0, 0]
