import numpy as np
import pytest

import graphc
from graphc import nd, sym

pd = pytest.importorskip("pandas")

ID = 2**53 + 1
BESIDE_A_FRACTION_OR_A_GAP = [
    pd.DataFrame({"id": [ID, 1], "price": [0.5, 2]}),
    pd.DataFrame({"id": pd.array([ID, None], "Int64")}),
    pd.DataFrame({"id": [ID, 0], "price": [0.5, 0]}).apply(lambda c: c.astype(pd.SparseDtype(c.dtype, 0))),
    pd.Series([ID, None], dtype="Int64"),
    pd.Series(pd.Categorical.from_codes([0, -1], [ID])),
    pd.Series([ID, 0.5], dtype=object),
    [[ID, 0.5]],
]


@pytest.mark.parametrize("source", BESIDE_A_FRACTION_OR_A_GAP)
@pytest.mark.parametrize(
    "read",
    [
        nd.array,
        lambda x: nd.array(x, dtype="float64"),
        lambda x: sym.var("x", dtype="float64").simple_bind(x=np.shape(x), grad_req="null").forward(x=x),
        lambda x: graphc.value_and_grad(lambda w, x: (w * x).sum())(1.0, x),
    ],
)
def test_an_id_that_would_become_its_neighbour_is_refused(source, read):
    with pytest.raises(graphc.GraphcError, match=f"{ID}|dtype object"):
        read(source)


def test_an_id_beside_whole_floats_is_kept():
    frame = pd.DataFrame({"id": [ID, 1], "clicks": [3.0, 2.0]})
    assert nd.array(frame, dtype="int64").tolist() == [[ID, 3], [1, 2]]


def test_a_column_of_ids_is_not_rounded_to_float32():
    frame = pd.DataFrame({"id": [2**24 + 1], "price": [0.5]})
    with pytest.raises(graphc.InvalidValueError, match=r"\['id'\]\[0\] is 16777217"):
        nd.array(frame)
    assert nd.array(frame, dtype="float64").tolist() == [[2**24 + 1, 0.5]]
    assert nd.array(pd.DataFrame({"n": [3], "large": [2.0**60]})).tolist() == [[3, 2**60]]


@pytest.mark.parametrize("read", [nd.array, nd.sparse.array, nd.sparse.csr_matrix])
def test_a_sparse_frame_is_csr(read):
    array = read(pd.get_dummies(pd.Series(["b", "a", "b"]), sparse=True))
    assert (array.stype, array.dtype, array.indices.tolist()) == ("csr", np.float32, [1, 0, 1])
    assert array.tolist() == [[0, 1], [1, 0], [0, 1]]


def test_a_sparse_frame_gives_a_sparse_gradient():
    frame = pd.DataFrame([[0, 2.0, 0]]).astype(pd.SparseDtype(float, 0))
    _, grad = graphc.value_and_grad(lambda w, x: (x @ w).sum())(np.ones((3, 1)), frame)
    assert (grad.indices.tolist(), grad.data.tolist()) == ([1], [[2]])


def test_a_frame_that_leaves_out_another_value_than_zero_keeps_it():
    assert nd.array(pd.DataFrame([[1, 5]]).astype(pd.SparseDtype(int, 1))).tolist() == [[1, 5]]
