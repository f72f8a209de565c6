import sys

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym
from graphc.io import DataBatch
from graphc.module import Module

TABLE = np.arange(20, dtype=np.float32).reshape(10, 2)
table, data = sym.Variable("table", shape=TABLE.shape), sym.Variable("data")


def bound(net, for_training=False, labels=None, **shapes):
    module = Module(net, list(shapes), None if labels is None else list(labels))
    module.bind(shapes, labels, for_training)
    module.init_params(arg_params={"table": TABLE}, allow_extra=True)
    return module


def python_calls(function):
    calls = []
    function()
    sys.setprofile(lambda frame, event, arg: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function()
    finally:
        sys.setprofile(None)
    return calls


ROW = scipy.sparse.csr_matrix(np.eye(10, dtype=np.float32)[[3]])
CASES = {
    "ids": (table[data], (64,), np.array([3])),
    "graphc's csr": (sym.Variable("data", stype="csr") @ table, (64, 10), nd.array(ROW)),
    "SciPy's csr": (sym.Variable("data", stype="csr") @ table, (64, 10), ROW),
}


@pytest.mark.parametrize("for_training", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_one_row_is_not_padded_and_takes_few_calls_beyond_forward(case, for_training):
    net, shape, row = CASES[case]
    module = bound(sym.LinearRegressionOutput(net, name="y"), for_training, {"y_label": (64, 2)}, data=shape)
    executor = module.executor
    assert module.predict(row).tolist() == [[6, 7]]
    assert executor.outputs[0].shape == (1, 2)
    assert len(python_calls(lambda: module.predict(row))) - len(python_calls(lambda: executor.forward(data=row))) <= 24


def test_several_inputs_go_by_name_or_in_order_and_the_results_are_copies():
    module = bound(sym.Group([table[sym.var("b")] - table[sym.var("a")], table[sym.var("a")]]), b=(8,), a=(8,))
    first = module.predict({"a": np.array([1]), "b": np.array([3])})
    second = module.predict([np.array([0]), np.array([2])])
    assert [[x.tolist() for x in outputs] for outputs in (first, second)] == [
        [[[4, 4]], [[2, 3]]],
        [[[-4, -4]], [[4, 5]]],
    ]
    with pytest.raises(graphc.ShapeError, match="the same number of rows"):
        module.predict({"a": np.array([1]), "b": np.array([3, 4])})
    with pytest.raises(graphc.InvalidValueError, match="the inputs are named"):
        module.predict({"a": np.array([1])})
    with pytest.raises(graphc.IdError):
        module.predict([np.array([10]), np.array([2])])


def test_a_graph_with_its_batch_size_written_in_is_still_padded():
    rows = data.reshape((4, -1))
    module, x = bound((rows - rows.mean(1, keepdims=True)).reshape((-1, 2)), data=(4, 2)), TABLE[:2] ** 2
    assert module.predict(x).tolist() == (x - x.mean(1, keepdims=True)).tolist()


def test_predicting_first_runs_the_batch_that_waits():
    module = bound(sym.MakeLoss(table[data]), True, data=(2,))
    module.init_optimizer(optimizer=graphc.optimizer.SGD(learning_rate=1))
    module.forward_backward(DataBatch([np.array([1, 1])]))
    assert module.predict(np.array([4])).tolist() == [[8, 9]]
    module.update()
    assert module.predict(np.array([1, 4])).tolist() == [[0, 1], [8, 9]]
