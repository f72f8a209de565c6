import copy
import inspect
import pickle
import re

import numpy as np
import pytest
import scipy.sparse

import graphc
from graphc import nd, sym

X = np.arange(1, 13, dtype="float32").reshape(3, 4)


def value(symbol, **arrays):
    return symbol.eval(**{name: nd.array(a, dtype=np.asarray(a).dtype) for name, a in arrays.items()})[0].asnumpy()


def test_missing_inputs_become_variables_named_after_the_operator():
    net = sym.FullyConnected(sym.var("data"), num_hidden=3, name="fc")
    net = sym.SoftmaxOutput(sym.BatchNorm(net, name="bn"), name="softmax")
    assert net.list_arguments() == ["data", "fc_weight", "fc_bias", "bn_gamma", "bn_beta", "softmax_label"]
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert net.list_outputs() == ["softmax_output"]
    assert net.infer_shape(data=(8, 5)) == ([(8, 5), (3, 5), (3,), (3,), (3,), (8,)], [(8, 3)], [(3,), (3,)])
    assert sym.FullyConnected(num_hidden=3, no_bias=True, name="fc").list_arguments() == ["fc_data", "fc_weight"]


@pytest.mark.parametrize(
    ("build", "stem"),
    [
        (lambda x: sym.FullyConnected(x, num_hidden=1), "fullyconnected"),
        (lambda x: x + x, "_plus"),
        (lambda x: 1 - x, "_rminusscalar"),
        (lambda x: x > 1, "_greater_scalar"),
        (lambda x: x.sum(), "sum"),
        (lambda x: sym.contrib.getnnz(x), "getnnz"),
    ],
)
def test_automatic_names_count_up(build, stem):
    first, second = (int(re.fullmatch(rf"{stem}(\d+)", build(sym.var("x")).name)[1]) for _ in range(2))
    assert second == first + 1


def test_the_shape_of_an_elementwise_sibling_is_inferred():
    assert (sym.var("a") + sym.var("b")).infer_shape(b=(2, 3))[0] == [(2, 3), (2, 3)]


def test_two_variables_of_one_name_are_one():
    net = sym.var("w", shape=(2,)) * sym.var("w", lr_mult=0.5)
    assert net.list_arguments() == ["w"]
    assert net.attr_dict()["w"] == {"__shape__": "(2,)", "__lr_mult__": "0.5"}
    with pytest.raises(graphc.GraphcError, match="'w' has shape"):
        (sym.var("w", shape=(2,)) * sym.var("w", shape=(3,))).list_arguments()


def test_attributes_reach_the_variables_that_an_operator_makes():
    net = sym.FullyConnected(sym.var("x"), num_hidden=2, name="fc", attr={"lr_mult": "0.1", "mood": "calm"})
    assert net.attr("mood") == "calm" and net.attr("num_hidden") == "2" and net.attr("absent") is None
    assert net.attr_dict()["fc_weight"]["__lr_mult__"] == "0.1"


def test_integers_address_outputs_only_on_groups():
    x = sym.var("x")
    parts = sym.split(x, num_outputs=2, name="s")
    assert [part.list_outputs() for part in parts] == [["s_output0"], ["s_output1"]]
    assert parts[-1].list_outputs() == parts["s_output1"].list_outputs() == ["s_output1"]
    np.testing.assert_array_equal(value(parts[1][0], x=X), X[0, 2:])
    assert sym.Group([x])[0].list_outputs() == ["x"]
    assert sym.relu(x, name="r").get_internals()[:].list_outputs() == ["x", "r_output"]
    with pytest.raises(IndexError, match="no output 2"):
        parts[2]
    with pytest.raises(graphc.GraphcError, match="Did you mean 's_output1'"):
        parts["s_output_1"]


CUBE = np.arange(60, dtype="float32").reshape(3, 4, 5)
KEYS = np.s_[
    0, -1, 1:, ::-1, 5:1, -9:9:2, None, ..., [2, -1, 2], [], (1, 2, 3), (..., 1), (slice(None), None, 1),
    (slice(1, None), [0, 3]), ([0, 1], [1, 2]), ([0, 1], slice(None), [1, 2]), (0, slice(None), [1, 2]),
    (slice(None), 0, [[1], [2]]), ([[0], [2]], 1, slice(None, None, -2)), (None, [1, 0]), (..., [0, 1], [4, 0]),
    (slice(None), [1], None, 2),
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_indexing_follows_numpy(key):
    np.testing.assert_array_equal(value(sym.var("x")[key], x=CUBE), np.atleast_1d(CUBE[key]), strict=True)


@pytest.mark.parametrize("key", [3, (0, -5), (0, 0, 0), [0, 3], (..., ...)], ids=str)
def test_an_index_out_of_range_is_an_index_error(key):
    with pytest.raises(IndexError):
        value(sym.var("x")[key], x=X)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: 2 - x / 4 + 3 / x,
        lambda x: (-x) % 5 + x // 5 + abs(1 - x) ** 2 + 2 ** (x / 8),
        lambda x: 1.0 * (x > 4) + (X[0] <= x) + (x != 2) + (np.float32(3) == x),
        lambda x: X.T @ x @ x.T - X[0, :3] * np.int64(2),
        lambda x: scipy.sparse.csr_matrix(X.T) @ x,
        lambda x: np.sqrt(x) + np.maximum(x, 5) + np.sum(x, axis=0) + np.mean(x),
        lambda x: x.reshape(2, 6).transpose(1, 0).reshape((-1,)).astype("float64"),
    ],
)
def test_pythons_and_numpys_spellings_mean_what_they_do_on_arrays(formula):
    np.testing.assert_allclose(value(formula(sym.var("x")), x=X), formula(X), rtol=1e-6)


