import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import graphc
from graphc import nd, sym
from tests.support.operator_samples import RECORDS

MXNET_FILES = Path(__file__).parents[4] / "shared/data/mxnet"


def model():
    table = sym.var(
        "table", shape=(4, 2), dtype="float64", stype="row_sparse", grad_stype="row_sparse", grad_req="add",
        init=graphc.init.Constant(2), lr_mult=0.5, wd_mult=0, attr={"owner": "ranking"},
    )  # fmt: skip
    mixed = scipy.sparse.csr_matrix([[0, 1.5], [2, 0]]) @ table[[1, -1], ::-1] + nd.array(
        [[0, 0], [1, 2]], stype="row_sparse"
    )
    return sym.Group([sym.split(mixed, 2)[1], sym.clip(mixed, 0, float("inf"), attr={"note": "x"})])


@pytest.mark.parametrize("restore", [lambda s: sym.load_json(s.tojson()), lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_keeps_settings_constants_and_lines(restore):
    net = model()
    other = restore(net)
    assert other.tojson() == net.tojson() and other.attr_dict() == net.attr_dict()
    assert dict(other.to_networkx().nodes(data=True)) == dict(net.to_networkx().nodes(data=True))
    outputs = other.simple_bind(grad_req="null").forward()
    np.testing.assert_array_equal(outputs[1].asnumpy(), [[3, 3], [5, 6]])


def test_every_parameter_survives_as_text():
    for operator in RECORDS:
        for sample in operator.samples:
            attrs = operator.parse(sample.attrs)
            assert operator.parse({key: str(value) for key, value in attrs.items()}) == attrs, operator


def test_save_and_load_use_a_file(tmp_path):
    net = model()
    net.save(tmp_path / "net.json")
    assert sym.load(tmp_path / "net.json").tojson() == net.tojson()
    with pytest.raises(graphc.GraphcError, match="absent.json"):
        sym.load(tmp_path / "absent.json")


def test_a_later_version_is_refused():
    with pytest.raises(graphc.FormatError, match="version 2"):
        sym.load_json(model().tojson().replace('"version": 1', '"version": 2'))


def mxnet_json(*calls, variables=("data", "weight"), version=None):
    nodes = [{"op": "null", "name": name, "inputs": []} for name in variables]
    inputs = [[k, 0, 0] for k in range(len(nodes))]
    nodes += [{"op": op, "name": op.lower(), "attrs": attrs, "inputs": inputs} for op, attrs in calls]
    attrs = {"mxnet_version": ["int", version]} if version else {}
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0, 0]], "attrs": attrs})


def test_mxnets_graphs_keep_clipping_also_when_saved_again():
    net = sym.load_json(mxnet_json(("Embedding", {"input_dim": "3L", "output_dim": "1"})))
    for symbol in (net, sym.load_json(net.tojson())):
        [rows] = symbol.eval(data=nd.array([-4, 1, 9]), weight=nd.array([[10], [20], [30]]))
        assert rows.asnumpy().tolist() == [[10], [20], [30]]


def test_mxnets_codes_for_dtypes_and_storage_are_read():
    node = {"op": "null", "name": "x", "attrs": {"__dtype__": "1", "__storage_type__": "2", "__shape__": "(-1, 3)"}}
    net = sym.load_json(json.dumps({"nodes": [node], "heads": [[0, 0]]}))
    array = net.simple_bind(x=(2, 3)).arg_dict["x"]
    assert (array.dtype, array.stype) == ("float64", "csr")


def test_reshape_like_replaces_a_run_of_axes():
    bounds = {"lhs_begin": "0", "lhs_end": "1", "rhs_begin": "0", "rhs_end": "2"}
    net = sym.load_json(mxnet_json(("reshape_like", bounds)))
    assert net.infer_shape(data=(6, 4), weight=(2, 3, 2, 2))[1] == [(2, 3, 4)]
    with pytest.raises(graphc.ShapeError, match="0:2 is not a run of axes"):
        net.infer_shape(data=(6, 4), weight=(6,))


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("softmax", {"sharpness": "2"}, "no argument 'sharpness'"),
        ("_np_sum", {"where": "0"}, "no argument 'where'"),
        ("_np_max", {"initial": "5"}, "lacks initial=5"),
        ("_np_reshape", {"newshape": "-1", "order": "F"}, "lacks order=F"),
        ("_arange", {"start": "0", "infer_range": "True"}, "lacks infer_range"),
    ],
)
def test_a_parameter_that_graphc_lacks_is_refused(op, attrs, message):
    with pytest.raises(graphc.GraphcError, match=message):
        sym.load_json(mxnet_json((op, attrs), variables=["data"]))


def test_notes_on_mxnets_operators_are_kept():
    notes = {"__mood__": "calm", "ctx_group": "a", "data_lr_mult": "2"}
    for op, attrs in [("softmax", notes), ("relu", {**notes, "stage": "1"})]:
        assert sym.load_json(mxnet_json((op, attrs), variables=["data"])).list_attr() == attrs


