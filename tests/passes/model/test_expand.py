import numpy as np
import pytest

from graphc import nd, sym

COLUMNS = {
    "slice": lambda x: [sym.slice(x, begin=(None, k), end=(None, k + 1)) for k in (0, 1)],
    "slice_axis": lambda x: [x.slice_axis(axis=1, begin=k, end=k + 1) for k in (0, 1)],
    "split": lambda x: list(x.split(num_outputs=2)),
    "indexing": lambda x: [x[:, :1], x[:, 1:]],
    "take": lambda x: [x.take([k], axis=1) for k in (0, 1)],
}


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_one_input_holds_columns_of_ids_beside_columns_of_fractions(columns):
    ids, scales = columns(sym.var("x"))
    exe = (sym.var("table")[ids] * scales).simple_bind(x=(2, 2), table=(3,))
    [output] = exe.forward(x=nd.array([[2, 0.5], [0, 0.25]]), table=[4, 5, 6])
    assert output.tolist() == [[3], [1]]


@pytest.mark.parametrize("columns", COLUMNS.values(), ids=COLUMNS)
def test_an_input_that_holds_only_ids_is_int64(columns):
    x, table = sym.var("x"), sym.var("table")
    first, second = columns(x)
    for net in (table[first] + table[second], table[x] * (second > 0)):
        exe = net.simple_bind(x=(2, 2), table=(3,))
        assert exe.arg_dict["x"].dtype == np.int64