def test_a_constant_is_a_copy_and_no_argument():
    array = nd.ones((2,))
    net = array + sym.var("x")
    array[:] = 5
    assert net.list_arguments() == ["x"]
    np.testing.assert_array_equal(value(net, x=np.float32([1, 2])), [2, 3])


def test_calling_a_symbol_replaces_its_arguments():
    net = sym.square(sym.var("x"))(x=sym.var("y") + 1, name="composed")
    assert (net.name, net.list_arguments()) == ("composed", ["y"])
    np.testing.assert_array_equal(value(net, y=X), (X + 1) ** 2)


def test_a_long_chain_needs_no_recursion():
    net = sym.var("x")
    for _ in range(10_000):
        net = net + 1
    for other in (pickle.loads(pickle.dumps(net)), copy.deepcopy(net), sym.load_json(net.tojson())):
        assert other.list_arguments() == ["x"] and len(other.get_internals()) == 10_001


def test_each_node_records_the_users_line():
    net, line = sym.relu(sym.var("x"), name="r"), inspect.currentframe().f_lineno
    network = net.to_networkx()
    assert network.nodes["r"] == {"op": "relu", "attrs": {}, "location": f"{__file__}:{line}"}
    assert list(network.edges(data=True)) == [("x", "r", {"output": 0, "input": "data"})]


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda x: bool(x), TypeError, "neither true nor false"),
        (lambda x: sym.sum(x, keepdim=True), TypeError, "Did you mean 'keepdims'"),
        (lambda x: sym.var("y", styp="csr"), TypeError, "Did you mean 'stype'"),
        (lambda x: sym.var("y", stype="rowsparse"), ValueError, "Did you mean 'row_sparse'"),
        (lambda x: sym.var("y", stype="csr", shape=(1, 2, 3)), ValueError, "two dimensions"),
        (lambda x: sym.var(3), TypeError, "a name has to be a string"),
        (lambda x: sym.FullyConnected(x), TypeError, "needs the argument 'num_hidden'"),
        (lambda x: sym.FullyConnected(x, num_hidden=1.5), TypeError, "num_hidden is 1.5"),
        (lambda x: sym.FullyConnected(x, x, x, 1, no_bias=True), TypeError, "'bias'"),
        (lambda x: sym.relu(x, data=x), TypeError, "twice"),
        (lambda x: sym.relu("x"), TypeError, "expected a symbol or an array"),
        (lambda x: sym.relu(sym.Group([x, x])), ValueError, "has 2 outputs"),
        (lambda x: sym.concat([x, x]), TypeError, r"concat\(\*inputs\)"),
        (lambda x: sym.cast(x, "float16"), ValueError, "expected one of float32"),
        (lambda x: nd.clip(X, 3, 1), ValueError, "is above a_max"),
        (lambda x: nd.one_hot([1], 2, on_value=0.5, dtype="int32"), ValueError, "int32 cannot hold 0.5"),
        (lambda x: nd.ones(2) * 10**400, ValueError, "expected a number"),
        (lambda x: sym.split(x, 10**12), ValueError, "1000000000000 outputs"),
        (lambda x: x[1.5], TypeError, "an index is"),
        (lambda x: sym.Deconvolution, NotImplementedError, "out of scope"),
        (lambda x: nd.LRN, NotImplementedError, "out of scope"),
        (lambda x: nd.relu(x), TypeError, "is a symbol"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(build, kind, message):
    with pytest.raises(kind, match=message) as caught:
        build(sym.var("x"))
    assert isinstance(caught.value, graphc.GraphcError)


def test_a_notebook_shows_a_picture_of_the_graph():
    picture = sym.relu(sym.var("x"), name="rectified")._repr_svg_()
    assert "<svg" in picture and "rectified" in picture


def test_functions_have_real_signatures():
    assert (
        str(inspect.signature(sym.take))
        == "(a=None, indices=None, axis=0, mode='raise', padding_id=None, *, name=None, attr=None)"
    )
    assert list(inspect.signature(nd.sparse.scatter_add).parameters)[:3] == ["lhs", "scalar", "idx"]