@pytest.mark.parametrize(
    ("op", "version", "expected"), [("argmax", None, [2]), ("argmin", 904, [3]), ("argmax", 905, [1, 0])]
)
def test_the_axis_minus_one_meant_all_axes_before_mxnet_0_9_5(op, version, expected):
    net = sym.load_json(mxnet_json((op, {"axis": "-1"}), variables=["data"], version=version))
    assert net.eval(data=nd.array([[1, 5], [7, 0]]))[0].asnumpy().tolist() == expected


def test_an_early_files_operator_sets_the_multipliers_and_first_values_of_its_inputs():
    net = sym.load_json(mxnet_json(("LeakyReLU", {"act_type": "prelu", "gamma_lr_mult": "3"}), variables=["x", "a"]))
    settings = net.attr_dict()["a"]
    assert (settings["__lr_mult__"], settings["__init__"]) == ("3.0", graphc.init.Constant(0.25).dumps())


def test_half_precision_loads_as_float32():
    nodes = [
        {"op": "null", "name": "ids"},
        {"op": "null", "name": "w", "attrs": {"__dtype__": "2"}},
        {"op": "Embedding", "attrs": {"input_dim": "2", "output_dim": "1", "dtype": "float16"},
         "inputs": [[0, 0], [1, 0]]},
        {"op": "amp_cast", "attrs": {"dtype": "bfloat16"}, "inputs": [[2, 0]]},
        {"op": "amp_multicast", "attrs": {"num_outputs": "2"}, "inputs": [[1, 0], [3, 0]]},
        {"op": "Cast", "attrs": {"dtype": "float16"}, "inputs": [[4, 1]]},
    ]  # fmt: skip
    net = sym.load_json(json.dumps({"nodes": [{"name": node["op"], **node} for node in nodes], "heads": [[5, 0]]}))
    [rows] = net.eval(ids=nd.array([1]), w=nd.array([[1], [2049]]))
    assert (rows.dtype, rows.asnumpy().tolist()) == ("float32", [[2049]])


def test_one_error_lists_every_missing_operator():
    with pytest.raises(graphc.UnsupportedError, match="Deconvolution, LRN, prod. Layers for images"):
        sym.load_json(mxnet_json(("prod", {}), ("Deconvolution", {}), ("dot", {}), ("LRN", {})))


def test_parameters_are_not_evaluated(tmp_path):
    text = f"open({str(tmp_path / 'made')!r}, 'w')"
    with pytest.raises(graphc.FormatError, match="shape is"):
        sym.load_json(mxnet_json(("Reshape", {"shape": text}), variables=["data"]))
    assert not (tmp_path / "made").exists()


@pytest.mark.skipif(not MXNET_FILES.exists(), reason="MXNet's sample files are not beside the checkout")
@pytest.mark.parametrize(
    ("file", "arguments", "states", "width"),
    [("linreg-symbol.json", 4, 0, 1), ("mnist-symbol.json", 8, 0, 10), ("save_000800.json", 10, 2, 10)],
)
def test_mxnets_files_of_each_age_load(file, arguments, states, width):
    args, outputs, aux = sym.load(MXNET_FILES / file).infer_shape(data=(7, 20))
    assert (len(args), outputs, len(aux)) == (arguments, [(7, width)], states)


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


SEEDS = [model().tojson(), mxnet_json(("SliceChannel", {"num_outputs": "2", "axis": "0"}), variables=["data"])]
SEEDS += [mxnet_json(("_npi_split", {"indices": "(0, 1)"}), ("_np_sum", {"axis": "0"}), variables=["x"], version=10901)]
WORDS = ["null", "constant", "BatchNorm", "concat", "(1,", "[[]]", "{[]}", "1e999", "nan", "9" * 30, "csr", '["x", 1]']
LEAVES = st.none() | st.booleans() | st.integers(-2, 2**70) | st.floats() | st.text(max_size=4) | st.sampled_from(WORDS)
JSON = st.recursive(LEAVES, lambda x: st.lists(x, max_size=3) | st.dictionaries(st.text(max_size=2), x), max_leaves=4)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(SEEDS), st.data(), LEAVES | JSON)
@pytest.mark.slow
def test_a_damaged_file_loads_or_is_a_graphc_error(text, data, replacement):
    holder = root = [json.loads(text)]
    *path, last = data.draw(st.sampled_from(list(places(root))[1:]))
    for key in path:
        holder = holder[key]
    holder[last] = replacement
    try:
        net = sym.load_json(json.dumps(root[0]))
    except graphc.GraphcError as error:
        assert "cannot load" in str(error)
    else:
        assert sym.load_json(net.tojson()).list_outputs() == net.list_outputs()


@pytest.mark.parametrize("text", ["", "{", b"\xff\x00", "[" * 100_000, "[]", '{"nodes": [], "heads": []}'], ids=len)
def test_text_that_is_no_graph_is_a_format_error(text):
    with pytest.raises(graphc.FormatError):
        sym.load_json(text)
