"""The compiled function, on memory that its caller owns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from graphc import sym
from graphc._engine.arguments import Arguments
from graphc._engine.compiled import Compiled
from graphc._engine.training import Weight
from graphc._explain import explain, measure
from graphc.optimizer import SGD, Adam
from graphc.passes.model.assembly import Wanted
from graphc.passes.model.inputs import Spec
from graphc.runtime.memory.store import Store
from graphc.runtime.process import counters

ROWS = sym.var("table")[sym.var("ids")]
SPECS = {"table": Spec((6, 2), "float64"), "bias": Spec((2,), "float64"), "ids": Spec((2, 3), "int64", free=(0, 1))}


def over(values):
    return Store("dense", values.shape, [values])


def trained(optimizer, states=0, **steps):
    """The loss is the sum of the rows and the bias. The second output would double its gradient."""
    arrays = {name: [np.zeros(SPECS[name].shape) for _ in range(1 + states)] for name in ("table", "bias")}
    outputs = sym.Group([ROWS.sum() + sym.var("bias").sum(), ROWS])._entries
    function = Compiled(Arguments(outputs), SPECS, dict.fromkeys(arrays, Wanted()), losses=1)
    weights = {}
    for name, (values, *others) in arrays.items():
        weights[name] = Weight(optimizer, name, steps=steps.get(name, 0)).hold(over(values), list(map(over, others)))
    function.train(weights)
    return function, weights, arrays


def ids(*rows):
    return {"ids": over(np.array(rows))}


def test_the_callers_memory_is_trained_by_the_first_output_and_the_results_are_the_callers():
    function, _, arrays = trained(SGD(learning_rate=1))
    function.step(ids([1, 1, 4]))
    first, programs = function.take_outputs(), counters.totals["programs"]
    function.step(ids([1], [2]))
    assert arrays["table"][0][:, 0].tolist() == [0, -3, -1, 0, -1, 0]
    assert first[1].read()[0].tolist() == [[[0, 0]] * 3]
    assert function.take_outputs()[1].read()[0].tolist() == [[[-2, -2]], [[0, 0]]]
    assert counters.totals["programs"] == programs


def test_a_weight_moves_to_other_memory_without_another_program():
    function, weights, arrays = trained(SGD(learning_rate=1))
    function.step(ids([1]))
    programs, moved, other = counters.totals["programs"], np.ones((6, 2)), np.ones(2)
    weights["table"].arrays[0].adopt(over(moved))
    weights["bias"].hold(over(other))
    function.train(weights)
    function.step(ids([1]))
    assert (moved[1, 0], other[0], arrays["table"][0][1, 0]) == (0, 0, -1)
    assert counters.totals["programs"] == programs


def test_each_weight_has_its_own_count_of_steps():
    def change(t):
        return -np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * 0.1 / np.sqrt(0.001)

    function, weights, arrays = trained(Adam(learning_rate=1, lazy_update=True), 2)
    weights["bias"].steps = 9
    function.step(ids([1]))
    assert_allclose([arrays["table"][0][1, 0], arrays["bias"][0][0]], [change(1), change(10)], rtol=1e-6)
    assert [weight.steps for weight in weights.values()] == [1, 10]


def test_rows_stay_behind_only_while_the_caller_allows_it_and_another_function_reads_them_right():
    function, weights, arrays = trained(SGD(learning_rate=1, momentum=0.5), 1)
    function.policy, table, values = "ignore", weights["table"].arrays[0], arrays["table"][0]
    reader = Compiled(Arguments(ROWS._entries), {n: SPECS[n] for n in ("table", "ids")}, {}, tables=["table"])
    for row in (1, 2, 2):
        function.step(ids([row]))
    reader.predict({"table": table, **ids([1])})
    assert (values[1, 0], reader.take_outputs()[0].read()[0].tolist()) == (-1, [[[-1.75, -1.75]]])
    table.exports = 1
    function.step(ids([2]))
    assert values[1, 0] == -1.875
    assert [record.phase for record in function.report()] == ["update"]


def test_the_reports_change_nothing():
    function, weights, arrays = trained(SGD(learning_rate=1, clip_global_norm=1))
    assert function.storage_types()["grad(table)"] == "row_sparse" and "table" in str(explain(function))
    assert len(measure(function, ids([1, 2]))) > 0 and function.find_not_finite(ids([1])) is None
    assert not arrays["table"][0].any() and weights["table"].steps == 0
    function.step(ids([1]))
    assert arrays["bias"][0].tolist() == pytest.approx([-0.5, -0.5])
